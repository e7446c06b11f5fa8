"""Generation of a standalone Flax module, which does not import evocnn."""

import inspect
from collections.abc import Iterator
from importlib import resources
from importlib.metadata import version
from itertools import pairwise
from typing import NamedTuple

from jinja2 import Environment, StrictUndefined

from evocnn.architecture import Architecture, Graph, LayerNode, layers
from evocnn.architecture.graph import INPUT_ID
from evocnn.data.ranges import check
from evocnn.data.ranges.bounds import compute_input_bounds
from evocnn.export import inputs, source
from evocnn.export.model_spec import ModelSpec
from evocnn.storage.weight_files import CHECKSUM_KEY

_CHECK_DEFINITIONS = check.InputBounds, check.find_outlier, check.find_mismatch


class ModuleSource(NamedTuple):
    architecture: Architecture
    init_lines: list[str]
    forward_lines: list[str]


def generate_flax_source(spec: ModelSpec) -> str:
    template = resources.files("evocnn.export").joinpath("model.py.jinja").read_text("utf-8")
    environment = Environment(
        undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True, keep_trailing_newline=True
    )
    members = list(map(_generate_module_source, spec.members))
    code = "\n".join(line for m in members for line in (*m.init_lines, *m.forward_lines))
    names = spec.class_info.names
    return environment.from_string(template).render(
        spec=spec,
        info=spec.info,
        layout=spec.info.layout,
        members=members,
        code=code,
        inputs=inputs,
        source=source,
        get_version=version,
        checksum_key=CHECKSUM_KEY,
        bounds=compute_input_bounds(spec.info),
        check_definitions=[inspect.getsource(definition) for definition in _CHECK_DEFINITIONS],
        class_labels=list(map(source.format_string, spec.info.classes)),
        class_names=[source.format_string(names.get(label, label)) for label in spec.info.classes],
        has_class_weights=len(set(spec.class_weights)) > 1,
    )


def _generate_module_source(architecture: Architecture) -> ModuleSource:
    graph, init_lines = architecture.get_graph(), list[str]()
    for node in (node for node in graph if node.name):
        module, *arguments = _format_constructor(node, is_output=node is graph[-1])
        init_lines += source.format_call(f"self.{node.name} = {module}", [*arguments, "rngs=rngs"])
    return ModuleSource(architecture, init_lines, list(_generate_forward_lines(graph)))


def _format_constructor(node: LayerNode, *, is_output: bool) -> list[str]:
    """Return the submodule's class, followed by its arguments."""
    channels = node.input_shape[-1]
    match layer := node.layer:
        case layers.Conv():
            module = "SeparableConv" if layer.separable else "nnx.Conv"
            sizes = map(str, (channels, layer.filters, layer.kernel))
            return [module, *sizes, *_format_conv_keywords(layer)]
        case layers.Dense(units):
            return ["nnx.Linear", str(channels), "classes" if is_output else str(units)]
        case layers.Dropout(rate):
            is_spatial = len(node.input_shape) > 1
            return ["nnx.Dropout", str(rate), *["broadcast_dims=(1, 2)"] * is_spatial]
        case layers.GroupNorm():
            groups = f"num_groups={layer.count_groups(channels)}"
            return ["nnx.GroupNorm", str(channels), groups, f"epsilon={layers.EPSILON}"]
        case layers.BatchNorm():
            return ["nnx.BatchNorm", str(channels), "momentum=0.9"]
    raise TypeError(f"Layer {layer!r} has no Flax implementation.")


def _format_conv_keywords(conv: layers.Conv) -> Iterator[str]:
    if conv.stride != layers.ONES:
        yield f"strides={conv.stride}"
    if conv.dilation != layers.ONES:
        yield f"kernel_dilation={conv.dilation}"
    if conv.padding != "zero":
        yield 'padding="VALID"' if conv.padding == "none" else 'padding="REFLECT"'
    elif conv.stride != layers.ONES:  # The padding of "SAME" would depend on the input size.
        yield f"padding={conv.pads}"
    if not conv.bias:
        yield "use_bias=False"


def _generate_forward_lines(graph: Graph) -> Iterator[str]:
    """Nest calls up to each activation or pooling, and reuse variables that are no longer live."""
    expressions, pending_uses = {INPUT_ID: "x"}, graph.count_consumers()
    for node, successor in pairwise(graph):
        expression = _format_expression(node, *(expressions[name] for name in node.inputs))
        pending_uses.subtract(node.inputs)
        if (
            (node.weight_shapes or isinstance(node.layer, layers.ResidualAdd))
            and isinstance(successor.layer, layers.ShapePreserving | layers.Pool)
            and (successor.inputs[0], pending_uses[node.id]) == (node.id, 1)
        ):
            expressions[node.id] = expression
            continue
        live = {value for name, value in expressions.items() if pending_uses[name]}
        variable = next(name for name in ("x", "shortcut", node.id) if name not in live)
        expressions[node.id] = variable
        yield f"{variable} = {expression}"
        if isinstance(node.layer, layers.Shortcut) and (
            padding := node.layer.count_padded_channels(node.input_shape)
        ):
            yield f"{variable} = jnp.pad({variable}, ((0, 0), (0, 0), (0, 0), (0, {padding})))"
    yield f"return {_format_expression(graph[-1], expressions[graph[-1].inputs[0]])}"


def _format_expression(node: LayerNode, x: str, *other_operands: str) -> str:
    shape = ", ".join(map(str, node.output_shape))
    match layer := node.layer:
        case _ if node.name:
            return f"self.{node.name}({x})"
        case layers.Shortcut():
            return x + source.format_subscript(layer.get_slices(node.input_shape), node.input_shape)
        case layers.ResidualAdd():
            return f"{x} + {other_operands[0]}"
        case layers.Pool():
            function = "max_pool" if layer.reduction == "max" else "avg_pool"
            return f"nnx.{function}({x}, {layer.kernel}, strides={layer.stride})"
        case layers.Activation():
            return f"nnx.{layer.flax_name}({x})"
        case layers.RowsAsChannels():
            return f"{x}.swapaxes(1, 2).reshape(len({x}), {shape})"
        case layers.GlobalPool("max"):  # The gradient of `x.max` can be wrong under `jit`.
            return f"nnx.max_pool({x}, {node.input_shape[:2]})[:, 0, 0]"
        case layers.GlobalPool():
            return f"{x}.mean(axis=(1, 2))"
        case layers.Flatten():
            return f"{x}.reshape(len({x}), {shape})"
    raise TypeError(f"Layer {layer!r} has no Flax implementation.")
