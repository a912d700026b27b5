"""Find the ends of chains that no prediction places, and the time that a fold without them would save."""

import logging
from collections.abc import Mapping, Sequence

import numpy as np

from foldchunk.base.text import listed
from foldchunk.comparing.assembly import Assembly
from foldchunk.comparing.confidence import LOW_PLDDT
from foldchunk.comparing.correspondence import ChainCorrespondence, equal_chains
from foldchunk.comparing.results import Saving, Trim
from foldchunk.planning.advice import GPU_COUNTS
from foldchunk.planning.hardware import Hardware, card_named
from foldchunk.planning.schedule import choose, fits
from foldchunk.planning.speed import estimate
from foldchunk.planning.workload import workload_of_length
from foldchunk.protein.features import ranges_text
from foldchunk.settings.fold import Settings

log = logging.getLogger(__name__)

UNSEEN, LOOSE, FIRM = range(3)  # Of several states of a residue, the highest holds.
_CARD = "a100-80gb"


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
    runs = np.split(numbers, np.flatnonzero(~np.isin(np.diff(numbers), (0, 1))) + 1)
    return ranges_text(tuple((run[0], run[-1]) for run in runs))


class Trimmer:
    """A trimmer finds the `range=` words for the chains of the first prediction.

    Copies are written once in an input, and may change places in the next fold. So what any copy needs is kept.
    """

    def __init__(self, first: Assembly) -> None:
        groups = equal_chains(first.subunits)
        self.residues = sum(map(len, first.subunits))
        self._subunits = [first.subunits[group[0]] for group in groups]
        self._labels = [tuple(first.subunits[index].label for index in group) for group in groups]
        self._states = [np.full(len(subunit), UNSEEN) for subunit in self._subunits]

    def add(self, prediction: Assembly, states: list[np.ndarray]) -> None:
        for (row,), columns, pairing in ChainCorrespondence(self._subunits, prediction).blocks:
            merge_states(self._states[row], pairing.partners, np.max([states[at] for at in columns], axis=0))

    def trims(self, job: str, names: Mapping[str, str]) -> list[Trim]:
        trims, wholly_loose = [], list[str]()
        for subunit, labels, states in zip(self._subunits, self._labels, self._states, strict=True):
            if FIRM not in states:
                wholly_loose += labels
            if len(kept := subunit.numbers[kept_rows(states)]) < len(subunit):
                name = ", ".join(dict.fromkeys(filter(None, map(names.get, labels))))
                shift = max(0, 1 - subunit.numbers.min())  # A range counts from 1, whatever the file does.
                trims.append(Trim(labels, name, range_of(kept + shift), len(subunit) - len(kept)))
        if wholly_loose:
            message = "%s: these chains are loose from end to end, and their ranges are left whole: %s"
            log.warning(message, job, listed(wholly_loose))
        return trims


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
