"""Load what is known about the official parameter files, and compare a file on disk with it."""

import zipfile
import zlib
from dataclasses import dataclass
from enum import StrEnum
from importlib.resources import files
from pathlib import Path

import yaml

from foldchunk.base.files import sha256_of


@dataclass(frozen=True)
class Entry:
    """An entry describes one parameter file. What no public record gives is None."""

    archive: str
    offset: int | None = None
    size: int | None = None
    sha256: str | None = None


@dataclass(frozen=True)
class Catalog:
    base_url: str
    entries: dict[str, Entry]  # by name, such as "model_1_multimer_v3"


class FileStatus(StrEnum):
    OFFICIAL = "official"
    NOT_OFFICIAL = "not official"
    NO_PUBLISHED_HASH = "no published hash"
    DAMAGED = "damaged"


def load_catalog() -> Catalog:
    table = yaml.safe_load(files("foldchunk.configs").joinpath("weights.yaml").read_text())
    entries = {
        name: Entry(archive, **facts)
        for archive, members in table["archives"].items()
        for name, facts in members.items()
    }
    return Catalog(table["base_url"], entries)


def status_of(path: Path, entry: Entry | None) -> FileStatus:
    """Read the whole file and return its status. `entry` is None for a name that is not in the catalog."""
    if entry and entry.sha256 and sha256_of(path) == entry.sha256:
        return FileStatus.OFFICIAL
    if not _is_intact_npz(path):
        return FileStatus.DAMAGED
    if entry and (entry.sha256 or entry.size not in (None, path.stat().st_size)):
        return FileStatus.NOT_OFFICIAL
    return FileStatus.NO_PUBLISHED_HASH


def _is_intact_npz(path: Path) -> bool:
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as arrays:
                names = arrays.namelist()
                return bool(names) and all(name.endswith(".npy") for name in names) and not arrays.testzip()
        # Which of these zipfile raises depends on the field that the damage hit.
        except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError):
            return False
