"""Plot time and peak memory against length, for one run or for two."""

from collections.abc import Mapping
from pathlib import Path

import matplotlib.style
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter, NullLocator, StrMethodFormatter

from foldchunk.base.errors import FoldchunkError
from foldchunk.base.files import atomic_path
from foldchunk.base.units import MIB
from foldchunk.bench.results import Row, Run, Status

_MARKERS = "osD"


def plot_runs(path: Path, runs: Mapping[str, Run]) -> None:
    """Draw a row of panels for each subject. Of two runs, each under its label, the first is dashed."""
    timed = [(label, row) for label, run in runs.items() for row in run.rows if row.status == Status.OK]
    if not timed:
        raise FoldchunkError(f"No row was timed, so there is nothing to plot in {path}.")
    subjects, names, precisions = (
        list(dict.fromkeys(getattr(row, key) for _, row in timed)) for key in ("subject", "implementation", "precision")
    )
    with matplotlib.style.context(["default", {"text.parse_math": False}]):
        figure = Figure(figsize=(11, 0.4 + 3.6 * len(subjects)), dpi=150, layout="constrained")
        figure.suptitle("Measured on " + " and ".join(dict.fromkeys(run.card for run in runs.values())))
        for subject, (times, peaks) in zip(subjects, figure.subplots(len(subjects), 2, squeeze=False), strict=True):
            curves: dict[tuple[str, str, str], list[Row]] = {}
            for label, row in sorted(timed, key=lambda each: each[1].length):
                if row.subject == subject:
                    curves.setdefault((row.implementation, row.precision, label), []).append(row)
            for (name, precision, label), rows in curves.items():
                style = {
                    "label": ", ".join(filter(None, [name, precision, label])),
                    "color": f"C{names.index(name)}",
                    "marker": _MARKERS[precisions.index(precision) % len(_MARKERS)],
                    "linestyle": "-" if label == list(runs)[-1] else "--",
                }
                lengths = [row.length for row in rows]
                times.loglog(lengths, [1e3 * (row.seconds or 0) for row in rows], **style)
                peaks.loglog(lengths, [(row.peak_bytes or 0) / MIB for row in rows], **style)
            ticks = sorted({row.length for rows in curves.values() for row in rows})
            for axes, quantity in (times, "Time (ms)"), (peaks, "Peak memory (MiB)"):
                axes.set(title=subject, xlabel="Length", ylabel=quantity)
                axes.set_xticks(ticks, [f"{tick:,}" for tick in ticks])
                axes.xaxis.set_minor_locator(NullLocator())
                axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
                axes.yaxis.set_major_formatter(StrMethodFormatter("{x:,.10g}"))
                axes.yaxis.set_minor_formatter(NullFormatter())
                axes.grid(alpha=0.3)
            peaks.legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize="small")
        with atomic_path(path) as partial:
            figure.savefig(partial, format=path.suffix[1:].lower())
