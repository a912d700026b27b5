"""Write files that are never half written, give them a version, and recognise them by content or last change."""

import glob
import hashlib
import itertools
import json
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from foldchunk.base.errors import WriteError

SUPERSEDED = "superseded"


@contextmanager
def atomic_path(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and move it there once the block has finished.

    A file that need not outlast a crash of the node is much cheaper to write with `durable` off.
    """
    partial = path.with_name(f".{path.name}.{secrets.randbits(32)}.partial")  # Process numbers repeat across nodes.
    try:
        yield partial
        if durable:
            sync(partial)
        partial.replace(path)
    except OSError as error:
        raise WriteError.at(path, error) from error
    finally:
        partial.unlink(missing_ok=True)


def sync(path: Path) -> None:
    """Return once the file would outlast a crash of the node."""
    with path.open("rb") as file:
        os.fsync(file.fileno())


def link_or_copy(source: Path, target: Path) -> Path:
    """Link a file that is never changed in place, or copy it on a mount that has no links."""
    source.stat()
    with atomic_path(target, durable=False) as partial:
        target.parent.mkdir(parents=True, exist_ok=True)
        duplicate(source, partial)
    return target


def duplicate(source: Path, target: Path) -> None:
    """Link or copy a file to a new name. It makes no folder, so a writer that has lost its own folder fails."""
    try:
        target.hardlink_to(source)
    except OSError:
        shutil.copy2(source, target)


def can_write(folder: Path) -> bool:
    """Return whether the folder takes a byte. A full quota would still allow an empty file."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            file.write(b"\0")
            os.fsync(file.fileno())
    except OSError:
        return False
    return True


def nearest_existing(path: Path) -> Path:
    """Return the path or, if it is yet to be made, the nearest folder above it."""
    return next(each for each in (path, *path.absolute().parents) if each.exists())


def make_folder(folder: Path) -> None:
    """Make a folder with its parents, though another process may remove an empty parent meanwhile."""
    for _ in range(2):
        with suppress(FileNotFoundError, FileExistsError):
            folder.mkdir(parents=True, exist_ok=True)
            return
    folder.mkdir(parents=True, exist_ok=True)


def free_folder(outdir: Path, names: Sequence[str]) -> Path:
    """Return the first of superseded/, superseded/2/ and so on that holds none of these names."""
    root = outdir / SUPERSEDED
    folders = (root / str(number) if number > 1 else root for number in itertools.count(1))
    folder = next(folder for folder in folders if not any((folder / name).exists() for name in names))
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def remove_folder(folder: Path, root: Path) -> None:
    """Remove a folder, and those of its parents under `root` that are then empty."""
    shutil.rmtree(folder, ignore_errors=True)
    for parent in folder.relative_to(root).parents[:-1]:
        with suppress(OSError):
            (root / parent).rmdir()


def write_text(path: Path, text: str, *, durable: bool = True) -> None:
    with atomic_path(path, durable=durable) as partial:
        partial.write_text(text, encoding="utf-8")


class NewerFormatError(Exception):
    """A later release wrote the document."""

    def __init__(self, version: int) -> None:
        super().__init__(version)
        self.version = version


def as_versioned(version: int, content: Mapping[str, Any], **style: Any) -> str:
    """Return JSON that says which version of its format it has. `style` goes to `json.dumps`."""
    return json.dumps({"format_version": version, **content}, **style)


def from_versioned(document: bytes, newest: int, keep_version: bool = False) -> dict[str, Any]:
    """Return the content of such JSON. Raise ValueError if it is damaged."""
    content = json.loads(document)
    if not isinstance(content, dict) or not isinstance(version := content.get("format_version"), int):
        raise ValueError("it has no format_version")
    if version > newest:
        raise NewerFormatError(version)
    return {key: value for key, value in content.items() if keep_version or key != "format_version"}


def read_if_usable(path: Path, newest: int) -> dict[str, Any] | None:
    """Return the content of a note or a cache, or None if it is missing, damaged or of a later format."""
    with suppress(OSError, ValueError, NewerFormatError):
        return from_versioned(path.read_bytes(), newest)
    return None


def version_of(path: Path) -> tuple[int, int, int]:
    """Return a value that changes whenever the file is written or replaced."""
    status = path.stat()
    return status.st_ino, status.st_mtime_ns, status.st_size


def matching(folder: Path, pattern: str) -> list[Path]:
    """Return the paths that match. Unlike `Path.glob` in Python 3.11, pass over a folder that is deleted meanwhile."""
    return [folder / name for name in glob.glob(pattern, root_dir=folder, include_hidden=True)]  # noqa: PTH207


def has_appeared(path: Path) -> bool:
    """Return whether another node has made this file. NFS remembers for a minute that a name was missing.

    Making the folder and listing it both ask the server.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    return path in path.parent.iterdir()


def bytes_under(folder: Path) -> int:
    """Return the size of a folder's files, but for those that are deleted meanwhile."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += Path(parent, name).stat().st_size
    return total


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest_of(facts: object) -> str:
    return hashlib.sha256(json.dumps(facts, default=_resolved).encode()).hexdigest()


def _resolved(value: object) -> str:
    return str(value.expanduser().resolve() if isinstance(value, Path) else value)
