"""Connected components of sample sets, against SciPy."""

import numpy as np
import pytest
from scipy.sparse import coo_array, csgraph

from evocnn.data.splitting.graph import SampleSets


@pytest.mark.parametrize("seed", range(20))
def test_components_equal_those_of_scipy(seed):
    rng = np.random.default_rng(seed)
    chain = rng.permutation(300)[: rng.integers(2, 300)]
    pairs = np.r_[np.c_[chain[:-1], chain[1:]], rng.integers(300, size=(rng.integers(150), 2))]
    sets = SampleSets(pairs.ravel(), np.arange(len(pairs)).repeat(2))
    graph = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(300, 300))
    expected = csgraph.connected_components(graph, directed=False)[1]
    assert sets.compute_components(300).tolist() == expected.tolist()
