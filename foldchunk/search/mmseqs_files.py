"""Find MMseqs2 and ColabFold's databases, and refuse any that cannot work together."""

import hashlib
import re
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import count, takewhile
from pathlib import Path
from typing import NamedTuple

from foldchunk.base.errors import FoldchunkError, InputError, NotThereYetError
from foldchunk.base.files import matching, version_of
from foldchunk.search.programs import find_program, output_of

_INSTALL = "Load your site's MMseqs2 module, or install it from github.com/soedinglab/MMseqs2."
# Many builds give a commit's hash as their version, so a release is known by a flag that it added to `search`.
_FLAG_OF_RELEASE = {14: "--comp-bias-corr-scale", 15: "--prefilter-mode", 17: "--mask-n-repeat"}
_PADDED = 0x80000  # in NAME.dbtype
_K_MERS = "9"  # the key of the k-mer table in an index
_END_BYTES = 1 << 18
_CLUSTERED = "", "_h", "_seq", "_seq_h", "_aln"


class DatabaseKind(NamedTuple):
    title: str
    pattern: str
    parts: tuple[str, ...]  # Each follows the name, and has data, an .index and a .dbtype.
    remedy: str


UNIREF = DatabaseKind("UniRef", r"uniref30_\d+_db", _CLUSTERED, "Give the folder that setup_databases.sh made.")
ENVIRONMENTAL = DatabaseKind(
    "environmental", r"colabfold_envdb_\d+_db", _CLUSTERED, "To search without it, use --msa-mode local_uniref."
)
PDB = DatabaseKind("PDB", r"pdb(100|70)_\d+", ("", "_h"), "Leave the template flags out, or add --template-database.")


@dataclass(frozen=True)
class Database:
    path: Path  # without any suffix

    @classmethod
    def find(cls, folder: Path, kind: DatabaseKind) -> "Database":
        """Return the latest database of its kind in the folder, if all its files are there."""
        names = {found[0] for path in matching(folder, "*") if (found := re.match(kind.pattern, path.name))}
        if not names:
            example = kind.pattern.replace(r"\d+", "*").replace("(100|70)", "100")
            raise NotThereYetError(f"--database: {folder} has no {kind.title} database ({example}). {kind.remedy}")
        dates = {name: int(re.findall(r"\d+", name)[-1]) for name in sorted(names)}
        # A newer one may still be on its way.
        database = cls(folder / max(dates, key=lambda name: ((folder / f"{name}.dbtype").exists(), dates[name])))
        suffixes = [part + ending for part in kind.parts for ending in (".dbtype", ".index", "")]
        database.require(suffixes, remedy := "Run ColabFold's setup_databases.sh to its end, or copy the folder again.")
        for part in kind.parts:
            if _ends_of(database.file(f"{part}.index")).last_offset >= database.data_bytes(part):
                raise NotThereYetError(f"--database: {database.file(part)} is cut short, or lacks a piece. {remedy}")
        return database

    def file(self, suffix: str) -> Path:
        return self.path.with_name(self.path.name + suffix)

    def has(self, suffix: str) -> bool:
        """Return whether the file has content. MMseqs2 may keep data in numbered pieces."""
        return any(path.is_file() and path.stat().st_size for path in map(self.file, (suffix, f"{suffix}.0")))

    def require(self, suffixes: list[str], remedy: str) -> None:
        if missing := [suffix for suffix in suffixes if not self.has(suffix)]:
            raise NotThereYetError(f"--database: {self.file(missing[0])} is missing or empty. {remedy}")

    def data_bytes(self, suffix: str = "") -> int:
        pieces = takewhile(Path.exists, (self.file(f"{suffix}.{number}") for number in count()))
        return sum(path.stat().st_size for path in (self.file(suffix), *pieces) if path.exists())

    @cached_property
    def mark(self) -> str:
        """Return what stands for the database in the cache. A copy on a node's own disk has the same."""
        return self.path.name + _ends_of(self.file(".index")).digest

    @cached_property
    def mark_of_taxa(self) -> str:
        return _ends_of(self.file("_mapping")).digest

    @property
    def is_padded(self) -> bool:
        """Return whether it is laid out for GPUs, as the databases that ColabFold now downloads are."""
        return bool(int.from_bytes(self.file(".dbtype").read_bytes(), "little") & _PADDED)

    def has_index(self, *, for_gpu: bool) -> bool:
        """Return whether it has an index that serves. One that was made for GPUs has no k-mers, which CPUs need."""
        if not self.has(".idx.dbtype"):
            return False
        return for_gpu or any(line.split()[0] == _K_MERS for line in self.file(".idx.index").read_text().splitlines())

    def link_into(self, folder: Path, *, with_index: bool) -> None:
        """Give the files short names in a folder of our own. MMseqs2 uses any index that it finds beside them."""
        for path in matching(self.path.parent, f"{self.path.name}*"):
            if with_index or ".idx" not in path.name:
                (folder / path.name).symlink_to(path.absolute())


class _Ends(NamedTuple):
    digest: str  # of a file's size and of both its ends, since the whole is too large to read
    last_offset: int  # if it is an index: the furthest place in the data that its last lines name


def _ends_of(path: Path) -> _Ends:
    return _read_ends(path, version_of(path))


@cache
def _read_ends(path: Path, version: tuple[int, int, int]) -> _Ends:
    with path.open("rb") as file:
        start, size = file.read(_END_BYTES), version[-1]
        file.seek(max(0, size - _END_BYTES))
        end = file.read()
    offsets = map(int, re.findall(rb"\t(\d+)\t", end))
    return _Ends(hashlib.sha256(b"%d %b %b" % (size, start, end)).hexdigest(), max(offsets, default=0))


@dataclass(frozen=True)
class Program:
    path: Path
    version: str
    release: int  # at least
    has_cuda: bool

    @classmethod
    def find(cls) -> "Program":
        path = find_program("mmseqs", _INSTALL)
        return _examined(path, version_of(path))

    def require_able_to_read(self, database: Database) -> None:
        """Refuse a release that is too old. Some of those find nothing, and report no error."""
        if self.release < (needed := 17 if database.is_padded else 14):
            cause = "is laid out for GPUs as well, and " if database.is_padded else ""
            raise InputError(
                f"{database.path} {cause}needs MMseqs2 release {needed} or later, but {self.path} is version "
                f"{self.version}. Put a newer one first on PATH."
            )


@cache
def _examined(path: Path, _version: object) -> Program:
    try:
        version = output_of(path, "version").rpartition("\n")[2]
        # Only a build with CUDA heeds this variable, and it then shows 1 as the flag's default.
        flags = output_of(path, "search", "-h", variables={"MMSEQS_FORCE_GPU": "1"})
    except FoldchunkError as error:
        raise InputError(f"{path} does not run on this machine: {error}") from error
    release = max((number for number, flag in _FLAG_OF_RELEASE.items() if flag in flags), default=0)
    return Program(path, version, release, has_cuda=bool(re.search(r"--gpu INT.*\[1\]", flags)))
