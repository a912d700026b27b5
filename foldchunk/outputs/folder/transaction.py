"""Change a job's files while other copies of the command may want to change them too.

Every change happens in a `job_transaction`, and the job's lease makes writers take turns. A lease alone would not do:
its holder may be suspended and taken for dead, and some nodes do not see each other's leases. So each writer also has
a hidden folder, which the next writer takes away, and all of its changes are renames whose path goes through that
folder. Once the folder has gone, they fail.
"""

import errno
import json
import os
import random
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from foldchunk.base.errors import WriteError
from foldchunk.base.files import make_folder, matching, remove_folder, sync, version_of
from foldchunk.base.locks import Leases, exclusive, require_held

# Between attempts. They add up to the minute for which an NFS client may, by default, keep a stale view of a folder.
PAUSES = (0, 0.01, 0.03, 0.1, 0.3, 1, 2, 4, 8, 16, 32)
_GONE = errno.ENOENT, errno.ESTALE
_WRITING, _HELD, _PUBLISHING = ".foldchunk/.writing", "held-", "publishing"

Result = TypeVar("Result")


class FolderChangedError(Exception):
    """Another process has changed the folder under this one, which must look again. The text says what it saw."""


def retry_on_change(action: Callable[[], Result], outdir: Path) -> Result:
    """Repeat `action` while another process moves files under it, and explain any other failure."""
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
    """A draft is a hidden folder in which one writer prepares files."""

    outdir: Path
    folder: Path

    def write(self, name: str, writer: Callable[[Path], object]) -> Path:
        try:
            writer(path := self.folder / name)
            sync(path)
        except OSError as error:
            if error.errno in _GONE:
                raise
            raise WriteError.at(self.outdir / name, error, "update") from error
        return path

    def publish(self, name: str) -> None:
        (self.folder / name).replace(self.outdir / name)

    def put(self, name: str, writer: Callable[[Path], object]) -> None:
        self.write(name, writer)
        self.publish(name)


class Transaction(Draft):
    """A transaction is the draft of the one writer that may change a job."""

    def move(self, source: Path, target: Path) -> None:
        """Rename a file, if it is there."""
        through_own_folder = self.folder / os.path.relpath(source.parent.resolve(), self.folder.resolve())
        with suppress(FileNotFoundError):
            (through_own_folder / source.name).rename(target)
        self.folder.stat()  # If this folder has been taken away, nothing was renamed.

    def discard(self, path: Path) -> None:
        """Delete a file or a folder, if it is there."""
        self.move(path, self.folder / f"discarded.{path.name}")

    def discard_drafts(self, prefix: str = "") -> None:
        """Take away other writers' folders. A writer that still lives then starts again."""
        for other in matching(self.folder.parent, f"{prefix}*/"):
            if other != self.folder:
                self.discard(other)
                shutil.rmtree(self.folder / f"discarded.{other.name}", ignore_errors=True)

    def publish_together(self, names: Sequence[str]) -> None:
        """Publish files that count only once the last is there. After a kill, the next writer removes the others."""
        listed = self.folder.with_name(_PUBLISHING)
        (self.folder / _PUBLISHING).write_text(json.dumps({name: version_of(self.folder / name) for name in names}))
        self.move(self.folder / _PUBLISHING, listed)
        for name in names:
            self.publish(name)
        self.discard(listed)

    def remove_half_published(self) -> None:
        """Delete such files, but for any that has changed since. That is set aside once its model is written."""
        if (listed := self.folder.with_name(_PUBLISHING)).exists():
            with suppress(ValueError):  # The list may be cut short.
                versions = {self.outdir / name: tuple(each) for name, each in json.loads(listed.read_bytes()).items()}
                for path in [] if list(versions)[-1].exists() else filter(Path.exists, versions):
                    if version_of(path) == versions[path]:
                        self.discard(path)
            self.discard(listed)


@contextmanager
def draft(outdir: Path, job: str, prefix: str = "") -> Iterator[Draft]:
    folder = outdir / _WRITING / job / f"{prefix}{uuid.uuid4().hex}"
    make_folder(folder)
    try:
        yield Draft(outdir, folder)
    finally:
        remove_folder(folder, outdir)


@contextmanager
def job_transaction(outdir: Path, job: str, leases: Leases = ()) -> Iterator[Transaction]:
    """Become the job's only writer. Raise FolderChangedError if another writer takes over before the block ends."""
    with exclusive(_lease_path(outdir, job)), draft(outdir, job, _HELD) as held:
        own = Transaction(outdir, held.folder)
        try:
            own.discard_drafts(_HELD)
            require_held(leases)
            own.remove_half_published()
            yield own
        finally:
            # Whatever this writer has concluded, an error too, may rest on the other's changes.
            if not own.folder.exists():
                raise FolderChangedError(f"another worker is writing {job}")


def is_being_written(outdir: Path, job: str) -> bool:
    """Return whether a writer is at work on the job, or was killed at it."""
    return (outdir / _WRITING / job).exists() or _lease_path(outdir, job).exists()


def remove_all_drafts(outdir: Path) -> None:
    """Remove what an earlier command's writers left. One that was only suspended can then change nothing more."""
    for folder in matching(outdir / _WRITING, "*/*/"):
        remove_folder(folder, outdir)


def _lease_path(outdir: Path, job: str) -> Path:
    return outdir / f".foldchunk.{job}.lease"
