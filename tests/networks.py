"""Random networks of every space, and data to fit them."""

import random
import time
from pathlib import Path

import numpy as np

import evocnn
from evocnn.api.model import Model
from evocnn.backends import create_backend
from evocnn.backends.base import Resources
from evocnn.data.dataset import Dataset
from evocnn.export.model_spec import ModelSpec
from evocnn.nn.weights import init_weights
from evocnn.space.decoder import ArchitectureDecoder, Constraint
from evocnn.space.definition import parse_space
from evocnn.space.files import list_builtin_spaces, read_space

SPACES = {name: name for name in list_builtin_spaces()}
SPACES["every-key"] = Path(__file__).with_name("every_key.toml")


def create_decoder(space, shape, constraints=(), start=None, classes=3):
    return ArchitectureDecoder(
        parse_space(read_space(SPACES.get(space, space))), shape, classes, constraints, start
    )


def sample_chromosomes(decoder, count, seed=0):
    rng = random.Random(f"{decoder.shape} {seed}")
    return [{gene.name: rng.choice(gene.options) for gene in decoder.genes} for _ in range(count)]


FEW_SUBGRAPHS = Constraint(lambda node: bool(node.weight_shapes), 9)


def sample_architecture(space, shape, seed=0, constraint=FEW_SUBGRAPHS):
    decoder = create_decoder(space, shape, [constraint])
    return decoder.decode(decoder.repair(*sample_chromosomes(decoder, 1, seed)))


def create_runtime(dataset, backend="blockwise", free_bytes=10**9):
    resources = Resources(free_bytes=free_bytes)
    return create_backend(backend, "cpu").load_dataset(dataset, resources, time.perf_counter)


def run_job(job, dataset, backend="blockwise"):
    return create_runtime(dataset, backend).run_job(job)


def create_dataset(x):
    splits = evocnn.inspect((x, np.arange(len(x)) % 3), channels="last").dataset
    xs = {split: splits.samples.take(rows) for split, rows in splits.indices.items()}
    ys = {split: splits.y[rows] for split, rows in splits.indices.items()}
    return Dataset(splits.info, xs, ys, directory=None)


def create_random_dataset(architecture):
    return create_dataset(
        np.random.default_rng(0).integers(0, 256, (60, *architecture.input_shape), "u1")
    )


def create_random_model(members, data, **fields):
    """With random weights, in which no norm or bias is neutral."""
    rng, spec = np.random.default_rng(0), ModelSpec(tuple(members), data, **fields)

    def perturb_vector(value):
        return value + rng.uniform(0, 0.2, value.shape).astype("f4") * (value.ndim == 1)

    weights = [
        {n: perturb_vector(w) for n, w in init_weights(member, 1).items()} for member in members
    ]
    return Model(spec, spec.merge_member_weights(weights))


def assert_close(actual, expected, tolerance=2e-3):
    np.testing.assert_allclose(actual, expected, atol=tolerance * np.abs(expected).max() + 1e-6)
