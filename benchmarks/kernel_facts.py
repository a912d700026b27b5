"""Count what the compiled kernels ask of a GPU, and write the tables that `foldchunk plan` takes its times from.

Run it after changing a kernel or a tile. It needs no GPU. From the repository root: python -m benchmarks.kernel_facts
"""

import argparse
from collections import defaultdict
from functools import reduce
from pathlib import Path

from foldchunk.base.files import write_text
from foldchunk.bench.launches import distinct_launches
from foldchunk.bench.machine_code import launch_fact
from foldchunk.bench.plans import plan_for, with_ample_memory
from foldchunk.kernels.compiler import compile_launch
from foldchunk.kernels.language import triton
from foldchunk.planning.hardware import card_named
from foldchunk.planning.kernel_facts import UNIT_FLOPS, Demand, KernelFact
from foldchunk.runtime.precision import PRECISIONS
from foldchunk.settings.fold import Settings

CARDS = {80: "a100-80gb", 90: "h100-80gb"}
RESIDUES = 5128
_HEADER = f"""\
# Counted by `python -m benchmarks.kernel_facts`, with Triton {triton.__version__}, at {RESIDUES:,} residues.
# For each {UNIT_FLOPS:,} useful FLOPs of a layer/channels/kernel:
# [instructions, tensor-core FLOPs, shared-memory bytes, exponentials, occupancy]
demands:
"""


def count_facts(capability: int, precision: str) -> dict[str, KernelFact]:
    """Count each of the planner's operations that is a Triton kernel."""
    plan = with_ample_memory(plan_for(RESIDUES, Settings(precision=precision), card_named(CARDS[capability])))
    units: dict[str, float] = defaultdict(float)
    for operation in plan.one_pass.operations:
        units[operation.key] += operation.times * operation.flops / UNIT_FLOPS
    shares: dict[str, list[KernelFact]] = defaultdict(list)
    for launches in distinct_launches(plan).values():
        keyed = [(f"{use.layer}/{use.channels}/{launches.first.kernel.__name__}", use) for use in launches.uses]
        if planned := [(key, use) for key, use in keyed if key in units]:
            compiled = compile_launch(launches.first, capability)
            for key, use in planned:
                demand, occupancy = launch_fact(compiled, use)
                shares[key].append(KernelFact(demand.times(use.times / units[key]), occupancy))
    return {key: _together(facts) for key, facts in sorted(shares.items())}


def _together(facts: list[KernelFact]) -> KernelFact:
    """Add the launches' demands. Each one's occupancy counts by its instructions."""
    total = reduce(Demand.plus, (fact.demand for fact in facts))
    return KernelFact(total, total.instructions / sum(fact.demand.instructions / fact.occupancy for fact in facts))


def table_text(facts: dict[str, KernelFact]) -> str:
    rows = {key: [*map(round, demand), round(occupancy, 2)] for key, (demand, occupancy) in facts.items()}
    return _HEADER + "".join(f"  {key}: {row}\n" for key, row in rows.items())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--capabilities", type=int, nargs="+", choices=CARDS, default=list(CARDS))
    parser.add_argument("--precisions", nargs="+", choices=PRECISIONS, default=list(PRECISIONS))
    parser.add_argument("--folder", type=Path, default=Path(__file__).parents[1] / "configs" / "kernel_facts")
    options = parser.parse_args()
    for capability in options.capabilities:
        for precision in options.precisions:
            path = options.folder / f"sm_{capability}-{precision}.yaml"
            write_text(path, table_text(count_facts(capability, precision)))
            print(path)
