"""Makes an ask independent of the global state of the process."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

from numpy.random import Generator
from threadpoolctl import ThreadpoolController


@contextmanager
def isolate_global_state(rng: Generator) -> Iterator[None]:
    """Temporarily seed the `random` module, which DEAP uses, and limit BLAS to one thread.

    The matrices are small, so more threads would only contend with the workers, and the thread
    count would change the floating-point rounding.
    """
    state = random.getstate()
    random.seed(int(rng.integers(2**63)))
    try:
        with _get_thread_pools().limit(limits=1, user_api="blas"):
            yield
    finally:
        random.setstate(state)


@cache
def _get_thread_pools() -> ThreadpoolController:
    return ThreadpoolController()
