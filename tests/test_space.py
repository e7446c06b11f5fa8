"""Parsing search spaces, and decoding and repairing their chromosomes."""

import pytest
from networks import SPACES, create_decoder, sample_chromosomes

from evocnn import InputError
from evocnn.architecture import ConvBlock, LayerNode
from evocnn.architecture.layers import WindowOp
from evocnn.architecture.text import PRESETS, parse_architecture
from evocnn.data.info import Layout
from evocnn.orchestration.inputs import search_setup
from evocnn.space.baselines import scale_baselines
from evocnn.space.decoder import Constraint
from evocnn.space.definition import parse_space
from evocnn.space.files import list_builtin_spaces, read_space
from evocnn.storage.events import SearchSetup
from evocnn.storage.options import Options

SHAPES = [(28, 28, 1), (32, 32, 3), (1, 1, 1), (1, 96, 1), (5, 3, 9), (2, 300, 2), (224, 160, 3)]
MINIMAL = "stages = [1]\n[[stage]]\nlayers = [1]\nfilters = [8]\n"


@pytest.fixture
def write_space(tmp_path):
    def write_text(text, *encoding, **newline):
        (tmp_path / "space.toml").write_text(text, *encoding, **newline)
        return tmp_path / "space.toml"

    return write_text


@pytest.mark.parametrize("shape", SHAPES, ids=str)
@pytest.mark.parametrize("space", SPACES)
def test_every_chromosome_decodes_and_round_trips_through_text(space, shape):
    decoder = create_decoder(space, shape)
    for chromosome in sample_chromosomes(decoder, 40):
        network = decoder.decode(chromosome)
        outputs = [node.output_shape for node in network.get_graph()]
        assert min(map(min, outputs)) >= 1
        assert outputs[-1] == (3,)
        assert network.parameters > 5e8 or parse_architecture(str(network), shape, 3) == network
        assert decoder.decode(decoder.repair(chromosome)) == network


def test_repair_resets_the_genes_of_inactive_stages():
    decoder = create_decoder("default", (28, 28, 1))
    values = decoder.smallest | {"stages": 2}
    assert decoder.repair(values | {"stage3.layers": 2}) == decoder.repair(values)


@pytest.mark.slow
@pytest.mark.parametrize("shape", SHAPES[1:5], ids=str)
@pytest.mark.parametrize("space", SPACES)
@pytest.mark.parametrize(
    "cost", [LayerNode.count_parameters, LayerNode.count_macs, LayerNode.count_file_bytes]
)
def test_repair_meets_any_constraint_that_the_smallest_network_meets(space, shape, cost):
    decoder = create_decoder(space, shape, [constraint := Constraint(cost, 1)])
    min_cost = constraint.compute_total(decoder.decode(decoder.smallest))
    chromosomes = sample_chromosomes(decoder, 4)
    assert all(constraint.compute_total(decoder.decode(c)) >= min_cost for c in chromosomes)
    for max_cost in (min_cost, 5 * min_cost):
        constrained = create_decoder(space, shape, [Constraint(cost, max_cost)])
        for repaired in map(constrained.repair, chromosomes):
            assert constraint.compute_total(constrained.decode(repaired)) <= max_cost
            assert constrained.repair(repaired) == repaired


def compute_field(network, block_count):
    """Compute the receptive field backward, independently of the architecture's forward pass."""
    field = 1
    for node in reversed([p for p in network.get_graph() if p.block_index < block_count]):
        if isinstance(layer := node.layer, WindowOp):
            field = (field - 1) * layer.stride[1] + layer.effective_kernel_size[1]
    return field / network.input_shape[1]


def test_repair_keeps_receptive_fields_within_bounds(write_space):
    stage = (
        "[[stage]]\nlayers = [1, 2, 3]\nfilters = [8, 16]\nkernel = [3, 5, 7]\ndilation = [1, 2]\n"
    )
    text = f"stages = 2\n{stage}most_field = 0.15\n{stage}least_field = 0.5\nmost_field = 0.7\n"
    constraint = Constraint(LayerNode.count_parameters, 9000)
    decoder = create_decoder(write_space(text), (40, 64, 1), [constraint])
    repaired = list(map(decoder.repair, sample_chromosomes(decoder, 60)))
    for chromosome, network in zip(repaired, map(decoder.decode, repaired), strict=True):
        assert compute_field(network, chromosome["stage1.layers"]) <= 0.15
        assert 0.5 <= compute_field(network, len(network.blocks)) <= 0.7
        assert network.parameters <= 9000
    assert len(set(map(decoder.decode, repaired))) > 10


def test_infeasible_receptive_field_bounds_are_rejected(write_space):
    setup = SearchSetup(read_space(write_space(f"{MINIMAL}least_field = 0.5")))
    with pytest.raises(InputError, match="The nearest is conv3-8 max2 global-average"):
        search_setup.create_decoder(Options(), setup, Layout((28, 28)), 2)


