"""What folders of alignments hold. It is found out once for a whole batch, and again when a folder changes."""

import logging
import os
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property, lru_cache
from itertools import groupby
from operator import attrgetter, itemgetter
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from foldchunk.base.errors import InputError
from foldchunk.base.files import SUPERSEDED, version_of
from foldchunk.base.text import EmptyFileError, split_name, visible_files
from foldchunk.inputs.pickles import pickled_sequences
from foldchunk.msa.a3m import read_a3m
from foldchunk.msa.stockholm import read_stockholm
from foldchunk.protein.sequences import STANDARD_LETTERS, same_sequence

log = logging.getLogger(__name__)

_MERGE_ORDER = ("uniref", "bfd", "small_bfd", "mgnify")
_TEMPLATE_STOCKHOLM = ("pdb_hits", "hmm_output", "pdb_seqres_hits")
# The words that tell one chain's searches apart, as in `bait.paired.a3m` and `uniref90_hits.sto`.
_SEARCH_WORDS = "non|pair|unpaired|paired|pairing|small|bfd|uniref|uniclust|uniprot|mgnify|metaeuk|smag|env|all|hits"
_SEARCH_IN_NAME = re.compile(rf"(?:(?:^|[._-])(?:{_SEARCH_WORDS})[0-9]*)+$", re.IGNORECASE)
_LEVELS_SEARCHED = 3  # as deep as target/msas/A
_LONGEST_EMPTY_FILE = 1024  # bytes: comments, or a compressor's own

Found = TypeVar("Found")
RankedFiles = dict[Path, int]  # the best first, each with its place


class Queries(NamedTuple):
    sequences: tuple[str, ...]  # each once
    has_header: bool  # ColabFold's


class FolderContents:
    """The entries of some folders. No file is opened until its query is needed."""

    def __init__(self, *folders: Path) -> None:
        self.entries = [path for folder in folders for path in visible_files(folder)]

    def starting_with(self, start: str) -> list[Path]:
        """Return the entries of a single folder whose names start so."""
        first, end = (bisect_left(self.entries, key, key=attrgetter("name")) for key in (start, f"{start}\U0010ffff"))
        return self.entries[first:end]

    def levels(self) -> Iterator["FolderContents"]:
        """Yield these contents, then those of all their subfolders together, and so on."""
        yield (level := self)
        for _ in range(_LEVELS_SEARCHED):
            yield (level := level._below)

    def files_for(self, chain: str, *, of_complexes: bool = False) -> RankedFiles:
        """Return the chain's own alignments, or else those that hold it side by side with other chains."""
        files = self._by_query.get((of_complexes, len(chain)), {})
        if STANDARD_LETTERS.issuperset(chain):
            return files.get(chain, {})
        matching = [each for query in files if same_sequence(chain, query) for each in files[query].items()]
        return dict(sorted(matching, key=itemgetter(1)))

    @cached_property
    def queries(self) -> dict[Path, Queries | None]:
        """Return each alignment's queries, or None for a file that is empty or cannot be read."""
        folders = groupby(filter(_is_alignment, self.entries), attrgetter("parent"))
        return dict(each for _, files in folders for each in _queries_in_folder(sorted(files, key=merge_order)))

    @cached_property
    def unreadable(self) -> dict[str, list[Path]]:
        """Return the alignments that are empty or cannot be read, by their subjects."""
        files = sorted((path for path, queries in self.queries.items() if queries is None), key=subject_of)
        return {subject: list(paths) for subject, paths in groupby(files, subject_of)}

    @cached_property
    def is_for_one_chain(self) -> bool:
        return len({query for queries in self.queries.values() if queries for query in queries.sequences}) == 1

    @cached_property
    def _by_query(self) -> dict[tuple[bool, int], dict[str, RankedFiles]]:
        tables: dict[tuple[bool, int], dict[str, RankedFiles]] = defaultdict(dict)
        for place, (path, queries) in enumerate(self.queries.items()):
            sequences, has_header = queries or ((), False)
            for query in sequences:
                tables[has_header and len(sequences) > 1, len(query)].setdefault(query, {})[path] = place
        return tables

    @cached_property
    def _below(self) -> "FolderContents":
        folders = (path for path in self.entries if path.name != SUPERSEDED and path.is_dir())
        return type(self)(*(folder for folder in folders if os.access(folder, os.R_OK | os.X_OK)))


