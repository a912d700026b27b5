"""What only a GPU can tell, in one file to attach to a bug report. Each of its parts takes under ten minutes.

folds:      doctor, folds beside AlphaFold's results, whole passes, a batch, and the GPU tests (`make gpu-report`)
kernels:    triangle attention and multiplication at 4,096 residues, and beside their peers at 2,048
colabfold:  whole passes at 1,000 and 2,000 residues, first ours and then ColabFold's

A batch's busy share is its time in passes, divided by its whole time with all default outputs. The target is 95%.

Each kernel is repeated for about 2 s. The targets are the times that anthropics/uplifting-biomolecular-modeling
publishes for one A100 in bf16: for attention, 341 ms in Triton and 258 ms in CUDA, and for multiplication, 115 ms in
CUDA. Our multiplication should come within 10% of that, in the memory of two pair tensors.

A pass should be twice as fast as ColabFold's with its fast kernels. Both get the same random alignment and the same
untrained weights, and the first pass is left out because it compiles. This needs ColabFold 1.6.2 or later, with JAX
for CUDA. If it has its own environment, name that Python with --colabfold-python. If it is missing, fails or runs
without its fast kernels, the report says so and gives no verdict.

From the repository root: python -m benchmarks.gpu_report OUTDIR
That writes report.md, the same figures in report.json, and the whole logs in steps/. A step that reaches its deadline
is cut, and keeps the rows that it finished. Exit status 1 means that a step failed or was cut.
"""

import argparse
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import date
from pathlib import Path

from benchmarks import whole_folds
from foldchunk.base.files import write_text
from foldchunk.base.units import format_size
from foldchunk.bench.results import FORMAT_VERSION, Run, read_run
from foldchunk.bench.tables import Table, format_seconds, run_notes, run_tables
from foldchunk.checks.privacy import anonymous
from foldchunk.runtime.processors import cpu_cores, visible_gpus

ROOT = Path(__file__).parents[1]
PARTS = "folds", "kernels", "colabfold"
STEPS = "steps"  # the folder for each step's log and rows
BUDGET_SECONDS = 570  # for each part. The rest of the ten minutes is for starting and for writing the report.
KERNEL_SECONDS = 2  # of repeats. Published times are sustained ones, at which a card's power limit bites.
SPEEDUP_TARGET, BUSY_TARGET = 2, 0.95
_PARTING_SECONDS = 12  # for a step that is cut
_NO_TESTS_COLLECTED = 5
_MOST_WORKERS = 12  # Each holds a CUDA context.
_REFERENCE_TEST = "test_the_tuned_path_is_near_alphafolds_result"
_LOG_LINES = {"done": 60, "skipped": 10}  # from the end of a step's log. Other outcomes get more.
_MOST_LOG_LINES = 400
_ATTENTION, _MULTIPLICATION = "triangle_attention", "triangle_multiplication_layer"


@dataclass(frozen=True)
class Step:
    name: str
    share: float  # of its part's budget. What a step leaves unused goes to the later ones.
    arguments: tuple[str, ...]  # for Python


@dataclass(frozen=True)
class StepResult:
    name: str
    status: str  # done, failed, cut, skipped or no tests
    seconds: float
    detail: str


@dataclass(frozen=True)
class Target:
    """For one A100 in bf16."""

    subject: str
    length: int
    work: str
    seconds: float
    source: str


TARGETS = (
    Target(_ATTENTION, 4096, "Attention core, N = 4,096", 0.341, "the best published Triton kernel"),
    Target(_ATTENTION, 4096, "Attention core, N = 4,096", 0.258, "the best published CUDA kernel"),
    Target(_MULTIPLICATION, 4096, "Multiplication, N = 4,096", 0.1265, "the published 115 ms + 10%, in 2 Z"),
)


def _measuring(name: str, share: float, folder: Path, tiny: bool, *flags: str) -> Step:
    words = name, str(folder / f"{name}.json"), *flags, *(["--tiny"] if tiny else [])
    return Step(name, share, ("-m", "benchmarks.whole_folds", *words))


