"""Journal lines of formats 1 to 3. A run that a later release resumed mixes several formats."""

from typing import Any

import msgspec

from evocnn.backends.failures import FailureCode
from evocnn.space.decoder import ArchitectureDecoder
from evocnn.space.definition import parse_space
from evocnn.storage.events import FORMAT
from evocnn.storage.run_state import RunState

FAILURE_CODES = {
    "the training diverged": FailureCode.DIVERGED,
    "it ran out of memory": FailureCode.OUT_OF_MEMORY,
    "the fitness function gave no finite number": FailureCode.REJECTED,
}


class EventMigrator:
    """Decodes the lines of one journal, in order."""

    def __init__(self) -> None:
        self._gene_names: list[str] = []
        self._has_index: dict[str, bool] = {}  # By the file name of a checkpoint.

    def decode_line(self, line: bytes, event_type: Any, state: RunState | None = None) -> Any:
        """`state` results from the earlier lines. A corrupt line raises `DecodeError`."""
        try:
            if state and state.started.format == FORMAT:
                return msgspec.json.decode(line, type=event_type)
            self._migrate_event(event := msgspec.json.decode(line, type=dict), state)
            return msgspec.convert(event, event_type, str_keys=True)
        except (AttributeError, LookupError, RecursionError, TypeError, ValueError) as error:
            cause = f"missing field {error}" if isinstance(error, KeyError) else str(error)
            raise msgspec.DecodeError(cause) from None

    def _migrate_event(self, event: dict[str, Any], state: RunState | None) -> None:
        match event["event"]:
            case "started" if event["format"] < 3:
                event["has_space_name"] = False
                if isinstance(space := event["options"].get("space"), dict):
                    genes = ArchitectureDecoder(
                        parse_space(space), (1, 1, 1), 2
                    ).genes  # Shape is unused.
                    self._gene_names = [gene.name for gene in genes]
            case "loaded" if state and not state.loaded and isinstance(state.options.space, dict):
                event["scope"] = event.get("scope") or {"space": state.options.space}
            case "proposed" if self._gene_names:
                self._migrate_proposal(event["proposal"], event["architecture"])
            case "advanced" if state:
                self._has_index[event["weights"]] = event.get("place", -1) >= 0
                if not self._has_index[event["weights"]]:  # Finalists were trained sequentially.
                    event["place"] = len(state.current_round.finalists) - 1
            case "failed" if state and "code" not in event:
                self._migrate_failure(event, state)

    def _migrate_proposal(self, proposal: dict[str, Any], architecture: dict[str, Any]) -> None:
        """In formats 1 and 2, the head is one block and chromosomes include constant keys."""
        proposal["chromosome"] = {name: proposal["chromosome"][name] for name in self._gene_names}
        *blocks, head = architecture["blocks"]
        if head["type"] == "head":
            hidden = [{"type": "dense", "units": head["hidden"]}] if head.get("hidden") else []
            architecture["blocks"] = [*blocks, {"type": "gather", "kind": head["kind"]}, *hidden]
            architecture["classes"] = head["classes"]
            architecture["style"] = {"activation": architecture.pop("activation", "relu")}

    def _migrate_failure(self, event: dict[str, Any], state: RunState) -> None:
        """Releases that trained finalists sequentially discarded the whole ensemble."""
        event["code"] = FAILURE_CODES.get(event["reason"], FailureCode.ERROR)
        event["finalist_indices"] = [
            index
            for index, finalist in enumerate(state.current_round.finalists)
            if finalist.started.candidate == event["candidate"]
            or (finalist.checkpoint and not self._has_index[finalist.checkpoint.weights])
        ]
