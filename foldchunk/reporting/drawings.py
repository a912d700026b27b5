"""Turn each model into what the page draws: its backbone on the best model's, its interfaces, and its PAE."""

import base64
import io
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from foldchunk.comparing.agreement import Agreement, NothingInCommonError
from foldchunk.comparing.assembly import Assembly
from foldchunk.comparing.crosslinks import ends_of
from foldchunk.comparing.own_scores import pae_of
from foldchunk.comparing.residue_map import ResidueMap
from foldchunk.comparing.results import Comparison, LinkEnd
from foldchunk.comparing.superposition import Motion, facing
from foldchunk.outputs.formats.plots import MAX_PAE, PAE_COLOURS, binned_pae
from foldchunk.outputs.formats.sheet import coloured
from foldchunk.protein.chain_names import shortened
from foldchunk.runtime.chunks import ceil_div
from foldchunk.structures.amino_acids import MAX_CA_STEP

MOST_DRAWN = 5  # of a job's models, beside a known structure. All of them count in the tables.
# Without a graphics card, a ribbon takes about a second for each thousand residues. Larger models get a trace.
_LONGEST_RIBBON = 2500
_PAE_LEVELS = np.arange(0, MAX_PAE, 0.5)  # Å. Each has a colour of its own, from which the page reads it back.
_MOST_AXIS_LABELS = 6


class AxisLabel(NamedTuple):
    text: str
    start: int
    length: int


@dataclass
class Drawing:
    """Residues are counted from 0 in the order of the model's file, as in its PAE."""

    sequences: dict[str, bytes]  # by the file's labels
    starts: list[int]
    residue_at: dict[LinkEnd, int]
    stands_for: np.ndarray  # for each residue, a chain of the best model, or -1
    for_script: dict[str, Any]
    pae: str | None  # a PNG file, as an address
    pae_width: int  # residues in each pixel
    names: list[str] = field(default_factory=list)  # of its chains, once the job's are known

    def __len__(self) -> int:
        return len(self.stands_for)

    @cached_property
    def chains(self) -> list[str]:
        return list(self.sequences)

    @property
    def titles(self) -> list[str]:
        pairs = zip(self.names, self.chains, strict=True)
        return [f"{name} ({chain})" if name else f"chain {chain}" for name, chain in pairs]

    @property
    def axis_labels(self) -> list[AxisLabel]:
        """Label each chain or, where there are many, each run of copies."""
        lengths, labels = np.diff([*self.starts, len(self)]).tolist(), []
        few = len(self.chains) <= _MOST_AXIS_LABELS
        for _, run in groupby(range(len(lengths)), lambda chain: chain if few else self.names[chain] or chain):
            first, *others = run
            name = self.names[first] or self.chains[first]
            text = f"{1 + len(others)} × {name}" if others else name
            labels.append(AxisLabel(text, self.starts[first], sum(lengths[chain] for chain in (first, *others))))
        return labels


