"""Count what the compiled kernels ask of a GPU, and write the tables that `foldchunk plan` takes its times from.

Run it after changing a kernel or a tile. It needs no GPU. From the repository root: python -m benchmarks.kernel_facts
"""

import argparse
from collections import defaultdict
from pathlib import Path

from foldchunk.base.files import write_text
from foldchunk.bench.launches import distinct_launches
from foldchunk.bench.machine_code import launch_demand
from foldchunk.bench.plans import plan_for, with_ample_memory
from foldchunk.kernels.compiler import compile_launch
from foldchunk.kernels.language import triton
from foldchunk.planning.hardware import card_named
from foldchunk.planning.kernel_facts import UNIT_FLOPS, Demand
from foldchunk.runtime.precision import PRECISIONS
from foldchunk.settings.fold import Settings

CARDS = {80: "a100-80gb", 90: "h100-80gb"}
RESIDUES = 5128
_HEADER = f"""\
# Counted by `python -m benchmarks.kernel_facts`, with Triton {triton.__version__}, at {RESIDUES:,} residues.
# For each {UNIT_FLOPS:,} useful FLOPs of a layer/channels/kernel:
# [instructions, tensor-core FLOPs, shared-memory bytes, exponentials]
demands:
"""


def count_demands(capability: int, precision: str) -> dict[str, Demand]:
    """For each of the planner's operations that is a Triton kernel."""
    plan = with_ample_memory(plan_for(RESIDUES, Settings(precision=precision), card_named(CARDS[capability])))
    units: dict[str, float] = defaultdict(float)
    for operation in plan.one_pass.operations:
        units[operation.key] += operation.times * operation.flops / UNIT_FLOPS
    demands: dict[str, Demand] = defaultdict(lambda: Demand(0, 0, 0, 0))
    for launches in distinct_launches(plan).values():
        keyed = [(f"{use.layer}/{use.channels}/{launches.first.kernel.__name__}", use) for use in launches.uses]
        if planned := [(key, use) for key, use in keyed if key in units]:
            compiled = compile_launch(launches.first, capability)
            for key, use in planned:
                demands[key] = demands[key].plus(launch_demand(compiled, use).times(use.times / units[key]))
    return dict(sorted(demands.items()))


def table_text(demands: dict[str, Demand]) -> str:
    return _HEADER + "".join(f"  {key}: {[round(count) for count in demand]}\n" for key, demand in demands.items())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--capabilities", type=int, nargs="+", choices=CARDS, default=list(CARDS))
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=list(PRECISIONS))
    parser.add_argument("--folder", type=Path, default=Path(__file__).parents[1] / "configs" / "kernel_facts")
    options = parser.parse_args()
    for capability in options.capabilities:
        for precision in options.precisions:
            path = options.folder / f"sm_{capability}-{precision}.yaml"
            write_text(path, table_text(count_demands(capability, precision)))
            print(path)
