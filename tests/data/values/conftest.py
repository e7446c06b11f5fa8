import numpy as np
import pytest

from evocnn import inspect
from evocnn.data.inference_inputs import open_inference_inputs


@pytest.fixture
def write_rows(tmp_path):
    def write_rows(rows, name="table.csv", delimiter=","):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text("".join(delimiter.join(map(str, row)) + "\n" for row in rows))
        return path

    return write_rows


@pytest.fixture
def read_dataset():
    return lambda data, **options: inspect(data, quiet=True, **options).dataset


@pytest.fixture
def read_inputs():
    """A function that returns the names and network inputs that prediction makes of `inputs`."""

    def read_inputs(inputs, info):
        sources = open_inference_inputs(inputs, info)
        batches = [batch for source in sources for batch in source.iterate_batches(info)]
        names = [name for batch in batches for name in batch.names]
        return names, np.concatenate([batch.x for batch in batches])

    return read_inputs
