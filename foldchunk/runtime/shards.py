"""Say which residues each rank owns, and move rows between ranks in three ways.

Rank p owns residues [p * span, (p + 1) * span): those rows of the pair tensor and those columns of the MSA.
The last ranks may own fewer, or none. So `span` rows gathered from every rank are the whole, then padding.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from foldchunk.runtime.chunks import Cost, ceil_div
from foldchunk.runtime.group import Group, Wait
from foldchunk.runtime.workspace import Workspace


@dataclass(frozen=True)
class Shards:
    group: Group
    residues: int

    @property
    def split(self) -> bool:
        """Return whether other ranks own some of the residues."""
        return self.group.size > 1

    @property
    def span(self) -> int:
        return ceil_div(self.residues, self.group.size)

    def residues_of(self, rank: int) -> slice:
        return slice(min(rank * self.span, self.residues), min((rank + 1) * self.span, self.residues))

    @property
    def own(self) -> slice:
        return self.residues_of(self.group.rank)

    @property
    def count(self) -> int:
        return self.own.stop - self.own.start

    @property
    def gathered_length(self) -> int:
        return self.span * self.group.size

    @property
    def buffer_count(self) -> int:
        """Return how many buffers a gathering loop needs. Two let one be gathered while the other is used."""
        return min(2, self.group.size)

    def part(self, buffer: Tensor, rank: int | None = None) -> Tensor:
        """Return one rank's share of a buffer's first dimension; by default this rank's."""
        return buffer.chunk(self.group.size)[self.group.rank if rank is None else rank] if self.split else buffer

    def buffer(self, shape: Sequence[int], order: Sequence[int], dtype: torch.dtype) -> Tensor:
        """Allocate memory in `order`, outermost first, but with dimension 0 first if it must be split among ranks."""
        if self.split:
            order = [0, *(dim for dim in order if dim)]
        return torch.empty_permuted(shape, list(order), dtype=dtype, device=self.group.device)

    def gather_each_(self, buffers: Tensor) -> None:
        """Fill the other ranks' parts of each of a stack of buffers."""
        for buffer in buffers if self.split else ():
            self.group.gather_(buffer)

    def start_gather(self, buffer: Tensor, fill: Callable[[Tensor], object]) -> Wait:
        fill(self.part(buffer))
        return self.group.start_gather_(buffer)

    def gathered(
        self, chunks: Sequence[slice], buffers: Sequence[Tensor], fill: Callable[[slice, Tensor], object]
    ) -> Iterator[tuple[slice, Tensor]]:
        """Yield each chunk with a buffer in which every rank has filled its part. The next travels meanwhile."""
        waits: list[Wait] = []
        for index, chunk in enumerate(chunks):
            for ahead in range(index + len(waits), min(index + len(buffers), len(chunks))):
                waits.append(self.start_gather(buffers[ahead % len(buffers)], partial(fill, chunks[ahead])))
            waits.pop(0)()
            yield chunk, buffers[index % len(buffers)]

    @contextmanager
    def transposed(self, z: Tensor, workspace: Workspace, cost: Cost) -> Iterator[Tensor]:
        """Yield this rank's rows of the transposed pair tensor: on one rank a view, or else z itself, rearranged."""
        if not self.split:
            yield z.transpose(0, 1)
        else:
            self._transpose_(z, workspace, cost)
            yield z
            self._transpose_(z, workspace, cost)

    def _transpose_(self, z: Tensor, workspace: Workspace, cost: Cost) -> None:
        """Transpose z in place. Two ranks swap mirror-image strips: the lower's rows for the higher's columns."""
        rank, ranks = self.group.rank, self.group.size

        def allocate(rows: int) -> list[Tensor]:
            return [z.new_empty(ranks, rows, self.span, z.shape[2]) for _ in range(2)]

        def corner(box: Tensor, like: Tensor) -> Tensor:
            return box[: like.shape[0], : like.shape[1]]

        squares = [z[:, self.residues_of(other)] for other in range(ranks)]
        with workspace.reserve(cost, allocate) as (rows, (outbox, inbox)):
            for strip in workspace.chunks(0, self.span, rows):
                parts = [
                    square[strip] if other > rank else square.transpose(0, 1)[strip]
                    for other, square in enumerate(squares)
                ]
                # A rank swaps within its own square too, where earlier strips are already done.
                parts[rank], mirror = squares[rank][strip, strip.start :], parts[rank][:, strip.start :]
                for box, part in zip(outbox, parts, strict=True):
                    corner(box, part).copy_(part)
                self.group.exchange(outbox, inbox)
                parts[rank].copy_(corner(outbox[rank], mirror).copy_(mirror))
                parts[rank] = mirror
                for box, part in zip(inbox, parts, strict=True):
                    part.copy_(corner(box, part))
