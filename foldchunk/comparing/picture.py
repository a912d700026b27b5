"""Draw the reference by chain, the reference by how far the models lie from it, and each model's scores."""

from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_hex, to_rgba_array

from foldchunk.base.units import counted
from foldchunk.comparing.agreement import Agreement
from foldchunk.comparing.results import Comparison, InterfaceKind
from foldchunk.comparing.superposition import facing
from foldchunk.outputs.file_names import UNTRAINED_NOTICE
from foldchunk.outputs.formats.sheet import COLOUR_BAR_MARGIN, Box, Sheet, coloured, saved_sheet, widest
from foldchunk.protein.chain_names import shortened
from foldchunk.runtime.chunks import ceil_div
from foldchunk.structures.amino_acids import MAX_CA_STEP

_SIDE, _GAP, _HEAD, _FOOT = 4.6, 0.2, 0.4, 0.65  # inches
_ROW_INCHES, _MOST_KINDS, _MOST_LABELLED = 0.42, 15, 26
_SCORE_COLOURS, _DISTANCE_COLOURS, _FURTHEST = "Greens", "turbo", 10.0
_LONGEST_NAME = 70


def chain_colours(count: int) -> list[str]:
    """Return a colour for each chain, the strong ones first. Grey is kept for loose ends."""
    palette = [to_hex(matplotlib.colormaps["tab20"](index)) for index in (*range(0, 20, 2), *range(1, 20, 2))]
    return list(islice(cycle(colour for colour in palette if colour[1:3] != colour[3:5]), count))


def draw(path: Path, agreement: Agreement, comparison: Comparison) -> None:
    beside = f"{counted(len(comparison.models), 'model')} beside " if comparison.models else ""
    reference = f"rank {comparison.reference_rank}" if comparison.reference_rank else comparison.reference.name
    title = f"{_short(comparison.name)}: {beside}{_short(reference)}"
    if comparison.untrained:
        title += f"\n{UNTRAINED_NOTICE}"
    if agreement.tangled:
        title += "\nA structure passes through itself, so the scores mean little."
    rows = ["TM-score of the whole", *map(_kind_label, comparison.kinds[:_MOST_KINDS])]
    by_chain = Box(_GAP, _HEAD, _SIDE, _SIDE)
    by_distance = by_chain.moved(_SIDE + _GAP, 0)
    left, width = by_distance.left + _SIDE + COLOUR_BAR_MARGIN + widest(rows), 0.6 * len(comparison.models)
    scores = Box(left, _HEAD, float(np.clip(width, 1.8, _SIDE)), min(_SIDE, _ROW_INCHES * len(rows)))
    right = scores.left + scores.width + 2 * _GAP if comparison.models else _SIDE + 2 * _GAP
    with saved_sheet(path, title, max(right, 1.25 * widest(title.split("\n")) + _GAP), _HEAD + _SIDE + _FOOT) as sheet:
        turn = facing(agreement.assembly.alphas)
        traces = [turn.moved(subunit.alphas) for subunit in agreement.assembly.subunits]
        _draw_chains(
            _view(sheet, by_chain, "The reference, by chain. Loose ends are grey"), traces, agreement, comparison
        )
        if comparison.models:
            shades = matplotlib.colormaps[_DISTANCE_COLOURS].with_extremes(bad="0.8")
            colours = [shades(distances / _FURTHEST) for distances in agreement.deviations]
            _draw_traces(_view(sheet, by_distance, "How far the superposed models lie from it"), traces, colours)
            sheet.colour_bar(by_distance, _DISTANCE_COLOURS, _FURTHEST, "RMS distance (Å)")
            _draw_scores(sheet, scores, rows, comparison)


def _kind_label(kind: InterfaceKind) -> str:
    chains = (_short(name or chain, 16) for name, chain in zip(kind.names, kind.pairs[0], strict=True))
    label = f"kind {kind.kind}: {'–'.join(chains)}"
    notes = [f"×{len(kind.pairs)}"] if len(kind.pairs) > 1 else []
    if kind.ipsae is not None:
        notes.append(f"ipSAE {kind.ipsae:.2f}")
    if kind.supplied:
        notes.append(f"{kind.supplied} supplied")
    return f"{label} ({', '.join(notes)})" if notes else label