def fold_steps(folder: Path, tests: Path, tiny: bool) -> list[Step]:
    """The most valuable come first, in case the card is lost. The doctor compiles the kernels for all the others."""
    pytest = "-m", "pytest", "-p", "no:cacheprovider", "--tb=short"
    cases = f"{_REFERENCE_TEST} and heteromer" if tiny else _REFERENCE_TEST
    # Most of the tests' time is compiling, which several processes share.
    workers = "-n", str(min(cpu_cores(), _MOST_WORKERS)), "--maxschedchunk", "1"
    return [
        Step("doctor", 0.20, ("-m", "foldchunk", "doctor", "--device", "cuda" if visible_gpus() else "cpu")),
        Step("reference", 0.08, (*pytest, "-vs", "-rs", "-k", cases, "tests/gpu/test_command.py")),
        _measuring("passes", 0.30, folder, tiny),
        _measuring("batch", 0.15, folder, tiny),
        Step("tests", 0.27, (*pytest, "-q", "-ra", "-m", "gpu", "-k", f"not {_REFERENCE_TEST}", *workers, str(tests))),
    ]


def kernel_steps(folder: Path, tiny: bool) -> list[Step]:
    def bench(name: str, share: float, lengths: str, implementations: str) -> Step:
        size = ["--lengths", lengths, "--seconds", str(KERNEL_SECONDS)]
        if tiny:
            size = ["--lengths", "12", "--seconds", "0", "--device", "cpu"]
            implementations = implementations.replace("triton", "torch").replace("flex,", "")
        flags = "--implementations", implementations, "--output", str(folder / f"{name}.json")
        return Step(name, share, ("-m", "foldchunk", "bench", _ATTENTION, _MULTIPLICATION, *size, *flags))

    # Peers go last, since they may tune or compile for minutes.
    peers = "triton,sdpa,sdpa-cudnn,flex,cuequivariance,trifast"
    return [bench("kernels", 0.3, "4096", "triton"), bench("peers", 0.7, "2048", peers)]


def colabfold_steps(folder: Path, python: str, tiny: bool) -> list[Step]:
    return [
        _measuring("ours", 0.3, folder, tiny),
        _measuring("colabfold", 0.7, folder, tiny, "--colabfold-python", python),
    ]


def run_steps(
    steps: Sequence[Step], folder: Path, budget: float, after_each: Callable[[list[StepResult]], None] = lambda _: None
) -> list[StepResult]:
    deadline, outcomes, shares = time.monotonic(), [], sum(step.share for step in steps)
    for step in steps:
        deadline += budget * step.share / shares
        outcomes.append(_run_step(step, folder / f"{step.name}.log", max(0, deadline - time.monotonic())))
        print(f"{step.name}: {outcomes[-1].status} in {outcomes[-1].seconds:.0f} s", file=sys.stderr, flush=True)
        after_each(outcomes)
    return outcomes


def _run_step(step: Step, log: Path, allowed: float) -> StepResult:
    started, status = time.monotonic(), None
    with log.open("w") as file:
        command = [sys.executable, "-u", *step.arguments]
        process = subprocess.Popen(
            command, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=file, stderr=file, start_new_session=True
        )
        try:
            with suppress(subprocess.TimeoutExpired):
                status = process.wait(allowed)
            if status is None:  # An interrupted pytest still lists the failures that it has found.
                process.send_signal(signal.SIGINT)
                with suppress(subprocess.TimeoutExpired):
                    process.wait(_PARTING_SECONDS)
        finally:
            if status is None:  # The whole group, since tests start ranks of their own.
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()
    seconds, last_line = time.monotonic() - started, log.read_text(errors="replace").strip().rpartition("\n")[2]
    if status is None:
        return StepResult(step.name, "cut", seconds, f"Stopped at its deadline of {allowed:.0f} s.")
    if step.name == "tests" and status == _NO_TESTS_COLLECTED:
        return StepResult(step.name, "no tests", seconds, last_line.strip("= "))
    if status == whole_folds.SKIPPED:
        return StepResult(step.name, "skipped", seconds, last_line)
    return StepResult(step.name, "failed" if status else "done", seconds, last_line.strip("= "))


def _headline(run: Run | None, tiny: bool) -> list[dict]:
    lines = []
    for target in TARGETS:
        rows = [row for row in run.rows if row.subject == target.subject] if run else []
        row = next((row for row in rows if tiny or row.length == target.length), None)
        seconds = row.seconds if row else None
        comparable = run and row and not tiny and "A100" in run.card and row.precision == "bf16"
        lines.append(
            {
                "work": target.work,
                "target_seconds": target.seconds,
                "source": target.source,
                "status": row.status if row else "not measured",
                "length": row and row.length,
                "seconds": seconds,
                "peak_z": row and row.peak_z,
                "time_met": seconds <= target.seconds if comparable and seconds else None,
            }
        )
    return lines


