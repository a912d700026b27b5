"""An output folder for the length of one command."""

import os
from collections.abc import Sequence
from pathlib import Path
from types import TracebackType

from foldchunk.base.errors import ClaimLostError, InputError, StoppedError
from foldchunk.outputs.folder.drafts import retry_on_change
from foldchunk.outputs.folder.index import Listed, list_folder
from foldchunk.outputs.folder.results_table import Painter, ResultsTables, draw_pairs
from foldchunk.outputs.folder.writer import JobFiles, JobWriter
from foldchunk.outputs.formats.job_files import Heading
from foldchunk.protein.constructs import Construct
from foldchunk.protein.job import Job
from foldchunk.settings.fold import Settings

MAX_JOB_NAME_BYTES = 150  # leaves room for the longest tag and a prefix in a 255-byte name


class ResultFolder:
    """Lists the folder once, on entering, and keeps its tables. Writers may be made earlier, but not used."""

    def __init__(self, outdir: Path, settings: Settings, paint: Painter = draw_pairs) -> None:
        self.outdir, self._settings = outdir, settings
        self._listed: dict[str, Listed] = {}
        self._table = ResultsTables(outdir, None if "plots" in settings.skip_output else paint)

    def writer_for(self, job: Job) -> JobWriter:
        return self.writer(
            job.name,
            description=job.description,
            names=job.names,
            constructs=job.constructs,
            bait_chains=job.bait_chains,
        )

    def writer(
        self,
        job: str,
        *,
        description: str,
        names: Sequence[str] = (),
        constructs: Sequence[Construct] = (),
        bait_chains: int = 0,
    ) -> JobWriter:
        if not job or not job.isprintable() or "/" in job or len(os.fsencode(job)) > MAX_JOB_NAME_BYTES:
            raise InputError(
                f"{job!r} cannot start a file name. "
                f"A job's name needs 1 to {MAX_JOB_NAME_BYTES} bytes of printable text without '/'."
            )
        untrained = self._settings.untrained
        name = f"{job}_UNTRAINED" if untrained else job
        heading = Heading(name, description, tuple(names), untrained, tuple(constructs), bait_chains)
        self._table.jobs.add(heading.name)
        files = JobFiles(heading, self._listed.setdefault(heading.name, Listed()))
        return JobWriter(self.outdir, files, self._settings, self.note_change)

    def note_change(self) -> None:
        """A job has been finished, or finished anew."""
        self._table.note_change()

    def __enter__(self) -> "ResultFolder":
        for job, found in retry_on_change(lambda: list_folder(self.outdir), self.outdir).items():
            vars(self._listed.setdefault(job, found)).update(vars(found))  # A writer may already hold the entry.
        self._table.jobs.update(self._listed)
        retry_on_change(self._table.take_stock, self.outdir)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is None or (isinstance(error, Exception) and not isinstance(error, ClaimLostError)):
            self._table.close(hurry=isinstance(error, StoppedError))
