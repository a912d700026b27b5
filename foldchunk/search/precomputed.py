"""Alignments that another program made. Files are matched to chains by their query, not their name."""

import logging
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from foldchunk.base.errors import InputError
from foldchunk.base.text import EmptyFileError, split_name, visible_files
from foldchunk.msa.a3m import alignment_for, evidence_for, read_a3m, read_alignment
from foldchunk.msa.alignment import Alignment, Evidence
from foldchunk.msa.stockholm import read_stockholm
from foldchunk.protein.chain_names import describe, label_of
from foldchunk.protein.constructs import REMEDY
from foldchunk.protein.job import Job
from foldchunk.protein.sequences import describe_difference, same_sequence

log = logging.getLogger(__name__)

MAX_UNIREF_ROWS, MAX_MGNIFY_ROWS, MAX_UNIPROT_ROWS = 10_000, 501, 50_000
_UNIPROT = ("uniprot_hits", "uniprot", "uniprot_all_hits", "uniprot_all")  # what the pairing search has been called
_MAX_STOCKHOLM_ROWS = {
    "uniref90_hits": MAX_UNIREF_ROWS,
    "mgnify_hits": MAX_MGNIFY_ROWS,
    **dict.fromkeys(_UNIPROT, MAX_UNIPROT_ROWS),
}
_MERGE_ORDER = ("uniref", "bfd", "small_bfd", "mgnify")
_TEMPLATE_STOCKHOLM = ("pdb_hits", "hmm_output", "pdb_seqres_hits")
_PREPAIRED = re.compile(r"(.*[._-])?pair(ed)?", re.IGNORECASE)
_LEVELS_SEARCHED = 3  # as deep as target/msas/A
_UNREAD_SUFFIXES = (".pkl", ".a2m", ".csv", ".pqt")  # alignments of AlphaPulldown, HH-suite, Boltz and Chai
_LONGEST_EMPTY_FILE = 1024  # bytes: comments, or a compressor's own

HitFile = tuple[Path, int | None]  # with the chain's place among the file's queries, if it has several


class NoAlignmentError(InputError):
    """No file in the folder is for some chain."""


@dataclass
class Located:
    """The files for a job: one A3M for the whole complex, or some for each chain."""

    complex_a3m: Path | None = None
    files: dict[str, list[Path]] = field(default_factory=dict)

    def hit_files(self, chain: str) -> list[HitFile]:
        """Return the template searches saved beside a chain's alignments."""
        if self.complex_a3m:
            return _hit_tables_beside(self.complex_a3m, chain)
        if chain not in self.files:
            return []
        first = self.files[chain][0]
        beside = [path for path in visible_files(first.parent) if _is_hit_file(path)]
        named = [path for path in beside if split_name(path)[0] == split_name(first)[0]]
        if named or (beside and _is_for_one_chain(first.parent)):
            return [(path, None) for path in named or beside]
        return _hit_tables_beside(first, chain)


def _hit_tables_beside(a3m: Path, chain: str) -> list[HitFile]:
    """Find the JOB_DATABASE.m8 that `colabfold_search` writes beside JOB.a3m, and the chain's place in the latter."""
    pattern = re.compile(re.escape(split_name(a3m)[0]) + r"(_pdb[^.]*)?\.m8")
    tables = [path for path in visible_files(a3m.parent) if pattern.fullmatch(path.name)]
    queries = _queries(a3m)[0] if tables else ()
    index = next((index for index, query in enumerate(queries) if same_sequence(chain, query)), None)
    return [(path, index) for path in tables]


def locate(job: Job, chains: Sequence[str], root: Path) -> Located:
    located, seen = Located(), {}
    for folder in _folders(job, root):
        files = [path for path in _alignment_files(folder) if not _skipped_as_empty(path)]
        if _has_alphafold_names(files):
            # One query serves the folder. The others, which may be huge, are checked when they are read.
            sample = min(files, key=lambda path: (split_name(path)[1] != ".a3m", path.stat().st_size))
            queries = dict.fromkeys(files, _queries(sample))
        else:
            named = [path for path in files if split_name(path)[0] == job.name]
            if named and _is_whole_job(job, named[0], _queries(named[0])):
                return Located(complex_a3m=named[0])
            queries = dict(_readable_queries(files))
        for path, (found, joined) in queries.items():
            if _is_whole_job(job, path, (found, joined)):
                return Located(complex_a3m=path)
            seen.update(dict.fromkeys(found, path))
        for chain in chains:
            matching = [
                path
                for path, (found, joined) in queries.items()
                if not (joined and len(found) > 1) and any(same_sequence(chain, query) for query in found)
            ]
            if matching:
                located.files.setdefault(chain, matching)
        if len(located.files) == len(chains):
            return located
    raise _not_found(job, next(chain for chain in chains if chain not in located.files), root, seen)


