"""Draw the chain-by-chain picture of a complex's interfaces."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from foldchunk.outputs.formats.plots import SUPPLIED_STYLE, Subject, model_label
from foldchunk.outputs.formats.sheet import COLOUR_BAR_MARGIN, POINTS_PER_INCH, Box, coloured, saved_sheet
from foldchunk.outputs.results import ModelResult
from foldchunk.outputs.scoring.interfaces import Interface, supplied_pairs

_MAX_LABELS = 100
_MAX_CHAINS_WITH_NUMBERS = 14


def plot_interfaces(
    path: Path, subject: Subject, model: ModelResult, scores: Mapping[str, Any], interfaces: Sequence[Interface]
) -> None:
    """Plot ipSAE below the diagonal and ipTM above it. The picture grows with the chains, so that their names fit."""
    count = len(subject.chains)
    ipsae, iptm = (np.array(scores[key], float) for key in ("chain_pair_ipsae", "chain_pair_iptm"))
    values = np.tril(ipsae) + np.triu(iptm)
    side = min(max(3.0, 0.55 * count), 7 + 0.075 * min(count, _MAX_LABELS))  # inches
    cell, numbered = side * POINTS_PER_INCH / count, count <= _MAX_CHAINS_WITH_NUMBERS
    ticks = range(0, count, math.ceil(count / _MAX_LABELS))
    labels, size = [subject.labels[tick] for tick in ticks], min(10, 0.65 * side * POINTS_PER_INCH / len(ticks))
    margin, turned = subject.label_inches * size / 10 + 0.25, any(subject.names) or count > 62
    box = Box(max(margin, 1.2), 0.35, side, side)
    width, height = box.left + side + COLOUR_BAR_MARGIN + 0.3, box.top + side + (margin if turned else 0.35) + 0.3
    with saved_sheet(path, subject.title, width, height, dpi=150) as sheet:
        axes = sheet.panel(box)
        sheet.fill(box, coloured(values, "Blues"))
        sheet.colour_bar(box, "Blues", 1, "ipSAE below the diagonal, ipTM above")
        sheet.text(box.left + side / 2, 0.19, model_label(model), size=12)
        axes.set_xticks(ticks, labels, rotation=90 if turned else 0, size=size)
        axes.set_yticks(ticks, labels, size=size)

        # Lines between runs of copies, which guide the eye from a cell to its labels.
        edges = [index - 0.5 for index in range(1, count) if subject.chains[index] != subject.chains[index - 1]]
        line: dict = {"color": "0.6", "linewidth": 0.5 if len(edges) < 20 else 0.2}
        axes.hlines(edges, -0.5, count - 0.5, **line)
        axes.vlines(edges, -0.5, count - 0.5, **line)

        if given := list(supplied_pairs(model.supplied)):
            x, y = (np.array(given + [pair[::-1] for pair in given]) - (0.3 if numbered else 0)).T
            axes.scatter(x, y, s=min(10, 0.7 * cell) ** 2, marker="s", linewidths=0, **SUPPLIED_STYLE)
        marks = ("in contact", "o", "orange", False), ("clashing", "X", "red", True)
        for label, marker, colour, clashing in marks:
            pairs = [each.pair for each in interfaces if bool(each.clashes) == clashing]
            points = np.array(pairs + [pair[::-1] for pair in pairs]).reshape(-1, 2) + ([0.3, -0.3] if numbered else 0)
            area = min(8, 0.45 * cell) ** 2
            x, y = points.T
            axes.scatter(x, y, s=area, c=colour, marker=marker, edgecolors="black", linewidths=0.3, label=label)
        axes.set(xlim=(-0.5, count - 0.5), ylim=(count - 0.5, -0.5))
        for row, column in np.argwhere(np.isfinite(values)) if numbered else ():
            colour = "white" if values[row, column] > 0.55 else "black"
            axes.text(column, row, f"{values[row, column]:.2f}", color=colour, ha="center", va="center", size=9)
        sheet.figure.legend(loc="lower center", ncols=3, frameon=False, borderaxespad=0.1)
