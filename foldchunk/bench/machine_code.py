"""Count what a launch asks of a GPU, from the opcodes of its compiled kernel."""

import re
from collections.abc import Mapping
from functools import cache, reduce

from foldchunk.bench.launches import Use
from foldchunk.kernels.compiler import Compiled
from foldchunk.planning.kernel_facts import Demand, KernelFact
from foldchunk.planning.rates import occupancy_of

_WARP = 32
_WARPS_IN_A_GROUP = 4  # They issue one HGMMA together.


@cache
def _demand_of(opcode: str) -> Demand:
    """Return the demand of one instruction, for one warp."""
    name, *modifiers = opcode.split(".")
    slower = 2 if "TF32" in modifiers else 1
    flops = shared = 0.0
    if name == "HMMA":  # as in HMMA.16816, for 16 x 8 x 16
        flops = 2 * 16 * 8 * int(modifiers[0].removeprefix("168")) * slower
    elif name == "HGMMA":  # as in HGMMA.64x32x16, which reads its right operand from shared memory
        rows, columns, depth = map(int, re.findall(r"\d+", modifiers[0]))
        flops = 2 * rows * columns * depth * slower / _WARPS_IN_A_GROUP
        shared = columns * depth * 2 * slower / _WARPS_IN_A_GROUP
    elif name in ("LDSM", "STSM"):  # one, two or four matrices of 8 x 8
        shared = 128 * (int(modifiers[-1]) if modifiers[-1] in ("2", "4") else 1)
    elif name in ("LDS", "STS", "LDGSTS", "SHFL"):
        shared = _WARP * next((int(bits) // 8 for bits in modifiers if bits in ("64", "128")), 4)
    return Demand(1, flops, shared, name == "MUFU")


def demand_of(opcodes: Mapping[str, int]) -> Demand:
    """Return the demand of one warp that runs each opcode so many times."""
    demands = (_demand_of(opcode).times(count) for opcode, count in opcodes.items())
    return reduce(Demand.plus, demands, Demand(0.0, 0.0, 0.0, 0.0))


def launch_fact(compiled: Compiled, use: Use) -> KernelFact:
    """Return what a launch asks. Each warp runs the main loop for all its steps, and the code in no loop once."""
    demand = demand_of(compiled.loop).times(use.steps).plus(demand_of(compiled.outside)).times(use.warps)
    return KernelFact(demand, occupancy_of(compiled.resident_programs, compiled.warps))
