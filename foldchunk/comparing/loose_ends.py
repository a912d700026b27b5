"""The ends of chains that no prediction places, and the time that a fold without them would save."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from foldchunk.base.text import listed
from foldchunk.comparing.assembly import Assembly, Numbering
from foldchunk.comparing.confidence import LOW_PLDDT
from foldchunk.comparing.correspondence import ChainCorrespondence
from foldchunk.comparing.results import Saving, Trim
from foldchunk.planning.advice import GPU_COUNTS
from foldchunk.planning.hardware import Hardware, card_named
from foldchunk.planning.schedule import choose, fits
from foldchunk.planning.speed import estimate
from foldchunk.planning.workload import workload_of_length
from foldchunk.protein.features import ranges_text
from foldchunk.settings.fold import Settings

log = logging.getLogger(__name__)

UNSEEN, LOOSE, FIRM = range(3)  # Of several verdicts on a residue, the highest holds.
_CARD = "a100-80gb"


@dataclass(frozen=True)
class Verdicts:
    """One prediction's, on each residue of each chain."""

    labels: list[str]
    numberings: list[Numbering]
    chains: list[np.ndarray]

    @classmethod
    def of(cls, prediction: Assembly) -> "Verdicts":
        subunits = prediction.subunits
        chains = [np.where(np.asarray(subunit.plddt) < LOW_PLDDT, LOOSE, FIRM) for subunit in subunits]
        for (a, b), rows in prediction.contacts.items():
            chains[a][rows[:, 0]] = chains[b][rows[:, 1]] = FIRM
        return cls([subunit.label for subunit in subunits], prediction.numberings, chains)


def add_verdicts(so_far: np.ndarray, partners: np.ndarray, theirs: np.ndarray) -> None:
    np.maximum(so_far, np.where(partners >= 0, theirs[partners], UNSEEN), out=so_far)


def kept_rows(verdicts: np.ndarray) -> slice:
    """A chain that is loose from end to end has no ends to name, and is kept whole."""
    firm, loose = np.flatnonzero(verdicts == FIRM), np.flatnonzero(verdicts == LOOSE)
    if not len(firm):
        return slice(0, len(verdicts))
    return slice(loose[loose < firm[0]].max(initial=-1) + 1, loose[loose > firm[-1]].min(initial=len(verdicts)))


def range_of(numbers: Sequence[int]) -> str:
    """Such as 45-120,150-290."""
    runs = np.split(numbers, np.flatnonzero(~np.isin(np.diff(numbers), (0, 1))) + 1)
    return ranges_text(tuple((run[0], run[-1]) for run in runs))


def trims_of(job: str, predictions: Sequence[Verdicts], names: Mapping[str, str]) -> list[Trim]:
    """Copies are written once in an input, and may change places in the next fold. So what any copy needs is kept."""
    first, copies = predictions[0], defaultdict(list)
    for label, numbering in zip(first.labels, first.numberings, strict=True):
        copies[numbering].append(label)
    verdicts = [np.full(len(numbering), UNSEEN) for numbering in copies]
    for prediction in predictions:
        for (row,), columns, pairing in ChainCorrespondence(list(copies), prediction.numberings).blocks:
            add_verdicts(verdicts[row], pairing.partners, np.max([prediction.chains[at] for at in columns], axis=0))
    trims, wholly_loose = [], []
    for (numbering, labels), verdict in zip(copies.items(), verdicts, strict=True):
        wholly_loose += [] if FIRM in verdict else labels
        if len(kept := numbering.numbers[kept_rows(verdict)]) < len(numbering):
            name = ", ".join(dict.fromkeys(filter(None, map(names.get, labels))))
            shift = max(0, 1 - min(numbering.numbers))  # A range counts from 1, whatever the file does.
            trims.append(
                Trim(tuple(labels), name, range_of([number + shift for number in kept]), len(numbering) - len(kept))
            )
    if wholly_loose:
        log.warning(
            "%s: these chains are loose from end to end, and their ranges are left whole: %s", job, listed(wholly_loose)
        )
    return trims


def saving_of(prediction: Verdicts, trims: Sequence[Trim]) -> Saving | None:
    """At the default settings, on the fewest cards that hold the whole. None if no number of them does."""
    residues, settings = sum(map(len, prediction.numberings)), Settings()
    trimmed = residues - sum(trim.removed * len(trim.chains) for trim in trims)
    whole, one_card = workload_of_length(residues, settings), Hardware.of(card_named(_CARD), settings)
    for hardware in map(one_card.with_ranks, GPU_COUNTS):
        if fits(whole, hardware):
            before, after = (estimate(choose(whole.with_residues(each), hardware)) for each in (residues, trimmed))
            return Saving(residues, trimmed, round(before.seconds, 2), round(after.seconds, 2), hardware.label)
    return None
