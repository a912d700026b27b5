"""Changing an output folder that other copies of the command are changing too, with no lock.

Files are written in a hidden folder of the writer's own, a draft, and renamed into place. Before it changes a set
of files that belong together, a writer takes away the drafts of its rivals for that set. Their next rename then
fails, so two writers never mix their files, and what a killed writer left goes the same way. A writer that finds
its draft or a file gone looks at the folder afresh: see `retry_on_change`.
"""

import errno
import random
import shutil
import time
import uuid
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from foldchunk.base.errors import WriteError
from foldchunk.base.files import sync

# Between attempts. They add up to the minute for which an NFS client may, by default, keep a stale view of a folder.
PAUSES = (0, 0.01, 0.03, 0.1, 0.3, 1, 2, 4, 8, 16, 32)
_GONE = errno.ENOENT, errno.ESTALE
_DISCARDED, _PUBLISHING = "discarded.", "publishing"

Result = TypeVar("Result")
# Raises if this writer may no longer change the folder. It is called before each change, since drafting takes time.
Guard = Callable[[], None]


class FolderChangedError(Exception):
    """Another process has changed the folder under this one, which must look again. The text says what it saw."""


def retry_on_change(action: Callable[[], Result], outdir: Path) -> Result:
    """Repeat `action` while another process moves files under it. Any other failure is explained."""
    pauses = iter(PAUSES)
    while True:
        pause = next(pauses, None)
        try:
            return action()
        except OSError as error:
            if error.errno not in _GONE or pause is None:
                raise WriteError.at(error.filename or outdir, error, "update") from error
        except FolderChangedError as change:
            if pause is None:
                raise WriteError(
                    f"{outdir} keeps changing: {change}. Run the same command again once other runs have ended."
                ) from change
        time.sleep(pause * random.uniform(0.5, 1.5))


@dataclass(frozen=True)
class Draft:
    outdir: Path
    folder: Path
    guard: Guard

    def write(self, name: str, writer: Callable[[Path], object]) -> None:
        try:
            writer(self.folder / name)
            sync(self.folder / name)
        except OSError as error:
            if error.errno in _GONE:
                raise
            raise WriteError.at(self.outdir / name, error, "update") from error

    def adopt(self, name: str, source: Path) -> None:
        """A file too large to copy. A link leaves the source for another attempt, but not every mount has them."""
        sync(source)
        try:
            (self.folder / name).hardlink_to(source)
        except OSError:
            shutil.move(source, self.folder / name)

    def publish(self, name: str) -> None:
        self.guard()
        (self.folder / name).replace(self.outdir / name)

    def publish_together(self, names: Sequence[str]) -> None:
        """Meanwhile a list of the names lies beside the drafts, so that the next writer ousts it along with them."""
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
        self.folder.stat()  # If this draft has been taken away, nothing was deleted.

    def oust_rivals(self) -> None:
        """Of writers that call this at once, one is left. The others get FileNotFoundError, here or later."""
        self.guard()
        for rival in self.folder.parent.iterdir():
            if rival != self.folder:
                self.discard(rival)
        self.folder.stat()


@contextmanager
def draft(outdir: Path, job: str, purpose: str, guard: Guard = lambda: None) -> Iterator[Draft]:
    """Drafts of one job and purpose are rivals."""
    guard()
    folder = _drafts(outdir, job) / purpose / uuid.uuid4().hex
    try:
        folder.mkdir(parents=True)
    except FileExistsError as error:  # pathlib's answer if another writer removes an empty parent meanwhile
        raise FolderChangedError(f"{folder.parent} was removed") from error
    try:
        yield Draft(outdir, folder, guard)
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        _remove_if_empty(folder.parents[:4])


def clear_drafts(outdir: Path, job: str, purposes: Container[str], guard: Guard = lambda: None) -> None:
    """Remove what killed writers left of work that is now done. A live one would look again, and find it done."""
    for purpose in drafted_purposes(outdir, job):
        if purpose in purposes:
            with draft(outdir, job, purpose, guard) as own:
                own.oust_rivals()
    root = _drafts(outdir, job)
    _remove_if_empty([root, *root.parents[:2]])


def _remove_if_empty(folders: Iterable[Path]) -> None:
    for folder in folders:
        with suppress(OSError):
            folder.rmdir()


def drafted_purposes(outdir: Path, job: str) -> list[str]:
    """What is being written for this job, or was when its writer was killed."""
    try:
        return [folder.name for folder in _drafts(outdir, job).iterdir()]
    except FileNotFoundError:
        return []


def _drafts(outdir: Path, job: str) -> Path:
    return outdir / ".foldchunk" / ".writing" / job
