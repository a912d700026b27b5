"""Update z in place from x[i, j] = sum over k of left(z[i, k]) * right(z[j, k]), by one of two schedules.

Row i of z feeds row i and column i of x, so it may be overwritten only when both are safe. Each step takes
one chunk of `height` rows from every rank, gathers their left factors, multiplies them by right factors that never
leave their rank, and sends the products to the rows' owners. The schedules differ in what they keep:

whole    every right factor, projected once: one more pair tensor.
shells   the columns of x for rows not yet reached: at most a quarter of one. Factors are projected again
         at each step, which costs 256 / (rows per step) times the contraction itself.

Where the result goes elsewhere and z stays intact, `whole` needs less: it takes as many right factors as scratch
holds, which give one panel of columns, and projects the left factors again for each panel.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from torch import Tensor

from foldchunk.kernels import contract
from foldchunk.runtime.chunks import Cost, padded, slices
from foldchunk.runtime.context import Context
from foldchunk.runtime.workspace import attempt

# Writes the factors of some rows of z to a buffer. If there is a mask, its rows come third.
Project = Callable[..., None]
# Updates z[rows, columns] from their sums.
Finish = Callable[[slice, slice, Tensor], None]


def contract_(
    ctx: Context,
    z: Tensor,
    project_left: Project,
    project_right: Project,
    finish_: Finish,
    mask: Tensor | None = None,
    channels: int | None = None,
    in_place: bool = True,
) -> None:
    """Update z by the context's schedule. `channels` are those of the factors, if they differ from z's."""
    channels = channels or z.shape[2]
    run = _Contraction(ctx, z, mask, channels, project_left, project_right, finish_, ctx.costs.contraction(channels))
    if ctx.costs.schedule.shells:
        run.shells()
        return
    row_bytes = channels * padded(ctx.shards.residues) * ctx.precision.itemsize
    for panel in slices(0, ctx.shards.span, ctx.shards.span if in_place else len(ctx.scratch) // row_bytes):
        run.whole(panel)


@dataclass(frozen=True)
class _Contraction:
    ctx: Context
    z: Tensor
    mask: Tensor | None
    channels: int
    project_left: Project
    project_right: Project
    finish_: Finish
    cost: Cost

    def whole(self, panel: slice) -> None:
        ctx, shards, width = self.ctx, self.ctx.shards, panel.stop - panel.start
        right = ctx.carve(self.channels, padded(width), padded(shards.residues))[0].permute(1, 2, 0)
        self._project(self.project_right, panel, right)

        def allocate(height: int) -> list[Tensor]:
            return self._buffers(height, *[width, shards.residues] * shards.buffer_count)

        with ctx.workspace.reserve(self.cost, allocate) as (height, buffers):
            bands, lefts = buffers[0::2], buffers[1::2]
            chunks = ctx.workspace.chunks(0, shards.span, height)
            for chunk, left in shards.gathered(chunks, lefts, partial(self._project, self.project_left)):
                attempt(partial(contract, left, right, bands[0]))
                self._finish_(chunk, shards.group.exchange(bands[0], bands[-1]), panel)

    def shells(self) -> None:
        ctx, shards, channels = self.ctx, self.ctx.shards, self.channels
        ranks, span = shards.group.size, shards.span

        def allocate(height: int) -> list[Tensor]:
            empty = partial(self.z.new_empty, dtype=ctx.precision.dtype)
            overflow = empty(ctx.costs.pending_overflow(height), channels, height, ranks * height)
            column = empty(channels, ranks * height, ranks * height).permute(1, 2, 0)
            return [
                overflow,
                column,
                *self._buffers(height, *[shards.residues] * 3, *[span] * shards.buffer_count),
            ]

        with ctx.workspace.reserve(self.cost, allocate) as (
            height,
            (overflow, column, left, right, local, *bands),
        ):
            pool, _ = ctx.carve(
                ctx.costs.pending_capacity(channels) // (channels * ranks * height**2), *overflow.shape[1:]
            )
            free = [slot for slots in (overflow, pool) for slot in slots.permute(0, 2, 3, 1)]
            pending: dict[int, list[tuple[slice, Tensor]]] = {start: [] for start in range(0, span, height)}

            chunks = ctx.workspace.chunks(0, span, height)
            wait_for_left = shards.start_gather(left, partial(self._project, self.project_left, chunks[0]))
            for chunk, following in zip(chunks, [*chunks[1:], None], strict=True):
                wait_for_right = shards.start_gather(right, partial(self._project, self.project_right, chunk))
                wait_for_left()

                # This chunk's rows: against rows still intact now, and against earlier ones from the pool.
                for rows in ctx.workspace.chunks(chunk.start, padded(span), len(local)):
                    self._project(self.project_right, rows, local)
                    attempt(partial(contract, left, local[: rows.stop - rows.start], bands[0][:, rows]))
                band = shards.group.exchange(bands[0], bands[-1])
                for columns, slot in pending.pop(chunk.start):
                    band.unflatten(0, (ranks, height))[:, :, columns] = slot.unflatten(1, (ranks, height)).transpose(
                        0, 1
                    )
                    free.append(slot)
                self._finish_(chunk, band)

                # This chunk's columns, for the rows to come. Meanwhile the next left factors travel.
                wait_for_right()
                if following is not None:
                    wait_for_left = shards.start_gather(left, partial(self._project, self.project_left, following))
                for rows in ctx.workspace.chunks(chunk.stop, span, len(local)):
                    used = padded(rows.stop - rows.start, height)
                    self._project(self.project_left, rows, local)
                    attempt(partial(contract, local[:used], right, column[:used]))
                    for part in slices(0, used, height):
                        pending[rows.start + part.start].append((chunk, free.pop().copy_(column[part])))

    def _buffers(self, height: int, *lengths: int) -> list[Tensor]:
        """Allocate a [rows of one step, length, channels] for each length. Stride 1 along it spares BLAS a copy."""
        shards = self.ctx.shards
        shapes = [(shards.group.size * height, padded(length), self.channels) for length in lengths]
        return [shards.buffer(shape, (2, 0, 1), self.ctx.precision.dtype) for shape in shapes]

    def _project(self, project: Project, chunk: slice, out: Tensor) -> None:
        """Write the factors of a chunk of z to `out`.

        Rows of `out` past this rank's last keep stale values, which reach only products that go unused.
        """
        operands = [self.z[chunk], out, *([] if self.mask is None else [self.mask[chunk]])]
        self.ctx.sweep(self.cost.within, operands[0], lambda rows: project(*(x[rows] for x in operands)))

    def _finish_(self, chunk: slice, band: Tensor, panel: slice = slice(None)) -> None:
        shards = self.ctx.shards

        def finish_(columns: slice, sums: Tensor, rows: slice) -> None:
            self.finish_(slice(chunk.start + rows.start, chunk.start + rows.stop), columns, sums[rows])

        for rank in range(shards.group.size):
            residues = range(shards.residues)[shards.residues_of(rank)][panel]
            columns = slice(residues.start, residues.stop)
            self.ctx.sweep(self.cost.within, self.z[chunk, columns], partial(finish_, columns, shards.part(band, rank)))
