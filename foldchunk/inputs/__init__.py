"""Reading users' files into jobs."""

from foldchunk.inputs.arrays import features_from_arrays
from foldchunk.inputs.job import Job, job_from_sequences
from foldchunk.inputs.reading import read_jobs

__all__ = ["Job", "features_from_arrays", "job_from_sequences", "read_jobs"]