def read_located(job: Job, chains: Sequence[str], located: Located, *, pair: bool) -> Evidence:
    if located.complex_a3m:
        log.info("Job %s: alignments from %s.", job.name, located.complex_a3m)
        return evidence_for(chains, located.complex_a3m, read_a3m(located.complex_a3m).evidence)
    unpaired, by_species, by_position = {}, {}, {}
    for chain in chains:
        files = located.files[chain]
        log.info("Chain %s: %s in %s.", label_of(chain), ", ".join(p.name for p in files), files[0].parent)
        uniprot = [path for path in files if split_name(path)[0] in _UNIPROT]
        prepaired = [path for path in files if _PREPAIRED.fullmatch(split_name(path)[0])]
        plain = [path for path in files if path not in uniprot + prepaired]
        unpaired[chain] = _read(chain, plain or files).without_repeats()
        if pair and prepaired:
            by_position[chain] = _read(chain, prepaired)
        elif pair:
            by_species[chain] = _read(chain, uniprot).without_repeats() if uniprot else unpaired[chain]
    if by_position and by_species:
        lacking = ", ".join(map(describe, by_species))
        log.warning("Job %s: chain %s lacks the paired file that other chains have.", job.name, lacking)
    if len(by_position) < 2:
        return Evidence(unpaired, by_species, prepaired=False)
    if len({len(alignment) for alignment in by_position.values()}) > 1:
        depths = ", ".join(f"{len(rows)} for {describe(chain)}" for chain, rows in by_position.items())
        raise InputError(f"Job {job.name}: paired files must have equally many rows, but there are {depths}.")
    return Evidence(unpaired, by_position)


def _read(chain: str, files: list[Path]) -> Alignment:
    parts = []
    for path in files:
        stem, suffix = split_name(path)
        if suffix == ".sto":
            parts.append(alignment_for(chain, path, [read_stockholm(path, _MAX_STOCKHOLM_ROWS.get(stem))]))
        else:
            parts.append(read_alignment(path, chain))
    return Alignment.joined(parts)


def _is_hit_file(path: Path) -> bool:
    stem, suffix = split_name(path)
    return suffix in (".hhr", ".m8") or (suffix == ".sto" and stem in _TEMPLATE_STOCKHOLM)


def _alignment_files(folder: Path) -> list[Path]:
    """List a folder's alignments in AlphaFold's order of databases, then by name."""

    def rank(path: Path) -> int:
        return next((i for i, start in enumerate(_MERGE_ORDER) if path.name.startswith(start)), len(_MERGE_ORDER))

    files = (path for path in visible_files(folder) if split_name(path)[1] in (".a3m", ".sto"))
    return sorted((path for path in files if path.is_file() and not _is_hit_file(path)), key=rank)


def _has_alphafold_names(files: list[Path]) -> bool:
    return any(split_name(path)[0].endswith("_hits") and path.name.startswith(_MERGE_ORDER) for path in files)


def _skipped_as_empty(path: Path) -> bool:
    """Say whether the file is empty, as a failed search leaves it, and warn if so."""
    try:
        if path.stat().st_size <= _LONGEST_EMPTY_FILE:
            _queries(path)
    except InputError as error:
        if isinstance(error, EmptyFileError):
            log.warning("Skipping %s: it is empty. If its search failed, run that again.", path)
            return True
    return False


def _readable_queries(files: list[Path]) -> Iterator[tuple[Path, tuple[tuple[str, ...], bool]]]:
    """Yield each file with its queries. One that cannot be read may be any job's, so it stops none."""
    for path in files:
        try:
            yield path, _queries(path)
        except InputError as error:
            log.warning("Skipping an alignment. %s", error)


def _is_for_one_chain(folder: Path) -> bool:
    files = _alignment_files(folder)
    return _has_alphafold_names(files) or len({q for _, (found, _) in _readable_queries(files) for q in found}) == 1


def _queries(path: Path) -> tuple[tuple[str, ...], bool]:
    """Return the distinct queries in a file, and whether it has ColabFold's header."""
    if split_name(path)[1] == ".sto":
        return (read_stockholm(path, max_rows=1).query,), False
    a3m = read_a3m(path, enough=0)
    return tuple(dict.fromkeys(a3m.chains)), a3m.has_complex_header


def _is_whole_job(job: Job, path: Path, queries: tuple[tuple[str, ...], bool]) -> bool:
    found, joined = queries
    return (
        (joined or (split_name(path)[0] == job.name and split_name(path)[1] == ".a3m"))
        and len(found) == len(job.distinct_chains)
        and all(any(same_sequence(chain, query) for query in found) for chain in job.distinct_chains)
    )


def _folders(job: Job, root: Path) -> Iterator[Path]:
    """Yield first the folders named for the job or its records, so that a large collection is rarely scanned."""
    headers = job.description.split("; ")
    tags = [re.split(r"\W", header, maxsplit=1)[0] for header in headers]
    names = dict.fromkeys([job.name, split_name(job.source)[0], *headers, *tags])
    children = {path.name: path for path in visible_files(root)}
    visited = set()
    for start in [*(children[name] for name in names if name in children), root]:
        level = [start] if start.is_dir() else []
        for _ in range(_LEVELS_SEARCHED + 1):
            level = [folder for folder in level if folder not in visited]
            visited.update(level)
            yield from level
            level = [path for folder in level for path in visible_files(folder) if path.is_dir()]


def _not_found(job: Job, chain: str, root: Path, seen: dict[str, Path]) -> NoAlignmentError:
    message = f"{root} has no alignment for chain {describe(chain)} of job {job.name}."
    if others := [query for query in seen if not same_sequence(chain, query) and query not in job.chains]:
        nearest = max(others, key=lambda query: sum(a == b for a, b in zip(chain, query, strict=False)))
        message += f" The nearest query is in {seen[nearest]}, but {describe_difference(chain, nearest)}. {REMEDY}"
    if unread := next((path for path in visible_files(root) if split_name(path)[1] in _UNREAD_SUFFIXES), None):
        message += f" Only .a3m and .sto files are read, not such as {unread.name}."
    return NoAlignmentError(f"{message} If the sequences changed, run `foldchunk msa` again.")
