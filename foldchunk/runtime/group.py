"""Connect the ranks that share one prediction. All collectives are here; a group of one makes none."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor

Wait = Callable[[], object]


def _flat(dense: Tensor) -> Tensor:
    """Return the memory of a dense tensor, in the order it lies. Collectives take no strides."""
    return dense.as_strided((dense.numel(),), (1,))


@dataclass
class Group:
    """A group runs collectives. They split their buffers into `size` equal parts, which both NCCL and gloo accept.

    On the meta device they only count bytes, so that one rank of many can be traced alone.
    """

    device: torch.device
    rank: int = 0
    size: int = 1
    received_bytes: int = 0
    operations: int = 0  # collectives begun
    steps: int = 0  # chunks computed, or on a GPU launched

    def __post_init__(self) -> None:
        self._connected = self.size > 1 and self.device.type != "meta"
        self._number, self._outside_waits = None, 0
        if self._connected:
            # Allocated now, so that agreeing on a shortage of memory needs none. Over gloo, no device is waited for.
            place = "cpu" if "gloo" in dist.get_backend() else self.device
            self._number = torch.zeros(1, dtype=torch.float64, device=place)

    @contextmanager
    def excused(self) -> Iterator[None]:
        """Mark a wait on something other than a rank or a card, such as a disk. However long, that is no stall."""
        self._outside_waits += 1
        try:
            yield
        finally:
            self._outside_waits -= 1
            self.steps += 1

    @property
    def is_excused(self) -> bool:
        return self._outside_waits > 0

    def _reduce(self, value: float, operation: str) -> float:
        self.operations += 1
        if self._number is None:
            return value
        dist.all_reduce(self._number.fill_(value), getattr(dist.ReduceOp, operation))
        return self._number.item()

    def minimum(self, value: int) -> int:
        return int(self._reduce(int(value), "MIN"))

    def maximum(self, value: int) -> int:
        return int(self._reduce(int(value), "MAX"))

    def total(self, value: float) -> float:
        return self._reduce(value, "SUM")

    def start_gather_(self, buffer: Tensor) -> Wait:
        """Start filling every other rank's part of `buffer`, whose first dimension is outermost in memory."""
        self._check_and_count(buffer)
        if not self._connected:
            return lambda: None
        flat = _flat(buffer)
        # PyTorch 2.13 renamed the function.
        gather = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor
        return gather(flat, flat.chunk(self.size)[self.rank], async_op=True).wait

    def gather_(self, buffer: Tensor) -> None:
        self.start_gather_(buffer)()

    def exchange(self, outbox: Tensor, inbox: Tensor) -> Tensor:
        """Send part q of `outbox` to rank q, and return the parts received: `inbox`, or alone, `outbox`."""
        self._check_and_count(outbox)
        if self._connected:
            dist.all_to_all_single(_flat(inbox), _flat(outbox))
        return outbox if self.size == 1 else inbox

    def _check_and_count(self, buffer: Tensor) -> None:
        self.operations += 1
        if self.size > 1 and (len(buffer) % self.size or buffer.stride(0) * len(buffer) != buffer.numel()):
            raise ValueError(f"cannot split shape {tuple(buffer.shape)}, strides {buffer.stride()} among ranks")
        if buffer.device != self.device:
            raise ValueError(f"a buffer is on {buffer.device}, but the group communicates on {self.device}")
        self.received_bytes += buffer.nbytes // self.size * (self.size - 1)
