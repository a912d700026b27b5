"""Writing a job's results, and reading them back. Nothing here imports torch."""

from foldchunk.outputs.ranking import RANK_METRICS, ranking_score
from foldchunk.outputs.relax import relaxation_available
from foldchunk.outputs.results import JobResult, ModelResult, read_results
from foldchunk.outputs.writer import JobWriter

__all__ = [
    "RANK_METRICS",
    "JobResult",
    "JobWriter",
    "ModelResult",
    "ranking_score",
    "read_results",
    "relaxation_available",
]
