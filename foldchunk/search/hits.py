"""Read template hits from HHsearch (.hhr), hmmsearch (.sto) and MMseqs2 (.m8)."""

import logging
import re
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from foldchunk.base.errors import InputError
from foldchunk.base.text import MAX_DOCUMENT_BYTES, Source, error_at, quoted, read_lines, split_name
from foldchunk.msa.stockholm import read_pieces
from foldchunk.protein.chain_names import describe
from foldchunk.protein.sequences import same_sequence
from foldchunk.structures.pairwise import codes_of

log = logging.getLogger(__name__)

FIRST_QUERY_NUMBER = 101  # ColabFold numbers a job's distinct chains from here

_HIT_NAME = re.compile(r"(?:[0-9]+\|)?([A-Za-z0-9]{4})_([A-Za-z0-9.]+)")  # HMMER may number the names
_HHR_ROW = re.compile(r"([QT]) (?!ss_|Consensus)\S+ ([0-9]+) ([A-Z-]+) [0-9]+ \([0-9]+\)")
_HHR_SCORE = re.compile(r"Sum_probs=([0-9]+\.?[0-9]*)")
_CIGAR_STEP = re.compile(r"([0-9]{1,6})([MID])")


@dataclass(frozen=True)
class Hit:
    entry: str  # the PDB code, in lower case; empty if the hit's name has none
    chain: str
    pairs: np.ndarray  # [M, 2]: an index into the query, and one counted from `start`
    start: int  # where the aligned stretch begins in the PDB chain, according to the search
    sequence: str | None = None  # that stretch; MMseqs2 does not give it
    identity: float = 0.0
    one_per_sequence: bool = False  # set where the database repeats sequences, as hmmsearch's does
    of_batch: bool = False  # its table has rows of several jobs, whose queries have the same numbers

    @property
    def name(self) -> str:
        return f"{self.entry}_{self.chain}" if self.entry else self.chain


def read_hits(source: Source, chain: str, index: int | None, *, for_batch: bool = False) -> list[Hit]:
    """Return a chain's hits, best first. `index` picks among the queries of an .m8 table; None takes them all.

    With `for_batch`, the table may hold other jobs' rows under the same numbers.
    """
    suffix = split_name(Path(str(source)))[1]
    if suffix == ".hhr":
        return _read_hhr(source, chain)
    if suffix == ".sto":
        return _read_hmmsearch(source, chain)
    return _read_m8(source, chain, index, for_batch)


def _identify(name: str) -> tuple[str, str]:
    """Return a hit's entry and chain or, if its name is not like 1abc_A, no entry and that name."""
    found = _HIT_NAME.match(name)
    return (found[1].lower(), found[2]) if found else ("", quoted(name))


def _pairs(in_query: np.ndarray, in_hit: np.ndarray, query_start: int) -> np.ndarray:
    """Return the pairs of indices, given which columns of an alignment hold a residue of each side."""
    both = in_query & in_hit
    return np.stack([np.cumsum(in_query)[both] - 1 + query_start, np.cumsum(in_hit)[both] - 1], 1)


def _read_hhr(source: Source, chain: str) -> list[Hit]:
    sections: list[tuple[int, list[str]]] = []
    recognised = False
    for number, line in read_lines(source, MAX_DOCUMENT_BYTES):
        recognised = recognised or line.lstrip().startswith(("Match_columns", "No "))
        if line.strip().startswith(">"):
            sections.append((number, []))
        if sections:
            sections[-1][1].append(line.strip())
    if not recognised:
        raise InputError(f"{source} is empty, or is not the output of HHsearch. Run that search again.")
    scored = []
    for number, lines in sections:
        rows = [found.groups() for line in lines if (found := _HHR_ROW.match(" ".join(line.split())))]
        query, hit = ("".join(text for side, _, text in rows if side == wanted) for wanted in "QT")
        score = _HHR_SCORE.search(" ".join(lines[1:]))
        if not query or len(query) != len(hit) or not score:
            if number == sections[-1][0]:
                raise error_at(source, number, "the file is cut off in this hit. Run that search again.")
            log.warning("%s, line %d: skipping a hit whose alignment is incomplete.", source, number)
            continue
        query_start, start = (next(int(at) - 1 for side, at, _ in rows if side == wanted) for wanted in "QT")
        stretch = query.replace("-", "")
        if not same_sequence(chain[query_start : query_start + len(stretch)], stretch):
            query_start = chain.find(stretch)
        if query_start < 0:
            raise error_at(source, number, f"this search was not made for chain {describe(chain)}.")
        pairs = _pairs(codes_of(query) != ord("-"), codes_of(hit) != ord("-"), query_start)
        scored.append((float(score[1]), Hit(*_identify(lines[0][1:]), pairs, start, hit.replace("-", ""))))
    return [hit for _, hit in sorted(scored, key=lambda item: -item[0])]


