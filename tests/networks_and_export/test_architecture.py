"""Parameter counts, MACs and receptive fields, and the parser for architecture text."""

import pytest

from evocnn import InputError
from evocnn.architecture.text import PRESETS, parse_architecture


def parse_network(text, shape=(28, 28, 1), class_count=10):
    return parse_architecture(text, shape, class_count)


def test_parameters_macs_and_receptive_fields_match_a_manual_calculation():
    network = parse_network("conv3-4 max2 sepconv1x3-6-stride1x2 flatten dense-5", (7, 8, 3), 2)
    assert network.parameters == (108 + 8) + (12 + 24 + 12) + (36 * 5 + 5 + 10) + 12
    assert network.macs == 56 * 108 + 6 * (12 + 24) + 36 * 5 + 10
    assert network.compute_receptive_fields() == {0: 4 / 8, 1: 8 / 8}
    assert parse_network("conv7x1-4 flatten").compute_receptive_fields() == {0: 7 / 28}


def test_presets_have_their_published_sizes():
    assert parse_network("LeNet-5").parameters == 61_706
    shapes = [node.output_shape for node in parse_network("ciresan").get_graph()]
    assert {(14, 14, 20), (3, 3, 40), (150,)} <= set(shapes)


@pytest.mark.parametrize("shape", [(28, 28, 1), (1, 1, 1), (1, 96, 6), (40, 7, 1), (3, 2, 3)])
@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_fits_any_input_shape(name, shape):
    network = parse_network(name, shape)
    assert min(min(node.output_shape) for node in network.get_graph()) >= 1
    assert parse_network(str(network), shape) == network


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("  Conv3x3-8,MAX2,\tglobal_average\n", "conv3-8 max2 global-average"),
        ("conv3-8 skip ( conv3-8 ) dropout.0 flatten", "conv3-8 skip(conv3-8) flatten"),
        ("flatten dense64 with Adam, rate1e-3, relu", "flatten dense-64 with adam rate-0.001"),
        ("lenet5 with relu batch-norm early-pooling", PRESETS["lenet5"].partition(" with")[0]),
    ],
)
def test_text_is_normalized_to_its_canonical_form(text, expected):
    assert str(parse_network(text)) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs one of: global-average"),
        ("conv3-8 global-avg", "Did you mean 'global-average'"),
        ("conv3-8 relu flatten", "after `with`"),
        ("conv3-8 flatten with gleu", "Did you mean 'gelu'"),
        ("max2 flatten", "must directly follow a convolution"),
        ("conv3-8 max2-stride3 flatten", "must not exceed the window"),
        ("conv0-8 flatten", "kernel must be from 1 to 63"),
        ("conv3-99999 flatten", "from 1 to 4096"),
        ("conv3-8 dropout-1 flatten", "from 0 to 0.95"),
        ("dropout-0.2 flatten", "whole input channels"),
        ("skip(conv3-8 flatten", "not closed"),
        ("skip(skip(conv3-8)) flatten", "without nesting"),
        ("skip() flatten", "must contain only convolutions"),
        ("dense-8 flatten", "Move dense-8 after flatten"),
        ("flatten conv3-8", "Move conv3-8 before flatten"),
        ("conv3-4096 flatten dense-8192", "the maximum is 500,000,000"),
    ],
)
def test_invalid_text_raises_an_error_that_names_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        parse_network(text)
