"""Every change to a job's result files. It may run in a process of its own, so all that it is given can be pickled."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from foldchunk.base.locks import LeaseToken, require_held
from foldchunk.outputs.folder.results_table import draw_pairs
from foldchunk.outputs.folder.writer import JobFiles, JobWriter
from foldchunk.outputs.formats.batch_tables import TableRow
from foldchunk.settings.fold import Settings


@dataclass
class Scribe:
    outdir: Path
    settings: Settings

    def __post_init__(self) -> None:
        self._writer: JobWriter | None = None
        self._news: list[bool] = []

    def warm_up(self) -> None:
        if "plots" not in self.settings.skip_output:
            import_module("foldchunk.outputs.formats.heat_map")

    def draw_pairs(self, outdir: Path, rows: Sequence[TableRow]) -> None:
        draw_pairs(outdir, rows)

    def change(
        self, job: JobFiles, leases: tuple[LeaseToken, ...], how: Callable[[JobWriter], Any]
    ) -> tuple[Any, bool]:
        """What `how` gives, and whether the table of all jobs has to follow."""
        if self._writer is None or self._writer.name != job.heading.name:
            self._writer = JobWriter(self.outdir, job, self.settings, partial(self._news.append, True))
        self._news.clear()
        with self._writer.guarded_by(partial(require_held, leases)):
            return how(self._writer), bool(self._news)
