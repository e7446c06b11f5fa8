"""The metric that a run optimizes, and the calibration that maps its logits to labels."""

from collections.abc import Mapping, Sequence

from msgspec import Struct, field

from evocnn.errors import InputError, format_option
from evocnn.tasks.classification.positive_class import infer_positive_index

METRICS = ("accuracy", "balanced_accuracy", "macro_f1", "auc", "log_loss")

DEFAULT_LABEL_SMOOTHING = 0.2

MIN_IMBALANCE_RATIO = 1.5
"""From this ratio of the largest class to the smallest, accuracy rewards ignoring the smallest."""

BINARY_METRICS = ("sensitivity", "specificity", "average_precision")
"""These depend on which class is positive."""


class Objective(Struct, frozen=True, omit_defaults=True):
    metric: str = "accuracy"
    class_balanced: bool = field(default=False, name="even")
    """The classes are imbalanced, and are weighted equally."""
    positive_index: int = field(default=1, name="positive")
    """The index of the positive class in binary classification."""

    def get_positive_class(self, classes: Sequence[str]) -> str | None:
        return classes[self.positive_index] if len(classes) == 2 else None


class Calibration(Struct, frozen=True):
    """Probabilities are `softmax(inverse_temperature * logits + logit_bias)`.

    The predicted label is `argmax(class_weights * probabilities)`.
    """

    inverse_temperature: float = field(default=1.0, name="scale")
    logit_bias: tuple[float, ...] = field(default=(0.0,), name="shift")
    class_weights: tuple[float, ...] = field(default=(1.0,), name="weights")


class ClassInfo(Struct, frozen=True, omit_defaults=True):
    """What text output needs to name a class, and the class that a metric refers to."""

    names: dict[str, str] = {}
    """The names of a built-in dataset's numbered classes, by label."""
    positive: str | None = None
    """A label in binary classification, as is `negative`."""
    negative: str | None = None
    is_positive_known: bool = False
    """Whether the user or the class names determined `positive`, and not the class sizes."""

    def format_class(self, label: str) -> str:
        return f"{label} ({self.names[label]})" if label in self.names else label

    def format_metric_name(self, metric: str) -> str:
        """Sensitivity and specificity are named as recalls unless the positive class is known."""
        if self.positive is None or self.negative is None or metric not in BINARY_METRICS:
            return format_metric_name(metric)
        name = self.format_class(self.negative if metric == "specificity" else self.positive)
        if metric == "average_precision":
            return f"average precision for {name}"
        return f"{metric} (recall of {name})" if self.is_positive_known else f"recall of {name}"


def select_objective(
    classes: Sequence[str],
    train_counts: Sequence[int],
    metric: str | None,
    positive: str | None,
    class_names: Mapping[str, str] | None = None,
) -> Objective:
    """`positive` is a label in `classes`, or its name in `class_names`."""
    is_imbalanced = max(train_counts) >= MIN_IMBALANCE_RATIO * min(train_counts)
    metric = metric or ("balanced_accuracy" if is_imbalanced else "accuracy")
    index = _find_positive_index(classes, class_names or {}, positive)
    index = int(train_counts[1] <= train_counts[0]) if index is None else index
    return Objective(metric, is_imbalanced and metric != "accuracy", index)


def describe_classes(
    classes: Sequence[str],
    class_names: Mapping[str, str],
    positive: str | None,
    *,
    is_requested: bool = False,
) -> ClassInfo:
    """`positive` is the label that the metrics refer to, and `is_requested` if the user set it."""
    if positive is None:
        return ClassInfo(dict(class_names))
    index = classes.index(positive)
    is_known = is_requested or index == _find_positive_index(classes, class_names, None)
    return ClassInfo(dict(class_names), positive, classes[1 - index], is_known)


def _find_positive_index(
    classes: Sequence[str], class_names: Mapping[str, str], requested: str | None
) -> int | None:
    names = [class_names.get(label, label) for label in classes]
    if requested is None:
        return infer_positive_index(names) if len(classes) == 2 else None
    if len(classes) != 2 or requested not in (*classes, *names):
        choices = list(map(ClassInfo(dict(class_names)).format_class, classes[:10]))
        raise InputError(
            f"{format_option('positive')} must be one of two classes, and the data has {choices}."
        )
    return (classes if requested in classes else names).index(requested)


def format_metric_name(name: str) -> str:
    return {"auc": "AUC", "macro_f1": "macro F1"}.get(name, name.replace("_", " "))


def format_score_name(metric: str) -> str:
    """Return the name of the validation score by which candidates are ranked for `metric`."""
    if metric == "log_loss":
        return "exp(-log loss)"
    return "soft " * metric.endswith("accuracy") + format_metric_name(metric)


def format_metrics(metrics: Mapping[str, float], class_info: ClassInfo | None = None) -> str:
    """The result contains the class names of `class_info`, which are not escaped."""
    format_name = (class_info or ClassInfo()).format_metric_name
    return ", ".join(f"{format_name(name)} {value:.4f}" for name, value in metrics.items())