@pytest.mark.parametrize("space", list_builtin_spaces())
def test_baselines_scale_with_the_budget_and_the_input(space):
    def decode_baseline(macs, shape=(28, 28, 1)):
        decoder = create_decoder(space, shape)
        return decoder.decode(scale_baselines(decoder, Constraint(LayerNode.count_macs, macs))[0])

    assert decode_baseline(1e5).macs < decode_baseline(3e6).macs
    if space == "default":
        assert all(0.4 < decode_baseline(macs).macs / macs < 2.5 for macs in (1e6, 5e6, 25e6))
        assert len(decode_baseline(5e7, (128, 128, 3)).blocks) > len(decode_baseline(5e7).blocks)


def test_a_constrained_baseline_is_narrowed_uniformly():
    decoder = create_decoder("default", (28, 28, 1), [Constraint(LayerNode.count_macs, 1e6)])
    network = decoder.decode(scale_baselines(decoder, Constraint(LayerNode.count_macs, 1e8))[0])
    filters = [block.filters for block in network.blocks if isinstance(block, ConvBlock)]
    assert filters == sorted(filters)
    assert 0.6e6 < network.macs <= 1e6


@pytest.mark.parametrize("space", ["default", "signal"])
def test_any_space_can_start_from_any_network(space):
    source = create_decoder("every-key", shape := (30, 21, 2))
    starts = [parse_architecture(name, shape, 3) for name in PRESETS]
    for start in [*starts, *map(source.decode, sample_chromosomes(source, 30))]:
        decoder = create_decoder(space, shape, start=start)
        assert decoder.decode(decoder.repair(decoder.start_chromosome)) == start
        assert all(decoder.start_chromosome[gene.name] in gene.options for gene in decoder.genes)
        assert all(decoder.decode(c).parameters for c in sample_chromosomes(decoder, 3))


def test_mutating_one_gene_of_the_start_network_changes_only_that_value():
    start = parse_architecture("lenet5", (28, 28, 1), 3)
    decoder = create_decoder("default", start.input_shape, start=start)
    mutant = decoder.decode(decoder.start_chromosome | {"stage1.filters": 8})
    assert str(mutant) == str(start).replace("conv5-6", "conv5-8")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (MINIMAL.replace("[8]", "[]"), "`stage1.filters` needs 1 to 256 options: integers"),
        (f"{MINIMAL}kernal = [3]", "`stage1.kernal`. Did you mean 'kernel'.*layers, filters"),
        (f"{MINIMAL}pooling = ['avrage']", "Did you mean 'average'.*\"max\""),
        (f"{MINIMAL}kernel = [3, 2.5]", "`stage1.kernel` cannot be 2.5"),
        (f"{MINIMAL}skip = 2", "skip` .2. must not exceed `layers`"),
        (f"{MINIMAL}overlap = 2", "less than `window`"),
        (f"{MINIMAL}separable = 'yes'", "It accepts true, false"),
        (f"{MINIMAL}norm = 'group'", "above the first table"),
        (f"{MINIMAL}[head]\ndropout = nan", "`head.dropout` cannot be nan"),
        (f"{MINIMAL}[[head]]", "one table"),
        (f"{MINIMAL}[[design]]\nfilters = 9", "is 9, but the options of `stage1.filters`"),
        (f"{MINIMAL}[[design]]\nfilters = [8, 8]", "one for each"),
        (MINIMAL.replace("[[stage]]", "[stage]"), "double brackets"),
        (MINIMAL.replace("stages = [1]", "stages = [2]"), "needs that many"),
        ("stages = [1", "TOML"),
    ],
)
def test_an_invalid_space_raises_a_descriptive_error(write_space, text, message):
    with pytest.raises(InputError, match=message):
        read_space(write_space(text))


def test_case_spacing_and_encoding_are_normalized(write_space):
    canonical = f"activation = ['leaky-relu']\n{MINIMAL}kernel = [3, '1x5']"
    expected = parse_space(read_space(write_space(canonical)))
    text = f"activation = 'Leaky ReLU'\n{MINIMAL.replace('[8]', '8')}kernel = ['3 x 3', [1, 5], 3]"
    assert (
        parse_space(read_space(write_space(text.upper(), "utf-8-sig", newline="\r\n"))) == expected
    )


def test_the_cli_lists_and_prints_spaces(cli, write_space):
    listed = [line.split()[0] for line in cli("spaces").stdout.splitlines()[1:6]]
    assert listed == ["default", "lenet", "mobile", "resnet", "signal"]
    assert read_space(write_space(cli("spaces", "ResNet").stdout)) == read_space("resnet")
    assert "Did you mean 'mobile'?" in cli("spaces", "mobil", status=2).stderr


def test_the_chromosome_count_ignores_inactive_stages(small_space_args):
    assert parse_space(read_space(small_space_args[1])).count_chromosomes() == 6 * 2 + 6 * 4 * 2
