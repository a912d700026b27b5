"""Alignments that another program made. Files are matched to chains by their query, not their name."""

import logging
import operator
import re
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from foldchunk.base.errors import InputError
from foldchunk.base.text import EmptyFileError, listed, split_name
from foldchunk.msa.a3m import alignment_for, evidence_for, read_a3m, read_alignment
from foldchunk.msa.alignment import Alignment, Evidence, has_relatives
from foldchunk.msa.stockholm import read_stockholm
from foldchunk.protein.chain_names import describe, label_of
from foldchunk.protein.constructs import REMEDY
from foldchunk.protein.job import Job
from foldchunk.protein.sequences import describe_difference, same_sequence
from foldchunk.search.catalogue import (
    Catalogue,
    FolderContents,
    Pickles,
    RankedFiles,
    has_alphafold_name,
    is_hit_file,
    merge_order,
    queries_of,
    subject_of,
)

log = logging.getLogger(__name__)

MAX_UNIREF_ROWS, MAX_MGNIFY_ROWS, MAX_UNIPROT_ROWS = 10_000, 501, 50_000  # as in AlphaFold
_UNIPROT = ("uniprot_hits", "uniprot", "uniprot_all_hits", "uniprot_all")  # what the pairing search has been called
_MAX_STOCKHOLM_ROWS = {
    "uniref90_hits": MAX_UNIREF_ROWS,
    "mgnify_hits": MAX_MGNIFY_ROWS,
    **dict.fromkeys(_UNIPROT, MAX_UNIPROT_ROWS),
}
_PREPAIRED = re.compile(r"(.*[._-])?pair(ed)?", re.IGNORECASE)
_UNREAD_SUFFIXES = (".a2m", ".csv", ".pqt")  # alignments of HH-suite, Boltz and Chai

HitFile = tuple[Path, int | None]  # with the chain's place among the file's queries, if it has several


@dataclass
class Located:
    """The files for a job: one A3M for the whole complex, or some for each chain that has any."""

    complex_a3m: Path | None = None
    files: dict[str, list[Path]] = field(default_factory=dict)


def locate(job: Job, chains: Sequence[str], root: Path, catalogue: Catalogue) -> Located:
    located = Located()
    for folder in _folders(job, chains, root, catalogue):
        contents = catalogue.contents(folder)
        if whole := next((path for path in _complex_a3ms(job, contents) if _is_whole_job(job, path)), None):
            return Located(whole, {chain: [whole] for chain in chains})
        for chain in chains:
            if chain not in located.files and (files := list(contents.files_for(chain))):
                located.files[chain] = sorted(files + _failed_beside(files, contents, root), key=merge_order)
        if len(located.files) == len(chains):
            break
    return located


def complexes_by_chain(job: Job, chains: Sequence[str], root: Path, catalogue: Catalogue) -> dict[str, RankedFiles]:
    """Return the A3Ms that hold each chain beside others, from the level of folders that holds most of the chains."""
    levels = [
        {chain: files for chain in chains if (files := level.files_for(chain, of_complexes=True))}
        for start in _starts(job, root, catalogue)
        for level in catalogue.contents(start).levels()
    ]
    return dict(ChainMap(*sorted(levels, key=len, reverse=True)))


def read_complex(path: Path, chains: Sequence[str]) -> Evidence:
    return evidence_for(chains, path, read_a3m(path).evidence)


def read_located(job: Job, chains: Sequence[str], located: Located, *, several: bool, pair: bool) -> Evidence:
    """Read the chains' files. With `several`, their rows are laid out for a complex, and with `pair` also paired."""
    if located.complex_a3m:
        log.info("Job %s: alignments from %s.", job.name, located.complex_a3m)
        return read_complex(located.complex_a3m, chains)
    unpaired, uniprot, prepaired = {}, {}, {}
    for chain in chains:
        files = located.files[chain]
        log.info("Chain %s: %s in %s.", label_of(chain), ", ".join(p.name for p in files), files[0].parent)
        uniprot[chain] = [path for path in files if split_name(path)[0] in _UNIPROT]
        prepaired[chain] = [path for path in files if _PREPAIRED.fullmatch(split_name(path)[0])]
        plain = [path for path in files if path not in uniprot[chain] + prepaired[chain]]
        unpaired[chain] = _read(chain, plain or files).without_repeats()
    is_prepaired = several and sum(map(bool, prepaired.values())) > 1
    if not (several and pair):
        return Evidence(unpaired, prepaired=is_prepaired)
    pairing = {chain: _read(chain, files) for chain, files in prepaired.items() if files}
    if is_prepaired:
        if len({len(alignment) for alignment in pairing.values()}) > 1:
            depths = ", ".join(f"{len(rows)} for {describe(chain)}" for chain, rows in pairing.items())
            raise InputError(f"Job {job.name}: paired files must have equally many rows, but there are {depths}.")
        return Evidence(unpaired, pairing)
    by_species = {}
    for chain in (chain for chain in chains if chain not in pairing):
        # Some of AlphaFold's other hits name a species, but too few to stand in for the search that other chains have.
        lacks_search = any(uniprot.values()) and any(map(has_alphafold_name, located.files[chain]))
        if uniprot[chain]:
            by_species[chain] = _read(chain, uniprot[chain]).without_repeats()
        elif not (lacks_search and has_relatives(unpaired[chain].rows)):
            by_species[chain] = unpaired[chain]
    return Evidence(unpaired, by_species, prepaired=False)


