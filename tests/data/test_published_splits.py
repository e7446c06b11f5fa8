"""Recording that a dataset's only predefined held-out split is its validation split."""

import numpy as np
import pytest

from evocnn import inspect


@pytest.mark.parametrize(
    ("names", "options", "expected"),
    [
        (["train", "validation"], {}, True),
        (["train", "validation"], {"resplit": True}, False),
        (["train", "validation", "test"], {}, False),
        (["train", "test"], {}, False),
        (["train"], {}, False),
    ],
)
def test_validation_is_published_if_only_the_test_split_is_drawn(names, options, expected):
    rng = np.random.default_rng(0)
    data = {name: (rng.random((40, 4, 4)), np.arange(40) % 2) for name in names}
    assert inspect(data, **options).dataset.info.is_validation_published is expected
