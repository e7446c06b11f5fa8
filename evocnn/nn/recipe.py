"""The hyperparameters and schedules of a training."""

from msgspec import Struct, field

from evocnn.architecture import NetworkConfig
from evocnn.tasks.objective import DEFAULT_LABEL_SMOOTHING


class Augmentation(Struct, frozen=True, omit_defaults=True):
    """Maximum magnitudes. The field names are the values of `--augment`."""

    mirror: bool = False
    """Horizontal flip."""
    shift: float = 0.0
    """Translation, as a fraction of the sample's size."""
    rotation: float = 0.0
    """In degrees."""
    zoom: float = 0.0
    cutout: float = 0.0
    """As a fraction of the sample's size."""
    light: float = 0.0
    """Contrast, and brightness in standard deviations of the data."""

    def get_enabled_names(self) -> tuple[str, ...]:
        return tuple(name for name in self.__struct_fields__ if getattr(self, name)) or ("none",)


class Recipe(Struct, frozen=True):
    muon_learning_rate: float = field(name="filter_rate")
    """The peak for convolution kernels, which Muon keeps at a fixed norm."""
    base_learning_rate: float = field(name="other_rate")
    """The peak for Adam on norms and dense layers. Other optimizers use it for all weights."""
    label_smoothing: float = field(name="smoothing")
    augmentation: Augmentation = Augmentation()
    unflipped_classes: tuple[int, ...] = ()
    """The indices of the classes that the horizontal flip is not applied to."""


WARMUP_FRACTION = 0.03
AUGMENTATION_DECAY_FRACTION = 0.15
DEFAULT_LEARNING_RATES = {"muon": 0.11, "sgd": 0.1, "adagrad": 0.05, "adam": 0.006}
ADAM_LEARNING_RATE_WITH_MUON = 0.02

PRETRAINED_LR_SCALE = 0.1
"""For layers from another run, which the full learning rate would overwrite."""


def create_recipe(
    config: NetworkConfig,
    step_count: float,
    augmentation: Augmentation = Augmentation(),
    remaining_fraction: float = 1.0,
    label_smoothing: float = DEFAULT_LABEL_SMOOTHING,
    unflipped_classes: tuple[int, ...] = (),
) -> Recipe:
    """The peak learning rates decrease with `step_count`.

    With a `remaining_fraction` below 1, they start where one long schedule would be by now.
    """
    scale = (200 / max(step_count, 200)) ** 0.22
    rate = (config.rate or DEFAULT_LEARNING_RATES[config.optimiser] * scale) * remaining_fraction
    adam_rate = rate * ADAM_LEARNING_RATE_WITH_MUON / DEFAULT_LEARNING_RATES["muon"] * scale**0.5
    base_rate = adam_rate if config.optimiser == "muon" else rate
    return Recipe(rate, base_rate, label_smoothing, augmentation, unflipped_classes)


def get_lr_multiplier(progress: float) -> float:
    """A linear warmup, then a linear decay to zero."""
    return min(progress / WARMUP_FRACTION, (1 - progress) / (1 - WARMUP_FRACTION))


def get_augmentation_scale(progress: float) -> float:
    """It decays to zero at the end, so that training finishes on unmodified samples."""
    return min((1 - progress) / AUGMENTATION_DECAY_FRACTION, 1)
