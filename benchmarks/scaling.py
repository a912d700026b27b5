"""Time, memory and traffic against the number of ranks. From the repository root:

python -m benchmarks.scaling measure --residues 4000 --ranks 1 2 4 8    # real folds, on GPUs or over gloo
python -m benchmarks.scaling trace --residues 20000 --ranks 1 2 4 8     # meta tensors; needs no GPU

Both give one pass's time, the peak memory of the fullest rank and the bytes that the first rank received, with every
number of ranks held to one --schedule. The time of `trace` is the planner's estimate.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from foldchunk.base.errors import FoldchunkError
from foldchunk.base.units import format_size
from foldchunk.bench.plans import plan_for, with_ample_memory, with_blocks
from foldchunk.bench.tables import Table, format_seconds
from foldchunk.cli.display import stdout
from foldchunk.planning.hardware import card_named
from foldchunk.planning.schedule import MemoryPlan
from foldchunk.planning.speed import estimate
from foldchunk.protein.residues import UNKNOWN, decode_sequence
from foldchunk.runtime.sizes import SCHEDULES
from foldchunk.settings.fold import Settings
from foldchunk.weights.download import params_path
from foldchunk.weights.layout import Layout


@dataclass(frozen=True)
class Point:
    ranks: int
    device: str
    precision: str
    seconds: float
    peak_bytes: int  # of the fullest rank
    received_bytes: int  # by the first rank


def _write_job(folder: Path, residues: int, depth: int, blocks: int | None) -> Path:
    """Two random chains with a random paired MSA, and untrained weights in folder/params."""
    rows = np.random.default_rng(0).integers(UNKNOWN, size=(depth, residues), dtype=np.uint8)
    records = (f">101\t102\n{decode_sequence(row)}\n" for row in rows)
    job = folder / "scaling.a3m"
    job.write_text(f"#{residues // 2},{residues - residues // 2}\t1,1\n" + "".join(records))
    layout, weights = Layout.official("multimer_v3", blocks), params_path(folder, "model_1_multimer_v3")
    weights.parent.mkdir()
    np.savez(weights, **{key: layout.untrained(key) for key in layout.shapes})
    return job


def measure(residues: int, ranks: Sequence[int], depth: int, blocks: int | None, flags: Sequence[str]) -> list[Point]:
    """One pass of one model through `foldchunk fold`, as its record reports it."""
    points = []
    with tempfile.TemporaryDirectory(prefix="foldchunk-scaling-") as name:
        job = _write_job(Path(name), residues, depth, blocks)
        for count in ranks:
            outdir = Path(name, f"ranks_{count}")
            command = [sys.executable, "-m", "foldchunk", "fold", str(job), str(outdir), "--data", name]
            command += ["--num-models", "1", "--num-recycle", "0", "--gpus", str(count), *flags]
            if status := subprocess.run(command, stdout=sys.stderr, check=False).returncode:
                print(f"warning: the fold on {count} ranks ended with status {status}.", file=sys.stderr)
                continue
            record = json.loads(next(outdir.glob("*_record_*.json")).read_text())["run"]
            figures = (record["measured"][key] for key in ("seconds", "peak_bytes", "received_bytes"))
            points.append(Point(count, record["plan"]["device"], record["plan"]["precision"], *figures))
    return points


def trace(residues: int, ranks: Sequence[int], gpu: str, schedule: str, precision: str | None) -> list[Point]:
    """Memory is taken to be ample, so that every number of ranks runs the same schedule."""
    from foldchunk.planning.trace import trace_memory

    points = []
    for count in ranks:
        settings = Settings(gpus=count, precision=precision, schedule=schedule)
        plan = with_ample_memory(plan_for(residues, settings, card_named(gpu)))
        figures = estimate(plan).seconds, trace_memory(plan).peak, _traced_traffic(plan)
        points.append(Point(count, plan.hardware.card.name, plan.hardware.precision.name, *figures))
    return points


def _traced_traffic(plan: MemoryPlan) -> int:
    """The first block of each MSA stack is traced in full, and stands for the others."""
    from foldchunk.planning.trace import meta_network

    if plan.hardware.ranks == 1:
        return 0
    network, sample = meta_network(with_blocks(plan, plan.workload.layout.blocks("template")), abridged=False)
    group, layout, total = network.ctx.shards.group, plan.workload.layout, 0
    copies = {"extra MSA": layout.blocks("extra"), "Evoformer": layout.blocks("evoformer")}
    for segment in network.segments():
        if " block " in segment.name and " block 1 " not in segment.name:
            continue
        before = group.received_bytes
        network.run(segment, sample)
        total += (group.received_bytes - before) * copies.get(segment.name.partition(" block")[0], 1)
    return total


def table_of(points: Sequence[Point], residues: int, measured: bool) -> Table:
    first = points[0]
    rows = [
        [
            *(str(point.ranks), format_seconds(point.seconds), f"{first.seconds / point.seconds:.2f}"),
            *(format_size(point.peak_bytes), f"{point.peak_bytes / first.peak_bytes:.3f}"),
            format_size(point.received_bytes),
        ]
        for point in points
    ]
    title = f"One pass of {residues:,} residues on {first.device}, {first.precision}"
    note = (
        "Measured. The time includes loading the weights, sampling the MSA and the confidence heads."
        if measured
        else "Memory (tensors only) and traffic are traced on meta tensors. The time is the planner's estimate."
    )
    headings = ">Ranks", ">Time" if measured else ">Time (estimate)", ">Speed-up", ">Peak a rank", ">Share", ">Received"
    return Table(title, headings, rows, [note])


def _positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("mode", choices=("measure", "trace"))
    parser.add_argument("--residues", type=_positive, required=True)
    parser.add_argument("--ranks", type=_positive, nargs="+", default=[1, 2, 4, 8])
    parser.add_argument("--schedule", choices=SCHEDULES, default="whole")
    parser.add_argument("--precision", help="default: as for a fold")
    parser.add_argument("--device", choices=("cuda", "cpu"), help="measure: cpu runs the ranks over gloo")
    parser.add_argument("--msa-depth", type=_positive, default=2556, help="measure: rows of the MSA")
    parser.add_argument("--blocks", type=_positive, help="measure: blocks in each stack; default all")
    parser.add_argument("--gpu", default="a100-80gb", help="trace: the card")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args(arguments)
    measured = options.mode == "measure"
    try:
        if measured:
            given = {name: getattr(options, name) for name in ("schedule", "precision", "device")}
            flags = [f"--{name}={value}" for name, value in given.items() if value]
            points = measure(options.residues, options.ranks, options.msa_depth, options.blocks, flags)
        else:
            points = trace(options.residues, options.ranks, options.gpu, options.schedule, options.precision)
    except FoldchunkError as error:
        parser.error(str(error))
    if options.json:
        basis = {"seconds": "estimated", "peak_bytes": "traced", "received_bytes": "traced"}
        document = {"residues": options.residues, "basis": dict.fromkeys(basis, "measured") if measured else basis}
        print(json.dumps({**document, "points": [asdict(point) for point in points]}, indent=2))
    elif points:
        table_of(points, options.residues, measured).show(stdout())
    return int(len(points) < len(options.ranks))


if __name__ == "__main__":
    sys.exit(main())
