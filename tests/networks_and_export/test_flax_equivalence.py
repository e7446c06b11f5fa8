"""The optimized forward and backward passes, compared with the exported Flax module."""

import subprocess
import sys
from math import prod
from operator import attrgetter

import jax
import numpy as np
import onnxruntime
import optax
import pytest
from flax import nnx
from networks import SPACES, assert_close, create_random_dataset, sample_architecture
from safetensors.numpy import load_file, save

from evocnn.architecture import Architecture, ConvBlock, LayerNode, PoolingHead
from evocnn.architecture.blocks import BaseBlock
from evocnn.architecture.layers import Pool, ResidualAdd, WindowOp
from evocnn.architecture.text import parse_architecture
from evocnn.export.flax_module import generate_flax_source
from evocnn.export.model_spec import ModelSpec
from evocnn.export.onnx_graph import build_onnx_model
from evocnn.nn.layers.convolution import conv_im2col, conv_xla
from evocnn.nn.layers.layout import ComputeConfig, convert_layout
from evocnn.nn.layers.pooling import apply_pool
from evocnn.nn.layers.winograd import conv_winograd
from evocnn.nn.losses import compute_loss
from evocnn.nn.network import Network
from evocnn.nn.state import split_weights
from evocnn.nn.weights import init_weights
from evocnn.space.decoder import Constraint

SHAPES = [(13, 9, 3), (1, 41, 1), (6, 7, 7), (2, 19, 2), (17, 5, 1), (1, 1, 5)]
BATCH_SIZE = 8
COMMAND = "evocnn search data"


NETWORKS = [
    *(sample_architecture(space, shape) for space, shape in zip(SPACES, SHAPES, strict=False)),
    *(sample_architecture("every-key", shape, seed=1) for shape in SHAPES[:5]),
    parse_architecture(
        "conv5-32 max2 skip(sepconv3-48-reflect sepconv5-8) flatten dense-8", SHAPES[0], 3
    ),
    parse_architecture("fold skip(conv3-4 max2) dropout-0.3 global-max with no-norm", SHAPES[0], 3),
]


class LongSkipBlock(BaseBlock, frozen=True):
    """Its input has three consumers, and its skip connections overlap."""

    def lower(self, builder, x, config):
        conv_layers = ConvBlock(builder.shapes[x][2], (3, 3)).get_layers(config)
        first = builder.add_sequence(conv_layers, x)
        y = builder.add_node(ResidualAdd(), builder.add_sequence(conv_layers, first), x)
        y = builder.add_node(ResidualAdd(), builder.add_sequence(conv_layers, y), first)
        return builder.add_node(ResidualAdd(), y, x)


def generate_source(*members):
    return generate_flax_source(
        ModelSpec(members, create_random_dataset(members[0]).info, command=COMMAND)
    )


def execute_module(*members):
    exec(generate_source(*members), module := {"__file__": "model.py"})
    return module


def count_jaxpr_macs(jaxpr):
    total = 0
    for equation in jaxpr.eqns:
        if equation.primitive.name in ("conv_general_dilated", "dot_general"):
            total += equation.outvars[0].aval.size * prod(equation.invars[1].aval.shape[:-1])
    return total


