"""A trained model as an ONNX graph, from raw input values to probabilities and labels."""

import json
from collections import Counter
from importlib.metadata import version
from textwrap import indent
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from evocnn.architecture import Architecture, LayerNode, Shape, layers
from evocnn.architecture.graph import INPUT_ID
from evocnn.data.info import Layout
from evocnn.data.ranges.bounds import compute_input_bounds
from evocnn.export.inputs import describe_decoding, generate_pillow_code
from evocnn.export.model_spec import ModelSpec
from evocnn.export.source import INDENT
from evocnn.nn.weights import Weights

OPSET, IR_VERSION = 20, 9
"""The first versions with Gelu. The defaults of `onnx` are too new for older runtimes."""

INPUT, PROBABILITIES, LABEL = "input", "probabilities", "label"

_ACTIVATIONS: dict[str, tuple[str, dict[str, Any]]] = {
    "relu": ("Relu", {}),
    "leaky-relu": ("LeakyRelu", {"alpha": 0.01}),
    "gelu": ("Gelu", {"approximate": "tanh"}),
    "tanh": ("Tanh", {}),
    "sigmoid": ("Sigmoid", {}),
    "softplus": ("Softplus", {}),
    "softmax": ("Softmax", {"axis": 1}),
}


class OnnxBuilder:
    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[tuple, onnx.TensorProto] = {}
        self._prefix_counts = Counter[str]()

    def __call__(self, operator: str, *inputs: ArrayLike, **attributes: Any) -> str:
        """Add a node and return its output name. An input is a name or a constant array."""
        names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        output = self._create_name(operator.lower())
        self.nodes.append(helper.make_node(operator, names, [output], output, **attributes))
        return output

    def _add_constant(self, values: ArrayLike) -> str:
        """Equal constants are stored once, so the flipped forward pass shares the weights."""
        array = np.asarray(values)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64)
        if (key := (array.dtype, array.shape, array.tobytes())) not in self.constants:
            self.constants[key] = numpy_helper.from_array(array, self._create_name("constant"))
        return self.constants[key].name

    def _create_name(self, prefix: str) -> str:
        self._prefix_counts[prefix] += 1
        return f"{prefix}{self._prefix_counts[prefix]}"


def build_onnx_model(spec: ModelSpec, weights: Weights) -> bytes:
    emit, info = OnnxBuilder(), spec.info
    x, axis_count = INPUT, len(info.layout.input_shape)
    if _is_channels_first(info.layout):
        x = emit("Transpose", x, perm=(0, *range(2, axis_count + 1), 1))
    x = emit("Div", emit("Sub", x, info.mean), info.std)
    x = emit("Unsqueeze", x, [1]) if info.layout.kind == "signal" else x
    views = [emit("Transpose", x, perm=(0, 3, 1, 2))]
    if spec.flip_tta:
        views.append(emit("Slice", views[0], [-1], [-info.layout.shape[1] - 1], [3], [-1]))
    members = spec.split_member_weights(weights)
    logits = [_emit_network(emit, *member, view) for member in members for view in views]
    operator, attributes = _ACTIVATIONS[spec.output_activation]
    emit(operator, emit("Mean", *logits) if len(logits) > 1 else logits[0], **attributes)
    emit.nodes[-1].output[0] = PROBABILITIES
    class_weights = np.broadcast_to(spec.class_weights, len(info.classes)).astype(float)
    emit("ArgMax", emit("Mul", PROBABILITIES, class_weights), axis=1, keepdims=0)
    emit.nodes[-1].output[0] = LABEL

    input_info, *outputs = (
        helper.make_tensor_value_info(name, element_type, ["batch", *shape])
        for name, element_type, shape in (
            (INPUT, onnx.TensorProto.FLOAT, info.layout.input_shape),
            (PROBABILITIES, onnx.TensorProto.FLOAT, (len(info.classes),)),
            (LABEL, onnx.TensorProto.INT64, ()),
        )
    )
    constants = list(emit.constants.values())
    model = helper.make_model(
        helper.make_graph(emit.nodes, "model", [input_info], outputs, constants),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=IR_VERSION,
        producer_name="evocnn",
        producer_version=version("evocnn"),
        doc_string=_generate_doc_string(spec),
    )
    bounds = compute_input_bounds(info)
    metadata = {
        "classes": info.classes,
        "class_weights": class_weights.tolist(),
        "test": spec.test,
        "input_bounds": [bounds.lower, bounds.upper],
    } | ({"overlap_count": info.overlap_count} if info.overlap_count else {})
    helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    return model.SerializeToString()


def _is_channels_first(layout: Layout) -> bool:
    """As in `predict`, an input with the training array's shape has that array's axis order."""
    return layout.channels_first and layout.source_shape == layout.input_shape


