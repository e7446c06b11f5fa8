"""The definition of a trained model without its weights, which is exported as `model.json`."""

import json
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np
from msgspec import Struct

from evocnn.architecture import Architecture, Shape
from evocnn.data.info import DatasetInfo
from evocnn.files import compute_checksum
from evocnn.nn.weights import Weights
from evocnn.storage.weight_files import CHECKSUM_KEY
from evocnn.tasks.classification.calibration import predict_labels
from evocnn.tasks.classification.task import ClassificationTask
from evocnn.tasks.objective import ClassInfo, format_metrics

FORMAT = 1

MODULE_FILE, WEIGHTS_FILE = "model.py", "weights.safetensors"
SPEC_FILE, ONNX_FILE = "model.json", "model.onnx"
EXAMPLE_INPUT_FILE, EXAMPLE_OUTPUT_FILE = "example_input.npy", "example_output.npy"
EXPORT_FILES = (
    MODULE_FILE,
    WEIGHTS_FILE,
    SPEC_FILE,
    ONNX_FILE,
    EXAMPLE_INPUT_FILE,
    EXAMPLE_OUTPUT_FILE,
)


class ModelSpec(Struct, frozen=True, rename={"info": "data", "flip_tta": "both_ways"}):
    members: tuple[Architecture, ...]
    """An ensemble has several, and averages their logits."""
    info: DatasetInfo
    flip_tta: bool = False
    """Test-time augmentation: average the logits of each sample and its horizontal flip."""
    class_weights: tuple[float, ...] = (1.0,)
    """The predicted class is argmax(probabilities * class_weights)."""
    test: dict[str, float] = {}
    command: str = ""
    format: int = FORMAT
    class_info: ClassInfo = ClassInfo()

    @property
    def output_activation(self) -> str:
        """The name of the `jax.nn` function that maps logits to probabilities."""
        return ClassificationTask.output_activation

    @property
    def size(self) -> tuple[int, int]:
        """The total parameter count and MAC count of all members."""
        return sum(m.parameters for m in self.members), sum(m.macs for m in self.members)

    def describe_test(self) -> str:
        """The text contains class names, which are not escaped."""
        metrics = format_metrics(self.test, self.class_info)
        text = f"On {self.info.counts['test']:,} test samples: {metrics}."
        if count := self.info.overlap_count:
            text += f" Samples left out because the predefined splits overlap: {count:,}."
        return text

    def predict_labels(self, probabilities: np.ndarray) -> list[str]:
        return [self.info.classes[i] for i in predict_labels(probabilities, self.class_weights)]

    def iterate_weight_shapes(self) -> Iterator[tuple[str, Shape]]:
        for prefix, member in zip(self._get_prefixes(), self.members, strict=True):
            for node in member.get_graph():
                yield from ((f"{prefix}{node.name}.{n}", s) for n, s in node.weight_shapes.items())

    def merge_member_weights(self, member_weights: Sequence[Weights]) -> Weights:
        pairs = zip(self._get_prefixes(), member_weights, strict=True)
        return {prefix + name: weights[name] for prefix, weights in pairs for name in weights}

    def split_member_weights(self, weights: Weights) -> list[tuple[Architecture, Weights]]:
        return [
            (member, {n.removeprefix(prefix): weights[n] for n in weights if n.startswith(prefix)})
            for prefix, member in zip(self._get_prefixes(), self.members, strict=True)
        ]

    def _get_prefixes(self) -> list[str]:
        count = len(self.members)
        return [f"member{index + 1}." for index in range(count)] if count > 1 else [""]


def encode_spec(spec: ModelSpec) -> bytes:
    fields = msgspec.json.decode(msgspec.json.encode(spec))
    fields[CHECKSUM_KEY] = _compute_json_checksum(fields)
    return msgspec.json.format(msgspec.json.encode(fields)) + b"\n"


def decode_spec(text: bytes) -> ModelSpec:
    """Raise `DecodeError` if `text` is corrupt. Older releases wrote no checksum."""
    fields = msgspec.json.decode(text, type=dict)
    if fields.pop(CHECKSUM_KEY, None) not in (None, _compute_json_checksum(fields)):
        raise msgspec.DecodeError("checksum mismatch")
    return msgspec.json.decode(text, type=ModelSpec)


def _compute_json_checksum(fields: dict[str, object]) -> str:
    """It is independent of whitespace, line endings and the order of keys."""
    return compute_checksum([json.dumps(fields, sort_keys=True).encode()])
