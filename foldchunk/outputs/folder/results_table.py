"""Keep the tables of all finished jobs, and their picture. They are only ever derived from the jobs' own files."""

import csv
import json
import logging
import re
import time
import zipfile
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from foldchunk.base.errors import WriteError
from foldchunk.base.files import digest_of, free_folder, version_of
from foldchunk.outputs.archive import read_bytes
from foldchunk.outputs.file_names import UNTRAINED_NOTICE, JobFile, Kind, ModelFile
from foldchunk.outputs.folder.edits import keep_copy
from foldchunk.outputs.folder.transaction import is_being_written, job_transaction, retry_on_change
from foldchunk.outputs.formats.batch_tables import PAIRS, RESULTS, BatchTable, TableRow, pair_rows, result_row
from foldchunk.outputs.formats.model_files import text_writer
from foldchunk.outputs.formats.picture_notes import drawn_from
from foldchunk.outputs.formats.tables import as_csv
from foldchunk.outputs.results import read_record
from foldchunk.protein.prediction import ModelId

log = logging.getLogger(__name__)

PICTURE = "pairs.png"
# Writing the tables takes time in line with the batch. Waiting this many times as long before the next keeps their
# share of a run under 2%, however many and however short the jobs are.
_PATIENCE = 50

RowsByTable = dict[BatchTable, list[TableRow]]
RunDrawing = Callable[[Callable[[], None]], object]  # It calls the function that draws, in this process or another.


class ResultsTables:
    def __init__(self, outdir: Path, run_drawing: RunDrawing | None) -> None:
        self._outdir, self._run_drawing = outdir, run_drawing
        self.jobs: set[str] = set()  # that may be finished, besides those that others have put in the table
        self._files = {table: _TableFile(outdir, table) for table in (RESULTS, PAIRS)}
        self._of_job: dict[str, tuple[object, RowsByTable]] = {}  # with the version of their source
        self._latest: RowsByTable = {table: [] for table in self._files}
        self._due, self._picture_due, self._behind = 0.0, 0.0, False

    def take_stock(self) -> None:
        """Before any job changes, learn the rows by which an edited table can be told from one of ours."""
        if self._files[PAIRS].is_unrelated():  # That is a likely name for the input itself.
            log.warning(
                "%s is not foldchunk's, so it is left alone, and no table of pairs is written.",
                self._files.pop(PAIRS).path,
            )
        if any(file.path.exists() for file in self._files.values()):
            finished = self.rows()
            reopened = [self._read(job, JobFile.SUMMARY) for job in self.jobs - self._of_job.keys()]
            for table, file in self._files.items():
                file.learn([*finished[table], *(row for rows in reopened if rows for row in rows[table])])

    def note_change(self) -> None:
        self._behind = True
        if time.monotonic() >= self._due:
            self._update(final=False)

    def close(self, *, hurry: bool) -> None:
        if self._behind or not hurry:
            self._update(final=not hurry)
        if not hurry and len(kinds := dict.fromkeys(row["rank_by"] for row in self._latest[RESULTS])) > 1:
            log.info(
                "%s has scores of different kinds, which cannot be compared: %s. It lists each kind by itself, in "
                "that order, and its column rank_by says which is which.",
                *(RESULTS.name, ", ".join(kinds)),
            )

    @property
    def has_rows(self) -> bool:
        return bool(self._latest[RESULTS])

    def best_pairs(self) -> list[TableRow]:
        """Return a screen's rows of pairs.csv, the best first, but for those that are no evidence."""
        rows = self._latest[PAIRS]
        return [row for row in rows if not (row["supplied"] or row["untrained"])] if _is_screen(rows) else []

    def _update(self, final: bool) -> None:
        """Update the tables and the picture. A table that cannot be written is an error only the `final` time."""
        started = time.monotonic()
        for table, file in self._files.items():
            try:
                retry_on_change(partial(file.write, self.rows), self._outdir)
            except WriteError as error:
                log.warning("%s is out of date. %s", table.name, error)
                if final:
                    raise
        self._behind, self._due = False, _next_turn(started)
        if self._run_drawing and (final or time.monotonic() >= self._picture_due):
            started = time.monotonic()
            self._update_picture(self._run_drawing)
            self._picture_due = _next_turn(started)

    def _update_picture(self, run_drawing: RunDrawing) -> None:
        """Draw the picture, and again if the rows have changed meanwhile, so that no stale picture stays."""
        drawn = None
        try:
            while (rows := self._latest[PAIRS]) != drawn and self._needs_picture(rows):
                run_drawing(partial(_draw_pairs, self._outdir, drawn := rows))
                retry_on_change(self.rows, self._outdir)
        except WriteError as error:
            log.warning("%s is out of date. %s", PICTURE, error)

    def _needs_picture(self, rows: Sequence[TableRow]) -> bool:
        """Return whether a screen's picture is out of date. A lone complex has a picture of its own."""
        return _is_screen(rows) and drawn_from(self._outdir / PICTURE) != digest_of(rows)

    def rows(self) -> RowsByTable:
        # A job's name needs no quotes, so it ends at the first comma.
        self.jobs.update(re.findall(r"^[\w.-]{1,200}(?=,)", self._files[RESULTS].written(), re.MULTILINE | re.ASCII))
        jobs = [
            rows for job in self.jobs if (rows := self._read(job, JobFile.ARCHIVE) or self._read(job, JobFile.DONE))
        ]
        for table in self._files:
            self._latest[table] = sorted((row for rows in jobs for row in rows[table]), key=table.order)
        return dict(self._latest)

    def _read(self, job: str, marker: JobFile) -> RowsByTable | None:
        """Return a job's rows, or None if the job is not finished, is damaged, or is another program's."""
        path, zipped = marker.path(self._outdir, job), marker is JobFile.ARCHIVE
        try:
            version = version_of(path), marker
            if job not in self._of_job or self._of_job[job][0] != version:
                rows = _rows_of(path, job, path.name) if zipped else _rows_of(self._outdir, job, "")
                self._of_job[job] = version, rows
        except (FileNotFoundError, ValueError, LookupError, TypeError, zipfile.BadZipFile):
            return None
        return self._of_job[job][1]


