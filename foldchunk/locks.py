"""Keeping two runs out of one folder."""

import errno
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import BaseFileLock, FileLock, SoftFileLease, Timeout

from foldchunk.errors import InputError

log = logging.getLogger(__name__)

# How long a lease must go unrenewed before its holder counts as dead. Not measured on a cluster.
LEASE_SECONDS = 30.0
# What Lustre mounted without flock, NFS without its lock service, and some FUSE mounts answer.
_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextmanager
def lock_folder(outdir: Path) -> Iterator[None]:
    """Create the folder and hold it against other runs. The hold ends with the process, however that ends."""
    with ExitStack() as held:
        try:
            outdir.mkdir(parents=True, exist_ok=True)
            held.enter_context(exclusive(outdir / ".foldchunk.lock", wait=False))
        except Timeout as error:
            raise InputError(
                f"Another foldchunk run is writing into {outdir}. Wait for it, or choose another folder."
            ) from error
        except OSError as error:
            raise InputError(
                f"Cannot use {outdir} as the output folder: {error.strerror or error}. Choose another."
            ) from error
        yield


@contextmanager
def exclusive(path: Path, *, wait: bool) -> Iterator[None]:
    """Hold a lock between processes. Without `wait`, raises filelock.Timeout if another has it."""
    # The library's own fallback is a marker file, which a run killed on another node would leave for ever.
    lock: BaseFileLock = FileLock(path, fallback_to_soft=False)
    try:
        _acquire(lock, None if wait else 0)
    except OSError as error:
        if error.errno not in _NO_FLOCK:
            raise
        log.info("%s does not support flock; using a lease file", path.parent)
        lock = SoftFileLease(path.with_suffix(".lease"), lease_duration=LEASE_SECONDS)
        _acquire(lock, None if wait else 1.5 * LEASE_SECONDS)
    try:
        yield
    finally:
        lock.release()


def _acquire(lock: BaseFileLock, seconds: float | None) -> None:
    try:
        lock.acquire(blocking=False)
    except Timeout:
        if seconds == 0:
            raise
        log.info("Waiting for another run to release %s", lock.lock_file)
        lock.acquire(timeout=seconds, poll_interval=0.25)
