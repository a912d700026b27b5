"""AlphaFold2 and AlphaFold-Multimer for complexes too large for other tools.

The names exported here are the public API. Everything in the subpackages may change.
"""

from foldchunk.api import fold, plan
from foldchunk.errors import DoesNotFitError, FoldchunkError, InputError, StoppedError
from foldchunk.outputs import JobResult, ModelResult, read_results
from foldchunk.planning.memory_plan import StageMemory
from foldchunk.planning.plan import Plan
from foldchunk.prediction import ModelId
from foldchunk.search import AlignmentOptions
from foldchunk.settings import Settings
from foldchunk.version import __version__

__all__ = [
    "AlignmentOptions",
    "DoesNotFitError",
    "FoldchunkError",
    "InputError",
    "JobResult",
    "ModelId",
    "ModelResult",
    "Plan",
    "Settings",
    "StageMemory",
    "StoppedError",
    "__version__",
    "fold",
    "plan",
    "read_results",
]
