"""Alignments for a complex whose chains were searched in other company."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from foldchunk.msa.alignment import Alignment, Evidence
from foldchunk.msa.pairing import species_of
from foldchunk.protein.chain_names import label_of
from foldchunk.protein.job import Job
from foldchunk.search.store import read_stored

log = logging.getLogger(__name__)


def saved_parts(chains: Sequence[str], files: Mapping[str, Sequence[Path]]) -> list[Evidence]:
    """Read one file if one holds all the chains, since that keeps their pairing. Otherwise read a part for each."""
    if not chains:
        return []
    holders = [set(files[chain]) for chain in chains]
    shared = next((path for path in files[chains[0]] if all(path in paths for paths in holders)), None)
    parts = []
    for path, group in [(shared, chains)] if shared else [(files[chain][0], [chain]) for chain in chains]:
        log.info("Chain %s: alignments from %s.", ", ".join(map(label_of, group)), path)
        parts.append(read_stored(path, group))
    return parts


def recombined(job: Job, parts: Sequence[Evidence], *, pair: bool) -> Evidence:
    unpaired = {chain: rows for part in parts for chain, rows in part.unpaired.items()}
    templates = {chain: found for part in parts for chain, found in part.templates.items()}
    if len(parts) == 1 and parts[0].prepaired and parts[0].pairing:
        return parts[0].of_chains(list(parts[0].pairing))
    candidates = {chain: _candidates(chain, part) for part in parts for chain in part.unpaired}
    species = Counter(name for rows in candidates.values() for name in set(map(species_of, rows.names[1:])) if name)
    pairable = max(species.values(), default=0) > 1
    if pair and len(unpaired) > 1 and pairable:
        log.info("Job %s was not searched as one complex, so its rows are paired by species.", job.name)
    elif pair and len(unpaired) > 1:
        log.warning(
            "Job %s: pairing is absent. It was not searched as one complex, and its chains' rows name no species "
            "in common. For paired rows, run `foldchunk msa` on this complex; cached chains are not searched again.",
            job.name,
        )
    if len(unpaired) > 1 and not pairable:
        return Evidence(unpaired, templates=templates)
    return Evidence(unpaired, candidates, prepaired=False, templates=templates)


def _candidates(chain: str, part: Evidence) -> Alignment:
    """Return the rows to pair by species. Those once paired with other partners still have valid names."""
    if chain in part.pairing and not part.prepaired:
        return part.pairing[chain]
    return Alignment.joined([part.unpaired[chain], part.pairing.get(chain, Alignment())]).without_repeats()