def job_rows(outdir: Path, jobs: Iterable[str]) -> list[TableRow]:
    """Return the rows that results.csv should have for these jobs and those that it lists. Nothing is written."""
    tables = ResultsTables(outdir, None)
    tables.jobs.update(jobs)
    return retry_on_change(tables.rows, outdir)[RESULTS]


def _rows_of(folder: Path, job: str, archive: str) -> RowsByTable:
    summary, pairs = json.loads(read_bytes(JobFile.SUMMARY.path(folder, job))), []
    with suppress(FileNotFoundError, ValueError, KeyError, csv.Error):  # One chain has none, nor has release 0.1.
        interfaces = read_bytes(JobFile.INTERFACES.path(folder, job)).decode("utf-8-sig")
        if "supplied" not in summary and ",supplied" in interfaces:  # Release 0.3 left it out of the summary.
            best = summary["models"][0]
            record = ModelFile(folder, job, ModelId(best["model_type"], best["number"], best["seed"]).tag, Kind.RECORD)
            summary["supplied"] = read_record(record.path)["run"].get("supplied", {})
        pairs = pair_rows(summary, interfaces)
    marks = {"of_screen": "bait_chains" in summary, "untrained": "untrained" in summary}
    return {RESULTS: [{**result_row(summary, pairs), "archive": archive}], PAIRS: [row | marks for row in pairs]}


def _is_screen(rows: Sequence[TableRow]) -> bool:
    return len({row["job"] for row in rows}) > 1 or any(row["of_screen"] for row in rows)


def _next_turn(started: float) -> float:
    return started + _PATIENCE * (time.monotonic() - started)


def _draw_pairs(outdir: Path, rows: Sequence[TableRow]) -> None:
    from foldchunk.outputs.formats.pairs_plot import plot_pairs  # matplotlib is slow to import

    def publish() -> None:
        with job_transaction(outdir, PICTURE) as own:
            if drawn_from(outdir / PICTURE) is None:
                keep_copy(outdir / PICTURE, own)
            own.put(PICTURE, lambda path: plot_pairs(path, rows, notice, digest_of(rows)))

    notice = f"\n{UNTRAINED_NOTICE}" if any(row["untrained"] for row in rows) else ""
    retry_on_change(publish, outdir)


class _TableFile:
    def __init__(self, outdir: Path, table: BatchTable) -> None:
        self.path, self._table, self._header = outdir / table.name, table, as_csv(table.columns, [])
        self._earlier_header = as_csv(table.earlier_columns, [])
        self._own_lines = {self._header.rstrip("\n")}  # every line that it could have held since this command began

    def learn(self, rows: Sequence[TableRow]) -> None:
        """Take these rows for our own, also as an earlier release wrote them."""
        self.text_of(rows)
        self.text_of([row | row["earlier"] for row in rows], self._table.earlier_columns)

    def text_of(self, rows: Sequence[TableRow], columns: Sequence[str] = ()) -> str:
        columns = columns or self._table.columns
        text = as_csv(columns, ({column: row[column] for column in columns} for row in rows))
        self._own_lines.update(text.splitlines())
        return text

    def written(self) -> str:
        """Return the file's text, or a table with no rows if the file is missing or is not ours."""
        return self._read() if self.path.exists() and not self._is_foreign() else self._header

    def write(self, rows: Callable[[], RowsByTable]) -> None:
        """Bring the file up to date. Its writer reads the rows in its own turn, so no copy's stale table stays."""
        outdir, name = self.path.parent, self.path.name
        if not is_being_written(outdir, name) and self.text_of(rows()[self._table]) == self.written():
            return
        with job_transaction(outdir, name) as own:
            if (text := self.text_of(rows()[self._table])) == self.written():
                return
            if self._is_foreign():
                folder = free_folder(outdir, [name])
                log.warning("%s has other columns than foldchunk's. Moving it to %s", name, folder)
                own.move(self.path, folder / name)
            elif self._is_edited():
                keep_copy(self.path, own)
            own.put(name, text_writer(text))

    def is_unrelated(self) -> bool:
        """Return whether the file is there, and did not begin as ours."""
        return self.path.is_file() and self._is_foreign() and self._table.earlier_columns[-1] not in self._read()

    def _is_foreign(self) -> bool:
        """Return whether the file is the user's own, or has been given other columns."""
        text = self._read() if self.path.exists() else ""
        return not (self._header.startswith(text[: len(self._header)]) or text.startswith(self._earlier_header))

    def _is_edited(self) -> bool:
        """Return whether the user has changed a row, or their order. The last line may have been cut short."""
        *lines, last = self.written().split("\n")
        if not self._own_lines.issuperset(lines) or not any(line.startswith(last) for line in self._own_lines):
            return True
        found, table = list(csv.DictReader(lines)), self._table
        return all(found != sorted(found, key=order) for order in (table.order, table.earlier_order) if order)

    def _read(self) -> str:
        return self.path.read_text(encoding="utf-8", errors="replace")
