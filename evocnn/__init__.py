"""Evolutionary neural architecture search for convolutional networks.

Public names are imported lazily, so that the command line starts quickly.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from evocnn.errors import EvocnnError, InputError

if TYPE_CHECKING:
    from evocnn.api.inspection import inspect
    from evocnn.api.model import Model, load
    from evocnn.api.run import Run, open
    from evocnn.api.search import resume, search, train
    from evocnn.evolution import Exhausted, Gene
    from evocnn.evolution.search import Evolution

__version__ = "0.1.0"
__all__ = [
    "EvocnnError",
    "Evolution",
    "Exhausted",
    "Gene",
    "InputError",
    "Model",
    "Run",
    "inspect",
    "load",
    "open",
    "resume",
    "search",
    "train",
]

_LAZY_IMPORTS = {
    "Evolution": "evolution",
    "Exhausted": "evolution",
    "Gene": "evolution",
    "Model": "api.model",
    "Run": "api.run",
    "inspect": "api.inspection",
    "load": "api.model",
    "open": "api.run",
    "resume": "api.search",
    "search": "api.search",
    "train": "api.search",
}


def __getattr__(name: str) -> Any:
    if name not in _LAZY_IMPORTS:
        raise AttributeError(f"module 'evocnn' has no attribute {name!r}")
    return getattr(import_module(f"evocnn.{_LAZY_IMPORTS[name]}"), name)


def __dir__() -> list[str]:
    return __all__
