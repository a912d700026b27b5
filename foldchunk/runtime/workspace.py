"""Run work in chunks that fit the memory there is, and recover when one does not.

The rule that makes recovery exact: a step writes to lasting tensors only after its last allocation. A step
that runs out of memory has then changed nothing, and is repeated with fewer rows.
"""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import torch
from torch import Tensor

from foldchunk.base.errors import DoesNotFitError
from foldchunk.runtime.chunks import Cost, slices
from foldchunk.runtime.group import Group

T = TypeVar("T")
log = logging.getLogger(__name__)

_RETRIES = 3
_FAILED: Any = object()
# Libraries that allocate outside PyTorch's allocator report it as a plain RuntimeError.
_OUT_OF_MEMORY_TEXTS = (
    "out of memory",
    "can't allocate memory",
    "CUBLAS_STATUS_ALLOC_FAILED",
    "CUBLAS_STATUS_NOT_INITIALIZED",
)


def is_out_of_memory(error: BaseException) -> bool:
    if not isinstance(error, RuntimeError):
        return False
    text = str(error)
    # To word its message the allocator asks NVML who holds the memory, and asserts on the refusal of a MIG slice.
    nvml_refused = "NVML_SUCCESS ==" in text and "CUDACachingAllocator" in text
    return (
        isinstance(error, torch.OutOfMemoryError) or nvml_refused or any(sign in text for sign in _OUT_OF_MEMORY_TEXTS)
    )


class _AttemptFailedError(DoesNotFitError):
    """`attempt` ran out of memory. Inside a step, such as an upload of its rows, a smaller step may yet fit."""


def _try(work: Callable[[], T]) -> T:
    try:
        return work()
    except _AttemptFailedError:
        pass
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
    # Only here, outside the handler, has the traceback let go of the step's tensors.
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
    return _FAILED


def _does_not_fit(kind: type[DoesNotFitError] = DoesNotFitError) -> DoesNotFitError:
    return kind(
        "Out of memory even at the smallest chunk size. If another process shares the GPU, stop it or "
        "pass a lower --memory-limit; the same command then resumes from the last checkpoint."
    )


def attempt(work: Callable[[], T]) -> T:
    """Run work that cannot be split, again if memory was briefly short."""
    for _ in range(_RETRIES):
        if (result := _try(work)) is not _FAILED:
            return result
    raise _does_not_fit(_AttemptFailedError)


@dataclass
class Workspace:
    planned: int  # bytes
    group: Group
    free_bytes: Callable[[], int]
    fixed_rows: int | None = None  # one chunk size throughout, for bitwise repeatable runs
    abridged: bool = False  # for memory traces: later chunks of a loop allocate what the first two did
    recoveries: int = 0

    def __post_init__(self) -> None:
        self.budget = self.planned

    def refresh(self) -> None:
        """Follow the least free memory of any rank. Every rank must call this at the same point."""
        self.budget = self.group.minimum(min(self.planned, self.free_bytes()))

    def rows(self, cost: Cost) -> int:
        return max(1, min(self.fixed_rows, cost.length)) if self.fixed_rows else cost.rows(self.budget)

    def chunks(self, start: int, stop: int, size: int) -> list[slice]:
        return slices(start, min(stop, start + 2 * size) if self.abridged else stop, size)

    def sweep(self, cost: Cost, rows: Tensor, step: Callable[[slice], object]) -> None:
        """Call `step` once for each chunk of the first dimension of `rows`. It must not communicate."""
        size, start, failures = self.rows(cost), 0, 0
        stop = rows.shape[0] if rows.numel() else 0
        if self.abridged:
            stop = min(stop, 2 * size)
        while start < stop:
            chunk = slice(start, min(start + size, stop))
            if _try(partial(step, chunk)) is not _FAILED:
                start, failures = chunk.stop, 0
                self.group.steps += 1
                continue
            failures += size == 1
            if failures == _RETRIES:
                raise _does_not_fit()
            size = self._halved(chunk.stop - start)

    @contextmanager
    def reserve(self, cost: Cost, allocate: Callable[[int], list[Tensor]]) -> Iterator[tuple[int, list[Tensor]]]:
        """Yield a chunk size that every rank could allocate, and its buffers, for a loop that communicates."""
        size, failures = self.rows(cost), 0
        while True:
            buffers = _try(partial(allocate, size))
            failed_here = buffers is _FAILED
            if not self.group.maximum(failed_here):
                break
            buffers = []
            failures += size == 1 and failed_here
            if failures == _RETRIES:
                raise _does_not_fit()
            size = self._halved(size, cost.multiple)
        self.budget -= cost.size(size)
        try:
            yield size, buffers
        finally:
            self.budget += cost.size(size)

    def _halved(self, rows: int, multiple: int = 1) -> int:
        smaller = rows // 2 // multiple * multiple or max(1, rows // 2)
        log.log(
            logging.DEBUG if self.recoveries else logging.WARNING,
            "Out of memory; continuing in chunks of %d rows.",
            smaller,
        )
        self.recoveries += 1
        return smaller
