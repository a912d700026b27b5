"""Keep Triton's compiled kernels between runs, without processes racing for them.

Triton reads back each file that it writes. On a network folder that fails when another process replaces the file
meanwhile. So Triton sees only a folder of this process's own, and the shared folder is a store to copy from and to,
where any failure is a miss.
"""

import json
import logging
import os
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from foldchunk.base.errors import WriteError
from foldchunk.base.files import atomic_path, can_write
from foldchunk.kernels.language import triton

log = logging.getLogger(__name__)

_STORE = "foldchunk-v1"


def writable_kernel_cache() -> Path:
    """Return Triton's cache folder. If it is read-only, as home is on some nodes, first set a temporary one."""
    folder = Path(triton.knobs.cache.dir)
    if not can_write(folder):
        os.environ["TRITON_CACHE_DIR"] = tempfile.mkdtemp(prefix="foldchunk-triton-")
        log.warning(
            "Cannot write to %s, so kernels are compiled anew on each run. Set TRITON_CACHE_DIR to keep them.",
            folder,
        )
    return Path(triton.knobs.cache.dir)


def use_own_kernel_cache() -> None:
    """Make Triton use OwnCache for the rest of this process, unless the user has chosen a cache manager."""
    if triton is not None and triton.knobs.cache.manager_class is None:
        writable_kernel_cache()
        triton.knobs.cache.manager_class = OwnCache


@cache
def _own_folder() -> tempfile.TemporaryDirectory:
    # Triton loads a shared library from it, which a file system mounted noexec forbids.
    noexec = os.statvfs(tempfile.gettempdir()).f_flag & getattr(os, "ST_NOEXEC", 0)
    parent = triton.knobs.cache.dir if noexec else None
    return tempfile.TemporaryDirectory(prefix="foldchunk-kernels-", dir=parent, ignore_cleanup_errors=True)


class OwnCache:
    """This implements Triton's CacheManager interface, for the files of one kernel."""

    def __init__(self, key: str, override: bool = False, dump: bool = False) -> None:
        knobs = triton.knobs.cache
        root = knobs.override_dir if override else knobs.dump_dir if dump else _own_folder().name
        self._own = Path(root, key)
        self._shared = self._own if override or dump else Path(knobs.dir, _STORE, key)

    def get_file(self, filename: str) -> str | None:
        if not (self._own / filename).exists():
            try:
                content = (self._shared / filename).read_bytes()
            except OSError:
                return None
            _replace(self._own / filename, content)
        return str(self._own / filename)

    def put(self, data: object, filename: str, binary: bool = True) -> str:
        content = data if isinstance(data, bytes) else str(data).encode()
        _replace(self._own / filename, content)
        with suppress(OSError, WriteError):
            _replace(self._shared / filename, content, durable=True)
        return str(self._own / filename)

    def get_group(self, filename: str) -> dict[str, str] | None:
        """Return the paths of all of a kernel's files, or None if any is missing."""
        if (listing := self.get_file(f"{filename}.group")) is None:
            return None
        names = json.loads(Path(listing).read_bytes())
        group = {name: path for name in names if (path := self.get_file(name))}
        return group if len(group) == len(names) else None

    def put_group(self, filename: str, group: dict[str, str]) -> str:
        return self.put(json.dumps(list(group)), f"{filename}.group")


def _replace(path: Path, content: bytes, *, durable: bool = False) -> None:
    """Write a file atomically. Only the shared folder outlasts this process, so only its files need be `durable`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_path(path, durable=durable) as partial:
        partial.write_bytes(content)