class Pickles(FolderContents):
    """The same entries, with pickles in the place of alignments. Only AlphaPulldown's have a query."""

    def first_for(self, chain: str, named: list[Path]) -> Path | None:
        """Return the chain's pickle. If it is among those named, no other is opened."""
        fitting = (path for path in named if (queries := _queries_if_readable(path)) and chain in queries.sequences)
        return next(fitting, None) or next((path for level in self.levels() for path in level.files_for(chain)), None)

    @cached_property
    def queries(self) -> dict[Path, Queries | None]:
        return {path: _queries_if_readable(path) for path in self.entries if split_name(path)[1] == ".pkl"}


class Catalogue:
    """What one batch has read of its folders. Adding a file changes a folder, but rewriting one does not."""

    def __init__(self) -> None:
        self._known: dict[object, tuple[object, Any]] = {}

    def read(self, path: Path, reader: Callable[[Path], Found]) -> Found:
        """Return what the reader makes of a file or folder. It is called again only if that has changed."""
        version, known = _version(path), self._known.get((path, reader))
        if known is None or known[0] != version:
            known = self._known[path, reader] = version, reader(path)
        return known[1]

    def contents(self, folder: Path) -> FolderContents:
        return self.read(folder, FolderContents)

    def forget(self) -> None:
        self._known.clear()


def catalogue_for(batch: str) -> Catalogue:
    """Return the catalogue that a batch's jobs share in this process, or a new one for a job on its own."""
    return _shared_catalogue(batch) if batch else Catalogue()


@lru_cache(maxsize=1)
def _shared_catalogue(_batch: str) -> Catalogue:
    return Catalogue()


def is_hit_file(path: Path) -> bool:
    stem, suffix = split_name(path)
    return suffix in (".hhr", ".m8") or (suffix == ".sto" and stem in _TEMPLATE_STOCKHOLM)


def _is_alignment(path: Path) -> bool:
    """Return whether the entry is an alignment, or a broken link in the place of one."""
    return split_name(path)[1] in (".a3m", ".sto") and not is_hit_file(path) and (path.is_file() or not path.exists())


def has_alphafold_name(path: Path) -> bool:
    return path.name.startswith(_MERGE_ORDER) and split_name(path)[0].endswith("_hits")


def subject_of(path: Path) -> str:
    """Return the part of a file's name that says which chain it is for. In AlphaFold's folders there is none."""
    return _SEARCH_IN_NAME.sub("", split_name(path)[0])


def merge_order(path: Path) -> tuple[int, str]:
    """Return the key that sorts a folder's alignments in AlphaFold's order of databases, then by name."""
    database = next((i for i, start in enumerate(_MERGE_ORDER) if path.name.startswith(start)), len(_MERGE_ORDER))
    return database, path.name


def queries_of(path: Path) -> Queries:
    return _queries_of_version(path, _version(path))


@lru_cache(maxsize=200_000)  # It outlasts a catalogue, so that a changed folder costs only its changed files.
def _queries_of_version(path: Path, _version: object) -> Queries:
    if split_name(path)[1] == ".pkl":
        return Queries(pickled_sequences(path), has_header=False)
    if split_name(path)[1] == ".sto":
        return Queries((read_stockholm(path, max_rows=1).query,), has_header=False)
    a3m = read_a3m(path, enough=0)
    return Queries(tuple(dict.fromkeys(a3m.chains)), a3m.has_complex_header)


def _queries_in_folder(files: list[Path]) -> Iterator[tuple[Path, Queries | None]]:
    shared = None
    if any(map(has_alphafold_name, files)):
        # One query serves the folder. The others, which may be huge, are checked when they are read.
        by_cost = sorted(files, key=lambda path: (split_name(path)[1] != ".a3m", _size(path)))
        shared = next(filter(None, map(_queries_if_readable, by_cost)), None)
    for path in files:
        is_usable = shared and (_size(path) > _LONGEST_EMPTY_FILE or _queries_if_readable(path))
        yield path, shared if is_usable else _queries_if_readable(path)


def _queries_if_readable(path: Path) -> Queries | None:
    try:
        return queries_of(path)
    except InputError as error:
        cause = f"{path}: it is empty." if isinstance(error, EmptyFileError) else str(error)
        log.warning("%s Only a job that needs this file will fail.", cause, extra={"file": (path, _version(path))})
        return None


def _is_new(record: logging.LogRecord) -> bool:
    """Return whether a file is warned of for the first time. The helper process's warnings pass here too."""
    is_new = record.__dict__["file"] not in _warned_of
    _warned_of.add(record.__dict__["file"])
    return is_new


_warned_of: set[object] = set()
log.addFilter(_is_new)


def _version(path: Path) -> tuple[int, int, int]:
    try:
        return version_of(path)
    except OSError:
        return 0, 0, 0  # Whatever reads it reports the cause.


def _size(path: Path) -> int:
    return _version(path)[2]
