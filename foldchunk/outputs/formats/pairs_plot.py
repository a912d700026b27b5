"""Draw pairs.png: who binds whom. It shows only so many names or rows, so its cost does not grow with the batch."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from foldchunk.outputs.formats.batch_tables import TableRow
from foldchunk.outputs.formats.plots import SUPPLIED_STYLE
from foldchunk.outputs.formats.sheet import BOTTOM_MARGIN, COLOUR_BAR_MARGIN, Box, coloured, saved_sheet, widest
from foldchunk.outputs.scoring.interfaces import DOUBTFUL_IPSAE
from foldchunk.protein.chain_names import shortened

_MOST_NAMES, _MOST_BARS = 60, 40
_MEAN = "ipSAE, mean over the models"


def plot_pairs(path: Path, rows: Sequence[TableRow], notice: str, source: str) -> None:
    """Plot a grid if the same chains meet in many pairs, once each. Otherwise plot the best rows as bars."""
    names = sorted({row[side] for row in rows for side in ("name_a", "name_b")}, key=lambda name: (len(name), name))
    pairs = {frozenset((row["name_a"], row["name_b"])) for row in rows}
    if len(names) <= _MOST_NAMES and len(pairs) == len(rows) > max(len(names), math.comb(len(names), 2) / 2):
        _plot_grid(path, f"Who binds whom{notice}", rows, names, source)
    else:
        shown = f"The best {_MOST_BARS} of {len(rows):,} pairs" if len(rows) > _MOST_BARS else "Who binds whom"
        _plot_bars(path, shown + notice, rows[:_MOST_BARS], source)


def _plot_grid(path: Path, title: str, rows: Sequence[TableRow], names: Sequence[str], source: str) -> None:
    count, place = len(names), {name: index for index, name in enumerate(names)}
    values, (agreed, given) = np.full((count, count), np.nan), np.zeros((2, count, count), bool)
    for row in rows:
        a, b = place[row["name_a"]], place[row["name_b"]]
        values[a, b] = values[b, a] = row["ipsae_mean"]
        agreed[a, b] = agreed[b, a] = row["models_in_contact"] == row["models"] and row["ipsae_mean"] >= DOUBTFUL_IPSAE
        given[a, b] = given[b, a] = bool(row["supplied"])
    labels, side = list(map(shortened, names)), max(3.5, 0.18 * count)
    margin = widest(labels) + 0.3
    box = Box(margin, 0.15, side, side)
    with saved_sheet(path, title, box.left + side + COLOUR_BAR_MARGIN, box.top + side + margin + 0.55, 120) as sheet:
        axes, sheet.source = sheet.panel(box), source
        sheet.fill(box, coloured(values, "Blues"))
        sheet.colour_bar(box, "Blues", 1, _MEAN)
        axes.set_xticks(range(count), labels, rotation=90)
        axes.set_yticks(range(count), labels)
        meaning = f"touching in every model, with ipSAE {DOUBTFUL_IPSAE} or more\n(a grey cell was not folded)"
        x, y = np.nonzero(agreed & ~given)
        axes.scatter(x, y, s=16, c="orange", edgecolors="black", linewidths=0.3, label=meaning)
        if given.any():
            x, y = np.nonzero(given)
            axes.scatter(x, y, s=60, marker="s", **SUPPLIED_STYLE)
        axes.set(xlim=(-0.5, count - 0.5), ylim=(count - 0.5, -0.5))
        sheet.figure.legend(loc="lower center", frameon=False, borderaxespad=0.1)


def _plot_bars(path: Path, title: str, rows: Sequence[TableRow], source: str) -> None:
    labels = [f"{shortened(row['name_a'])} with {shortened(row['name_b'])}" for row in rows]
    labels = [f"{label} (supplied)" if row["supplied"] else label for label, row in zip(labels, rows, strict=True)]
    if len(set(labels)) < len(labels):
        labels = [f"{label}, in {row['job']}" for label, row in zip(labels, rows, strict=True)]
    box, places = Box(widest(labels) + 0.3, 0.3, 5, 0.24 * len(rows) + 0.2), range(len(rows))
    with saved_sheet(path, title, box.left + box.width + 1.2, box.top + box.height + BOTTOM_MARGIN + 0.35) as sheet:
        axes, sheet.source = sheet.panel(box, "ipSAE"), source
        colours = [SUPPLIED_STYLE["color"] if row["supplied"] else "#6baed6" for row in rows]
        axes.barh(places, [row["ipsae_mean"] for row in rows], color=colours, label="mean over the models")
        axes.scatter([row["ipsae"] for row in rows], places, s=14, c="black", zorder=3, label="best model")
        axes.axvline(DOUBTFUL_IPSAE, color="0.4", linewidth=0.8, linestyle="--", label="doubtful below")
        axes.set_yticks(places, labels)
        axes.set(xlim=(0, 1), ylim=(len(rows) - 0.4, -0.6))
        sheet.text(box.left + box.width + 0.55, 0.17, "In contact")
        for place, row in zip(places, rows, strict=True):
            axes.text(1.11, place, f"{row['models_in_contact']} of {row['models']}", ha="center", va="center")
        sheet.figure.legend(loc="lower center", ncols=3, frameon=False, borderaxespad=0.1)
