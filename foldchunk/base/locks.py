"""Provide locks between processes on any nodes that share a folder.

Each is one of filelock's leases: a file that its holder keeps touching. That needs nothing of the file system but
creating a file that does not exist, whereas flock is missing on some clusters, and on others holds within one node.
"""

import functools
import logging
import math
import tempfile
import time
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from filelock import SoftFileLease, Timeout

from foldchunk.base.errors import ClaimLostError, InputError
from foldchunk.base.files import matching

log = logging.getLogger(__name__)

# How long a lease must go untouched before its holder on another node counts as dead. Not measured on a cluster.
LEASE_SECONDS = 30.0
_RUNS = ".foldchunk.runs"
_POLL_SECONDS, _QUIET_WAIT_SECONDS = 0.1, 3.0


def _lease(path: Path) -> SoftFileLease:
    return SoftFileLease(
        path,
        lease_duration=LEASE_SECONDS,
        heartbeat_interval=LEASE_SECONDS / 15,
        thread_local=False,
    )


def _take(lease: SoftFileLease, seconds: float = 0) -> bool:
    """Take the lock if it comes free in that time, and return whether it did."""
    deadline, path = time.monotonic() + seconds, Path(lease.lock_file)
    while True:
        # filelock never lets an empty file lapse. Release 0.1 left those, and so does a kill at the wrong moment.
        with suppress(FileNotFoundError):
            if (file := path.stat()).st_size == 0 and time.time() - file.st_mtime > LEASE_SECONDS / 6:
                path.unlink()
        with suppress(Timeout):
            lease.acquire(blocking=False)
        if lease.is_locked or time.monotonic() >= deadline:
            return lease.is_locked
        time.sleep(_POLL_SECONDS)


class LeaseToken(NamedTuple):
    """A token stands for one holding of a lock, and any process can look it up."""

    path: str
    token: str

    @classmethod
    def of(cls, lease: SoftFileLease) -> "LeaseToken":
        return cls(str(Path(lease.lock_file).absolute()), lease.token or "")

    @property
    def lost(self) -> bool:
        """Return whether the lock has passed to another, as it does when its holder is suspended for long."""
        owner = _lease(Path(self.path)).owner
        return owner.token != self.token if owner else not Path(self.path).exists()


Leases = tuple[LeaseToken, ...]  # All must hold for anything to be written.


def require_held(leases: Leases) -> None:
    if any(lease.lost for lease in leases):
        raise ClaimLostError


@contextmanager
def if_free(path: Path) -> Iterator[LeaseToken | None]:
    """Hold the lock, or get None at once."""
    lease = _lease(path)
    try:
        yield LeaseToken.of(lease) if _take(lease) else None
    finally:
        lease.release()


@contextmanager
def exclusive(path: Path) -> Iterator[None]:
    """Hold the lock, after waiting for as long as it takes."""
    lease = _lease(path)
    if not _take(lease, _QUIET_WAIT_SECONDS):
        log.info("Waiting for another run to release %s", path)
        _take(lease, math.inf)
    try:
        yield
    finally:
        lease.release()


@functools.cache
def _this_host() -> str | None:
    """Return this host's name as filelock writes it, which tells containers apart."""
    with tempfile.TemporaryDirectory() as folder, _lease(Path(folder, "lease")) as lease:
        return lease.owner and lease.owner.hostname


def _holder_lives(path: Path) -> bool | None:
    """Return whether the lock's holder lives, or None if it is on another node, where only time can tell."""
    if (owner := _lease(path).owner) is None or owner.hostname != _this_host():
        return None
    try:
        # A process that lacks this very file has inherited the holder's number, or holds the original of a copy.
        files = [Path(file.path) for file in psutil.Process(owner.pid).open_files()]
        return any(file.name == path.name and file.samefile(path) for file in files)
    except psutil.AccessDenied:
        return None
    except (psutil.Error, FileNotFoundError):
        return False


def _touched(path: Path) -> float:
    try:
        return path.stat().st_mtime
    except FileNotFoundError:
        return 0.0


def seems_held(path: Path) -> bool:
    """Guess whether the lock is held, without waiting or writing. This trusts the nodes' clocks to agree."""
    lives = _holder_lives(path)
    return abs(time.time() - _touched(path)) < LEASE_SECONDS if lives is None else lives


def still_held(paths: Iterable[Path]) -> Iterator[Path]:
    """Yield each lock once it has shown a sign of life, and remove those that lapse meanwhile."""
    watched = {path: (_lease(path), _touched(path)) for path in paths}
    while watched:
        for path, (lease, touched) in list(watched.items()):
            if _holder_lives(path):
                yield path
            elif _take(lease):
                lease.release()
            elif _touched(path) not in (touched, 0):
                yield path
            else:
                continue
            del watched[path]
        if watched:
            time.sleep(_POLL_SECONDS)


def any_run_in(outdir: Path) -> bool:
    """Return whether a fold seems to be running there."""
    return any(map(seems_held, matching(outdir / _RUNS, "*.lease")))


class FolderInUseError(InputError):
    """Another command has the output folder."""


class FolderShare:
    """A share is a place among the runs that write into one folder. All of them must have the same purpose."""

    def __init__(self, outdir: Path, purpose: str, name: str) -> None:
        self._outdir, self._purpose = outdir, purpose
        self._path = outdir / _RUNS / f"{purpose}.{name}.lease"
        self._lease = _lease(self._path)

    @property
    def lease_token(self) -> LeaseToken:
        return LeaseToken.of(self._lease)

    @contextmanager
    def entering(self) -> Iterator[bool]:
        """Create the folder and take the place. Yield whether this run is the first; none comes or goes meanwhile."""
        try:
            self._outdir.mkdir(parents=True, exist_ok=True)
            # A recent date is no sign of life. Waiting for one outside the door lets many copies wait together.
            if not self._path.exists():
                next(still_held(self._other_places()), None)
            with self._door():
                self._lease.release()
                returning, others = self._path.exists(), self._others()
                if any(not path.name.startswith(f"{self._purpose}.") for path in others):
                    raise FolderInUseError(
                        f"Another foldchunk run is writing into {self._outdir}. Wait for it, or choose another folder."
                    )
                _take(self._lease, math.inf)
                yield not others and not returning
        except OSError as error:
            raise InputError(
                f"Cannot use {self._outdir} as the output folder: {error.strerror or error}. "
                "Mend that, or choose another."
            ) from error

    @contextmanager
    def leaving(self) -> Iterator[bool]:
        """Give up the place. Yield whether this run is the last; none comes or goes meanwhile."""
        self._lease.release()
        with self._door():
            yield not any_run_in(self._outdir)
            with suppress(OSError):
                self._path.parent.rmdir()

    def _other_places(self) -> list[Path]:
        return [path for path in matching(self._path.parent, "*.lease") if path != self._path]

    def _others(self) -> list[Path]:
        others = self._other_places()
        alike = [path for path in others if path.name.startswith(f"{self._purpose}.")]
        return alike if alike == others and any(map(seems_held, alike)) else list(still_held(others))

    def _door(self) -> AbstractContextManager[None]:
        return exclusive(self._outdir / ".foldchunk.door")
