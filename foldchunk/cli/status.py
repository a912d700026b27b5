"""Define the command `status`."""

import json
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, get_args

import typer
from rich.table import Table

from foldchunk.base.locks import any_run_in
from foldchunk.base.units import counted, format_duration, format_size
from foldchunk.cli.display import stdout
from foldchunk.cli.planning import AsJson
from foldchunk.engine.status import PredictionStatus, State, read_status

_MOST_ROWS = 60


def status(
    outdir: Annotated[Path, typer.Argument(metavar="OUTDIR", help="The output folder of a fold.", show_default=False)],
    everything: Annotated[bool, typer.Option("--all", help="List every prediction of a large batch.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show what is finished, running and waiting. Changes nothing, and works while a fold runs."""
    predictions = read_status(outdir)
    if as_json:
        typer.echo(json.dumps([asdict(each) for each in predictions], indent=2, default=str))
        return
    if not predictions:
        typer.echo(f"{outdir} holds no predictions.")
        return
    shown = predictions if everything or len(predictions) <= _MOST_ROWS else _most_relevant(predictions)
    stdout().print(_table(shown))
    if len(shown) < len(predictions):
        typer.echo(f"and {len(predictions) - len(shown):,} more: --all lists them, and results.csv ranks the jobs.")
    for line in _summary_lines(predictions, any_run_in(outdir)):
        typer.echo(line)


def _most_relevant(predictions: Sequence[PredictionStatus]) -> list[PredictionStatus]:
    """Return what is under way or needs attention, and then each job's best model, as results.csv orders them."""
    active = [each for each in predictions if each.state not in ("done", "waiting")]
    active.sort(key=lambda each: each.state != "running")
    best = [each for each in predictions if each.rank == 1]
    best.sort(key=lambda each: (each.job_rank or math.inf, -(each.iptm or 0), -(each.plddt or 0)))
    return (active + best)[:_MOST_ROWS]


def _table(predictions: Sequence[PredictionStatus]) -> Table:
    table = Table(box=None, pad_edge=False)
    for heading in "job", "model", "seed", "state", "passes", "pLDDT", "pTM", "ipTM", "rank":
        table.add_column(heading, justify="left" if heading in ("job", "state") else "right", overflow="fold")
    if any(each.bait_ipsae is not None for each in predictions):
        table.add_column("ipSAE with bait", justify="right", overflow="fold")
    for each in predictions:
        numbers = (
            (each.passes or None, "d"),
            (each.plddt, ".1f"),
            (each.ptm, ".3f"),
            (each.iptm, ".3f"),
            (each.rank, "d"),
        )
        cells = ["" if value is None else format(value, form) for value, form in numbers]
        if each.bait_ipsae is not None:
            cells.append(f"{'supplied: ' if each.bait_supplied else ''}{each.bait_ipsae:.3f}")
        job = f"{each.job} ({each.changes})" if each.changes else each.job
        table.add_row(job, str(each.model), str(each.seed), each.state, *cells)
    return table


def _summary_lines(predictions: Sequence[PredictionStatus], alive: bool) -> list[str]:
    counts = Counter(each.state for each in predictions)
    states = ", ".join(f"{counts[state]:,} {state}" for state in reversed(get_args(State)) if counts[state])
    jobs = counted(len({each.job for each in predictions}), "job")
    lines = [f"\n{counted(len(predictions), 'prediction')} in {jobs}: {states}."]
    if left := [each.seconds_left for each in predictions if each.seconds_left]:
        workers = max(1, counts["running"])
        wait = format_duration(max(sum(left) / workers, *left))
        lines.append(f"An estimated {wait} to go with {counted(workers, 'worker')}, or less if predictions stop early.")
    causes = {each.job: each.cause for each in predictions if each.cause}
    lines += [f"{job} failed: {cause.splitlines()[0]}" for job, cause in causes.items()]
    if alive and not counts["running"]:
        lines.append("The fold is running. Just now it is between predictions: starting, searching or writing.")
    elif counts["stopped"] + counts["waiting"] and not counts["running"]:
        lines.append("No prediction is running. Unless the fold is in the queue, run the same command to resume.")
    kept = [checkpoint for each in predictions for checkpoint in each.checkpoints]
    if kept:
        lines.append(f"\nCheckpoints and kept states take {format_size(sum(each.bytes for each in kept))}:")
    for each in kept:
        what = f"{each.kind} after {each.passes} {'pass' if each.passes == 1 else 'passes'}"
        whose = ", of other settings" if each.other_settings else ""
        lines.append(f"  {format_size(each.bytes):>10}  {what}{whose}  {each.path}")
    if any(each.other_settings for each in kept):
        lines.append("`fold --discard-checkpoints` deletes those of other settings.")
    return lines
