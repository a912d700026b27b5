"""Files that a kill or a full disk never leaves half written, in folders that other processes change."""

import glob
import hashlib
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from foldchunk.errors import FoldchunkError


@contextmanager
def atomic_path(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Yield a temporary path beside `path`, and move it there once the block has finished.

    A file that need not outlast a crash of the node is much cheaper to write with `durable` off.
    """
    partial = path.with_name(f".{path.name}.{secrets.randbits(32)}.partial")  # Process numbers repeat across nodes.
    try:
        yield partial
        if durable:
            with partial.open("rb") as written:
                os.fsync(written.fileno())
        partial.replace(path)
    except OSError as error:
        raise FoldchunkError(
            f"Cannot write {path}: {error.strerror or error}. "
            "Check the free space and permissions there, then run the same command again."
        ) from error
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8")


def matching(folder: Path, pattern: str) -> list[Path]:
    """Unlike `Path.glob` in Python 3.11, this passes over a folder that is deleted meanwhile."""
    return [folder / name for name in glob.glob(pattern, root_dir=folder, include_hidden=True)]  # noqa: PTH207


def bytes_under(folder: Path) -> int:
    """Of the files that are not deleted meanwhile."""
    total = 0
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                total += Path(parent, name).stat().st_size
    return total


def sha256_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
