"""What a result is, and the way to write it and read it back. Nothing here imports torch."""

from foldchunk.outputs.file_names import preview_path
from foldchunk.outputs.folder.index import read_results
from foldchunk.outputs.folder.result_folder import ResultFolder
from foldchunk.outputs.folder.writer import JobFiles, JobWriter
from foldchunk.outputs.relax.process import RelaxationError, openmm_platforms, relaxation_available
from foldchunk.outputs.results import JobResult, ModelResult, Scored, StoredModel, ranking_score
from foldchunk.outputs.scoring.interfaces import Interface

__all__ = [
    "Interface",
    "JobFiles",
    "JobResult",
    "JobWriter",
    "ModelResult",
    "RelaxationError",
    "ResultFolder",
    "Scored",
    "StoredModel",
    "openmm_platforms",
    "preview_path",
    "ranking_score",
    "read_results",
    "relaxation_available",
]