def assert_equals_plain_flax(architecture, config, directory, wrap=lambda function: function):
    data, rng = create_random_dataset(architecture), np.random.default_rng(0)
    weights = {
        name: value + rng.uniform(0, 0.1, value.shape).astype("f4") * (value.ndim == 1)
        for name, value in init_weights(architecture, seed=1).items()
    }
    (directory / "weights").write_bytes(save(weights))
    module, network = execute_module(architecture), Network(architecture, config)
    flax_network, state = module["load"](directory / "weights"), split_weights(network, weights)
    x, labels = module["preprocess"](data.x["train"][:BATCH_SIZE]), data.y["train"][:BATCH_SIZE]
    inputs = convert_layout(x, "NHWC", config.layout)
    keys = rng.integers(2**32, size=BATCH_SIZE, dtype="u4")
    logits = wrap(network.compute_logits)(*state, network.sample_masks(keys, np.False_), inputs)
    assert_close(logits, nnx.jit(lambda network: network(x))(flax_network))

    flax_network.train()
    masks = network.sample_masks(keys, np.True_)
    for node, node_masks in zip(network.nodes, masks, strict=True):
        for dropout, mask in zip(node.dropout_layers, node_masks, strict=True):
            mask = (
                mask[:, None, None] if getattr(flax_network, dropout.name).broadcast_dims else mask
            )
            setattr(flax_network, dropout.name, nnx.static(lambda x, mask=mask: x * mask))
    loss = architecture.config.loss
    expected = nnx.jit(nnx.grad(lambda network: compute_loss(network(x), labels, 0, loss)))(
        flax_network
    )
    output = wrap(network.compute_gradients)(*state, masks, inputs, labels, np.float32(0))
    assert len(jax.tree.leaves(output.gradients)) == len(jax.tree.leaves(expected))
    for node, *results in zip(network.nodes, output.gradients, output.statistics, strict=True):
        for values, reference in zip(results, (expected, flax_network), strict=True):
            for name, value in values.items():
                assert_close(value, attrgetter(f"{node.weight_layer.name}.{name}")(reference)[...])


