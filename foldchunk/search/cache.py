"""Results of searches, kept under a hash of what was asked."""

import datetime
import hashlib
import json
import logging
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TypeVar

import platformdirs

from foldchunk.base.errors import FoldchunkError, InputError
from foldchunk.base.files import atomic_path
from foldchunk.base.locks import exclusive

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
Parsed = TypeVar("Parsed")


class Cache:
    """A folder of search results. If it cannot be read, or `save` fails, that costs time and not the job."""

    def __init__(self, folder: Path | None) -> None:
        self.folder = (folder or platformdirs.user_cache_path("foldchunk")) / f"searches-v{FORMAT_VERSION}"

    def path(self, *key: object) -> Path:
        return self.folder / hashlib.sha256(json.dumps(key, default=str).encode()).hexdigest()

    def load(self, path: Path, parse: Callable[[bytes], Parsed]) -> Parsed | None:
        try:
            return parse(path.read_bytes())
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (OSError, InputError) as error:
            log.warning("Ignoring the cached file %s: %s", path, error)
            return None

    def save(self, path: Path, content: bytes) -> None:
        try:
            self.write(path, content)
        except (OSError, FoldchunkError) as error:
            log.warning("The search result is not cached: %s", error)

    def write(self, path: Path, content: bytes) -> None:
        """Save a result that the job cannot do without."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with atomic_path(path) as partial:
            partial.write_bytes(content)

    @contextmanager
    def locked(self, path: Path) -> Iterator[None]:
        """Hold a lock on `path` against other runs that share the cache, on whichever nodes they are."""
        with ExitStack() as held:
            try:
                self.folder.mkdir(parents=True, exist_ok=True)
                held.enter_context(exclusive(path.with_suffix(".lease")))
            except OSError as error:
                log.debug("Searching without a lock: %s", error)
            yield

    def load_or_make(self, path: Path, parse: Callable[[bytes], Parsed], make: Callable[[], bytes]) -> Parsed:
        """Return the cached result, or make it while any other run that asks for it waits."""
        if (result := self.load(path, parse)) is None:
            with self.locked(path):
                if (result := self.load(path, parse)) is None:
                    content = make()
                    result = parse(content)
                    self.save(path, content)
        return result


def date_of(path: Path) -> str:
    """Return the day of a search from its cached result. One that is not cached has just been made."""
    return str(datetime.date.fromtimestamp(path.stat().st_mtime) if path.exists() else datetime.date.today())
