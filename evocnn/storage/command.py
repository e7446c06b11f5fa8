"""The command line that reproduces a run, which exports and reports quote."""

import shlex
from pathlib import PurePath

from evocnn.storage.options import STORED_OPTIONS, Options
from evocnn.storage.run_state import RunState


def format_command(state: RunState) -> str:
    """Paths are reduced to their last component, since exports and reports are shared."""
    options, data = state.options, PurePath(state.started.source).name
    budgets = [budget for budget in state.budgets if budget.deadline or budget.candidates]
    first, *added = budgets or state.budgets
    values, defaults = options.flatten(), Options().flatten()
    time = first.deadline and f"{first.deadline:g}s"
    flags: dict[str, object] = {"time": time, "candidates": first.candidates}
    flags |= {
        option.name: values[field] is True or option.formatter(values[field])
        for field, option in STORED_OPTIONS.items()
        if values.get(field) != defaults.get(field)
    }
    if isinstance(options.space, dict) and not state.started.has_space_name:
        del flags["space"]
    start = flags.pop("start_from", None)
    arguments = ["search", data] if options.searching else ["train", str(start or ""), data]
    flags |= options.settings | {"start_from": start if options.searching else None}
    for name, value in flags.items():
        if value is not None:
            arguments += [f"--{name.replace('_', '-')}", *([] if value is True else [str(value)])]
    lines = [shlex.join(["evocnn", *arguments])]
    if options.fitness:
        lines.append(f"# From Python, with fitness={options.fitness}")
    if added:
        lines.append(f"# Resumed with {len(added)} more budget{'s' * (len(added) > 1)}")
    return "\n".join(lines)
