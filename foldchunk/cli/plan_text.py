"""Print plans as text: the answer, a batch's jobs, its largest in full, and how to spend several GPUs on it."""

from collections.abc import Sequence

from rich.console import Console

from foldchunk.base.units import GIB, counted, format_duration, format_size
from foldchunk.bench.tables import Table
from foldchunk.cli.display import stdout
from foldchunk.planning.advice import Option, batch_wait, best_of
from foldchunk.planning.report import Plan
from foldchunk.planning.slurm import memory_to_ask_for
from foldchunk.runtime.chunks import ceil_div

_LEAST_SHOWN_SHARE = 0.03
_MOST_LISTED, _LISTED_OF_MANY = 30, 5


def show(plans: Sequence[Plan], workers: int, details: bool = False) -> None:
    console, hardest = stdout(), sorted(plans, key=lambda plan: (plan.fits, -plan.residues))
    on_cpu = hardest[0].device == "cpu"  # Its time counts on every core, so more processes gain nothing.
    if len(plans) > 1:
        _show_batch(console, plans, 1 if on_cpu else workers)
        listed = plans if details or len(plans) <= _MOST_LISTED else hardest[:_LISTED_OF_MANY]
        console.out("\n".join(map(_line, listed)))
        if len(listed) < len(plans):
            console.out(f"... and {len(plans) - len(listed):,} jobs that are no larger. --details lists them all.")
        console.print()
    _show_job(console, hardest[0], "The largest job, " if len(plans) > 1 else "", details)
    if not on_cpu:
        _show_options(console, plans)


def _line(plan: Plan) -> str:
    need = f"{format_size(plan.peak_bytes)}, {format_duration(plan.estimated_seconds_per_pass)} a pass"
    caution = ", barely fits" if plan.warnings else ""
    return f"{plan.name}: {plan.composition}; {need + caution if plan.fits else 'DOES NOT FIT'}"


def _show_facts(console: Console, facts: dict[str, str]) -> None:
    console.out("\n".join(f"  {name:<16} {value}" for name, value in facts.items() if value))


def _show_job(console: Console, plan: Plan, heading: str, details: bool) -> None:
    size = f": {counted(plan.residues, 'residue')} in {counted(len(plan.chains), 'chain')}" if plan.chains else ""
    each = " on each GPU" if plan.gpus > 1 else "" if plan.device == "cpu" else " on the GPU"
    devices = f"{plan.gpus} x {plan.device} ({format_size(plan.capacity_bytes)}{' each' if plan.gpus > 1 else ''})"
    console.out(f"{heading}{plan.name}{size} on {devices}", style="bold")
    if plan.composition:
        console.print(plan.composition)
    seconds, measured = plan.estimated_seconds_per_pass, plan.time_basis == "measured"
    total = format_duration(plan.total_seconds)
    time = f"{format_duration(seconds)} a pass; {total} if all {plan.max_passes:,} passes run"
    facts = {
        "Fits": "yes" if plan.fits else "NO",
        "Time (measured)" if measured else "Time (estimate)": time if plan.fits else "",
        "": plan.time_source if measured else "",
        "Peak memory": format_size(plan.peak_bytes) + each if plan.fits else "",
        "Least memory": format_size(plan.min_bytes) + each,
        "Longest complex": f"{plan.max_residues:,} residues, or {plan.max_fast_residues:,} at near full speed",
        "Fewest GPUs": str(plan.min_gpus or "more than 64") if plan.gpus > 1 or not plan.fits else "",
        "Host RAM": f"{format_size(plan.host_bytes)} (Slurm: --mem={ceil_div(memory_to_ask_for(plan), GIB)}G)",
        "Disk": f"{format_size(plan.disk_bytes)} with checkpoints; {format_size(plan.result_bytes)} of results stay",
    }
    _show_facts(console, facts)
    if details:
        _show_details(console, plan)
    for warning in plan.warnings:
        console.print(f"Warning: {warning}", style="yellow")
    for hint in plan.hints if plan.fits else ():
        console.print(hint)
    if plan.alternatives:
        console.print("\n  ".join(["\nWhat would fit:", *plan.alternatives]))
    console.print()