@pytest.mark.slow
@pytest.mark.parametrize("architecture", NETWORKS, ids=str)
def test_chained_executables_equal_plain_flax(architecture, tmp_path):
    assert_equals_plain_flax(architecture, ComputeConfig("HWNC", "cpu_optimized"), tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", NETWORKS[-4:], ids=str)
def test_one_executable_in_nhwc_equals_plain_flax(architecture, tmp_path):
    assert_equals_plain_flax(architecture, ComputeConfig("NHWC", "grouped"), tmp_path, jax.jit)


@pytest.mark.slow
def test_values_with_several_consumers_agree_in_jax_flax_and_onnx(tmp_path):
    blocks = ConvBlock(4, (3, 3)), LongSkipBlock(), PoolingHead("average")
    architecture, config = Architecture((5, 4, 3), blocks, 3), ComputeConfig("NHWC", "grouped")
    assert_equals_plain_flax(architecture, config, tmp_path)

    data, module = create_random_dataset(architecture), execute_module(architecture)
    graph = build_onnx_model(ModelSpec((architecture,), data.info), load_file(tmp_path / "weights"))
    x = data.x["test"].astype("f4")
    actual, _ = onnxruntime.InferenceSession(graph).run(None, {"input": x})
    assert_close(actual, module["predict"](module["load"](tmp_path / "weights"), x), 1e-4)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("space", SPACES)
def test_parameters_macs_and_file_bytes_match_the_flax_module(space, shape):
    architecture = sample_architecture(
        space, shape, 2, Constraint(LayerNode.count_parameters, 50_000)
    )
    network = nnx.eval_shape(lambda: execute_module(architecture)["Network"](rngs=nnx.Rngs(0)))
    network.eval()
    parameters = jax.tree.leaves(nnx.state(network, nnx.Param))
    assert architecture.parameters == sum(array.size for array in parameters)
    jaxpr = jax.make_jaxpr(lambda network: network(np.ones((1, *shape), "f4")))(network)
    assert architecture.macs == count_jaxpr_macs(jaxpr)
    weights = {f"member64.{n}": w for n, w in init_weights(architecture, 0).items()}
    max_bytes = sum(map(LayerNode.count_file_bytes, architecture.get_graph()))
    assert 0 <= max_bytes - len(save(weights)) < 20 * len(weights)


@pytest.mark.slow
def test_every_export_passes_ruff(tmp_path):
    for shape in SHAPES:
        members = [
            sample_architecture(space, shape, 3, Constraint(LayerNode.count_parameters, 10**7))
            for space in SPACES
        ]
        for index, subset in enumerate((members, members[-1:], members[:1])):
            (tmp_path / f"model_{SHAPES.index(shape)}_{index}.py").write_text(
                generate_source(*subset)
            )
    for check in (["check", "--select", "E,F,I,B,UP"], ["format", "--diff"]):
        subprocess.run(
            [sys.executable, "-m", "ruff", *check, "--isolated"], cwd=tmp_path, check=True
        )


def assert_same_values_and_gradients(optimized, reference, *arguments):
    def compute_results(function):
        y, pullback = jax.vjp(function, *arguments)
        return y, *pullback(np.random.default_rng(1).normal(size=y.shape).astype("f4"))

    results = jax.jit(lambda: (compute_results(optimized), compute_results(reference)))()
    for actual, expected in zip(*results, strict=True):
        assert_close(actual, expected, tolerance=5e-4)


@pytest.mark.slow
@pytest.mark.parametrize("implementation", [conv_winograd, conv_im2col])
@pytest.mark.parametrize(
    ("size", "kernel", "padding"),
    [
        ((16, 16), (3, 3), "none"),
        ((17, 3), (5, 3), "reflect"),
        ((1, 30), (1, 7), "zero"),
        ((2, 7), (4, 2), "zero"),
    ],
)
def test_convolutions_match_xla_in_values_and_gradients(implementation, size, kernel, padding):
    rng, layer = np.random.default_rng(0), WindowOp(kernel, padding=padding)
    x, w = (rng.normal(size=s).astype("f4") for s in ((*size, 2, 3), (*kernel, 3, 5)))
    optimized, reference = (lambda x, w, f=f: f(x, w, layer) for f in (implementation, conv_xla))
    assert_same_values_and_gradients(optimized, reference, x, w)


@pytest.mark.parametrize(("window", "stride"), [((2, 2), (2, 2)), ((3, 3), (2, 1))])
@pytest.mark.parametrize("layout", ["NHWC", "HWNC"])
def test_max_pooling_breaks_ties_as_flax_does(window, stride, layout):
    def pool_with_flax(x):
        pooled = nnx.max_pool(convert_layout(x, layout, "NHWC"), window, stride)
        return convert_layout(pooled, "NHWC", layout)

    x = np.random.default_rng(0).integers(0, 3, (9, 8, 7, 3)).astype("f4")
    layer = Pool(window, stride, reduction="max")
    assert_same_values_and_gradients(lambda x: apply_pool(x, layer, layout), pool_with_flax, x)


def test_the_losses_equal_their_definitions():
    logits, labels = np.array([[2.0, 0.5, -3.0]]), np.array([0])
    assert compute_loss(logits, labels, 0.3, "hinge") == pytest.approx(1.5**2 / 3)
    assert compute_loss(logits, labels, 0.3, "squared-error") == pytest.approx((1 + 1.5**2 + 4) / 3)
    (expected,) = optax.softmax_cross_entropy(logits, np.array([[0.8, 0.1, 0.1]]))
    assert compute_loss(logits, labels, 0.3, "cross-entropy") == pytest.approx(expected)


def test_dropout_masks_have_their_rate_and_are_independent():
    text = "flatten dense-500 dropout-0.3 dense-500 dropout-0.3"
    network = Network(parse_architecture(text, (2, 2, 1), 3), ComputeConfig("NHWC", "grouped"))
    keys = np.random.default_rng(0).integers(2**32, size=200, dtype=np.uint32)
    first, second = jax.tree.leaves(network.sample_masks(keys, np.True_))
    assert (np.mean(first == 0), first.mean()) == pytest.approx((0.3, 1), abs=0.01)
    for pair in ((first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1])):
        assert abs(np.corrcoef(*map(np.ravel, pair))[0, 1]) < 0.015
    on_device, _ = jax.tree.leaves(jax.jit(network.sample_masks)(keys, True))
    np.testing.assert_allclose(on_device, first, rtol=1e-6)
