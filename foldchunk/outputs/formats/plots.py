"""Plot PAE, pLDDT and MSA coverage. Residues are averaged in bins, so any length stays readable."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import MaxNLocator
from ml_collections import FrozenConfigDict
from PIL import Image

from foldchunk.outputs.arrays import LoadedArray, StoredArray
from foldchunk.outputs.formats.sheet import (
    BOTTOM_MARGIN,
    COLOUR_BAR_MARGIN,
    LEFT_MARGIN,
    Box,
    coloured,
    saved_sheet,
    widest,
)
from foldchunk.outputs.results import ModelResult
from foldchunk.outputs.scoring.pair_scores import chain_starts
from foldchunk.protein.chain_names import chain_names, shortened
from foldchunk.protein.features import Msa, Ranges, Residues
from foldchunk.protein.residues import GAP
from foldchunk.runtime.sampling import rows_in_a_pass, sampled_depths

MAX_MODELS = 6
SUPPLIED_STYLE: dict = {"color": "#c994c7", "label": "supplied"}
_MAX_BINS = 750  # Each gets a pixel or more in a PAE panel.
_PAE_INCHES, _TRACK_INCHES = 5, 11  # the width of a panel
MAX_PAE, PAE_COLOURS = 31.75, "Greens_r"
_MAX_MSA_ROWS = 600
PLDDT_BANDS = ((0, 50, "#ff7d45"), (50, 70, "#ffdb13"), (70, 90, "#65cbf3"), (90, 100, "#0053d6"))


@dataclass(frozen=True)
class Subject:
    """A subject describes the job that a plot shows."""

    title: str
    chains: Sequence[str]
    names: Sequence[str]  # the user's, "" where there is none
    ranges: Sequence[Ranges] = ()

    @property
    def length(self) -> int:
        return sum(map(len, self.chains))

    @cached_property
    def residues(self) -> Residues:
        return Residues.of(self.chains, self.ranges)

    def ticks(self, inches: float) -> tuple[list[int], list[str]]:
        """Return places along the complex, from 1, and for each that residue's number in its own chain."""
        numbers, stretches = self.residues.residue_index + 1, self.residues.stretch_id
        apart = (0.09 * len(str(numbers.max())) + 0.17) * self.length / inches  # residues that a label needs
        step = next(step for power in itertools.count() for n in (1, 2, 5) if (step := n * 10**power) >= apart)
        parts = np.split(np.arange(self.length), np.flatnonzero(np.diff(stretches)) + 1)
        # Each stretch first gets one label, at its roundest number that is clear of its ends.
        inner = [part[len(part) // 5 : len(part) - len(part) // 5] for part in parts]
        steps = [n * 10**power for power in range(6, -1, -1) for n in (5, 1)]
        own = [next(found[0] for n in (step, *steps) if len(found := part[numbers[part] % n == 0])) for part in inner]
        places: list[int] = []
        for place in [*own, *np.flatnonzero(numbers % step == 0), *(part[0] for part in parts)]:
            if all(abs(place - other) >= apart for other in places):
                places.append(int(place))
        return [place + 1 for place in sorted(places)], [str(numbers[place]) for place in sorted(places)]

    @cached_property
    def label_inches(self) -> float:
        return widest(self.labels)

    @cached_property
    def labels(self) -> list[str]:
        short = map(shortened, self.names)
        return [
            f"{chain}: {name}" if name else chain
            for chain, name in zip(chain_names(len(self.chains)), short, strict=True)
        ]


@dataclass(frozen=True)
class _ChainLabels:
    """These labels are as many of the chains' names as fit along one side of a panel."""

    residues: list[float]
    labels: list[str]
    rotation: int
    height: float  # in inches, when they stand above the panel

    @classmethod
    def along(cls, subject: Subject, inches: float, most: int, names: bool = True) -> "_ChainLabels":
        if subject.labels == ["A"]:
            return cls([], [], 0, 0.1)
        length, labels = subject.length, []
        centres: list[float] = []
        for label, start, chain in zip(subject.labels, chain_starts(subject.chains), subject.chains, strict=True):
            centre = start + 0.5 + len(chain) / 2
            if not centres or centre - centres[-1] >= length / most:
                centres.append(centre)
                labels.append(label if names else label.partition(":")[0])
        places = np.array(centres) * inches / length
        # The first and the last may reach a quarter of an inch past the panel.
        room = np.diff([-0.5 - places[0], *places, 2 * inches + 0.5 - places[-1]]).min()
        crowded = (width := widest(labels)) > room
        return cls(centres, labels, 90, width + 0.15) if crowded else cls(centres, labels, 0, 0.3)

    def write(self, axis: Axis, side: str) -> None:
        """Write the labels as minor ticks, which cost far less than a second axis."""
        axis.remove_overlapping_locs = False
        sides = {"top": ("top", "bottom"), "right": ("right", "left")}[side]
        shown = {f"{part}{each}": each == side for each in sides for part in ("", "label")}
        axis.set_tick_params(which="minor", length=3.5, labelrotation=self.rotation if side == "top" else 0, **shown)
        axis.set_ticks(self.residues, self.labels, minor=True)


def plot_pae(path: Path, subject: Subject, models: Sequence[ModelResult]) -> None:
    models = models[:MAX_MODELS]
    rows = math.ceil(len(models) / 3)
    columns = math.ceil(len(models) / rows)
    bins = subject.length / _bin_width(subject.length)
    letters, names = (_ChainLabels.along(subject, _PAE_INCHES, 20, names) for names in (False, True))
    first = Box(LEFT_MARGIN, 0.3 + letters.height, _PAE_INCHES, _PAE_INCHES)
    width, height = LEFT_MARGIN + _PAE_INCHES + subject.label_inches + 0.2, first.top + _PAE_INCHES + BOTTOM_MARGIN
    frame, dpi = Box(0, 0.3, width, height - 0.3), max(120, math.ceil(bins / _PAE_INCHES))
    with saved_sheet(path, subject.title, columns * width + COLOUR_BAR_MARGIN, rows * height, dpi) as sheet:
        sheet.limit_palette(PAE_COLOURS)
        axes = sheet.panel(first, "Scored residue", "Aligned residue")
        _mark_chains(axes, subject, _PAE_INCHES, both_axes=True)
        letters.write(axes.xaxis, "top")
        names.write(axes.yaxis, "right")
        for index, result in enumerate(models):
            # Whole pixels, so that the copied frame and its cells move alike.
            step = index % columns * round(width * dpi) / dpi, index // columns * round(height * dpi) / dpi
            box, pae = first.moved(*step), binned_pae(StoredArray.in_npz(result.arrays_path, "pae"))
            sheet.fill(box, coloured(pae / MAX_PAE, PAE_COLOURS), (bins, bins))
            sheet.text(box.left + box.width / 2, step[1] + 0.17, model_label(result), size=12)
            if index:
                sheet.copy(frame, frame.moved(*step))
        middle = Box(0, first.top + (rows - 1) * height / 2, columns * width, _PAE_INCHES)
        sheet.colour_bar(middle, PAE_COLOURS, MAX_PAE, "Expected position error (Å)")


def plot_plddt(path: Path, subject: Subject, models: Sequence[ModelResult]) -> None:
    width = _bin_width(subject.length)
    centres = _bin_means(np.arange(1, subject.length + 1), width)
    names = _ChainLabels.along(subject, _TRACK_INCHES, 50)
    box = Box(LEFT_MARGIN, names.height, _TRACK_INCHES, 3.6)
    with saved_sheet(path, subject.title, box.left + box.width + 0.35, box.top + box.height + 1.1) as sheet:
        axes = sheet.panel(box, "Residue in its chain", f"pLDDT, mean of {width} residues" if width > 1 else "pLDDT")
        axes.set_ylim(0, 100)
        _mark_chains(axes, subject, _TRACK_INCHES)
        names.write(axes.xaxis, "top")
        for low, high, colour in PLDDT_BANDS:
            axes.axhspan(low, high, color=colour, alpha=0.12, linewidth=0)
        for index, result in enumerate(models[:MAX_MODELS]):
            best = {"color": "black", "linewidth": 1.3, "zorder": 3}
            style: dict = best if index == 0 else {"linewidth": 0.8, "alpha": 0.7}
            axes.plot(centres, _bin_means(result.plddt(), width), label=model_label(result), **style)
        sheet.figure.legend(loc="lower center", ncols=3, frameon=False, borderaxespad=0.1)


def plot_coverage(path: Path, subject: Subject, msa: Msa, config: FrozenConfigDict) -> None:
    width = _bin_width(subject.length)
    covered, identity = _sample_of_rows(msa)
    names = _ChainLabels.along(subject, _TRACK_INCHES, 45)
    upper = Box(LEFT_MARGIN, names.height, _TRACK_INCHES, 4.4)
    lower, both = upper._replace(top=upper.top + 4.6, height=1.4), upper._replace(height=6)
    size = both.left + both.width + COLOUR_BAR_MARGIN, both.top + both.height + BOTTOM_MARGIN
    with saved_sheet(path, subject.title, *size) as sheet:
        alignment, depth = (
            sheet.panel(upper, ylabel="Sequence"),
            sheet.panel(lower, "Residue in its chain", "Sequences"),
        )
        ink = 255 - np.asarray(coloured(identity[:, None], "viridis").convert("RGB"))
        cells = 255 - (_bin_means(covered, width)[..., None] * ink).astype(np.uint8)
        sheet.fill(upper, Image.fromarray(cells), (subject.length / width, len(cells)))
        sheet.colour_bar(both, "viridis", 1, "Identity to the query")
        alignment.set_ylim(msa.depth + 0.5, 0.5)
        alignment.tick_params(labelbottom=False)
        sequences = _bin_means(msa.depth - msa.counts[:, GAP], width)
        edges = np.arange(len(sequences) + 1) * width + 0.5
        depth.fill_between(edges, np.append(sequences, 0), step="post", color="0.55", linewidth=0)
        depth.set_ylim(0, 1.05 * sequences.max())
        if (centres := sampled_depths(msa.depth, config)[0]) < msa.depth:
            _plot_rows_per_pass(depth, subject, msa, centres, config.msa_noise)
            sheet.figure.legend(loc="lower right", frameon=False, borderaxespad=0.1)
        for axes in (alignment, depth):
            axes.yaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
            _mark_chains(axes, subject, _TRACK_INCHES)
        names.write(alignment.xaxis, "top")


def _plot_rows_per_pass(axes: Axes, subject: Subject, msa: Msa, centres: int, noise: bool) -> None:
    starts = dict(zip(subject.chains, chain_starts(subject.chains).tolist(), strict=True))
    rows = {chain: msa.rows_covering(slice(start, start + len(chain))) for chain, start in starts.items()}
    counts = [rows_in_a_pass(rows[chain], centres, noise) for chain in subject.chains]
    edges = [*(chain_starts(subject.chains) + 0.5), subject.length + 0.5]
    span = " to ".join(dict.fromkeys(f"{count:.0f}" for count in (min(counts), max(counts))))
    axes.stairs(counts, edges, baseline=None, color="crimson", label=f"read in detail in a pass: {span} for a chain")


def binned_pae(pae: StoredArray | LoadedArray, width: int = 0) -> np.ndarray:
    """Return the means of squares that are `width` residues wide, by default as in a plot."""
    width = width or _bin_width(len(pae))
    return np.concatenate([_bin_means(_bin_means(chunk, width).T, width).T for _, chunk in pae.chunks(width)])


def _sample_of_rows(msa: Msa) -> tuple[np.ndarray, np.ndarray]:
    """Return what evenly spaced rows cover, [S, N], and their identity there, [S]; best first within each block."""
    rows = np.linspace(0, msa.depth - 1, min(msa.depth, _MAX_MSA_ROWS)).round().astype(int)
    tokens, _ = msa.take(rows)
    covered = tokens != GAP
    identity = (covered & (tokens == tokens[0])).sum(1) / np.maximum(covered.sum(1), 1)
    block = np.searchsorted(np.cumsum([len(block.tokens) for block in msa.blocks]), rows, side="right")
    order = np.lexsort((-identity, block))
    return covered[order], identity[order]


def _bin_width(length: int) -> int:
    return math.ceil(length / _MAX_BINS)


def _bin_means(values: np.ndarray, width: int) -> np.ndarray:
    """Return the means of bins along the last axis. The last bin may be narrower."""
    if width == 1:
        return values.astype(np.float32)
    starts = np.arange(0, values.shape[-1], width)
    return np.add.reduceat(values.astype(np.float32), starts, axis=-1) / np.diff(starts, append=values.shape[-1])


def model_label(result: ModelResult) -> str:
    return f"Rank {result.rank}: model {result.model.number}, seed {result.model.seed}"


def _mark_chains(axes: Axes, subject: Subject, inches: float, *, both_axes: bool = False) -> None:
    """Draw each chain's own residue numbers, lines between chains, and dotted ones at the gaps within them."""
    starts, ticks = chain_starts(subject.chains)[1:], subject.ticks(inches)
    gaps = np.setdiff1d(np.flatnonzero(np.diff(subject.residues.stretch_id)) + 1, starts)
    axes.set_xticks(*ticks)
    axes.set_xlim(0.5, subject.length + 0.5)
    if both_axes:
        axes.set_yticks(*ticks)
        axes.set_ylim(subject.length + 0.5, 0.5)
    # Fainter as they get more, or the lines would hide the data.
    line: dict = {"color": "black", "linewidth": 0.6, "alpha": min(1, max(0.15, 8 / len(subject.chains)))}
    for places, style in (starts, "solid"), (gaps, "dotted"):
        line["linestyles"] = style
        axes.vlines(places + 0.5, 0, 1, transform=axes.get_xaxis_transform(), **line)
        if both_axes:
            axes.hlines(places + 0.5, 0, 1, transform=axes.get_yaxis_transform(), **line)
