"""Open an output folder for the length of one command."""

import logging
import shlex
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from functools import partial
from operator import call
from pathlib import Path
from types import TracebackType

from foldchunk.base.errors import ClaimLostError, StoppedError, WriteError
from foldchunk.outputs.folder.index import list_folder
from foldchunk.outputs.folder.results_table import ResultsTables, RunDrawing
from foldchunk.outputs.folder.transaction import job_transaction, retry_on_change
from foldchunk.outputs.folder.writer import JobWriter
from foldchunk.outputs.formats.batch_tables import PAIRS
from foldchunk.outputs.formats.citations import bibtex_entry
from foldchunk.outputs.formats.job_files import Heading
from foldchunk.outputs.scoring.interfaces import DOUBTFUL_IPSAE
from foldchunk.protein.chain_names import shortened
from foldchunk.settings.fold import Settings

log = logging.getLogger(__name__)

CITATIONS = "cite.bibtex"
_HITS_NAMED = 5


class ResultFolder:
    """The folder is listed once, on entering. It then gives each job a writer, and keeps the tables of all jobs."""

    def __init__(
        self, outdir: Path, settings: Settings, run_drawing: RunDrawing = call, suggests_report: bool = True
    ) -> None:
        self.outdir, self._settings, self._suggests_report = outdir, settings, suggests_report
        self._table = ResultsTables(outdir, None if "plots" in settings.skip_output else run_drawing)

    def writer(self, heading: Heading) -> JobWriter:
        self._table.jobs.add(heading.name)
        return JobWriter(self.outdir, heading, self._listed.get(heading.name, []), self._settings)

    def note_change(self) -> None:
        """Note that a job has been finished, and update the tables if that is due."""
        self._table.note_change()

    def cite(self, papers: Sequence[str]) -> None:
        """Add the papers that cite.bibtex lacks. What it holds stays, whether earlier jobs or the user put it there."""
        try:
            if self._with_papers(papers):
                retry_on_change(partial(self._write_papers, papers), self.outdir)
        except (OSError, WriteError) as error:
            log.warning("%s is out of date. %s", CITATIONS, error)

    def _with_papers(self, papers: Sequence[str]) -> bytes | None:
        """Return the file's new content, or None if it has them all."""
        content = path.read_bytes() if (path := self.outdir / CITATIONS).exists() else b""
        entries = [bibtex_entry(key).encode() for key in papers if f"{{{key},".encode() not in content]
        return b"\n".join(filter(None, [content, *entries])) if entries else None

    def _write_papers(self, papers: Sequence[str]) -> None:
        with job_transaction(self.outdir, CITATIONS) as own:
            if content := self._with_papers(papers):
                own.put(CITATIONS, lambda path: path.write_bytes(content))

    def _log_ending(self) -> None:
        """Name a screen's best hits, and the command that shows the results."""
        if pairs := self._table.best_pairs():
            hits = [
                f"{shortened(row['name_a'])} with {shortened(row['name_b'])} ({row['ipsae_mean']:.2f}, in {row['job']})"
                for row in pairs[:_HITS_NAMED]
                if row["ipsae_mean"] >= DOUBTFUL_IPSAE
            ]
            best = "; ".join(hits) or f"none reaches {DOUBTFUL_IPSAE}, and the highest is {pairs[0]['ipsae_mean']:.2f}"
            log.info("The best hits in %s, by mean ipSAE: %s", PAIRS.name, best)
        if self._suggests_report and self._table.has_rows:
            log.info("To see the result in a browser: foldchunk report %s", shlex.quote(str(self.outdir)))

    def __enter__(self) -> "ResultFolder":
        self._listed = retry_on_change(lambda: list_folder(self.outdir), self.outdir)
        self._table.jobs.update(self._listed)
        retry_on_change(self._table.take_stock, self.outdir)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is None or (isinstance(error, Exception) and not isinstance(error, ClaimLostError)):
            with suppress(WriteError) if error else nullcontext():  # The first error is the one to tell of.
                self._table.close(hurry=isinstance(error, StoppedError))
            if not isinstance(error, StoppedError):
                self._log_ending()
