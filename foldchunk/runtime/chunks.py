"""Decide how many rows a chunk holds within a budget. The planner and the running model both ask here."""

from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass


def ceil_div(value: int, divisor: int) -> int:
    return -(-value // divisor)


def padded(value: int, multiple: int = 16) -> int:
    """Round a value up to a multiple. Tensor cores and 16-byte loads want multiples of 16."""
    return ceil_div(value, multiple) * multiple


def slices(start: int, stop: int, size: int) -> list[slice]:
    return [slice(first, min(first + size, stop)) for first in range(start, stop, size)]


@dataclass(slots=True)  # Not frozen, which is slower to make: each block makes about twenty.
class Cost:
    """A cost describes the workspace of one loop over chunks of rows."""

    size: Callable[[int], int]  # bytes held by a chunk of that many rows
    length: int  # rows in the loop
    preferred: int  # larger chunks are no faster
    multiple: int = 1  # chunks are multiples of this
    inner: "Cost | None" = None  # a loop inside each chunk, which gets the memory that the chunk leaves

    @property
    def within(self) -> "Cost":
        assert self.inner is not None
        return self.inner

    def rows(self, budget: int) -> int:
        """Return the rows of the largest useful chunk within `budget`, or of the smallest chunk if none fits."""
        # The planner asks for the two ends thousands of times.
        if budget <= 0 < self.size(self.multiple):
            return self.multiple
        most = padded(max(1, min(self.preferred, self.length)), self.multiple)
        if self._needed(largest := self._balanced(most)) <= budget:
            return largest
        choices = range(self.multiple, most, self.multiple)
        fitting = bisect_right(choices, budget, key=lambda rows: self._needed(self._balanced(rows)))
        return self._balanced(max(fitting, 1) * self.multiple)

    def peak(self, budget: int) -> int:
        rows = self.rows(budget)
        held = self.size(rows)
        if self.inner is None:
            return held
        return held + self.inner.size(min(self.inner.rows(budget - held), rows))

    def _balanced(self, rows: int) -> int:
        """Return the size that makes as many chunks as `rows` would, but even ones."""
        length = max(self.length, 1)
        return padded(ceil_div(length, ceil_div(length, rows)), self.multiple)

    def _needed(self, rows: int) -> int:
        if self.inner is None:
            return self.size(rows)
        # Leave the inner loop enough for about eight steps, so that it never crawls row by row.
        return self.size(rows) + self.inner.size(min(self.inner.preferred, ceil_div(rows, 8)))
