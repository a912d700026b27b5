"""Run the template stack. Templates run one at a time, and each is merged into a running summary.

Every template reads z, and z is needed again at the end, so three tensors are alive: z, and two of half its
width. When z is parked, those two live in the halves of its own memory.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from math import log

import torch
import torch.nn.functional as F
from ml_collections import FrozenConfigDict
from torch import Tensor

from foldchunk.model.dropout import NO_DROPOUT, Dropout
from foldchunk.model.evoformer import pair_block_
from foldchunk.model.geometry import Frames, distance_bins, unit
from foldchunk.model.layers import perceptron, projected, split_heads
from foldchunk.model.parameters import TemplateInput, TemplateStack
from foldchunk.model.template_features import TemplateFeatures, TemplateGeometry
from foldchunk.protein.features import MAX_TEMPLATES
from foldchunk.runtime.context import Context
from foldchunk.runtime.parking import ReadRows, parked
from foldchunk.runtime.sizes import TRIANGLE_HEADS


@dataclass(frozen=True)
class _Buffers:
    read_pair: ReadRows
    current: Tensor
    summary: Tensor
    log_weight: Tensor  # monomer: the logarithm of the softmax's denominator so far


@contextmanager
def _buffers(ctx: Context, z: Tensor, runs: int, weights: TemplateStack) -> Iterator[tuple[Context, _Buffers]]:
    rows, width = z.shape[:2], len(weights.input.bias)
    heads = TRIANGLE_HEADS if runs > 1 and weights.pointwise else 0
    log_weight, ctx = ctx.carve(*rows, heads, dtype=torch.float32)
    if ctx.costs.schedule.parked:
        with parked(z, ctx.parking_folder, ctx.group) as read_pair:
            yield ctx, _Buffers(read_pair, z[..., :width], z[..., width:], log_weight)
    else:
        current, ctx = ctx.carve(*rows, width)
        summary, ctx = ctx.carve(*rows, width if runs > 1 else 0)
        yield ctx, _Buffers(z.__getitem__, current, summary, log_weight)


def add_templates_(
    ctx: Context,
    z: Tensor,
    asym_id: Tensor,
    templates: tuple[TemplateGeometry, ...],
    weights: TemplateStack,
    config: FrozenConfigDict,
    dropout: Dropout = NO_DROPOUT,
    give_up: Callable[[Tensor], bool] = lambda current: False,
) -> bool:
    """Add the templates to z (Algorithm 2, lines 9 to 13).

    If `give_up` says so between two blocks, leave z as it was and return False.
    """
    cost = ctx.costs.template_embedding()
    with _buffers(ctx, z, len(templates), weights) as (ctx, buffers):
        for index, template in enumerate(templates):
            ctx.sweep(cost, z, partial(_embed_, ctx, buffers, template, asym_id, weights.input, config))
            for number, block in enumerate(weights.blocks):
                if (index or number) and give_up(buffers.current):
                    ctx.sweep(cost, z, lambda rows: z[rows].copy_(buffers.read_pair(rows)))
                    return False
                masks = dropout.in_block("template", number, index)
                pair_block_(ctx, buffers.current, block, masks, attention_first=not config.multimer)
            first, last = index == 0, index == len(templates) - 1
            ctx.sweep(cost, z, partial(_merge_, ctx, z, buffers, weights, template.copies, first, last))
    return True


def _embed_(
    ctx: Context,
    buffers: _Buffers,
    template: TemplateGeometry,
    asym_id: Tensor,
    weights: TemplateInput,
    config: FrozenConfigDict,
    local: slice,
) -> None:
    """Write the stack's input for some rows. Geometry between chains is hidden, unless one file shows them together."""
    first, bins = ctx.shards.own.start, config.template_distances
    rows = slice(first + local.start, first + local.stop)
    body = asym_id if template.body is None else template.body
    visible = body[rows, None] == body
    has_beta = template.has_beta[rows, None] & template.has_beta & visible
    has_backbone = (template.has_backbone[rows, None] & template.has_backbone & visible)[..., None]

    distance = distance_bins(template.beta[rows], template.beta, bins.first, bins.last, bins.bins)
    pair = F.embedding(distance.masked_fill_(~has_beta, 0) if config.multimer else distance, weights.distance)
    pair += F.embedding(template.aatype, weights.column_type)
    pair += F.embedding(template.aatype[rows, None], weights.row_type)
    pair.addcmul_(has_beta[..., None].float(), weights.beta_mask)
    pair.addcmul_(has_backbone.float(), weights.backbone_mask)
    if weights.pair is not None and weights.direction is not None:
        frames = Frames(template.rotation, template.origin).at(rows, None)
        pair += (unit(frames.to_local(template.origin)) * has_backbone) @ weights.direction
        pair += projected(ctx, buffers.read_pair(local), weights.pair)
    else:
        pair *= has_backbone
    buffers.current[local] = pair.add_(weights.bias)


def _merge_(
    ctx: Context,
    z: Tensor,
    buffers: _Buffers,
    weights: TemplateStack,
    copies: int,
    first: bool,
    last: bool,
    rows: slice,
) -> None:
    """Merge the current template into the summary; after the last one, add the result to z."""
    summary = ctx.kernels.layer_norm(buffers.current[rows], weights.norm)
    log_weight = None
    if weights.pointwise is None:
        summary *= copies / MAX_TEMPLATES
        if not first:
            summary += buffers.summary[rows]
        if last:
            summary.relu_()
    else:
        # Algorithm 17, as an online softmax over templates.
        key, value = split_heads(weights.pointwise.key_value(summary), 2, TRIANGLE_HEADS)
        del summary
        (query,) = split_heads(weights.pointwise.query(buffers.read_pair(rows).float()), 1, TRIANGLE_HEADS)
        log_weight = query.mul_(key).sum(-1).add_(log(copies))
        if not first:
            share = torch.sigmoid(buffers.log_weight[rows] - log_weight)[..., None]
            value.lerp_(query.copy_(buffers.summary[rows].unflatten(-1, (TRIANGLE_HEADS, -1))), share)
            log_weight = torch.logaddexp(log_weight, buffers.log_weight[rows])
        summary = value.flatten(2)
        del query, key, value

    if last:
        summary = weights.output(summary)
        z[rows] = summary.add_(buffers.read_pair(rows))
    else:
        buffers.summary[rows] = summary
        if log_weight is not None:
            buffers.log_weight[rows] = log_weight


def embed_template_rows_(ctx: Context, m: Tensor, features: TemplateFeatures, weights: TemplateStack) -> None:
    """Embed each template's torsions as a row of the MSA (Algorithm 2, line 7)."""

    def embed_(rows: slice) -> None:
        m[rows] = perceptron(ctx.upload(features.row_features[rows, ctx.shards.own]), weights.torsions)

    ctx.sweep(ctx.costs.msa_embedding(len(m), m.shape[2]), m, embed_)