def _beside_colabfold(folds: dict[str, list[dict]], outcomes: Sequence[StepResult], tiny: bool) -> list[dict]:
    """The target is judged only on a GPU, against the fast kernels."""
    ours, theirs = ({row["residues"]: row for row in folds.get(name, ())} for name in ("ours", "colabfold"))

    def why_not(name: str) -> str:
        ended = (f"ended as {each.status}: {each.detail}" for each in outcomes if each.name == name)
        return f"The step `{name}` {next(ended, 'was not run.')}"

    lines = []
    for residues in (whole_folds.TINY if tiny else whole_folds.FULL).lengths:
        own, peer = ours.get(residues), theirs.get(residues)
        if not own or not peer:
            obstacle = why_not("colabfold" if own else "ours")
        elif not peer["fast_kernels"]:
            obstacle = "ColabFold did not run its fast kernels on a GPU."
        else:
            obstacle = "This is a rehearsal." if tiny else None
        speedup = peer["seconds"] / own["seconds"] if own and peer else None
        lines.append(
            {
                "residues": residues,
                "seconds": own and own["seconds"],
                "colabfold_seconds": peer and peer["seconds"],
                "speedup": speedup,
                "target_met": speedup >= SPEEDUP_TARGET if speedup and not obstacle else None,
                "obstacle": obstacle,
            }
        )
    return lines


def _fold_sections(folds: dict[str, list[dict]]) -> list[str]:
    cells = [
        [
            *(f"{row['residues']:,}", format_seconds(row["seconds"]), format_seconds(row["planned_seconds"])),
            *(format_size(row[key] or 0) for key in ("tensor_bytes", "planned_tensor_bytes")),
            *(format_size(row[key]) for key in ("context_bytes", "planned_context_bytes")),
        ]
        for row in folds.get("passes", ())
    ]
    headings = ">Residues", ">A pass", ">Planned", ">Tensors", ">Planned", ">Context", ">Allowed"
    notes = [
        "The short pass is the median of those after the first. The long pass is a first pass, so it includes any "
        "compiling that was left. The context's figure includes what other processes hold on the card.",
        *dict.fromkeys(f"Measured with {row['program']}." for row in folds.get("passes", ())),
    ]
    sentences = [
        f"A batch of {row['passes']} passes at {row['residues']:,} residues took {format_seconds(row['seconds'])}, "
        f"and spent {row['busy_share']:.0%} of that in passes. From the end of its first pass on, the share was "
        f"{row['steady_share']:.0%}. The target is {BUSY_TARGET:.0%} on an A100.\n"
        for row in folds.get("batch", ())
    ] or ["The busy share of a batch was not measured.\n"]
    passes = Table("## Whole passes", headings, cells, notes).markdown() if cells else "No whole pass was measured.\n"
    return [passes, "## A batch\n", *sentences]


def _kernel_sections(runs: dict[str, Run], headline: Sequence[dict]) -> list[str]:
    cells = [
        [
            *(line["work"], format_seconds(line["target_seconds"]), line["source"]),
            f"{format_seconds(line['seconds'])} at N = {line['length']:,}" if line["seconds"] else line["status"],
            f"{line['peak_z']:.2f}" if line["peak_z"] else "",
            {True: "yes", False: "no", None: "not compared"}[line["time_met"]],
        ]
        for line in headline
    ]
    headings = "Work", ">Target", "Source", ">Measured", ">Peak (Z)", "Time met"
    note = f"The targets are for one A100 in bf16. On a GPU, each kernel is repeated for about {KERNEL_SECONDS} s."
    parts = [Table("## Headline", headings, cells, [note]).markdown()]
    for name, run in runs.items():
        versions = ", ".join(f"{package} {version}" for package, version in run.versions.items())
        parts += [f"## {name.capitalize()}\n", f"Measured on {run.card}, {run.date}, with {versions}.\n"]
        parts += [*(table.markdown() for table in run_tables(run)), *(f"{note}\n" for note in run_notes(run))]
    return parts


def _colabfold_section(folds: dict[str, list[dict]], beside: Sequence[dict]) -> str:
    cells = [
        [
            *(f"{line['residues']:,}", format_seconds(line["seconds"]), format_seconds(line["colabfold_seconds"])),
            f"{line['speedup']:.2f}" if line["speedup"] else "",
            f"Not measured. {line['obstacle']}" if line["obstacle"] else "yes" if line["target_met"] else "no",
        ]
        for line in beside
    ]
    notes = [
        f"The target is {SPEEDUP_TARGET} times the speed of ColabFold with its fast kernels. Both programs get the "
        "same alignment and the same untrained weights. A time is the median from the end of one pass to the end of "
        "the next, so it leaves out the first pass, which compiles.",
        *dict.fromkeys(
            f"Measured with {row['program']}." for name in ("ours", "colabfold") for row in folds.get(name, ())
        ),
    ]
    headings = ">Residues", ">foldchunk", ">ColabFold", ">Times as fast", "Target met"
    return Table("## A whole pass beside ColabFold", headings, cells, notes).markdown()


