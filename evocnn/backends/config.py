"""The settings of a backend, and of one job on it."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

Platform = Literal["cpu", "gpu"]

DType = Literal["auto", "float32", "bfloat16"]
"""Of feature maps. `auto` is bfloat16 on a GPU that supports it, and float32 elsewhere."""

MIN_BATCH_SIZE = 4


class BackendOptions(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """The user's `--backend-options`. None leaves a value to the backend."""

    batch_size: Annotated[int, Meta(ge=MIN_BATCH_SIZE, le=2**14)] | None = None
    dtype: DType = "auto"
    steps_per_call: Annotated[int, Meta(ge=1, le=256)] | None = None
    compile_threads: Annotated[int, Meta(ge=1, le=256)] | None = None
    """For each worker."""
    autotune: Literal["none", "final", "all"] = "final"
    """The trainings for which XLA times its GPU kernels and selects the fastest."""


class ExecutionConfig(Struct, frozen=True):
    """How one job runs. With the architecture, it identifies the executables."""

    batch_size: int
    """For each thread."""
    thread_count: int = 1
    dtype: DType = "float32"
    numpy_optimizer: bool = False
    """Run the optimizer in NumPy, where it needs no compilation."""
    steps_per_call: int = 1
    autotune: bool = False
    inference_only: bool = False
    """Compute logits at the precision of an exported model. Such a job cannot train."""

    @property
    def global_batch_size(self) -> int:
        return self.batch_size * self.thread_count
