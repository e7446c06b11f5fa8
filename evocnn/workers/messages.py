"""The messages between a coordinator and its workers.

A worker receives its `DeviceSlot`, then one `LoadRequest`, then any number of `JobRequest`s. On a
pipe, each message is a pair of a request ID and pickled bytes, so that the threads that forward it
import nothing.
"""

from math import inf
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from evocnn.backends import Backend
    from evocnn.backends.failures import JobFailure
    from evocnn.backends.jobs import Job, JobResult
    from evocnn.data.info import DatasetInfo

HEARTBEAT_SECONDS = 2.0


class DeviceSlot(NamedTuple):
    """The part of its machine that a worker uses."""

    cores: tuple[int, ...]
    """Its CPU affinity."""
    gpu: str | None = None
    core_count: int = 1
    """How many of `cores` it may keep busy."""
    host_bytes: float = inf
    """Its share of the machine's free memory."""


class LoadRequest(NamedTuple):
    directory: Path
    info: "DatasetInfo"
    backend: "Backend"


class JobRequest(NamedTuple):
    job: "Job"
    cores: tuple[int, ...]
    uses_cached_weights: bool = False
    """The job's weights are the worker's previous result for its `training_id`."""


class Ready(NamedTuple):
    device: str
    device_bytes: int | None
    """Of a GPU: the memory that is free for jobs."""


class Heartbeat(NamedTuple):
    """The worker is still computing."""


class JobResponse(NamedTuple):
    result: "JobResult | JobFailure"
    needs_restart: bool


class WorkerExited(NamedTuple):
    reason: str
