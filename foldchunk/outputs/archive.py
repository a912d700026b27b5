"""Write a job's zip file, and read a result file whether or not it is inside one.

A path such as `out/job.result.zip/job_summary.json` names a member. Members are not compressed, as in ColabFold,
so each is a range of the zip file's bytes and an array in it can still be mapped.
"""

import errno
import io
import os
import struct
import zipfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from foldchunk.base.files import version_of
from foldchunk.outputs.file_names import JobFile


class Extent(NamedTuple):
    """An extent is a range of bytes in a file."""

    path: Path
    offset: int
    size: int


def pack(path: Path, files: Iterable[Path]) -> None:
    with zipfile.ZipFile(path, "w", strict_timestamps=False) as archive:
        for file in files:
            archive.write(file, file.name)


def members(archive: Path) -> Mapping[str, Extent]:
    """Return where each member of a zip file lies. Raise BadZipFile if the file was cut short or compressed."""
    return _members(archive, version_of(archive))


@lru_cache(maxsize=4)
def _members(archive: Path, _version: object) -> Mapping[str, Extent]:
    with archive.open("rb") as file:
        return members_of(file, Extent(archive, 0, 0))


def members_of(file: BinaryIO, whole: Extent) -> dict[str, Extent]:
    """Return where each member lies, for an open zip or .npz file that itself lies at `whole`."""
    found = {}
    with zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            if member.compress_type != zipfile.ZIP_STORED:
                raise zipfile.BadZipFile(f"{member.filename} is compressed")
            # The data follows a 30-byte header that ends with the lengths of two more fields.
            file.seek(member.header_offset + 26)
            start = member.header_offset + 30 + sum(struct.unpack("<HH", file.read(4)))
            found[member.filename] = Extent(whole.path, whole.offset + start, member.file_size)
    return found


def extent_of(path: Path) -> Extent:
    if not (path.parent.name.endswith(JobFile.ARCHIVE.value) and path.parent.is_file()):
        return Extent(path, 0, path.stat().st_size)
    if extent := members(path.parent).get(path.name):
        return extent
    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))


@contextmanager
def open_extent(extent: Extent) -> Iterator[BinaryIO]:
    with extent.path.open("rb", buffering=0) as file:
        yield io.BufferedReader(_Window(file, extent))


def read_bytes(path: Path) -> bytes:
    with open_extent(extent_of(path)) as file:
        return file.read()


class _Window(io.RawIOBase):
    """A window reads an extent as a file. To seek in a member, zipfile reads through it: too slow for gigabytes."""

    def __init__(self, file: io.FileIO, extent: Extent) -> None:
        self._file, self._extent, self._position = file, extent, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._extent.size)[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        self._file.seek(self._extent.offset + self._position)
        count = self._file.readinto(memoryview(buffer)[: max(0, self._extent.size - self._position)])
        self._position += count
        return count
