"""The lines of a journal: what was requested, what was decided and what was measured.

These records are the stored format. Tags and `name=` fix the stored spellings, which must never
change. A new field needs a default, or a migration.
"""

from typing import Literal

from msgspec import Struct, field

from evocnn.architecture import Architecture
from evocnn.backends.config import Platform
from evocnn.backends.failures import FailureCode
from evocnn.data.info import DatasetInfo
from evocnn.evolution import Proposal
from evocnn.nn.recipe import Augmentation, Recipe
from evocnn.space.definition import SpaceConfig
from evocnn.storage.options import Options
from evocnn.tasks.objective import Calibration, Objective

FORMAT = 4

ChanceTest = Literal["passed", "failed", "inconclusive"]
"""Whether a model beats chance on the validation split, which may be too small to tell."""


class SearchSetup(Struct, frozen=True):
    """The options, resolved for the data."""

    space: SpaceConfig | None
    """None if only `start` is trained."""
    name: str = ""
    """Of a built-in search space."""
    start: Architecture | None = None
    pretrained_architecture: Architecture | None = field(default=None, name="donor")
    """The network whose weights the run has copied."""


class Plan(Struct, frozen=True, kw_only=True):
    """How a budget is divided. Budgets are in seconds of the platform's reference device."""

    rungs: tuple[int, ...]
    """The total samples that a candidate has been trained on after each rung."""
    validation_sample_count: int = field(name="examined")
    halving_budget: float = field(name="race_work")
    final_budget: float = field(name="final_work")
    """For each finalist."""
    target_sample_seconds: float = field(name="ideal_effort")
    """The cost of the network that is expected to suit `final_budget` best."""
    relative_throughput: float = field(name="speed")
    """Of one worker."""
    search_deadline: float | None = field(name="breed_until")
    """On the run's clock."""
    compile_seconds: float = 0.0
    """Spent while measuring the throughput."""
    worker_count: int | None = field(default=None, name="workers")
    """A run without a deadline keeps it, so that its result does not depend on the machine."""
    platform: Platform = "cpu"
    """Selects the cost model."""
    compile_latency: float = 0.0
    """The measured seconds from submitting a new network until it can train."""
    concurrent_job_count: int | None = None
    """Of all workers. None is one for each."""
    max_search_deadline: float | None = None
    """If set, the search phase ends once it gains too little, and at this time at the latest."""

    def get_validation_count(self, rung: int) -> int | None:
        """Return how many validation samples score `rung`. None is the whole split."""
        return None if rung else self.validation_sample_count


class BaseEvent(Struct, kw_only=True, tag_field="event"):
    clock: float = 0.0
    """The run's active time in seconds."""


class RunStarted(BaseEvent, kw_only=True, tag="started"):
    format: int = FORMAT
    version: str
    source: str
    """The name of a built-in dataset, or a path. A relative path is in the run directory."""
    options: Options
    has_space_name: bool = True
    """If false, `options.space` holds the content even of a built-in search space."""


class BudgetAdded(BaseEvent, tag="granted"):
    """Starts a round of search, successive halving and final training."""

    deadline: float | None
    """On the run's clock."""
    candidates: int | None
    """Including those of earlier rounds."""


class DataLoaded(BaseEvent, tag="loaded"):
    source: str
    info: DatasetInfo = field(name="data")
    device: str
    worker_count: int = field(name="workers")
    objective: Objective = field(default=Objective(), name="goal")
    setup: SearchSetup | None = field(default=None, name="scope")
    """Only the first of these events has it."""
    versions: dict[str, str] = {}
    """Of Python and of the libraries that train."""
    backend: str = "blockwise"


class PlanCreated(BaseEvent, tag="planned"):
    plan: Plan


class CandidateProposed(BaseEvent, tag="proposed"):
    proposal: Proposal
    architecture: Architecture
    parameters: int
    macs: int
    reported_ids: tuple[int, ...] = field(name="told")
    """The candidates whose results were told to the evolution since the last proposal, in order."""
    reported_fitnesses: dict[int, float] = {}
    """Of those that have a score."""


class CandidateScored(BaseEvent, tag="scored"):
    candidate: int
    rung: int
    samples: int
    """Trained on for this score, excluding earlier rungs."""
    score: float
    accuracy: float
    seconds: float
    compile_seconds: float
    weights: str
    fitness: float | None = None
    """From the user's fitness function."""


class CandidateFailed(BaseEvent, tag="failed"):
    candidate: int
    rung: int
    reason: str
    code: FailureCode = FailureCode.ERROR
    finalist_indices: tuple[int, ...] = ()
    """The final trainings of this round that it ends."""


class CheckpointsDeleted(BaseEvent, tag="dropped"):
    """These candidates rank too low to be promoted."""

    candidates: tuple[int, ...]


class CandidatesPromoted(BaseEvent, tag="promoted"):
    """The first of these in a round ends its search phase."""

    rung: int
    candidates: tuple[int, ...]


class CandidatesRanked(BaseEvent, tag="ranked"):
    """The finalists are selected from this ranking."""

    fitnesses: dict[int, float]
    """By candidate ID, best first."""


class FinalTrainingStarted(BaseEvent, tag="chosen"):
    candidate: int
    recipe: Recipe
    samples: int
    """As planned. With a deadline, the clock decides."""
    pending_ids: tuple[int, ...] = field(default=(), name="waiting")
    """The finalists that follow."""
    reserved_seconds: float = field(default=0.0, name="spare")
    """For those finalists."""


class CheckpointSaved(BaseEvent, tag="advanced"):
    """In a final training. The samples and seconds are cumulative."""

    progress: float
    samples: int
    seconds: float
    compile_seconds: float
    weights: str
    loss: float | None = None
    """The mean since the previous checkpoint."""
    score: float | None = None
    """On the first samples of the validation split."""
    finalist_index: int = field(default=0, name="place")
    """Among the final trainings of this round."""


class RoundFinished(BaseEvent, tag="finished"):
    """Only a model that beats all earlier ones on the validation split is tested."""

    result: CandidateScored
    augmentation: Augmentation
    """That of the training, but with `mirror` only if predictions average over both flips."""
    validation: dict[str, float]
    test: dict[str, float] | None
    intervals: dict[str, tuple[float, float]] = {}
    """95% confidence intervals of the test metrics."""
    recall: dict[str, float] = {}
    """On the test split, by class."""
    recall_intervals: dict[str, tuple[float, float]] = {}
    calibration: Calibration = field(default=Calibration(), name="rule")
    other_members: tuple[CandidateScored, ...] = field(default=(), name="fellows")
    """Of an ensemble."""
    ensemble_score: float | None = field(default=None, name="joint_score")
    fitness: float | None = None
    """From the user's fitness function."""
    chance_test: ChanceTest = "passed"

    @property
    def members(self) -> tuple[CandidateScored, ...]:
        return self.result, *self.other_members

    @property
    def score(self) -> float:
        return self.result.score if self.ensemble_score is None else self.ensemble_score


Event = (
    RunStarted
    | BudgetAdded
    | DataLoaded
    | PlanCreated
    | CandidateProposed
    | CandidateScored
    | CandidateFailed
    | CheckpointsDeleted
    | CandidatesPromoted
    | CandidatesRanked
    | FinalTrainingStarted
    | CheckpointSaved
    | RoundFinished
)

RunStatus = Literal["running", "interrupted", "finished"]