def hit_files(chain: str, alignment: Path, catalogue: Catalogue) -> list[HitFile]:
    """Return the template searches that are saved beside one of a chain's alignments."""
    contents, stem = catalogue.contents(alignment.parent), split_name(alignment)[0]
    beside = list(filter(is_hit_file, contents.starting_with(stem)))
    # `colabfold_search` writes JOB_DATABASE.m8 beside JOB.a3m, and numbers the chains as that does.
    tables = [path for path in beside if re.fullmatch(r"(_pdb[^.]*)?\.m8", path.name.removeprefix(stem))]
    queries = queries_of(alignment).sequences if split_name(alignment)[1] == ".a3m" else (chain,)
    if len(queries) == 1 and (named := [path for path in beside if split_name(path)[0] == stem]):
        return [(path, None) for path in named]
    if tables:
        index = next((index for index, query in enumerate(queries) if same_sequence(chain, query)), None)
        return [(path, index) for path in tables]
    return [(path, None) for path in contents.entries if is_hit_file(path)] if contents.is_for_one_chain else []


def not_found(job: Job, chain: str, root: Path, catalogue: Catalogue) -> InputError:
    levels = [level for start in _starts(job, root, catalogue) for level in catalogue.contents(start).levels()]
    levels += catalogue.read(root, Pickles).levels()
    message = f"{root} has no alignment for chain {describe(chain)} of job {job.name}."
    if unreadable := {str(path) for level in levels for paths in level.unreadable.values() for path in paths}:
        message += f" It may be among the files that are empty or cannot be read: {listed(sorted(unreadable))}."
    files = [(path, queries.sequences) for level in levels for path, queries in level.queries.items() if queries]
    if seen := {query: path for path, queries in files for query in queries if query not in job.chains}:
        nearest = max(seen, key=lambda query: sum(map(operator.eq, chain, query)))
        message += f" The nearest query is in {seen[nearest]}, but {describe_difference(chain, nearest)}. {REMEDY}"
    unread = [path for path in levels[0].entries if split_name(path)[1] in _UNREAD_SUFFIXES]
    if unread := unread or [path for path, queries in files if not (queries or seen)]:
        message += f" Only .a3m, .sto and AlphaPulldown's pickles of one protein are read, not {unread[0].name}."
    return InputError(f"{message} If the sequences changed, run `foldchunk msa` again.")


def _read(chain: str, files: list[Path]) -> Alignment:
    parts = []
    for path in files:
        stem, suffix = split_name(path)
        with _refusing_empty(path):
            if suffix == ".sto":
                parts.append(alignment_for(chain, path, [read_stockholm(path, _MAX_STOCKHOLM_ROWS.get(stem))]))
            else:
                parts.append(read_alignment(path, chain))
    return Alignment.joined(parts)


@contextmanager
def _refusing_empty(path: Path) -> Iterator[None]:
    try:
        yield
    except EmptyFileError as error:
        raise InputError(
            f"{path} is empty, so its search failed: one with no hits still writes the query. "
            "Run that search again, or delete the file."
        ) from error


def _failed_beside(files: list[Path], contents: FolderContents, root: Path) -> list[Path]:
    """Return the empty and unreadable files that are the same chain's, by their folder or by their names."""
    is_its_folder = contents.is_for_one_chain and (files[0].parent != root or has_alphafold_name(files[0]))
    subjects = contents.unreadable if is_its_folder else set(map(subject_of, files))
    return [path for subject in subjects for path in contents.unreadable.get(subject, ())]


def _complex_a3ms(job: Job, contents: FolderContents) -> Iterator[Path]:
    """Yield the files that may hold the whole job. One with the job's name comes before any other is opened."""
    yield from (path for path in contents.starting_with(f"{job.name}.") if split_name(path) == (job.name, ".a3m"))
    chains = job.distinct_chains
    files = min((contents.files_for(chain, of_complexes=len(chains) > 1) for chain in chains), key=len)
    yield from (path for path in files if (queries := contents.queries[path]) and queries.has_header)


def _is_whole_job(job: Job, path: Path) -> bool:
    with _refusing_empty(path):
        queries = queries_of(path).sequences
    chains = job.distinct_chains
    return len(queries) == len(chains) and all(any(same_sequence(c, query) for query in queries) for c in chains)


def _starts(job: Job, root: Path, catalogue: Catalogue) -> list[Path]:
    """Return first the folders named for the job or its records, so that a large collection is rarely scanned."""
    headers = job.description.split("; ")
    tags = [re.split(r"\W", header, maxsplit=1)[0] for header in headers]
    names = dict.fromkeys([job.name, split_name(job.source)[0], *headers, *tags])
    named = [path for name in names for path in catalogue.contents(root).starting_with(name)[:1] if path.name == name]
    return [*filter(Path.is_dir, named), root]


def _folders(job: Job, chains: Sequence[str], root: Path, catalogue: Catalogue) -> Iterator[Path]:
    """Yield each folder that is the first of its level to hold a chain, or that may hold the whole job."""
    for start in _starts(job, root, catalogue):
        yield start
        for level in islice(catalogue.contents(start).levels(), 1, None):
            firsts = [path for chain in chains for path in islice(level.files_for(chain), 1)]
            complexes = min((level.files_for(chain, of_complexes=True) for chain in job.distinct_chains), key=len)
            yield from sorted({path.parent for path in (*firsts, *complexes)})
