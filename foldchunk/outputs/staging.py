"""Changing an output folder that other copies of the command are changing too, with no lock.

Files are written in a hidden folder of the writer's own, a stage, and renamed into place. Before it changes a set
of files that belong together, a writer takes away the stages of its rivals for that set. Their next rename then
fails, so two writers never mix their files, and what a killed writer left goes the same way. A writer that finds
its stage or a file gone looks at the folder afresh: see `persevere`.
"""

import errno
import os
import random
import shutil
import time
import uuid
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from foldchunk.errors import FoldchunkError

# Between attempts. They add up to the minute for which an NFS client may, by default, keep a stale view of a folder.
PAUSES = (0, 0.01, 0.03, 0.1, 0.3, 1, 2, 4, 8, 16, 32)
_DISCARDED, _PUBLISHING = "discarded.", "publishing"

Result = TypeVar("Result")


def missing(path: Path) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path))


def persevere(action: Callable[[], Result], outdir: Path) -> Result:
    """Repeat `action` while another process moves files under it. Any other failure is explained."""
    pauses = iter(PAUSES)
    while True:
        try:
            return action()
        except OSError as error:
            if error.errno not in (errno.ENOENT, errno.ESTALE) or (pause := next(pauses, None)) is None:
                raise explained(error, error.filename or outdir) from error
            time.sleep(pause * random.uniform(0.5, 1.5))


def explained(error: OSError, path: Path | str) -> FoldchunkError:
    return FoldchunkError(
        f"Cannot update {path}: {error.strerror or error}. "
        "Check the free space and permissions there, then run the same command again."
    )


@dataclass(frozen=True)
class Stage:
    outdir: Path
    folder: Path

    def write(self, name: str, writer: Callable[[Path], object]) -> None:
        try:
            writer(self.folder / name)
            with (self.folder / name).open("rb") as written:
                os.fsync(written.fileno())
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ESTALE):
                raise
            raise explained(error, self.outdir / name) from error

    def adopt(self, name: str, source: Path) -> None:
        """A file too large to copy. A link leaves the source for another attempt, but not every mount has them."""
        try:
            (self.folder / name).hardlink_to(source)
        except OSError:
            shutil.move(source, self.folder / name)

    def publish(self, name: str) -> None:
        (self.folder / name).replace(self.outdir / name)

    def publish_together(self, names: Sequence[str]) -> None:
        """Meanwhile a list of the names lies beside the stages, so that the next writer ousts it along with them."""
        (self.folder / _PUBLISHING).write_text("\n".join(names), "utf-8")
        listed = (self.folder / _PUBLISHING).replace(self.folder.parent / _PUBLISHING)
        for name in names:
            self.publish(name)
        self.discard(listed)

    def half_published(self) -> list[str]:
        """The names of the files that an ousted rival had begun to publish together."""
        try:
            return (self.folder / f"{_DISCARDED}{_PUBLISHING}").read_text("utf-8").split("\n")
        except FileNotFoundError:
            return []

    def put(self, name: str, writer: Callable[[Path], object]) -> None:
        self.write(name, writer)
        self.publish(name)

    def discard(self, path: Path) -> None:
        """Delete a file, if it is there."""
        with suppress(FileNotFoundError):
            path.rename(self.folder / f"{_DISCARDED}{path.name}")
        self.folder.stat()  # If this stage has been taken away, nothing was deleted.

    def oust_rivals(self) -> None:
        """Of writers that call this at once, one is left. The others get FileNotFoundError, here or later."""
        for rival in self.folder.parent.iterdir():
            if rival != self.folder:
                self.discard(rival)
        self.folder.stat()


@contextmanager
def stage(outdir: Path, job: str, purpose: str) -> Iterator[Stage]:
    """Stages of one job and purpose are rivals."""
    folder = _stages(outdir, job) / purpose / uuid.uuid4().hex
    try:
        folder.mkdir(parents=True)
    except FileExistsError as error:  # pathlib's answer if another writer removes an empty parent meanwhile
        raise missing(folder) from error
    try:
        yield Stage(outdir, folder)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        _remove_if_empty(folder.parents[:4])


def clear_stages(outdir: Path, job: str, purposes: Container[str]) -> None:
    """Remove what killed writers left of work that is now done. A live one would look again, and find it done."""
    for purpose in staged_purposes(outdir, job):
        if purpose in purposes:
            with stage(outdir, job, purpose) as own:
                own.oust_rivals()
    root = _stages(outdir, job)
    _remove_if_empty([root, *root.parents[:2]])


def _remove_if_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


def staged_purposes(outdir: Path, job: str) -> list[str]:
    """What is being written for this job, or was when its writer was killed."""
    try:
        return [folder.name for folder in _stages(outdir, job).iterdir()]
    except FileNotFoundError:
        return []


def _stages(outdir: Path, job: str) -> Path:
    return outdir / ".foldchunk" / ".writing" / job
