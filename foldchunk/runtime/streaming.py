"""Bring a large result from every rank to rank 0, a chunk of rows at a time. It has no other way out."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from foldchunk.runtime.chunks import Cost
from foldchunk.runtime.context import Context, download
from foldchunk.runtime.shards import Shards

# Called on rank 0 only, in no particular order, with the number of a row and the rows from there on.
Sink = Callable[[int, np.ndarray], None]
# From some of this rank's rows, and their values in fp32, to those rows of the result.
Head = Callable[[slice, Tensor], Tensor | None]


def stream_rows(
    ctx: Context,
    cost: Cost,
    source: Tensor,
    head: Head,
    sink: Sink | None = None,
    row_shape: tuple[int, ...] = (),
    symmetric: bool = False,
) -> None:
    """Run `head` over `source`, this rank's rows of a tensor. All ranks give a sink, or none does.

    With `symmetric`, the head sees the sum of each pair and its mirror image, z[i, j] + z[j, i].
    """
    shards, ranks = ctx.shards, ctx.group.size

    def allocate(rows: int) -> list[Tensor]:
        result = source.new_empty(ranks * rows if sink else 0, *row_shape, dtype=torch.float32)
        exchanged = rows if symmetric and ranks > 1 else 0
        return [result, *(source.new_empty(ranks, shards.span, exchanged, source.shape[-1]) for _ in range(2))]

    def run(chunk: slice, result: Tensor, boxes: list[Tensor]) -> None:
        mirror = _mirror_images(shards, source, chunk, *boxes) if symmetric else None

        def step(rows: slice) -> None:
            own = slice(chunk.start + rows.start, chunk.start + rows.stop)
            values = head(own, source[own].float() if mirror is None else _sum(source[own], mirror[rows]))
            if sink and values is not None:
                shards.part(result)[rows] = values

        ctx.sweep(cost.within, source[chunk], step)

    with ctx.workspace.reserve(cost, allocate) as (size, (result, *boxes)):
        for chunk in ctx.workspace.chunks(0, shards.span, size):
            run(chunk, result, boxes)
            if sink:
                _send_to_sink(shards, chunk, result, sink)


def _sum(pairs: Tensor, mirror: Tensor) -> Tensor:
    return pairs.to(torch.float32, copy=True).add_(mirror)


def _mirror_images(shards: Shards, z: Tensor, chunk: slice, outbox: Tensor, inbox: Tensor) -> Tensor:
    """Return this rank's rows `chunk` of the transposed pair tensor. Each rank sends every other its columns."""
    if shards.group.size == 1:
        return z.transpose(0, 1)[chunk]
    for rank, box in enumerate(outbox):
        columns = z[:, shards.residues_of(rank)][:, chunk]
        box[: len(columns), : columns.shape[1]] = columns
    return shards.group.exchange(outbox, inbox).flatten(0, 1)[: shards.residues].transpose(0, 1)


def _send_to_sink(shards: Shards, chunk: slice, result: Tensor, sink: Sink) -> None:
    shards.group.gather_(result)
    for rank in range(shards.group.size if shards.group.rank == 0 else 0):
        if rows := range(shards.residues)[shards.residues_of(rank)][chunk]:
            values = download(shards.part(result, rank)[: len(rows)])
            with shards.group.excused():
                sink(rows.start, values)
