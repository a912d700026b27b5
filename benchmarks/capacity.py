"""The longest job by card, GPU count and precision, from the planner, as capacity.md and capacity.png.

From the repository root: python -m benchmarks.capacity [FOLDER], which is out/capacity unless you name it.
"""

import argparse
from pathlib import Path

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

from foldchunk.base.files import atomic_path, write_text
from foldchunk.base.units import GIB
from foldchunk.bench.plans import plan_for
from foldchunk.bench.tables import Table
from foldchunk.planning.hardware import Card
from foldchunk.planning.schedule import longest_job
from foldchunk.settings.alignments import AlignmentOptions
from foldchunk.settings.fold import Settings
from foldchunk.settings.models import load_yaml

GPU_COUNTS = (1, 2, 4, 8)
_MANY_CHAINS = 10_000  # From this length on, the planner assumes its most chains.
_PLOTTED_CARDS = ("a4000-16gb", "rtx4090-24gb", "a100-40gb", "a100-80gb", "h200-141gb")

_INTRODUCTION = """# Capacity

The tables give the longest complex that fits, in residues, for AlphaFold-Multimer v3 with an alignment of full depth.
**These figures are planned, not measured**: they come from the formulas of `foldchunk plan`, with its
allowances for the CUDA context and NCCL. The first table is for the default precision.

A card's name here is what `--gpu` takes. "Near full speed" means that a pass takes at most a quarter longer than it
would with ample memory, by estimate. `python -m benchmarks.capacity` writes this page.

![The longest job by card and number of GPUs, and the least memory by length](capacity.png)
"""


def shipped_cards() -> list[Card]:
    """Without the user's own profiles, so that the page is the same on every machine."""
    return sorted((Card(name, **facts) for name, facts in load_yaml("cards.yaml").items()), key=lambda c: c.memory_gib)


def longest(card: Card, settings: Settings, fast: bool = False) -> int:
    plan = plan_for(_MANY_CHAINS, settings, card)
    return longest_job(plan.workload, plan.hardware, fast)


def capacity_table(title: str, cards: list[Card], precision: str | None, notes: list[str]) -> Table:
    columns = {f">{count} GPU{'s' * (count > 1)}": Settings(gpus=count, precision=precision) for count in GPU_COUNTS}
    columns[">1 GPU, fastest schedule"] = Settings(precision=precision, schedule="whole")
    columns[">1 GPU, templates"] = Settings(precision=precision, search=AlignmentOptions(templates=True))
    rows = []
    for card in cards:
        lengths = [longest(card, columns[">1 GPU"], fast=True), *(longest(card, each) for each in columns.values())]
        rows.append([card.name, *(f"{length:,}" for length in lengths)])
    return Table(title, ("Card", ">1 GPU, near full speed", *columns), rows, notes)


def plot(path: Path, cards: list[Card]) -> None:
    with matplotlib.style.context("default"):
        figure = Figure(figsize=(11, 4.4), dpi=110, layout="constrained")
        figure.suptitle("Capacity in bf16: planned, not measured")
        by_count, by_length = figure.subplots(1, 2)
        for card in reversed([card for card in cards if card.name in _PLOTTED_CARDS]):
            lengths = [longest(card, Settings(gpus=count)) for count in GPU_COUNTS]
            by_count.plot(GPU_COUNTS, lengths, marker="o", label=card.name)
            by_count.annotate(
                f"{lengths[-1]:,}", (GPU_COUNTS[-1], lengths[-1]), (6, 0), textcoords="offset points", va="center"
            )
        by_count.set(xlabel="GPUs", ylabel="Longest job (residues)", xticks=GPU_COUNTS, xlim=(0.6, 9.3), ylim=(0, None))
        by_count.yaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))

        card, residues = next(card for card in cards if card.name == "a100-80gb"), np.arange(500, 20_001, 500)
        for schedule, label, line in (
            ("whole", "whole (fastest)", "--"),
            ("shells-parked", "shells-parked (least)", "-"),
        ):
            least = [plan_for(int(each), Settings(schedule=schedule), card).min_bytes / GIB for each in residues]
            by_length.plot(residues, least, line, color="black", label=label)
        by_length.set(xlabel="Residues", ylabel="Least memory on one GPU (GiB)", xlim=(0, 20_000), ylim=(0, 150))
        by_length.set(yticks=(0, 16, 24, 40, 80, 141), xticks=range(0, 20_001, 5000))
        by_length.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
        for axes in by_count, by_length:
            axes.grid(alpha=0.3)
            axes.legend(loc="upper left")
        with atomic_path(path) as partial:
            figure.savefig(partial, format="png")


def write_capacity(folder: Path) -> None:
    cards = shipped_cards()
    notes = [
        "bf16 and fp16 need the same memory. A V100 has no bf16, and takes the PyTorch kernels.",
        "Near its limit a job takes a leaner schedule in small chunks, which is "
        "much slower; `foldchunk plan` says by how much.",
    ]
    tables = capacity_table("## bf16 and fp16", cards, None, notes), capacity_table("## fp32", cards, "fp32", [])
    folder.mkdir(parents=True, exist_ok=True)
    write_text(folder / "capacity.md", "\n".join([_INTRODUCTION, *(table.markdown() for table in tables)]))
    plot(folder / "capacity.png", cards)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, nargs="?", default=Path("out/capacity"))
    write_capacity(parser.parse_args().folder)
