"""Find one job's files as they are now, without listing the folder."""

import json
import logging
import math
import os
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import Any

from foldchunk.base.errors import InputError, WriteError
from foldchunk.base.files import version_of
from foldchunk.outputs.archive import members, read_bytes
from foldchunk.outputs.file_names import CONTENTS, RELAXED, JobFile, Kind, ModelFile, parse
from foldchunk.outputs.folder.transaction import FolderChangedError, retry_on_change
from foldchunk.outputs.results import (
    JobResult,
    Part,
    StoredModel,
    extra_parts,
    names_with_changes,
    ranking_score,
    read_record,
    required_parts,
)
from foldchunk.protein.prediction import ModelId

log = logging.getLogger(__name__)

_DAMAGE = (ValueError, KeyError, TypeError, zipfile.BadZipFile)
_UNRECORDED = (Kind.RECORD, *RELAXED, Kind.IPSAE_PLDDT, Kind.IPSAE_CONFIDENCE)


class JobIndex:
    """A model's record has a fixed name and says which files there are, so only their rank is unknown.

    They have none, or the one that they had at the listing, or the one in the summary, which is written first.
    """

    def __init__(self, outdir: Path, job: str, listed: Iterable[ModelFile]) -> None:
        self.outdir, self.job = outdir, job
        self._parts: dict[str, set[Part]] = {}
        self._ranks: dict[str, set[int | None]] = {}
        self._summary_version: object = None
        self._archived: tuple[object, dict[str, list[ModelFile]]] = None, {}  # with the version of the zip file
        self._told: set[str] = set()
        self.remember(listed)

    def path(self, file: JobFile) -> Path:
        return file.path(self.outdir, self.job)

    def remember(self, files: Iterable[ModelFile]) -> None:
        for file in files:
            self._parts.setdefault(file.tag, set()).add((file.kind, file.recycle))
            self._ranks.setdefault(file.tag, set()).add(file.rank)

    def had_a_rank(self, tag: str) -> bool:
        return any(self._ranks.get(tag, ()))

    def tags(self) -> list[str]:
        """Return the tag of every model that has been seen or asked for."""
        self._read_summary()
        return sorted(self._ranks)

    def archived(self) -> list[ModelFile]:
        """Return the model files in the job's zip file, or none if that is missing, damaged or another program's."""
        return [file for files in self._archived_by_tag().values() for file in files]

    def _archived_by_tag(self) -> dict[str, list[ModelFile]]:
        archive = self.path(JobFile.ARCHIVE)
        try:
            if (version := version_of(archive)) != self._archived[0]:
                names, by_tag = members(archive), defaultdict(list)
                for name in names if self.path(JobFile.SUMMARY).name in names else ():
                    if (file := parse(archive, name)) and file.job == self.job:
                        by_tag[file.tag].append(file)
                self._archived = version, dict(by_tag)
        except FileNotFoundError:
            return {}
        except zipfile.BadZipFile as error:
            self.tell_once(logging.WARNING, f"{archive} cannot be used, so its job is not finished: {error}")
            return {}
        return self._archived[1]

    def files(self, tag: str, *, every_rank: bool = False) -> list[ModelFile]:
        """Return the model's files outside the zip file."""
        self._read_summary()
        parts, ranks = self._parts.setdefault(tag, set()), self._ranks.setdefault(tag, set())
        if record := self._record(self.outdir, tag):
            parts.update(required_parts(record), *extra_parts(record).values(), ((kind, None) for kind in _UNRECORDED))
        else:  # A writer may have stopped after taking the record away.
            parts = parts | {(kind, None) for kind in CONTENTS.values()}
        candidates = {
            ModelFile(self.outdir, self.job, tag, kind, recycle=recycle).ranked(rank)
            for kind, recycle in parts
            for rank in (None, *ranks, *(range(1, len(self._ranks) + 1) if every_rank else ()))
        }
        # No rank comes first: a file that is given one meanwhile is then seen twice, rather than never.
        found = [file for file in sorted(candidates, key=lambda file: file.rank or 0) if file.path.exists()]
        self.remember(found)
        return found

    def all_files(self) -> list[ModelFile]:
        return [file for tag in self.tags() for file in self.files(tag)]

    def load(self, tag: str) -> StoredModel | None:
        """Return the model if it was written in full. Raise FolderChangedError if its files are being moved."""
        record, files = self._look(tag)
        if record is None and not files and not self.path(JobFile.ARCHIVE).exists():
            return None
        try:
            if record and (stored := StoredModel.of(record, files)):
                return stored
        except FileNotFoundError as error:
            raise FolderChangedError(f"{error.filename} has gone") from error
        except _DAMAGE as error:
            self._tell_of_damage(tag, error)
            return None
        self._require_same(tag, record, files)
        return None

    def require_unchanged(self, stored: StoredModel) -> None:
        self._require_same(stored.tag, stored.record, stored.files.values())

    def _require_same(self, tag: str, record: Mapping[str, Any] | None, files: Iterable[ModelFile]) -> None:
        """Raise unless a second look, under every rank, shows the same. Only then does a file count as missing."""
        again, found = self._look(tag, every_rank=True)
        if again != record or _by_part(found) != _by_part(files):
            raise FolderChangedError(f"the files of {self.job}, {tag}, are being moved")

    def _look(self, tag: str, every_rank: bool = False) -> tuple[Mapping[str, Any] | None, list[ModelFile]]:
        archived = self._archived_by_tag().get(tag, [])
        self._ranks.setdefault(tag, set())
        self.remember(archived)  # Another copy may unzip them.
        record = self._record(archived[0].folder if archived else self.outdir, tag)
        return record, archived or (self.files(tag, every_rank=every_rank) if record else [])

    def tell_once(self, level: int, message: str) -> None:
        """Log a message only once, since copies of a command ask about a model again and again."""
        if message not in self._told:
            self._told.add(message)
            log.log(level, "%s", message)

    def _record(self, folder: Path, tag: str) -> Mapping[str, Any] | None:
        try:
            record = read_record(ModelFile(folder, self.job, tag, Kind.RECORD).path)
            required_parts(record), extra_parts(record), record["key"], record["chains"]  # Each raises if it is absent.
        except FileNotFoundError:
            return None
        except _DAMAGE as error:
            self._parts.setdefault(tag, set()).add((Kind.RECORD, None))
            self._tell_of_damage(tag, error)
            return None
        return record

    def _tell_of_damage(self, tag: str, error: Exception) -> None:
        self.tell_once(logging.WARNING, f"{self.job}, {tag}, has a damaged file and is not finished: {error!r}")

    def _read_summary(self) -> None:
        try:
            if (version := version_of(self.path(JobFile.SUMMARY))) != self._summary_version:
                for entry in json.loads(read_bytes(self.path(JobFile.SUMMARY)))["models"]:
                    tag = ModelId(entry["model_type"], entry["number"], entry["seed"]).tag
                    self._ranks.setdefault(tag, set()).add(entry["rank"])
                self._summary_version = version
        except (FileNotFoundError, *_DAMAGE):
            pass  # Finishing the job writes it.


