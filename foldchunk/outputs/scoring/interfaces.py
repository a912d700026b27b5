"""Find the pairs of chains that touch, and describe them in the log."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import numpy as np

from foldchunk.base.units import counted
from foldchunk.outputs.scoring.contacts import CLASH_DISTANCE, CONTACT_DISTANCE, count_contacts
from foldchunk.outputs.scoring.pair_scores import DockQ
from foldchunk.outputs.structure import PredictedStructure
from foldchunk.protein.chain_names import chain_labels

log = logging.getLogger(__name__)

DOUBTFUL_IPSAE = 0.3  # A rule of thumb. It has not been calibrated here.
_NAMED_IN_LOG = 5

# For "initial_guess" and "complex_template", if given: the groups of chains, from 0, that one file held.
Supplied = Mapping[str, list[list[int]]]


@dataclass(frozen=True)
class Interface:
    """An interface is a pair of chains that touch. Its fields are the columns of JOB_interfaces.csv."""

    chain_a: int  # from 0, and before chain_b
    chain_b: int
    contacts: int
    clashes: int
    residues_a: int
    residues_b: int
    iptm: float
    ipsae: float
    pdockq: float
    pdockq2: float  # the larger of the two directions, like ipsae

    @property
    def pair(self) -> tuple[int, int]:
        return self.chain_a, self.chain_b


def find_interfaces(structure: PredictedStructure, scores: Mapping[str, Any], dockq: DockQ) -> list[Interface]:
    """Return the pairs of chains that touch, best first."""
    counts = count_contacts(structure)
    interfaces = [
        Interface(
            chain_a=a,
            chain_b=b,
            contacts=int(counts.contacts[a, b]),
            clashes=int(counts.clashes[a, b]),
            residues_a=int(counts.residues[a, b]),
            residues_b=int(counts.residues[b, a]),
            iptm=scores["chain_pair_iptm"][a][b],
            ipsae=scores["chain_pair_ipsae"][a][b],
            pdockq=round(float(dockq.pdockq[a, b]), 4),
            pdockq2=round(float(max(dockq.pdockq2[a, b], dockq.pdockq2[b, a])), 4),
        )
        for a, b in np.argwhere(np.triu(counts.contacts)).tolist()
    ]
    return sorted(interfaces, key=lambda interface: (-interface.ipsae, -interface.iptm))


def supplied_pairs(supplied: Supplied) -> dict[tuple[int, int], str]:
    """Return the pairs of chains that the network was shown together, each with the flags that showed it."""
    flags: dict[tuple[int, int], str] = {}
    for flag, groups in supplied.items():
        for pair in {pair for group in groups for pair in combinations(group, 2)}:
            flags[pair] = f"{flags.get(pair, '')} {flag}".lstrip()
    return flags


def supplied_last(interfaces: Sequence[Interface], supplied: Supplied) -> list[Interface]:
    """Return the interfaces with the user's own at the end, since confidence in those is no evidence."""
    given = supplied_pairs(supplied)
    return sorted(interfaces, key=lambda interface: interface.pair in given)


def log_verdict(
    job: str, names: Sequence[str], interfaces: Sequence[Interface], table: str, bait_chains: int, supplied: Supplied
) -> None:
    """Log the best model's best, doubtful and supplied interfaces, and warn of chains that clash or touch nothing."""
    chains, given = chain_labels(names), supplied_pairs(supplied)

    def pair(interface: Interface) -> str:
        return f"{chains[interface.chain_a]} with {chains[interface.chain_b]}"

    def scored(some: Sequence[Interface]) -> str:
        return _first_few([f"{pair(each)}: ipSAE {each.ipsae:.2f}, ipTM {each.iptm:.2f}" for each in some])

    if interfaces:
        predicted = [each for each in interfaces if each.pair not in given]
        judged = [each for each in predicted if not bait_chains or each.chain_a < bait_chains <= each.chain_b]
        doubtful = [interface for interface in reversed(judged) if interface.ipsae < DOUBTFUL_IPSAE]
        best, of_prey = judged[: len(judged) - len(doubtful)], " of bait with prey" if bait_chains else ""
        log.info("%s: the best model has %s, listed in %s", job, counted(len(interfaces), "interface"), table)
        log.info("%s: best interfaces%s: %s", job, of_prey, scored(best) or f"none reaches ipSAE {DOUBTFUL_IPSAE}")
        log.info("%s: doubtful interfaces (ipSAE under %g): %s", job, DOUBTFUL_IPSAE, scored(doubtful) or "none")
    if given:
        own = scored([each for each in interfaces if each.pair in given]) or "none of them is in contact"
        log.info("%s: supplied interfaces, which are no evidence and are not judged: %s", job, own)
    if clashing := sorted((each for each in interfaces if each.clashes), key=lambda each: -each.clashes):
        listed = _first_few([f"{pair(each)}: {counted(each.clashes, 'pair')}" for each in clashing])
        log.warning("%s: chains clash in the best model, with atoms within %g Å. %s", job, CLASH_DISTANCE, listed)
    touched = {chain for interface in interfaces for chain in interface.pair}
    if alone := [chain for index, chain in enumerate(chains) if index not in touched]:
        log.warning(
            "%s: these chains touch nothing within %g Å in the best model, so their places mean nothing: %s",
            *(job, CONTACT_DISTANCE, _first_few(alone, 4 * _NAMED_IN_LOG)),
        )


def _first_few(items: Sequence[str], count: int = _NAMED_IN_LOG) -> str:
    return "; ".join([*items[:count], *([f"and {len(items) - count:,} more"] if len(items) > count else [])])