def _show_details(console: Console, plan: Plan) -> None:
    shares = {each.layer.replace("_", " "): each.seconds / plan.estimated_seconds_per_pass for each in plan.layers}
    traffic = f"{format_size(plan.traffic_bytes_per_pass)} received by each GPU in a pass"
    facts = {
        "Schedule": plan.schedule,
        "Fixed memory": f"{format_size(plan.context_bytes)} of context and {format_size(plan.weight_bytes)} of weights",
        "Work": f"{plan.flops_per_pass:.1e} FLOPs a pass",
        "Traffic": traffic if plan.gpus > 1 else "",
        "Waits": f"{format_duration(plan.checkpoint_seconds)} for checkpoints, and "
        f"{format_duration(plan.host_seconds)} for the host",
        "Writing": f"about {format_duration(plan.writing_seconds)} for the results",
        "Time goes to": ", ".join(
            f"{name} {share:.0%}" for name, share in shares.items() if share >= _LEAST_SHOWN_SHARE
        ),
    }
    _show_facts(console, facts)
    console.print()
    templates = f"up to {counted(plan.template_slots, 'template')}" if plan.template_slots else "no templates"
    title = f"{plan.precision}, {plan.kernels} kernels, --max-msa {plan.msa_rows[0]}:{plan.msa_rows[1]}, {templates}"
    limit = {plan.limiting_stage: "sets the limit"}
    stages = [
        [each.name, format_size(each.peak_bytes), f"{each.block_rows:,}", limit.get(each.name, "")]
        for each in plan.stages
    ]
    Table(title, ("Stage", ">Peak", ">Rows in a chunk", " "), stages).show(console)


def _show_batch(console: Console, plans: Sequence[Plan], workers: int) -> None:
    predictions, misfits = [plan.predictions for plan in plans], sum(not plan.fits for plan in plans)
    waits = [plan.total_seconds for plan in plans]
    results = sum(plan.result_bytes for plan in plans)
    working = min(workers, sum(predictions)) * max(plan.disk_bytes - plan.result_bytes for plan in plans)
    console.out(f"In total: {counted(len(plans), 'job')}, {counted(sum(predictions), 'prediction')}", style="bold")
    facts = {
        "Fit": f"all but {misfits:,}" if misfits else "all",
        "Time": f"{format_duration(batch_wait(waits, predictions, workers))} with {counted(workers, 'worker')}, "
        f"if all {sum(plan.max_passes for plan in plans):,} passes run",
        "Residues": f"{sum(plan.residues for plan in plans):,}",
        "Disk": f"{format_size(results + working)} with checkpoints; {format_size(results)} of results stay",
    }
    _show_facts(console, facts)
    console.print()


def _show_options(console: Console, plans: Sequence[Plan]) -> None:
    options: dict[int, list[Option]] = {}
    for plan in plans:
        for option in plan.options:
            options.setdefault(option.gpus, []).append(option)
    predictions, rows = [plan.predictions for plan in plans], []
    for gpus, each in options.items():
        fitting, best = sum(option.fits for option in each), best_of(options, predictions, gpus)
        if fitting < len(plans) or best is None:
            rows.append([str(gpus), f"{fitting:,} of {len(plans):,}" if fitting else "no", "", "", ""])
            continue
        hours = sum(option.gpu_hours or 0 for option in options[best.gpus])
        rows.append(
            [str(gpus), "yes", best.flags, format_duration(best.seconds), f"{hours:,.{1 if hours >= 1 else 3}f}"]
        )
    headings = ">GPUs you have", "Fits", "Flags to use", ">Total time", ">GPU-hours"
    Table("With more GPUs, if no prediction stops early", headings, rows).show(console)