def _by_part(files: Iterable[ModelFile]) -> dict[Part, ModelFile]:
    return {(file.kind, file.recycle): file for file in files}


def read_results(outdir: str | os.PathLike[str]) -> list[JobResult]:
    """Return every job in the folder that has at least one finished model, in the order of their names."""
    outdir = Path(outdir)
    if not outdir.is_dir():
        raise InputError(f"{outdir} is not a folder.")
    try:
        listing = retry_on_change(partial(list_folder, outdir), outdir)
        indexes = (JobIndex(outdir, job, listed) for job, listed in sorted(listing.items()))
        jobs = [retry_on_change(partial(job_result, index), outdir) for index in indexes]
    except WriteError as error:
        raise InputError(f"Cannot read {error.filename or outdir}: {error.reason}.") from error
    return [job for job in jobs if job.models]


def job_result(index: JobIndex) -> JobResult:
    done, archived = index.path(JobFile.DONE).exists(), {file.tag for file in index.archived()}
    models = [stored for tag in sorted(archived or index.tags()) if (stored := index.load(tag))]
    # Asked twice, since a job may be finished or opened again while its models are read.
    finished = bool(archived) or (done and index.path(JobFile.DONE).exists())
    if not models:
        return JobResult(index.job, (), (), False)
    results = [stored.result for stored in models if stored.result.rank or not finished]
    # While a job is open, some of its files still have the ranks of an earlier run.
    results.sort(key=lambda result: (result.rank or math.inf) if finished else -ranking_score(result, "auto"))
    first = models[0]
    names = names_with_changes(first.names, first.chains, first.changes)
    return JobResult(index.job, first.chains, tuple(results), finished, names, first.ranges, first.changes)


def list_folder(outdir: Path) -> dict[str, list[ModelFile]]:
    """Return each job's model files. A screen leaves hundreds of thousands of files, so call this rarely."""
    jobs: dict[str, list[ModelFile]] = {}
    for name in os.listdir(outdir) if outdir.is_dir() else ():  # noqa: PTH208
        if file := parse(outdir, name):
            jobs.setdefault(file.job, []).append(file)
        elif job_file := next((each for each in JobFile if name.endswith(each.value)), None):
            jobs.setdefault(name.removesuffix(job_file.value), [])
    return jobs