def _read_hmmsearch(source: Source, chain: str) -> list[Hit]:
    rows: dict[str, str] = defaultdict(str)
    for _, name, letters in read_pieces(source):
        rows[name] += letters.decode().replace(".", "")
    not_proteins = {
        line.split()[1]
        for _, line in read_lines(source, MAX_DOCUMENT_BYTES)
        if line.startswith("#=GS ") and "mol:na" in line
    }
    hits = []
    for title, row in rows.items():
        in_query = codes_of(row) < ord("a")
        if in_query.sum() != len(chain):
            raise InputError(
                f"{source}: hit {quoted(title)} has {in_query.sum()} columns, so this search was not made "
                f"for chain {describe(chain)}."
            )
        if title not in not_proteins:
            span = re.search(r"/([0-9]+)-[0-9]+$", title)
            pairs = _pairs(in_query, codes_of(row) != ord("-"), 0)
            start, stretch = int(span[1]) - 1 if span else 0, row.replace("-", "").upper()
            hits.append(Hit(*_identify(title), pairs, start, stretch, one_per_sequence=True))
    return hits


def _read_m8(source: Source, chain: str, index: int | None, for_batch: bool) -> list[Hit]:
    """Read a table of hits. It has several jobs' unless one query's rows stand together, best first, and fit it."""
    hits, misfits, is_mixed = [], [], False
    last_query, last_e_value = 0, None
    for number, line in read_lines(source, MAX_DOCUMENT_BYTES):
        fields = line.replace("\0", "").split()
        if not fields or fields[0].startswith("#"):
            continue
        try:
            query, identity, e_value = int(fields[0]), float(fields[2]), float(fields[10]) if fields[10:] else 0.0
            query_start, query_end, start, end = map(int, fields[6:10])
        except (ValueError, IndexError) as error:
            cause = "this is not a row of MMseqs2 hits, with queries numbered from 101."
            raise error_at(source, number, cause) from error
        follows, last_query = query == last_query, query
        if index is not None and query != FIRST_QUERY_NUMBER + index:
            continue
        is_mixed |= last_e_value is not None and (not follows or e_value < last_e_value)
        last_e_value = e_value
        if not 1 <= query_start <= query_end <= len(chain):
            misfits.append(number)
        else:
            steps = _CIGAR_STEP.findall(fields[12]) if len(fields) > 12 else []
            pairs = _cigar_pairs(steps, query_start - 1, query_end - query_start + 1, end - start + 1)
            hits.append(Hit(*_identify(fields[1]), pairs, start - 1, identity=identity))
    if misfits and not (for_batch and (hits or is_mixed)):
        raise error_at(source, misfits[0], f"this search was not made for chain {describe(chain)}.")
    return [replace(hit, of_batch=True) for hit in hits] if for_batch and (misfits or is_mixed) else hits


def _cigar_pairs(steps: list[tuple[str, str]], query_start: int, query_span: int, hit_span: int) -> np.ndarray:
    """Return a CIGAR's pairs, or none if it is absent or disagrees with the spans. The hit is then aligned afresh."""
    spans = tuple(sum(int(count) for count, kind in steps if kind != other) for other in "DI")
    columns = codes_of("".join(kind * int(count) for count, kind in steps) if spans == (query_span, hit_span) else "")
    return _pairs(columns != ord("D"), columns != ord("I"), query_start)
