"""Check a plug-in on the awkward cases that a kernel must get right before its time is of interest."""

import logging
import mmap
import sys
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from foldchunk.bench.kernel_trials import samples_of, with_rows, work_on
from foldchunk.bench.whole_multiplication import UPDATE, UpdateSample
from foldchunk.kernels.samples import Sample, make_sample, relative_error, tolerance
from foldchunk.planning.trace import tensors_in
from foldchunk.runtime.workspace import is_out_of_memory

log = logging.getLogger(__name__)

DECLINED = "it declines every case"
_KERNELS_IN_A_LAYER = 3  # Each may add its own error.
# The stride itself fits 32 bits, or Triton would widen the arithmetic unasked. The third row's offset does not.
_FAR_STRIDE = 2**30
_MAP_NORESERVE = 0x4000 if sys.platform == "linux" else 0


def first_fault(kernel: str, function: Callable[..., Any], device: torch.device, dtype: torch.dtype) -> str | None:
    """Return what a plug-in's function of this name gets wrong, if anything. It may decline a case, but not all."""
    if kernel == UPDATE:
        cases, limit = _update_cases(device, dtype), _KERNELS_IN_A_LAYER * tolerance(dtype)
        function = partial(_called_by_keyword, function)
    else:
        cases = ((f"{name} with {case}", x) for name in samples_of(kernel) for case, x in _cases(name, device, dtype))
        limit = tolerance(dtype)
    accepted = False
    for case, sample in cases:
        try:
            fault = _fault(sample, function, limit)
        except NotImplementedError:
            continue
        except Exception as error:  # noqa: BLE001  The author's code and its compiler may raise anything.
            fault = f"it raised {type(error).__name__}: {str(error).strip()[-500:]}"
        if fault:
            return f"on {case}, {fault}"
        accepted = True
    return None if accepted else DECLINED


def _called_by_keyword(function: Callable[..., Tensor], x: Tensor, keywords: dict[str, Any]) -> Tensor:
    return function(x, **keywords)


def _fault(sample: Sample, function: Callable[..., Any], limit: float) -> str | None:
    exact, work = sample.exact(), work_on(sample, function)
    inputs = list(tensors_in([arg for index, arg in enumerate(sample.args) if index != sample.written]))
    originals = [tensor.clone() for tensor in inputs]
    result = work.result(work.run())
    if not isinstance(result, Tensor) or result.shape != exact.shape:
        return f"it must give a tensor of shape {tuple(exact.shape)}"
    if not (error := relative_error(result, exact)) <= limit:
        return f"it differs from fp64 by {error:.1e} of the largest value, and {limit:.1e} is allowed"
    return None if all(map(torch.equal, inputs, originals)) else "it changed an argument that it should only read"


def _cases(name: str, device: torch.device, dtype: torch.dtype) -> Iterator[tuple[str, Sample]]:
    def sample(rows: int = 3, length: int = 37) -> Sample:
        return make_sample(name, rows, length, dtype, device)

    # In a sample with a mask, the first row has every key masked.
    masked = " (one fully masked)" if any(x.dtype == torch.bool for x in tensors_in(sample().args)) else ""
    for rows, length in (3, 37), (2, 150), (1, 1):
        yield f"ragged sizes, {rows} rows{masked} of {length}", sample(rows, length)
    yield "strided views, as for the ending node", with_rows(sample(), _stored_transposed)
    if spread := _spreader(name, dtype, device):
        yield "far offsets, past 2**31 elements", with_rows(sample(), spread)


def _update_cases(device: torch.device, dtype: torch.dtype) -> Iterator[tuple[str, Sample]]:
    sample = partial(UpdateSample.drawn, like=torch.empty(0, dtype=dtype, device=device))
    for direction in "outgoing", "incoming":
        yield f"{direction} edges with a mask (one row fully masked), 2 of 19", sample((2, 19, 128), direction, True)
        yield f"{direction} edges with 64 channels, 1 of 5", sample((1, 5, 64), direction, False)
    for length in 67, 1:
        yield f"ragged sizes, 1 of {length}", sample((1, length, 128), "outgoing", False)
    small = sample((1, 3, 128), "outgoing", False)
    yield "a strided view", small.rearranged(_stored_transposed)
    if spread := _spreader(UPDATE, dtype, device):
        yield "far offsets, past 2**31 elements", small.rearranged(spread)


def _stored_transposed(x: Tensor) -> Tensor:
    return x.transpose(0, 1).contiguous().transpose(0, 1) if x.dim() > 2 and x.stride(-1) == 1 else x


def _spreader(name: str, dtype: torch.dtype, device: torch.device) -> Callable[[Tensor], Tensor] | None:
    """Return a function that lays three rows 2**30 elements apart, or None if there is too little memory."""
    start, room = 2 * _FAR_STRIDE, 2**20  # An offset that wraps still lands in the buffer, and reads zeros.
    elements = start + 2 * _FAR_STRIDE + room
    try:
        if device.type == "cuda":
            buffer = torch.zeros(elements, dtype=dtype, device=device)
        else:  # Only the pages that are touched take memory.
            flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
            buffer = torch.frombuffer(mmap.mmap(-1, elements * dtype.itemsize, flags=flags), dtype=dtype)
    except (RuntimeError, OSError) as error:
        if isinstance(error, RuntimeError) and not is_out_of_memory(error):
            raise
        log.warning("%s was not checked with far offsets: there is too little memory.", name)
        return None
    offsets = iter(range(start, start + room, room // 8))

    def spread(x: Tensor) -> Tensor:
        if x.dtype != dtype:
            return x
        return buffer.as_strided(x.shape, (_FAR_STRIDE, *torch.empty_like(x[0]).stride()), next(offsets)).copy_(x)

    return spread
