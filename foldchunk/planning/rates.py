"""Say how long a device takes for given work. The hardware's constants are here and in configs/cards.yaml.

None depends on our kernels: what they ask of the device is in planning/kernel_facts.py.
"""

from dataclasses import dataclass, replace
from functools import cache

from foldchunk.planning.hardware import GPUS_IN_A_NODE, Card
from foldchunk.planning.kernel_facts import Demand

# For each multiprocessor and cycle, from NVIDIA's programming guide.
_INSTRUCTIONS, _SHARED_BYTES, _EXPONENTIALS = 4, 128, 16 / 32
# The parts of a multiprocessor work side by side, but warps wait for one another's results, so that this share of
# the less busy parts' time adds to that of the busiest. It is fitted to the 341 ms that
# anthropics/uplifting-biomolecular-modeling publishes for its Triton triangle attention at 4,096 residues on an A100.
# That loop is taken to have 695 instructions, and the other demands of a kernel of ours with the same tile. Its
# published times at 1,024 and 2,048 residues then come out within 12%. Later cards are assumed alike.
_UNHIDDEN_SHARE = 0.335
# That kernel keeps two programs of four warps on a multiprocessor.
_FITTED_PROGRAMS, _FITTED_WARPS = 2, 8
# Shares of the published peak rates. Assumed.
_PRODUCT_SHARE, _FP32_SHARE, _MEMORY_SHARE, _LINK_SHARE = 0.72, 0.6, 0.85, 0.7
# PyTorch's attention with a bias, on tensor cores. Assumed; its generic peers reach 0.13 of an A100's peak.
_TWIN_ATTENTION_SHARE = 0.15
_NETWORK_BYTES = 25e9  # one 200 Gbit/s port for each GPU; assumed

# Seconds. Assumed.
LAUNCH_SECONDS = 50e-6  # of the host, in Python
COLLECTIVE_SECONDS = 30e-6
# Bytes a second. Assumed.
HOST_COPY_RATE = 6e9  # to or from pageable memory
DISK_RATE, SLOW_DISK_RATE = 200e6, 100e6  # for all ranks together; limits of time must hold on the slower


@dataclass(frozen=True)
class Rates:
    """The rates say what one device sustains in a second."""

    product_flops: float  # by BLAS, in the trunk's precision
    attention_flops: float  # by PyTorch
    fp32_flops: float
    memory_bytes: float
    link_bytes: float
    tensor_flops: float  # the peak
    cycles: float  # over all multiprocessors

    def kernel_seconds(self, demand: Demand, occupancy: float, moved_bytes: float, scale: float = 1.0) -> float:
        """Return the time of a Triton kernel that asks for `scale` times `demand`."""
        instructions, tensor_flops, shared_bytes, exponentials = demand
        per_cycle = scale / self.cycles
        parts = (
            instructions / _INSTRUCTIONS * per_cycle,
            shared_bytes / _SHARED_BYTES * per_cycle,
            exponentials / _EXPONENTIALS * per_cycle,
            tensor_flops * scale / self.tensor_flops,
            moved_bytes / self.memory_bytes,
        )
        busiest = max(parts)
        return busiest + min(1, _UNHIDDEN_SHARE / occupancy) * (sum(parts) - busiest)


def occupancy_of(resident_programs: int, warps: int) -> float:
    """Return how much other work a multiprocessor can turn to while a warp waits, as a share of the fitted kernel's.

    The warps of one program load, meet and store together, so programs count as well as warps. Having more than that
    kernel earns nothing, since no clock has shown by how much it should.
    """
    programs = max(1, resident_programs)  # A kernel that does not fit is reported elsewhere.
    return min(1, programs / _FITTED_PROGRAMS, programs * warps / _FITTED_WARPS)


@cache
def rates_of(card: Card, itemsize: int, ranks: int = 1) -> Rates:
    fp32, half = card.fp32_tflops * 1e12, card.half_tflops * 1e12
    link = card.link_gbs * 1e9 if ranks <= GPUS_IN_A_NODE else min(card.link_gbs * 1e9, _NETWORK_BYTES)
    on_tensor_cores = card.gpu and itemsize == 2
    lanes = 64 if card.capability <= 80 else 128  # of fp32 arithmetic, each two FLOPs a cycle
    return Rates(
        product_flops=_PRODUCT_SHARE * (half if on_tensor_cores else fp32),
        attention_flops=_TWIN_ATTENTION_SHARE * half if on_tensor_cores else _FP32_SHARE * fp32,
        fp32_flops=_FP32_SHARE * fp32,
        memory_bytes=_MEMORY_SHARE * card.memory_gbs * 1e9,
        link_bytes=_LINK_SHARE * link,
        tensor_flops=half,
        cycles=fp32 / (2 * lanes),
    )


def with_timed_link(card: Card, bytes_per_second: float) -> Card:
    """Return the card with a link that sustains what has been measured."""
    return replace(card, link_gbs=bytes_per_second / _LINK_SHARE / 1e9)
