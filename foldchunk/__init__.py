"""AlphaFold2 and AlphaFold-Multimer for complexes too large for other tools.

The names exported here and by `foldchunk.ops` are the public API. Everything else may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from foldchunk.base.errors import DoesNotFitError, FoldchunkError, InputError, StoppedError
from foldchunk.base.version import __version__

if TYPE_CHECKING:
    from foldchunk.api import fold, plan
    from foldchunk.comparing.comparison import compare
    from foldchunk.comparing.results import Comparison
    from foldchunk.outputs.folder.index import read_results
    from foldchunk.outputs.results import JobResult, ModelResult
    from foldchunk.outputs.scoring.interfaces import Interface
    from foldchunk.planning.report import Plan
    from foldchunk.planning.schedule import StageMemory
    from foldchunk.protein.prediction import ModelId, PassResult
    from foldchunk.settings.alignments import AlignmentOptions
    from foldchunk.settings.fold import Settings

# Imported at first use: the command line passes through here, and must hear signals before anything slow loads.
_HOMES = {
    "AlignmentOptions": "settings.alignments",
    "Comparison": "comparing.results",
    "Interface": "outputs.scoring.interfaces",
    "JobResult": "outputs.results",
    "ModelId": "protein.prediction",
    "ModelResult": "outputs.results",
    "PassResult": "protein.prediction",
    "Plan": "planning.report",
    "Settings": "settings.fold",
    "StageMemory": "planning.schedule",
    "compare": "comparing.comparison",
    "fold": "api",
    "plan": "api",
    "read_results": "outputs.folder.index",
}

__all__ = [
    "AlignmentOptions",
    "Comparison",
    "DoesNotFitError",
    "FoldchunkError",
    "InputError",
    "Interface",
    "JobResult",
    "ModelId",
    "ModelResult",
    "PassResult",
    "Plan",
    "Settings",
    "StageMemory",
    "StoppedError",
    "__version__",
    "compare",
    "fold",
    "plan",
    "read_results",
]


def __getattr__(name: str) -> Any:
    if name == "ops":
        return import_module("foldchunk.ops")
    if name not in _HOMES:
        raise AttributeError(f"module 'foldchunk' has no attribute {name!r}")
    return getattr(import_module(f"foldchunk.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
