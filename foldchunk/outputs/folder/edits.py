"""Keep what a user has changed. No result file is replaced or deleted unless it is known to be as we wrote it.

A model's record holds the checksums of the model's files, and a job's summary those of the job's.
"""

import json
import logging
import re
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from foldchunk.base.files import duplicate, free_folder
from foldchunk.base.units import GIB, MIB
from foldchunk.outputs.archive import extent_of, open_extent, read_bytes
from foldchunk.outputs.file_names import JobFile, Kind, ModelFile
from foldchunk.outputs.folder.index import JobIndex
from foldchunk.outputs.folder.transaction import Transaction
from foldchunk.outputs.formats.model_files import text_writer
from foldchunk.outputs.formats.scores import readable_json
from foldchunk.outputs.results import StoredModel

log = logging.getLogger(__name__)

CHECKSUMS, _ITSELF = "checksums", "itself"
_MOST_SUMMED_BYTES = GIB  # Reading all of a larger array again would take minutes. Its size still counts.


def checksum_of(path: Path) -> str:
    total = 0
    with open_extent(extent := extent_of(path)) as file:
        while file.tell() < _MOST_SUMMED_BYTES and (data := file.read(MIB)):
            total = zlib.crc32(data, total)
    return f"{extent.size}:{total:08x}"


def sealed(document: Mapping[str, Any], checksums: Mapping[str, str]) -> str:
    """Return the document as JSON, with the checksums of other files and of its own content."""
    content = {key: value for key, value in document.items() if key != CHECKSUMS}
    own = f"{zlib.crc32(json.dumps(content, sort_keys=True).encode()):08x}"
    return readable_json({**content, CHECKSUMS: dict(sorted({**checksums, _ITSELF: own}.items()))})


def checksums_in(document: Mapping[str, Any]) -> dict[str, str]:
    found = document.get(CHECKSUMS)
    return found if isinstance(found, dict) else {}


def read_summary(path: Path) -> dict[str, Any]:
    """Return the summary, which is empty if it is missing or damaged."""
    with suppress(FileNotFoundError, ValueError):
        if isinstance(summary := json.loads(read_bytes(path)), dict):
            return summary
    return {}


def keep_copy(path: Path, own: Transaction) -> None:
    """Keep a file in superseded/. It is about to be replaced or deleted, so a link will do."""
    with suppress(FileNotFoundError):
        duplicate(path, linked := own.folder / f"kept.{path.name}")
        own.move(linked, copy := free_folder(path.parent, [path.name]) / path.name)
        log.warning("%s may have been changed since foldchunk wrote it. That version is kept as %s", path.name, copy)


def keep_if_other_than(path: Path, checksum: str | None, own: Transaction) -> None:
    with suppress(FileNotFoundError):
        if checksum_of(path) != checksum:
            keep_copy(path, own)


def keep_changed_files(stored: StoredModel, files: Iterable[ModelFile], own: Transaction) -> None:
    """Keep those of the model's files that the user has changed. Call this before replacing or deleting them."""
    checksums = checksums_in(stored.record)
    for file in files:
        if not checksums:  # Release 0.2 recorded none, but it wrote the record last.
            record = stored.result.record_path
            if _is_newer(file.path, than=record) or not _has_bytes(record, readable_json(stored.record)):
                keep_copy(file.path, own)
        elif file.kind is Kind.RECORD:
            _keep_if_unsealed(file.path, stored.record, own)
        else:
            keep_if_other_than(file.path, checksums.get(file.part_name), own)


def keep_changed_job_file(index: JobIndex, file: JobFile, own: Transaction) -> None:
    """Keep this file of the job if the user has changed it. Call this before replacing or deleting it."""
    if (path := index.path(file)).exists():
        summary = read_summary(index.path(JobFile.SUMMARY))
        if file is JobFile.SUMMARY:
            _keep_if_unsealed(path, summary, own)
        else:
            keep_if_other_than(path, checksums_in(summary).get(file.name.lower()), own)


def withdraw(index: JobIndex, file: JobFile, own: Transaction) -> None:
    if file is JobFile.DONE and index.path(file).exists():
        _add_missing_checksums(index, own)
    keep_changed_job_file(index, file, own)
    own.discard(index.path(file))


def put_summary(
    index: JobIndex, summary: Mapping[str, Any], checksums: Mapping[JobFile, str], own: Transaction
) -> None:
    """Write the summary with these checksums, and with those that it has of files that are still there."""
    path = index.path(JobFile.SUMMARY)
    earlier = checksums_in(read_summary(path))
    known = {
        name: earlier[name] for file in JobFile if (name := file.name.lower()) in earlier and index.path(file).exists()
    }
    known |= {file.name.lower(): checksum for file, checksum in checksums.items()}
    own.put(path.name, text_writer(sealed(summary, known)))


def _add_missing_checksums(index: JobIndex, own: Transaction) -> None:
    """Give checksums to a job of release 0.2. It wrote the done marker last, so no older file has been changed."""
    path, done = index.path(JobFile.SUMMARY), index.path(JobFile.DONE)
    if (summary := read_summary(path)) and CHECKSUMS not in summary:
        trusted = re.fullmatch(rb"Best model: [^\n]*\.cif\n(UNTRAINED[^\n]*\n)?", read_bytes(done))
        if not trusted or _is_newer(path, than=done):
            keep_copy(path, own)
        others = [file for file in JobFile if trusted and file not in (JobFile.SUMMARY, JobFile.ARCHIVE)]
        unchanged = [
            file for file in others if index.path(file).exists() and not _is_newer(index.path(file), than=done)
        ]
        put_summary(index, summary, {file: checksum_of(index.path(file)) for file in unchanged}, own)


def _keep_if_unsealed(path: Path, document: Mapping[str, Any], own: Transaction) -> None:
    if not _has_bytes(path, sealed(document, checksums_in(document))):
        keep_copy(path, own)


def _has_bytes(path: Path, text: str) -> bool:
    with suppress(FileNotFoundError):
        return read_bytes(path) == text.encode()
    return False


def _is_newer(path: Path, than: Path) -> bool:
    with suppress(FileNotFoundError):
        return path.stat().st_mtime_ns > than.stat().st_mtime_ns
    return False
