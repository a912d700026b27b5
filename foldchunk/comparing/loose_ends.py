"""Find the ends of chains that no prediction places, and the time that a fold without them would save."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import pairwise

import numpy as np

from foldchunk.base.text import listed
from foldchunk.comparing.assembly import Assembly
from foldchunk.comparing.confidence import LOW_PLDDT
from foldchunk.comparing.correspondence import ChainCorrespondence
from foldchunk.comparing.results import Saving, Trim
from foldchunk.planning.advice import GPU_COUNTS
from foldchunk.planning.hardware import Hardware, card_named
from foldchunk.planning.schedule import choose, fits
from foldchunk.planning.speed import estimate
from foldchunk.planning.workload import workload_of_length
from foldchunk.protein.features import ranges_of, ranges_text
from foldchunk.settings.fold import Settings

log = logging.getLogger(__name__)

UNSEEN, LOOSE, FIRM = range(3)  # Of several states of a residue, the highest holds.
_CARD = "a100-80gb"
_CHAIN_BREAK = 200  # the jump in the numbers that tells a monomer model where the next chain begins


def states_of(prediction: Assembly) -> list[np.ndarray]:
    """Return whether each residue of each chain is LOOSE or FIRM."""
    chains = [np.where(np.asarray(subunit.plddt) < LOW_PLDDT, LOOSE, FIRM) for subunit in prediction.subunits]
    for (a, b), rows in prediction.contacts.items():
        chains[a][rows[:, 0]] = chains[b][rows[:, 1]] = FIRM
    return chains


def merge_states(so_far: np.ndarray, partners: np.ndarray, theirs: np.ndarray) -> None:
    np.maximum(so_far, np.where(partners >= 0, theirs[partners], UNSEEN), out=so_far)


def kept_rows(states: np.ndarray) -> slice:
    """Return the rows between the loose ends. A chain that is loose from end to end is kept whole."""
    firm, loose = np.flatnonzero(states == FIRM), np.flatnonzero(states == LOOSE)
    if not len(firm):
        return slice(0, len(states))
    return slice(loose[loose < firm[0]].max(initial=-1) + 1, loose[loose > firm[-1]].min(initial=len(states)))


def range_of(numbers: np.ndarray) -> str:
    """Write residue numbers as ranges, such as 45-120,150-290."""
    return ranges_text(ranges_of(numbers))


class Trimmer:
    """A trimmer finds the `range=` words for the chains of the first prediction.

    Copies are written once in an input, and may change places in the next fold. So what any copy needs is kept.
    """

    def __init__(self, first: Assembly) -> None:
        places, equal = _places_in_sequences(first), defaultdict(list)
        for index, subunit in enumerate(first.subunits):
            equal[subunit.chain.sequence, places[index].tobytes()].append(index)
        self.residues, groups = len(first.alphas), equal.values()
        self._places = [places[group[0]] for group in groups]
        self._subunits = [first.subunits[group[0]] for group in groups]
        self._labels = [tuple(first.subunits[index].label for index in group) for group in groups]
        self._states = [np.full(len(subunit), UNSEEN) for subunit in self._subunits]

    def add(self, prediction: Assembly, states: list[np.ndarray]) -> None:
        for (row,), columns, pairing in ChainCorrespondence(self._subunits, prediction).blocks:
            merge_states(self._states[row], pairing.partners, np.max([states[at] for at in columns], axis=0))

    def trims(self, job: str, names: Mapping[str, str]) -> list[Trim]:
        trims, wholly_loose = [], list[str]()
        for places, labels, states in zip(self._places, self._labels, self._states, strict=True):
            if FIRM not in states:
                wholly_loose += labels
            if len(kept := places[kept_rows(states)]) < len(places):
                name = ", ".join(dict.fromkeys(filter(None, map(names.get, labels))))
                trims.append(Trim(labels, name, range_of(kept), len(places) - len(kept)))
        if wholly_loose:
            message = "%s: these chains are loose from end to end, and their ranges are left whole: %s"
            log.warning(message, job, listed(wholly_loose))
        return trims


def _places_in_sequences(prediction: Assembly) -> list[np.ndarray]:
    """Return each residue's number as `range=` counts: from 1 in each chain, and with a number for each insertion."""
    numbers = [subunit.numbers for subunit in prediction.subunits]
    steps = [later[0] - earlier[-1] for earlier, later in pairwise(numbers)]
    is_straight = not prediction.is_own and all(step == 1 or step >= _CHAIN_BREAK for step in steps)
    starts = [1 if is_straight and index else max(own[0], 1) for index, own in enumerate(numbers)]
    return [np.cumsum([start, *np.maximum(np.diff(own), 1)]) for start, own in zip(starts, numbers, strict=True)]


def saving_of(residues: int, trims: Sequence[Trim]) -> Saving | None:
    """Estimate the saving at the default settings, on the fewest cards that hold the whole, if any number does."""
    settings = Settings()
    trimmed = residues - sum(trim.removed * len(trim.chains) for trim in trims)
    whole, one_card = workload_of_length(residues, settings), Hardware.of(card_named(_CARD), settings)
    for hardware in map(one_card.with_ranks, GPU_COUNTS):
        if fits(whole, hardware):
            before, after = (estimate(choose(whole.with_residues(each), hardware)) for each in (residues, trimmed))
            return Saving(residues, trimmed, round(before.seconds, 2), round(after.seconds, 2), hardware.label)
    return None
