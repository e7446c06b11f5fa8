"""Lowering to a graph, its partition into subgraphs, and unknown layers."""

import numpy as np
import pytest
from networks import create_random_dataset

from evocnn.architecture import Architecture, PoolingHead, layers
from evocnn.architecture.blocks import BaseBlock
from evocnn.architecture.text import parse_architecture
from evocnn.export.flax_module import generate_flax_source
from evocnn.export.model_spec import ModelSpec
from evocnn.export.onnx_graph import build_onnx_model
from evocnn.nn.layers.layout import ComputeConfig
from evocnn.nn.network import Network
from evocnn.nn.state import split_weights
from evocnn.nn.subgraphs import partition_graph
from evocnn.nn.weights import init_weights

SHAPE = (8, 8, 3)


class UnknownFunction(layers.ShapePreserving, frozen=True):
    pass


class UnknownModule(layers.ShapePreserving, frozen=True):
    name_prefix = "unknown"


class SingleLayerBlock(BaseBlock, frozen=True):
    layer: layers.Layer

    def get_layers(self, config):
        return (self.layer,)


def parse_graph(text):
    return parse_architecture(text, SHAPE, 3).get_graph()


def test_a_residual_block_lowers_to_an_add_with_two_inputs():
    assert [(node.id, *node.inputs) for node in parse_graph("skip(conv3-4) flatten")] == [
        ("shortcut1", "input"),
        ("conv1", "input"),
        ("norm1", "conv1"),
        ("residualadd1", "norm1", "shortcut1"),
        ("activation1", "residualadd1"),
        ("flatten1", "activation1"),
        ("dense1", "flatten1"),
    ]


def test_ids_are_unique_and_in_topological_order():
    shapes = {"input": SHAPE}
    for node in parse_graph("conv3-4 max2 skip(conv3-4 conv3-8 max2) skip(conv3-2) global-max"):
        assert node.id not in shapes
        assert {shapes[name] for name in node.inputs} == {node.input_shape}
        shapes[node.id] = node.output_shape


def test_equal_architectures_share_a_cached_graph():
    assert parse_graph("lenet5") is parse_graph("lenet5")


def test_the_partition_keeps_the_subgraph_indices_of_stored_checkpoints():
    text = "conv3-4 max2 skip(conv3-4 conv3-4) dropout-0.1 global-max with late-pooling"
    nodes = partition_graph(parse_graph(text))
    expected = ["conv1", "norm1", "", "conv2", "norm2", "conv3", "norm3", "dense1"]
    assert [node.weight_layer.name for node in nodes] == expected
    assert nodes[6].inputs == ("conv3", "pool1")


def test_repeated_blocks_have_equal_subgraphs():
    nodes = partition_graph(parse_graph("conv3-4 skip(conv3-4) skip(conv3-4) flatten"))
    assert [node.subgraph for node in nodes[2:4]] == [node.subgraph for node in nodes[4:6]]


def test_a_layer_without_shape_inference_raises():
    with pytest.raises(TypeError, match="no shape inference"):
        Architecture(SHAPE, (SingleLayerBlock(layers.Layer()),), 3).get_graph()


@pytest.mark.parametrize("layer", [UnknownFunction(), UnknownModule()], ids=repr)
def test_an_unknown_layer_raises_in_the_forward_pass_and_both_writers(layer):
    architecture = Architecture(SHAPE, (SingleLayerBlock(layer), PoolingHead("flatten")), 3)
    spec = ModelSpec((architecture,), create_random_dataset(architecture).info)
    network = Network(architecture, ComputeConfig("NHWC", "grouped"))
    weights = init_weights(architecture, 0)
    with pytest.raises(TypeError, match=r"Unknown\w+\(\) has no forward"):
        network.run_inference(*split_weights(network, weights), np.zeros((1, *SHAPE), "f4"))
    with pytest.raises(TypeError, match=r"Unknown\w+\(\) has no Flax"):
        generate_flax_source(spec)
    with pytest.raises(TypeError, match=r"Unknown\w+\(\) has no ONNX"):
        build_onnx_model(spec, weights)
