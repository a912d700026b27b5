"""Hold what our kernels ask of a GPU for their work, as counted in their machine code. No card's rate is here.

`python -m benchmarks.kernel_facts` writes the tables in configs/kernel_facts.
"""

from collections.abc import Mapping
from functools import cache
from typing import NamedTuple

from foldchunk.settings.models import load_yaml

# Tables count for this many useful FLOPs: 2,048 logits of an attention whose heads have 32 channels.
UNIT_FLOPS = 2048 * 4 * 32


class Demand(NamedTuple):
    """A demand is the work for each of the parts of a multiprocessor, which run side by side."""

    instructions: float  # each for a warp of 32 threads
    tensor_flops: float  # as 16-bit products, padding and repeats included
    shared_bytes: float
    exponentials: float  # instructions for the special-function units

    def times(self, factor: float) -> "Demand":
        return Demand(*(factor * value for value in self))

    def plus(self, other: "Demand") -> "Demand":
        return Demand(*(a + b for a, b in zip(self, other, strict=True)))


class KernelFact(NamedTuple):
    demand: Demand
    occupancy: float  # see `occupancy_of` in rates.py


KernelFacts = Mapping[str, KernelFact]  # by Operation.key


@cache
def shipped_facts(capability: int, precision: str) -> KernelFacts:
    """Load a card's table. Of the cards that have none, a B200 takes that of sm_90, and the rest that of sm_80."""
    table = load_yaml(f"kernel_facts/sm_{90 if 90 <= capability < 120 else 80}-{precision}.yaml")
    return {key: KernelFact(Demand(*counts), occupancy) for key, (*counts, occupancy) in table["demands"].items()}
