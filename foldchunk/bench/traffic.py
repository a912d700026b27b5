"""Count the bytes that work moves through device memory, from the operands of its launches and operations.

Each operand counts once for each launch that reads it and once for each that writes it. What a launch reads
again, such as an attention bias for each row, is taken to come from the cache.
"""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from foldchunk.bench.plans import with_blocks
from foldchunk.kernels.launch import Launch, observing
from foldchunk.planning.schedule import MemoryPlan
from foldchunk.planning.trace import meta_network, tensors_in, unseen_copies

_aten = torch.ops.aten
_MOVE_NOTHING = (
    *(_aten.empty, _aten.empty_like, _aten.empty_permuted, _aten.empty_strided),
    *(_aten.new_empty, _aten.new_empty_strided, _aten._unsafe_view),
)
_READ_NOTHING = (_aten.new_zeros, _aten.new_full, _aten.new_ones, _aten.zeros_like, _aten.ones_like, _aten.full_like)
_OVERWRITE = (_aten.copy_, _aten.fill_, _aten.zero_)


def real_bytes(operands: Any) -> int:
    """Return the bytes of memory behind the tensors in `operands`. An expanded dimension adds none."""
    return sum(
        tensor.itemsize
        * math.prod(
            size if stride else min(size, 1) for size, stride in zip(tensor.shape, tensor.stride(), strict=True)
        )
        for tensor in tensors_in(operands)
    )


class TrafficTrace(TorchDispatchMode):
    """This counts PyTorch's operations while it is entered, and the Triton launches that `count_launch` is given."""

    def __init__(self) -> None:
        super().__init__()
        self.bytes: Counter[str] = Counter()
        self.calls: Counter[str] = Counter()

    def count_launch(self, launch: Launch) -> None:
        self._add(launch.kernel.__name__, real_bytes([launch.args, launch.updates]))

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        result, operation = func(*args, **kwargs), func.overloadpacket
        if func.is_view or operation in _MOVE_NOTHING:
            return result
        read = [args[1:] if operation in _OVERWRITE + _READ_NOTHING else args, {**kwargs, "out": None}]
        on_device = [tensor for tensor in tensors_in([read, result]) if tensor.is_meta]
        if on_device:
            self._add(f"torch.{operation.__name__}", real_bytes(on_device) + 2 * unseen_copies(func, args, kwargs))
        return result

    def _add(self, name: str, size: int) -> None:
        self.bytes[name] += size
        self.calls[name] += 1


@dataclass(frozen=True)
class KernelTraffic:
    kernel: str
    launches: int
    bytes: int
    z: float


@dataclass(frozen=True)
class BlockTraffic:
    """This is one block's traffic, as traced for the first rank. Z is that rank's share of the pair tensor."""

    residues: int
    device: str
    precision: str
    schedule: str
    z_bytes: int
    total_bytes: int
    total_z: float
    kernels: tuple[KernelTraffic, ...]


def block_traffic(plan: MemoryPlan) -> BlockTraffic:
    """Trace one whole Evoformer block and the finiteness check that follows it."""
    network, sample = meta_network(with_blocks(plan, 2), abridged=False)
    segment = next(segment for segment in network.segments() if segment.name.startswith("Evoformer"))
    with TrafficTrace() as trace, observing(trace.count_launch):
        network.run(segment, sample)
    z_bytes, total = plan.costs.pair_bytes(), trace.bytes.total()
    return BlockTraffic(
        residues=plan.shape.residues,
        device=plan.hardware.label,
        precision=plan.precision.name,
        schedule=plan.schedule.name,
        z_bytes=z_bytes,
        total_bytes=total,
        total_z=total / z_bytes,
        kernels=tuple(
            KernelTraffic(name, trace.calls[name], size, size / z_bytes) for name, size in trace.bytes.most_common()
        ),
    )
