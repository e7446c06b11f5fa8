"""The two ways to run a training: `blockwise` for CPUs, and `fused` for GPUs.

A `Backend` plans jobs in the coordinator, and imports neither JAX nor NumPy. In a worker it creates
a `Runtime`, which compiles and runs them.
"""

from evocnn.backends.base import Backend
from evocnn.backends.blockwise.backend import BlockwiseBackend
from evocnn.backends.config import BackendOptions, Platform
from evocnn.backends.fused.backend import FusedBackend

BACKEND_NAMES = ("auto", BlockwiseBackend.name, FusedBackend.name)


def create_backend(
    name: str, platform: Platform, options: BackendOptions = BackendOptions()
) -> Backend:
    automatic = FusedBackend if platform == "gpu" else BlockwiseBackend
    classes = dict(zip(BACKEND_NAMES, (automatic, BlockwiseBackend, FusedBackend), strict=True))
    return classes[name](platform, options)