def _generate_doc_string(spec: ModelSpec) -> str:
    info = spec.info
    shape = ", ".join(map(str, info.layout.input_shape))
    paragraphs = [
        f"Input: raw values of {info.layout}, as float32 shaped (batch, {shape})"
        f"{', with channels first' * _is_channels_first(info.layout)}.",
        f"Outputs: calibrated `{PROBABILITIES}`, and the index of the predicted class as "
        f"`{LABEL}`. The test metrics are those of `{LABEL}`. {spec.describe_test()}",
        " ".join(describe_decoding(info)),
    ]
    if lines := generate_pillow_code(info):
        paragraphs += ["With Pillow, for an opaque 8-bit image:", indent("\n".join(lines), INDENT)]
    paragraphs += [
        "With an onnxruntime session:",
        f'{INDENT}{PROBABILITIES}, {LABEL} = session.run(None, {{"{INPUT}": batch}})',
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _emit_network(emit: OnnxBuilder, architecture: Architecture, weights: Weights, x: str) -> str:
    """Feature maps are in NCHW layout."""
    outputs = {INPUT_ID: x}
    for node in architecture.get_graph():
        layer_weights = {name: weights[f"{node.name}.{name}"] for name in node.weight_shapes}
        operands = (outputs[name] for name in node.inputs)
        x = outputs[node.id] = _emit_layer(emit, node, layer_weights, *operands)
    return x


def _emit_layer(emit: OnnxBuilder, node: LayerNode, weights: Weights, x: str, *others: str) -> str:
    match layer := node.layer:
        case layers.Conv():
            return _emit_conv(emit, layer, node.input_shape, weights, x)
        case layers.Pool():
            operator = f"{layer.reduction.title()}Pool"
            return emit(operator, x, kernel_shape=layer.kernel, strides=layer.stride)
        case layers.BatchNorm():
            vectors = (weights[name] for name in ("scale", "bias", "mean", "var"))
            return emit("BatchNormalization", x, *vectors, epsilon=layers.EPSILON)
        case layers.GroupNorm():
            return _emit_group_norm(emit, node.input_shape, weights, x)
        case layers.Activation():
            operator, attributes = _ACTIVATIONS[layer.function]
            return emit(operator, x, **attributes)
        case layers.Dropout():
            return x
        case layers.Shortcut():
            return _emit_shortcut(emit, layer, node.input_shape, x)
        case layers.ResidualAdd():
            return emit("Add", x, *others)
        case layers.RowsAsChannels():
            shape = [0, node.output_shape[2], *node.output_shape[:2]]
            return emit("Reshape", emit("Transpose", x, perm=(0, 2, 1, 3)), shape)
        case layers.GlobalPool():
            return emit("Flatten", emit(f"Global{layer.reduction.title()}Pool", x))
        case layers.Flatten():
            return emit("Flatten", emit("Transpose", x, perm=(0, 2, 3, 1)))
        case layers.Dense():
            return emit("Gemm", x, weights["kernel"], weights["bias"])
    raise TypeError(f"Layer {layer!r} has no ONNX implementation.")


def _emit_group_norm(emit: OnnxBuilder, shape: Shape, weights: Weights, x: str) -> str:
    """Use InstanceNormalization, because few runtimes implement GroupNormalization."""
    ones = np.ones(layers.GroupNorm.count_groups(shape[-1]))
    y = emit("Reshape", x, [0, len(ones), -1])
    y = emit("InstanceNormalization", y, ones, 0 * ones, epsilon=layers.EPSILON)
    scale, bias = (weights[name].reshape(-1, *[1] * len(shape[1:])) for name in ("scale", "bias"))
    return emit("Add", emit("Mul", emit("Reshape", y, emit("Shape", x)), scale), bias)


def _emit_conv(emit: OnnxBuilder, conv: layers.Conv, shape: Shape, weights: Weights, x: str) -> str:
    def emit_kernel(x: str, prefix: str, **attributes: Any) -> str:
        kernel = weights[f"{prefix}kernel"].transpose(3, 2, 0, 1)
        bias = [weights[name]] if (name := f"{prefix}bias") in weights else []
        return emit("Conv", x, kernel, *bias, kernel_shape=kernel.shape[2:], **attributes)

    (top, bottom), (left, right) = conv.pads
    pads = [0] * 4 if conv.padding == "reflect" else [top, left, bottom, right]
    for axis, widths in enumerate(conv.pads):
        # `Pad` cannot reflect by more than the axis length, which a large kernel can require.
        if conv.padding == "reflect" and any(widths):
            x = emit("Gather", x, np.pad(np.arange(shape[axis]), widths, "reflect"), axis=axis + 2)
    geometry = {"strides": conv.stride, "dilations": conv.dilation, "pads": pads}
    if not conv.separable:
        return emit_kernel(x, "", **geometry)
    return emit_kernel(emit_kernel(x, "depthwise.", group=shape[2], **geometry), "pointwise.")


def _emit_shortcut(emit: OnnxBuilder, layer: layers.Shortcut, shape: Shape, x: str) -> str:
    if shape == layer.output_shape:
        return x
    starts, ends, steps = np.transpose([(s.start, s.stop, s.step) for s in layer.get_slices(shape)])
    x = emit("Slice", x, starts, ends, (2, 3, 1), steps)
    padding = layer.count_padded_channels(shape)
    return emit("Pad", x, (0, 0, 0, 0, 0, padding, 0, 0)) if padding else x
