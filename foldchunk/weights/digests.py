"""Hash a parameter file, and remember the hash for as long as the file stays the same."""

import time
from contextlib import suppress
from pathlib import Path

import platformdirs

from foldchunk.base.errors import WriteError
from foldchunk.base.files import as_versioned, digest_of, read_if_usable, sha256_of, version_of, write_text

FORMAT_VERSION = 1
_SETTLING_SECONDS = 2  # Some file systems date files to the second, and a change within that would go unseen.


def remembered_sha256(path: Path) -> str:
    note, state = platformdirs.user_cache_path("foldchunk") / "hashes" / f"{digest_of(path)[:32]}.json", _state_of(path)
    known = read_if_usable(note, FORMAT_VERSION) or {}
    if known.get("state") == state and isinstance(known.get("sha256"), str):
        return known["sha256"]
    settled, digest = time.time() - state[-1] / 1e9 > _SETTLING_SECONDS, sha256_of(path)
    if settled and state == _state_of(path):
        with suppress(OSError, WriteError):
            note.parent.mkdir(parents=True, exist_ok=True)
            write_text(note, as_versioned(FORMAT_VERSION, {"state": state, "sha256": digest}), durable=False)
    return digest


def _state_of(path: Path) -> list[int]:
    """Return the file's version, and the time of the last change to its inode, which no program can set back."""
    return [*version_of(path), path.stat().st_ctime_ns]
