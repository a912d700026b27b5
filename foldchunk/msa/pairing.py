"""Which rows of different chains go side by side: by species (AlphaFold-Multimer, section 2.1), or by taxon."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from foldchunk.msa.alignment import Alignment, Evidence, has_relatives, tokens_of

MAX_ROWS_PER_SPECIES = 600
ABSENT = -1
# Names carry the taxa, so that they pass through the cache and saved files. The query's says that the rest have them.
_TAXON, _QUERY_OF_TAXA = "|taxon=", "query|with_taxa"
# If a database repeats any name, HMMER puts a number and a bar before all of them.
_UNIPROT_NAME = re.compile(
    r"(?:\d+\|)?(?:sp|tr)\|[^\W_]{6,10}(?:_\d)?\|[^\W_]+_(?P<species>[^\W_]{1,5})(?:_\d+)?(?:/|$)", re.ASCII
)


def species_of(name: str) -> str:
    """Return `HUMAN` for `sp|P69905|HBA_HUMAN/2-142`, and nothing for a name that is not UniProt's."""
    found = _UNIPROT_NAME.match(name)
    return found["species"] if found else ""


def with_taxa(rows: Alignment, taxa: Iterable[int]) -> Alignment:
    """Return the candidates of one chain, given its best row in each taxon and those taxa."""
    names = [f"{name}{_TAXON}{taxon}" for name, taxon in zip(rows.names[1:], taxa, strict=True)]
    return Alignment([_QUERY_OF_TAXA, *names], rows.rows)


def chains_with_taxa(evidence: Evidence) -> list[str]:
    """Return the chains to pair by taxon. Chains that have no candidates do not keep others from pairing by species."""
    chains = [chain for chain, rows in evidence.pairing.items() if rows.names[0] == _QUERY_OF_TAXA]
    with_candidates = {chain for chain, rows in evidence.pairing.items() if len(rows) > 1}
    return [] if with_candidates and with_candidates.isdisjoint(chains) else chains


def paired_by_taxon(evidence: Evidence) -> Evidence:
    """Pair the candidates that name taxa as MMseqs2's pairaln does, and so as ColabFold's server does.

    A taxon that two distinct chains have, or with `complete` all of them, gives one row. Copies do not count.
    """
    if not (chains := chains_with_taxa(evidence)):
        return evidence
    best = {}
    for chain in chains:
        rows = evidence.pairing[chain]
        best[chain] = {
            int(name.rpartition(_TAXON)[2]): (name, row)
            for name, row in zip(rows.names[1:], rows.rows[1:], strict=True)
        }
    needed, counts = max(2, len(chains) * evidence.complete), Counter(taxon for own in best.values() for taxon in own)
    taxa = sorted(taxon for taxon, count in counts.items() if count >= needed)
    pairing = {chain: Alignment(["query"], evidence.pairing[chain].rows[:1]) for chain in chains}
    for chain, own in best.items():
        for taxon in taxa:
            pairing[chain].append(*own.get(taxon) or ("absent", b"-" * len(chain)))
    return replace(evidence, pairing=pairing, prepaired=True)


def chains_to_pair(evidence: Evidence) -> list[str]:
    """Return the chains that have relatives, without those whose candidates for pairing are only the query."""

    def rows(chain: str) -> list[bytes]:
        pairing = evidence.pairing.get(chain, Alignment()).rows
        return pairing if pairing and not evidence.prepaired else evidence.unpaired[chain].rows + pairing

    return [chain for chain in evidence.unpaired if has_relatives(rows(chain))]


def never_paired(evidence: Evidence) -> list[str]:
    """Return the chains that could have paired rows, but were in no pairing and name no species to pair them by."""
    if evidence.pairing_settled or len(chains := chains_to_pair(evidence)) < 2:
        return []
    pairing = evidence.pairing
    # A taxon's number cannot be matched with a species' name.
    tried = chains_with_taxa(evidence) or [
        chain for chain in pairing if evidence.prepaired or any(map(species_of, pairing[chain].names[1:]))
    ]
    return [chain for chain in chains if chain not in tried]


def paired_rows(evidence: Evidence, copies: Mapping[str, int]) -> dict[str, list[bytes]]:
    """Return equally many rows for each distinct chain, the query first, with gaps for a missing partner."""
    alignments = [evidence.pairing.get(chain) or Alignment.of_query(chain) for chain in copies]
    if evidence.prepaired:
        positions = np.arange(max(map(len, alignments)))
        table = np.stack([np.where(positions < len(rows), positions, ABSENT) for rows in alignments], 1)
    else:
        table = _pair_by_species(alignments, np.array(list(copies.values())), evidence.complete)
    paired = {}
    for chain, alignment, indices in zip(copies, alignments, table.T.tolist(), strict=True):
        gaps = b"-" * len(chain)
        paired[chain] = [gaps if index == ABSENT else alignment.rows[index] for index in indices]
    return paired


def _rows_by_species(alignment: Alignment) -> dict[str, list[int]]:
    """Return the row numbers for each species, the most similar to the query first."""
    query = np.frombuffer(tokens_of(alignment.rows[0]), np.uint8)
    groups = defaultdict(list)
    for index in range(1, len(alignment)):
        if species := species_of(alignment.names[index]):
            groups[species].append(index)

    def mismatches(index: int) -> int:
        return int(np.count_nonzero(np.frombuffer(tokens_of(alignment.rows[index]), np.uint8) != query))

    return {species: sorted(rows, key=mismatches) for species, rows in groups.items()}


def _pair_by_species(alignments: list[Alignment], copies: np.ndarray, complete: bool) -> np.ndarray:
    """Return the row that each chain gives to each paired row, or ABSENT, as [rows, distinct chains].

    AlphaFold pairs copies, not distinct chains, so a species found only in a repeated chain counts.
    """
    groups = [_rows_by_species(alignment) for alignment in alignments]
    needed = copies.sum() if complete else 2
    pieces = [np.zeros((1, len(groups)), np.int64)]
    for species in sorted(set().union(*groups)):
        members = [group.get(species, []) for group in groups]
        sizes = np.array([len(rows) for rows in members])
        if copies[sizes > 0].sum() >= needed and sizes.max() <= MAX_ROWS_PER_SPECIES:
            depth = sizes[sizes > 0].min()
            pieces.append(np.array([rows[:depth] or [ABSENT] * depth for rows in members], np.int64).T)
    table = np.concatenate(pieces)
    # With many chains this product wraps, as it does in AlphaFold. Unsigned, it leaves the query first.
    product = np.abs(np.prod(table**copies, axis=1)).astype(np.uint64)
    return table[np.lexsort((product, -((table != ABSENT) @ copies)))]
