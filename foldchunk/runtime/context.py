"""Define the one object that layers receive beside their tensors and weights."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from foldchunk.base.errors import NonFiniteError
from foldchunk.kernels import TORCH, TRITON, Kernels, Linear
from foldchunk.runtime.chunks import Cost, padded
from foldchunk.runtime.costs import Costs
from foldchunk.runtime.execution import Execution
from foldchunk.runtime.group import Group, Wait
from foldchunk.runtime.memory import free_memory_gauge
from foldchunk.runtime.precision import PRECISIONS, Precision
from foldchunk.runtime.shards import Shards
from foldchunk.runtime.sizes import SCHEDULES, SCRATCH_ALIGNMENT, Shape
from foldchunk.runtime.workspace import Workspace, attempt

# PyTorch keeps pinned memory for reuse. This admits the dropout masks of 32,000 residues.
_MOST_PINNED_BYTES = 2**24


@dataclass(frozen=True)
class Context:
    kernels: Kernels
    precision: Precision
    shards: Shards
    costs: Costs
    workspace: Workspace
    scratch: Tensor  # bytes that no caller is using
    parking_folder: Path | None = None  # where a parked pair tensor waits; None for host memory
    _carved: dict[tuple, tuple[Tensor, "Context"]] = field(default_factory=dict, init=False)  # Blocks carve alike.

    @property
    def group(self) -> Group:
        return self.shards.group

    @property
    def device(self) -> torch.device:
        return self.group.device

    def carve(self, *shape: int, dtype: torch.dtype | None = None) -> tuple[Tensor, "Context"]:
        """Return a tensor at the front of scratch, and a context whose scratch is what remains."""
        if (carved := self._carved.get((shape, dtype))) is None:
            kind = dtype or self.precision.dtype
            size = math.prod(shape) * kind.itemsize
            rest = replace(self, scratch=self.scratch[padded(size, SCRATCH_ALIGNMENT) :])
            carved = self._carved[shape, dtype] = self.scratch[:size].view(kind).view(shape), rest
        return carved

    def upload(self, array: np.ndarray | Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """Copy an array to the device. A small one goes through pinned memory, so that the host does not wait."""

        def copy() -> Tensor:
            tensor = torch.as_tensor(array, dtype=dtype)
            if self.device.type == "cuda" and tensor.is_cpu and 0 < tensor.nbytes <= _MOST_PINNED_BYTES:
                return tensor.contiguous().pin_memory().to(self.device, non_blocking=True)
            return tensor.to(self.device)

        return attempt(copy)

    def sweep(self, cost: Cost, rows: Tensor, step: Callable[[slice], object]) -> None:
        self.workspace.sweep(cost, rows, step)

    def project(self, x: Tensor, linear: Linear, out: Tensor, scale: float = 1.0) -> None:
        """Write the layer norm and projection of all of x to `out`, in chunks."""
        cost = self.costs.projection(x.shape[2], out.shape[2], *x.shape[:2])
        self.sweep(cost, x, lambda rows: self.kernels.project(x[rows], linear, out[rows], None, scale))

    def transposed(self, z: Tensor) -> AbstractContextManager[Tensor]:
        return self.shards.transposed(z, self.workspace, self.costs.transposition(z.shape[2]))

    def require_finite(self, segment: str, *tensors: Tensor) -> None:
        """Stop every rank if any holds a NaN or an infinity."""
        self.start_finite_check(segment, *tensors)()

    def start_finite_check(self, segment: str, *tensors: Tensor) -> Wait:
        """Start `require_finite` of the tensors as they are now. Every rank finishes it once more work is queued."""
        total: Tensor | None = None

        def add(tensor: Tensor, rows: slice) -> None:
            nonlocal total
            chunk = tensor[rows].sum(dtype=torch.float32)
            total = chunk if total is None else total.add_(chunk)

        for tensor in tensors:
            self.sweep(self.costs.finiteness(len(tensor), math.prod(tensor.shape[1:])), tensor, partial(add, tensor))
        read = (lambda: 0.0) if total is None else _start_reading(total)  # A rank may own no residue.
        return partial(self._finish_check, segment, read)

    def _finish_check(self, segment: str, read: Callable[[], float]) -> None:
        if not self.group.minimum(math.isfinite(read())):
            hint = (
                "Run with --precision bf16 or fp32"
                if self.precision.narrow_range
                else "Check the parameter file and any templates"
            )
            raise NonFiniteError(f"A NaN or infinity appeared in {segment}, so this model was not written. {hint}.")


def make_context(
    shape: Shape,
    execution: Execution,
    group: Group,
    parking_folder: Path | None = None,
    free: Callable[[], int] | None = None,
    abridged: bool = False,
) -> Context:
    """Build a context, and allocate its scratch. `shape` may be smaller than the one planned for, never larger."""
    precision = PRECISIONS[execution.precision]
    costs = Costs(shape, SCHEDULES[execution.schedule], group.size, precision.itemsize, execution.fused, execution.gpu)
    free = free or free_memory_gauge(group.device)
    return Context(
        kernels=TRITON if execution.fused else TORCH,
        precision=precision,
        shards=Shards(group, shape.residues),
        costs=costs,
        workspace=Workspace(execution.workspace_bytes, group, free, execution.block_rows, abridged),
        scratch=attempt(lambda: torch.empty(costs.scratch_bytes, dtype=torch.uint8, device=group.device)),
        parking_folder=parking_folder,
    )


def value_of(scalar: Tensor) -> float:
    """Return a tensor's value on the host. Meta tensors have none, and read as 0."""
    return 0.0 if scalar.is_meta else scalar.item()


def _start_reading(scalar: Tensor) -> Callable[[], float]:
    """Return a function that gives `value_of` later, waiting only for the work queued before this call."""
    if not scalar.is_cuda:
        value = value_of(scalar)
        return lambda: value
    on_host = torch.empty((), dtype=scalar.dtype, pin_memory=True).copy_(scalar, non_blocking=True)
    arrived = torch.cuda.current_stream(scalar.device).record_event()

    def read() -> float:
        arrived.synchronize()
        return on_host.item()

    return read


def download(tensor: Tensor) -> np.ndarray:
    """Return a copy of the tensor on the host. Meta tensors read as zeros."""
    if tensor.is_meta:
        return np.zeros(tensor.shape, np.float32)
    return attempt(lambda: tensor.to("cpu", copy=True)).numpy()