class Draughtsman:
    """A draughtsman watches one job's comparison, and draws its first models as they pass."""

    def __init__(self, pae_pixels: int, known: Assembly | None) -> None:
        self._pae_pixels, self._known = pae_pixels, known
        self.drawings: list[Drawing] = []  # the best first
        self.known: Drawing | None = None
        self.plddt: dict[Path, float | None] = {}  # of every model
        self.tangled: set[Path] = set()

    def opened(self) -> AbstractContextManager[None]:
        return nullcontext()

    def add(self, agreement: Agreement, model: Assembly, residue_map: ResidueMap, motion: Motion) -> None:
        self._note(model)
        if len(self.drawings) < MOST_DRAWN - 1:
            self.drawings.append(self._draw_on_best(agreement, model, residue_map, motion))

    def finish(self, agreement: Agreement, comparison: Comparison) -> tuple[Path, ...]:
        self._note(best := agreement.assembly)
        stands_for = np.repeat(range(len(best.subunits)), list(map(len, best.subunits)))
        partners, still = [each.serials for each in best.subunits], Motion(np.eye(3), np.zeros(3))
        self.drawings.insert(0, self._draw(agreement, best, partners, stands_for, still))
        if self._known:
            with suppress(NothingInCommonError):  # The comparison is complete, so this adds nothing to it.
                self.known = self._draw_on_best(agreement, self._known, *agreement.add(self._known))
        names = [*(shortened(comparison.chain_names.get(label, "")) for label in agreement.reference.labels), ""]
        for drawing in filter(None, [*self.drawings, self.known]):
            drawing.names = [names[drawing.stands_for[start]] for start in drawing.starts]
        return ()

    def _note(self, model: Assembly) -> None:
        self.plddt[model.path] = None if (plddt := _plddt_of(model)) is None else float(plddt.mean())
        if model.tangled:
            self.tangled.add(model.path)

    def _draw_on_best(self, agreement: Agreement, model: Assembly, residue_map: ResidueMap, motion: Motion) -> Drawing:
        stands_for = np.full(len(model.alphas), -1)
        for ours, theirs in residue_map.chain_map.items():
            stands_for[residue_map.regrouped.assembly.subunits[theirs].serials] = ours
        return self._draw(agreement, model, residue_map.partners, stands_for, motion)

    def _draw(
        self,
        agreement: Agreement,
        model: Assembly,
        partners: Sequence[np.ndarray],
        stands_for: np.ndarray,
        motion: Motion,
    ) -> Drawing:
        backbone = np.concatenate([each.backbone for each in model.subunits])
        if len(backbone) > _LONGEST_RIBBON or np.isnan(backbone).mean() > 0.1:
            backbone = backbone[:, :1]
        # Tenths of an Å. The page leaves out an atom that lies on its residue's alpha carbon.
        backbone = np.where(np.isnan(backbone), backbone[:, :1], backbone)
        points = 10 * facing(agreement.assembly.alphas).moved(motion.moved(backbone.reshape(-1, 3)))
        starts = [int(each.serials[0]) for each in model.subunits]
        numbers, plddt = np.concatenate([each.numbers for each in model.subunits]), _plddt_of(model)
        gaps = (np.diff(numbers) != 1) & (np.linalg.norm(np.diff(model.alphas, axis=0), axis=1) > MAX_CA_STEP)
        sequences = {each.label: each.letters.tobytes() for each in model.subunits}
        for_script = {
            "points": points.round().astype(int).ravel().tolist(),
            "letters": b"".join(sequences.values()).decode(),
            "numbers": numbers.tolist(),
            "breaks": sorted({*starts, *(np.flatnonzero(gaps) + 1).tolist()}),
            "standsFor": stands_for.tolist(),
            "plddt": None if plddt is None else plddt.astype(int).tolist(),
            "kinds": _interface_residues(agreement, partners),
        }
        width, pae = ceil_div(len(numbers), self._pae_pixels), pae_of(model)
        picture = None if pae is None else _as_address(binned_pae(pae, width))
        serials = {end: serial for serial, end in enumerate(ends_of(model))}
        return Drawing(sequences, starts, serials, stands_for, for_script, picture, width)


def _plddt_of(model: Assembly) -> np.ndarray | None:
    own = [each.plddt for each in model.subunits if each.plddt is not None]
    return np.concatenate(own) if own else None


def _interface_residues(agreement: Agreement, partners: Sequence[np.ndarray]) -> list[dict[str, list]]:
    """Return, for each kind, the model's residues that stand for the reference's contacts, and its boxes in the PAE."""
    kinds, own = [], [serials[serials >= 0] for serials in partners]
    for pairs in agreement.reference.kinds:
        sides = (side for pair in pairs for side in zip(pair, agreement.assembly.contacts[pair].T, strict=True))
        residues = np.unique(np.concatenate([partners[chain][rows] for chain, rows in sides]))
        present = [pair for pair in pairs if all(len(own[chain]) for chain in pair)]
        boxes = [[[int(own[chain].min()), int(own[chain].max()) + 1] for chain in pair] for pair in present]
        kinds.append({"residues": residues[residues >= 0].tolist(), "boxes": boxes})
    return kinds


def _as_address(errors: np.ndarray) -> str:
    levels = _PAE_LEVELS[
        np.minimum(np.round(2 * np.nan_to_num(errors, nan=MAX_PAE)).clip(0), len(_PAE_LEVELS) - 1).astype(int)
    ]
    coloured(levels / MAX_PAE, PAE_COLOURS).save(content := io.BytesIO(), "PNG")
    return f"data:image/png;base64,{base64.b64encode(content.getvalue()).decode()}"


def pae_scale() -> list[tuple[float, list[int]]]:
    """Return each level of the PAE with its red, green and blue."""
    colours = np.asarray(coloured(_PAE_LEVELS[None] / MAX_PAE, PAE_COLOURS).convert("RGB"))[0]
    return list(zip(_PAE_LEVELS.tolist(), colours.tolist(), strict=True))
