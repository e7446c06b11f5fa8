"""Why a job or a candidate failed."""

from dataclasses import dataclass
from enum import StrEnum


class FailureCode(StrEnum):
    """The values are part of the stored format."""

    DIVERGED = "diverged"
    OUT_OF_MEMORY = "out_of_memory"
    REJECTED = "rejected"
    ERROR = "error"


@dataclass(frozen=True)
class JobFailure:
    reason: str
    """For the user. Code compares only `code`."""
    code: FailureCode = FailureCode.ERROR


DIVERGED = JobFailure("the training diverged", FailureCode.DIVERGED)
OUT_OF_MEMORY = JobFailure("it ran out of memory", FailureCode.OUT_OF_MEMORY)
REJECTED = JobFailure("the fitness function returned no finite number", FailureCode.REJECTED)
