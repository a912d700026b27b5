"""Alignments for a complex whose chains were searched in other company."""

import logging
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from foldchunk.msa.alignment import Alignment, Evidence
from foldchunk.msa.pairing import chains_to_pair, chains_with_taxa, never_paired, species_of
from foldchunk.protein.chain_names import label_of
from foldchunk.protein.job import Job
from foldchunk.search.catalogue import RankedFiles

log = logging.getLogger(__name__)


def read_parts(files: Mapping[str, RankedFiles], read: Callable[[Path, list[str]], Evidence]) -> list[Evidence]:
    """Read one file for all the chains, or for all that have relatives, since that keeps their pairing.

    If no file holds them all, read a part for each.
    """
    chains, holders = list(files), list(files.values())
    if shared := [path for path in min(holders, key=len, default=()) if all(path in paths for paths in holders)]:
        path = min(shared, key=holders[0].__getitem__)
        log.info("Chain %s: alignments from %s.", ", ".join(map(label_of, chains)), path)
        return [read(path, chains)]
    parts = {chain: part for chain in chains for part in read_parts({chain: files[chain]}, read)}
    related = {chain: files[chain] for chain, part in parts.items() if chains_to_pair(part)}
    if 1 < len(related) < len(chains):
        return [*read_parts(related, read), *(part for chain, part in parts.items() if chain not in related)]
    return list(parts.values())


def recombined(job: Job, parts: Sequence[Evidence], *, pair: bool) -> Evidence:
    """Join evidence from separate files or searches. Rows of different parts can be paired only by species or taxon."""
    unpaired = {chain: rows for part in parts for chain, rows in part.unpaired.items()}
    templates = {chain: found for part in parts for chain, found in part.templates.items()}
    candidates = {chain: _candidates(chain, part) for part in parts for chain in part.unpaired}
    if len(unpaired) == 1:
        # A complex that was searched with --pair-mode paired has no other rows for a chain on its own.
        unpaired |= {chain: rows for chain, rows in candidates.items() if len(unpaired[chain]) == 1}
    related = [part for part in parts if len(parts) == 1 or chains_to_pair(part)]
    if len(related) == 1 and related[0].prepaired and len(paired := list(related[0].pairing)) >= min(len(parts), 2):
        return replace(related[0].of_chains(paired), unpaired=unpaired, templates=templates)
    by_species = Evidence(unpaired, candidates, prepaired=False, templates=templates)
    if len(unpaired) < 2 or chains_with_taxa(by_species) or (pair and never_paired(by_species)):
        return by_species
    species = Counter(name for rows in candidates.values() for name in set(map(species_of, rows.names[1:])) if name)
    if max(species.values(), default=0) < 2:
        return Evidence(unpaired, templates=templates, pairing_settled=True)
    if pair:
        log.info("Job %s was not searched as one complex, so its rows are paired by species.", job.name)
    return by_species


def with_searched(job: Job, own: Evidence, found: Evidence, *, pair: bool) -> Evidence:
    """Join the alignments that a job brings with those that were found for its other chains."""
    unpaired, own_pairs = {**own.unpaired, **found.unpaired}, any(len(rows) > 1 for rows in own.pairing.values())
    if own_pairs and not own.prepaired and not found.prepaired:
        return Evidence(unpaired, {**own.pairing, **found.pairing}, prepaired=False)
    if pair and chains_to_pair(own) and chains_to_pair(found):
        return recombined(job, [own, found], pair=pair)
    settled = not (never_paired(own) or never_paired(found))
    return replace(own if own_pairs else found, unpaired=unpaired, pairing_settled=settled)


def _candidates(chain: str, part: Evidence) -> Alignment:
    """Return the rows to pair by species. Those once paired with other partners still have valid names."""
    if chain in part.pairing and not part.prepaired:
        return part.pairing[chain]
    return Alignment.joined([part.unpaired[chain], part.pairing.get(chain, Alignment())]).without_repeats()