def _short(name: str, most: int = _LONGEST_NAME) -> str:
    return shortened("".join(letter if letter.isprintable() else "?" for letter in name), most)


def _view(sheet: Sheet, box: Box, title: str) -> Axes:
    axes = sheet.panel(box)
    axes.set_axis_off()
    axes.set_title(title, size=10)
    return axes


def _draw_chains(axes: Axes, traces: Sequence[np.ndarray], agreement: Agreement, comparison: Comparison) -> None:
    colours, labels = [], [comparison.chain_names.get(chain, chain) for chain in agreement.reference.labels]
    for trace, colour, kept, label in zip(traces, chain_colours(len(traces)), agreement.kept, labels, strict=True):
        colours.append(to_rgba_array("0.8").repeat(len(trace), 0))
        colours[-1][kept] = to_rgba_array(colour)
        if len(traces) <= _MOST_LABELLED:
            frame = {"boxstyle": "round,pad=0.15", "facecolor": "white", "edgecolor": colour, "alpha": 0.85}
            x, y, _ = np.median(trace[kept], axis=0)
            axes.text(x, y, _short(label, 14), ha="center", va="center", size=9, bbox=frame)
    _draw_traces(axes, traces, colours)


def _draw_traces(axes: Axes, traces: Sequence[np.ndarray], colours: Sequence[np.ndarray]) -> None:
    """Draw the chains from back to front, and paler with depth. No line crosses a gap."""
    segments = np.concatenate([np.stack([trace[:-1], trace[1:]], 1) for trace in traces])
    shades = np.concatenate([colour[:-1, :3] for colour in colours])
    steps, depths = np.linalg.norm(segments[:, 0] - segments[:, 1], axis=1), segments[..., 2].mean(1)
    order = np.argsort(depths)
    order = order[steps[order] <= max(MAX_CA_STEP, 1.5 * float(np.median(steps)) if len(steps) else 0)]
    haze = np.linspace(0.5, 0, len(order))[:, None]
    points = np.concatenate(traces)[:, :2]
    middle, reach = (points.min(0) + points.max(0)) / 2, 0.53 * np.ptp(points, axis=0).max() + 1
    lines = LineCollection(list(segments[order, :, :2]), colors=shades[order] * (1 - haze) + haze, capstyle="round")
    lines.set_linewidth(float(np.clip(110 / reach, 0.5, 2.5)))
    axes.add_collection(lines)
    axes.set(xlim=(middle[0] - reach, middle[0] + reach), ylim=(middle[1] - reach, middle[1] + reach))
    bar = 10 ** np.floor(np.log10(reach))
    axes.plot([0.02, 0.02 + bar / (2 * reach)], [-0.02] * 2, color="black", transform=axes.transAxes, clip_on=False)
    axes.text(0.02, -0.035, f"{bar:g} Å", va="top", size=9, transform=axes.transAxes)


def _draw_scores(sheet: Sheet, box: Box, rows: Sequence[str], comparison: Comparison) -> None:
    dockqs = [kind.dockq for kind in comparison.kinds[:_MOST_KINDS]]
    values = np.array([[model.reference_tm_score for model in comparison.models], *dockqs], float)
    count, hidden = len(comparison.models), len(comparison.kinds) - len(dockqs)
    sheet.fill(box, coloured(values, _SCORE_COLOURS))
    subject = "Rank" if comparison.is_ranked else "Model"
    axes = sheet.panel(box, f"{subject} ({counted(hidden, 'smaller kind')} not shown)" if hidden else subject)
    axes.set_title("TM-score and mean DockQ" if dockqs else "TM-score", size=10)
    ticks = range(1, count + 1, ceil_div(count, 12))
    axes.set(xlim=(0.5, count + 0.5), ylim=(len(rows) - 0.5, -0.5))
    axes.set_xticks(ticks, [comparison.labels[tick].split()[1] for tick in ticks])
    axes.set_yticks(range(len(rows)), rows)
    axes.axhline(0.5, color="black", linewidth=0.8)
    if box.width / count < 0.35:
        axes.set_title(f"{axes.get_title()}, from 0 (white) to 1 (dark)", size=10)
        return
    for (row, column), value in np.ndenumerate(values):
        text, colour = "absent" if np.isnan(value) else f"{value:.2f}", "white" if value > 0.6 else "black"
        axes.text(column + 1, row, text, ha="center", va="center", size=8, color=colour)
