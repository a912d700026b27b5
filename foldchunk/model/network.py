"""Run one pass of the network (Algorithm 2), as a list of segments between which a run can stop and resume."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from ml_collections import FrozenConfigDict
from torch import Tensor

from foldchunk.model.atoms import IdealGeometry, ideal_geometry
from foldchunk.model.dropout import NO_DROPOUT, Dropout
from foldchunk.model.embedding import Sequence, embed_centres_, embed_msa_, embed_pair_
from foldchunk.model.evoformer import evoformer_block_
from foldchunk.model.initial_guess import NOWHERE
from foldchunk.model.msa import MsaState
from foldchunk.model.parameters import Parameters
from foldchunk.model.structure import distance_change, predict_structure
from foldchunk.model.template_features import TemplateFeatures
from foldchunk.model.templates import add_templates_, embed_template_rows_
from foldchunk.protein.features import Residues
from foldchunk.protein.residues import ATOM_NAMES
from foldchunk.runtime.context import Context
from foldchunk.runtime.group import Wait
from foldchunk.runtime.sampling import MsaSample
from foldchunk.runtime.sizes import EXTRA, MSA, PAIR, SINGLE
from foldchunk.runtime.workspace import attempt

_TEMPLATE_SEGMENT, _STRUCTURE_SEGMENT = "the template stack", "the structure module"


class _GivenUpError(Exception):
    """A segment has ended early, on every rank."""


@dataclass(frozen=True)
class Segment:
    """A segment is one block of a stack, or a stage that has no blocks to stop between."""

    name: str
    run: Callable[[MsaSample], None]
    msa: Tensor | None = None  # the MSA that is alive once the segment has run


class Network:
    """A network holds one prediction's tensors. The two MSAs share the front of scratch, since they never coexist."""

    def __init__(
        self,
        ctx: Context,
        weights: Parameters,
        config: FrozenConfigDict,
        residues: Residues,
        templates: TemplateFeatures,
        initial_positions: np.ndarray | None = None,
    ) -> None:
        self.ctx, self.weights, self.config, self.residues = ctx, weights, config, residues
        self.templates = replace(templates, distinct=tuple(template.uploaded(ctx) for template in templates.distinct))
        self.group, self.own = ctx.group, ctx.shards.own
        shards, shape = ctx.shards, ctx.costs.shape

        def zeros(*size: int, dtype: torch.dtype = torch.float32) -> Tensor:
            return attempt(lambda: torch.zeros(size, dtype=dtype, device=ctx.device))

        self.pair = zeros(shards.count, shards.residues, PAIR, dtype=ctx.precision.dtype)
        self.first_row = zeros(shards.count, MSA)
        self.single = zeros(shards.gathered_length, SINGLE)
        self._padded_positions = zeros(shards.gathered_length, len(ATOM_NAMES), 3)
        self.positions = self._padded_positions[: shards.residues]
        self.distance_change = float("inf")
        self._initial_positions, self._dropout = initial_positions, NO_DROPOUT
        self._open_check: Wait | None = None
        self._stop_requested: Callable[[], bool] = lambda: False

        self._sequence = Sequence.upload(ctx, residues)
        self._ideal = IdealGeometry(*map(ctx.upload, vars(ideal_geometry()).values()))
        template_mask = ctx.upload(templates.row_mask)
        extra, self._beside_extra = ctx.carve(shape.extra_rows, shards.count, EXTRA)
        main, self._beside_main = ctx.carve(shape.centres + len(template_mask), shards.count, MSA)
        self._extra, self._main = MsaState(extra, template_mask[:0]), MsaState(main, template_mask)

    def segments(self) -> list[Segment]:
        def stack(name: str, ctx: Context, msa: MsaState, extra: bool) -> list[Segment]:
            def run(index: int, sample: MsaSample) -> None:
                evoformer_block_(
                    ctx,
                    msa,
                    self.pair,
                    blocks[index],
                    multimer=self.config.multimer,
                    extra=extra,
                    last=index == len(blocks) - 1 and not ctx.workspace.abridged,
                    dropout=self._dropout.in_block(name, index),
                )

            blocks = self.weights.extra_blocks if extra else self.weights.blocks
            count = 1 if ctx.workspace.abridged else len(blocks)
            return [Segment(f"{name} block {i + 1} of {count}", partial(run, i), msa.values) for i in range(count)]

        return [
            Segment("the pair embedding", self._embed_pair),
            *([Segment(_TEMPLATE_SEGMENT, self._add_templates)] if self.templates.distinct else []),
            Segment("the extra MSA embedding", self._embed_extra, self._extra.values),
            *stack("extra MSA", self._beside_extra, self._extra, extra=True),
            Segment("the MSA embedding", self._embed_main, self._main.values),
            *stack("Evoformer", self._beside_main, self._main, extra=False),
            Segment(_STRUCTURE_SEGMENT, self._predict_structure),
        ]

    def start_pass(self, seed: int, pass_index: int) -> None:
        """Set the pass's dropout and any initial guess. Call it before every pass's segments, a resumed one's too."""
        if self.config.use_dropout:
            self._dropout = Dropout(self.config.dropout_rates, seed, pass_index)
        if pass_index == 0 and self._initial_positions is not None:
            self.positions.copy_(torch.from_numpy(self._initial_positions))

    def run(self, segment: Segment, sample: MsaSample, stop_requested: Callable[[], bool] = lambda: False) -> bool:
        """Run a segment. Return False if a rank asked to stop between its blocks: it has then changed nothing."""
        self.ctx.workspace.refresh()
        self._stop_requested = stop_requested
        try:
            segment.run(sample)
        except _GivenUpError:
            return False
        self._check(segment.name, self.pair, self.positions if segment.msa is None else segment.msa)
        if segment.name == _STRUCTURE_SEGMENT:
            self._finish_check()
        return True

    def state_after(self, segment: Segment) -> dict[str, Tensor]:
        """Return all that later segments read, as views whose first dimension is this rank's residues.

        It holds no NaN. To be sure of that after running a segment, every rank must call this.
        """
        self._finish_check()
        state = {
            "pair": self.pair,
            "first_row": self.first_row,
            "positions": self.positions[self.own],
        }
        return state if segment.msa is None else {**state, "msa": segment.msa.transpose(0, 1)}

    def restored(self) -> None:
        """Gather the positions. Call this once every rank has filled its state from a checkpoint."""
        self.group.gather_(self._padded_positions)

    def single_representation(self) -> Tensor:
        """Return the single representation of this rank's residues, from the first MSA row of the latest pass."""
        return self.weights.structure.single(self.first_row)

    def _check(self, segment: str, *tensors: Tensor) -> None:
        """Look for NaNs, but wait only for the check before this one, so that the device never runs out of work."""
        check = self.ctx.start_finite_check(segment, *tensors)
        self._finish_check()
        self._open_check = check

    def _finish_check(self) -> None:
        check, self._open_check = self._open_check, None
        if check is not None:
            check()

    def _embed_pair(self, sample: MsaSample) -> None:
        embed_pair_(self.ctx, self.pair, self._sequence, self.positions, self.weights.embedding, self.config)

    def _add_templates(self, sample: MsaSample) -> None:
        def give_up(current: Tensor) -> bool:
            self._check(_TEMPLATE_SEGMENT, current)
            return bool(self.group.maximum(self._stop_requested()))

        asym_id, templates, weights = self._sequence.asym_id, self.templates.distinct, self.weights.templates
        assert weights is not None
        if not add_templates_(self.ctx, self.pair, asym_id, templates, weights, self.config, self._dropout, give_up):
            raise _GivenUpError

    def _embed_extra(self, sample: MsaSample) -> None:
        embed_msa_(self.ctx, self._extra.values, sample.extra, self.weights.embedding.extra_msa)

    def _embed_main(self, sample: MsaSample) -> None:
        centres, from_templates = self._main.values.tensor_split([self._main.sequences])
        embedding = self.weights.embedding
        embed_centres_(self._beside_main, centres, sample.centres, self._sequence, self.first_row, embedding)
        if self.weights.templates is not None:
            embed_template_rows_(self.ctx, from_templates, self.templates, self.weights.templates)

    def _predict_structure(self, sample: MsaSample) -> None:
        ctx = self.ctx
        self.first_row.copy_(self._main.values[0])
        self.single[ctx.shards.own] = attempt(self.single_representation)
        ctx.group.gather_(self.single)
        positions = predict_structure(
            ctx,
            self.single,
            self.pair,
            self._sequence.aatype,
            self.weights.structure,
            self._ideal,
            self.config,
        )
        if self._initial_positions is not None:  # What a guess lacks counts from the origin, as with no guess.
            attempt(lambda: self.positions.masked_fill_(self.positions == NOWHERE, 0))
        self.distance_change = distance_change(ctx, self.positions, positions)
        self.positions.copy_(positions)