def _log_section(outcome: StepResult, folder: Path) -> str:
    lines = (folder / f"{outcome.name}.log").read_text(errors="replace").strip().splitlines()
    shown = lines[-_LOG_LINES.get(outcome.status, _MOST_LOG_LINES) :]
    left_out = f"Its first {len(lines) - len(shown):,} lines are left out.\n\n" if len(shown) < len(lines) else ""
    return f"## The log of `{outcome.name}`\n\n{left_out}" + "".join(f"    {line}\n" for line in shown)


def write_report(outdir: Path, outcomes: Sequence[StepResult], tiny: bool) -> None:
    """A measurement saves each row as it ends, so a step that was cut still gives those."""
    folder, names = outdir / STEPS, [outcome.name for outcome in outcomes]
    saved = {name: path for name in names if (path := folder / f"{name}.json").exists()}
    folds = {name: json.loads(path.read_text()) for name, path in saved.items() if name in whole_folds.MEASURES}
    runs = {name: read_run(path) for name, path in saved.items() if name not in folds}
    beside, headline = _beside_colabfold(folds, outcomes, tiny), _headline(runs.get("kernels"), tiny)
    document = {
        "format_version": FORMAT_VERSION,
        "tiny": tiny,
        "steps": [asdict(outcome) for outcome in outcomes],
        "folds": folds,
        "beside_colabfold": beside,
        "headline": headline,
        "runs": {name: json.loads(run.to_json()) for name, run in runs.items()},
    }
    write_text(outdir / "report.json", json.dumps(document, indent=2))

    steps = [[each.name, each.status, f"{each.seconds:.0f} s", each.detail] for each in outcomes]
    parts = ["# GPU report\n", f"Written on {date.today()}.\n"]
    if tiny:
        parts.append("This is a rehearsal at toy sizes. Its figures say nothing about a GPU.\n")
    parts.append(Table("## Steps", ("Step", "Outcome", ">Took", "Last line"), steps).markdown())
    if "passes" in names:
        parts += _fold_sections(folds)
    if "kernels" in names:
        parts += _kernel_sections(runs, headline)
    if "ours" in names:
        parts.append(_colabfold_section(folds, beside))
    parts += [_log_section(outcome, folder) for outcome in outcomes]
    write_text(outdir / "report.md", anonymous("\n".join(parts)))


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("outdir", type=Path)
    parser.add_argument("--tiny", action="store_true", help="rehearse at toy sizes, on the CPU if there is no card")
    parser.add_argument("--part", choices=PARTS, help="run only this part")
    parser.add_argument(
        "--budget", type=float, help=f"seconds for all steps; by default {BUDGET_SECONDS} for each part"
    )
    parser.add_argument("--colabfold-python", default=sys.executable, help="if ColabFold has its own environment")
    parser.add_argument("--tests", type=Path, default=ROOT / "tests", help="where to look for GPU tests")
    options = parser.parse_args(arguments)
    if options.budget is not None and not options.budget > 0:
        parser.error("--budget must be above 0.")
    if not options.tiny and not visible_gpus():
        parser.error("PyTorch sees no GPU. `foldchunk doctor` says why; `make gpu-rehearsal` needs none.")
    outdir = options.outdir.absolute()
    (folder := outdir / STEPS).mkdir(parents=True, exist_ok=True)
    if not (python := shutil.which(options.colabfold_python)):
        parser.error(f"--colabfold-python: {options.colabfold_python} is not a program.")
    parts, steps = [options.part] if options.part else PARTS, []
    if "folds" in parts:
        steps += fold_steps(folder, options.tests.absolute(), options.tiny)
    if "kernels" in parts:
        steps += kernel_steps(folder, options.tiny)
    if "colabfold" in parts:
        steps += colabfold_steps(folder, str(Path(python).absolute()), options.tiny)
    for step in steps:  # An earlier report's rows must not pass for this one's.
        (folder / f"{step.name}.json").unlink(missing_ok=True)
    budget = options.budget or BUDGET_SECONDS * len(parts)
    outcomes = run_steps(steps, folder, budget, lambda so_far: write_report(outdir, so_far, options.tiny))
    print(outdir / "report.md")
    return int(any(outcome.status not in ("done", "skipped") for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
