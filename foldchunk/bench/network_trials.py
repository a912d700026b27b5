"""Prepare a layer, an Evoformer block or a pass of the real network, with untrained weights and a made-up MSA.

fp64 is not affordable at full size, so the error comes from a second, shorter run of the same code.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from foldchunk.base.errors import DoesNotFitError
from foldchunk.base.units import counted, format_size
from foldchunk.bench.plans import plan_for, with_blocks
from foldchunk.bench.trial import GROSS_ERROR, Implementation, Trial, Work
from foldchunk.engine.predict.assembly import make_network
from foldchunk.kernels import Kernels
from foldchunk.kernels.samples import relative_error
from foldchunk.model.network import Segment
from foldchunk.model.parameters import Parameters
from foldchunk.model.triangle import triangle_attention_, triangle_multiplication_
from foldchunk.ops.multiplication import FP64
from foldchunk.planning import estimates
from foldchunk.planning.hardware import Card
from foldchunk.planning.operations import FP32
from foldchunk.planning.schedule import MemoryPlan, choose
from foldchunk.protein.features import Features, Msa, MsaBlock, Residues, Templates
from foldchunk.protein.residues import ATOM_NAMES, UNKNOWN, decode_sequence
from foldchunk.runtime.context import Context, make_context
from foldchunk.runtime.group import Group
from foldchunk.runtime.precision import Precision
from foldchunk.runtime.sampling import sample_msa
from foldchunk.runtime.sizes import EXTRA, MSA, PAIR, SCHEDULES, Shape
from foldchunk.settings.fold import Settings, config_for, models_for
from foldchunk.weights.convert import convert
from foldchunk.weights.layout import Layout

MULTIPLICATION, ATTENTION, BLOCK, PASS = "triangle_multiplication_layer", "triangle_attention_layer", "block", "pass"
NETWORK_SUBJECTS = (MULTIPLICATION, ATTENTION, BLOCK, PASS)

_CPU = torch.device("cpu")
# Ragged, and a second or two of fp64 on one core. Below about 100 residues, cuEquivariance leaves its kernels.
_CHECKED_LENGTHS = {MULTIPLICATION: 136, ATTENTION: 136, BLOCK: 72, PASS: 24}
_CHECKED_MSA = (16, 32)
_LARGEST_HOST_DRAW = 2**22


def made_up_features(shape: Shape) -> Features:
    """Return random chains, MSA rows and templates that fill `shape`."""
    random, length = np.random.default_rng(0), shape.residues
    tokens = random.integers(UNKNOWN, size=(shape.centres + shape.extra_rows, length), dtype=np.uint8)
    chains = np.array_split(tokens[0], min(length, shape.chains) if shape.multimer else 1)
    msa = Msa((MsaBlock(tokens, np.zeros(tokens.shape, np.uint16), np.arange(length)),))
    atoms = (shape.template_rows, length, len(ATOM_NAMES))
    positions = random.normal(0, 2, (*atoms[:2], 1, 3)).cumsum(1) + random.normal(size=(*atoms, 3))
    templates = Templates(np.tile(tokens[0], (atoms[0], 1)), positions.astype(np.float32), np.ones(atoms, bool))
    return Features(Residues.of([decode_sequence(chain) for chain in chains]), msa, templates)


def _randomize_(tensor: Tensor, rounding: torch.dtype) -> None:
    """Fill a tensor with noise. A small one gets the same values on every device and in every wider type."""
    if tensor.numel() > _LARGEST_HOST_DRAW:
        tensor.normal_()
    else:
        tensor.copy_(torch.randn(tensor.shape, generator=torch.Generator().manual_seed(0)).to(rounding))


def _arithmetic_and_bytes(subject: str, plan: MemoryPlan) -> tuple[float, int]:
    """Return the least FLOPs and bytes: nothing is projected twice, and a layer reads and writes its tensor once."""
    shape, costs, layout = plan.shape, plan.costs, plan.layout
    length, whole = shape.residues, replace(plan, schedule=SCHEDULES["whole"])

    def block_bytes(depth: int, channels: int) -> int:
        # Six layers update z and three the MSA. Row attention also reads z, and the outer product the MSA.
        return 13 * costs.pair_bytes() + 7 * costs.msa_bytes(depth, channels)

    if subject == PASS:
        extra, main = block_bytes(shape.extra_rows, EXTRA), block_bytes(costs.msa_depth, MSA)
        moved = layout.blocks("extra") * extra + layout.blocks("evoformer") * main
        return estimates.flops_per_pass(whole), moved
    if subject == BLOCK:
        one_block = replace(whole.one_pass, blocks={"template": 0, "extra": 0, "evoformer": 1}, skips_unread_msa=False)
        operations = [each for each in one_block.operations if each.kernel != FP32]
        return sum(each.times * each.flops for each in operations), block_bytes(costs.msa_depth, MSA)
    per_element = 2 * length + 12 * PAIR if subject == MULTIPLICATION else 4 * length + 10 * PAIR
    return length**2 * PAIR * per_element, 2 * costs.pair_bytes()


def _size(subject: str, plan: MemoryPlan) -> str:
    shape, parts = plan.shape, [f"{plan.schedule.name} schedule"]
    if subject == BLOCK:
        parts.append(f"MSA {plan.costs.msa_depth}")
    if subject == PASS:
        blocks = counted(plan.layout.blocks("evoformer"), "block")
        parts += [f"MSA {shape.centres}:{shape.extra_rows}", blocks, counted(shape.template_rows, "template")]
    return ", ".join(parts)


@dataclass
class NetworkTrials:
    device: torch.device
    card: Card
    settings: Settings
    blocks: int | None = None  # in each stack of a pass; None for all
    _arrays: dict[tuple, Tensor] = field(default_factory=dict)
    _exact: dict[tuple, Tensor] = field(default_factory=dict)

    def trial(self, subject: str, length: int, precision: str, implementation: Implementation) -> Trial:
        kernels = "triton" if implementation.fused else "torch"
        settings = replace(self.settings, precision=precision, kernels=kernels)
        plan = self._plan(subject, length, settings)
        if not plan.fits:
            raise DoesNotFitError(f"the plan needs {format_size(plan.min_bytes)}")
        checked = min(length, _CHECKED_LENGTHS[subject])
        error = self._error(subject, checked, replace(settings, max_msa=_CHECKED_MSA), implementation)
        basis = f"z after a run of {checked} residues"
        flops, least_bytes = _arithmetic_and_bytes(subject, plan)
        return Trial(
            self._work(subject, plan, implementation, plan.precision),
            size=_size(subject, plan),
            flops=flops,
            least_bytes=least_bytes,
            error=error,
            error_basis=basis + (" with MSA {}:{}".format(*_CHECKED_MSA) if subject in (BLOCK, PASS) else ""),
            # Untrained blocks amplify rounding, so a pass is only held to being finite.
            error_limit=math.inf if subject == PASS else GROSS_ERROR,
        )

    def _plan(self, subject: str, length: int, settings: Settings) -> MemoryPlan:
        plan = with_blocks(plan_for(length, settings, self.card), self.blocks if subject == PASS else 1)
        shape = plan.shape
        if subject not in (BLOCK, PASS):
            shape = replace(shape, centres=1, extra_rows=0, template_rows=0, template_runs=0)
        return choose(replace(plan.workload, shape=shape), plan.hardware)

    def _error(self, subject: str, length: int, settings: Settings, implementation: Implementation) -> float:
        plan = self._plan(subject, length, settings)
        work = self._work(subject, plan, implementation, plan.precision)
        result = work.result(work.run())
        if (key := (subject, length, settings.precision)) not in self._exact:
            exact = self._work(subject, plan, Implementation("fp64"), FP64)
            self._exact[key] = exact.result(exact.run())
        return relative_error(result, self._exact[key])

    def _work(self, subject: str, plan: MemoryPlan, implementation: Implementation, precision: Precision) -> Work:
        device, shape = _CPU if precision is FP64 else self.device, plan.shape
        weights = self._weights(plan.layout, device, precision.dtype)
        context_for = partial(_context, plan, implementation.kernels, precision, device)
        if subject in (BLOCK, PASS):
            return _network_work(subject, plan, weights, context_for)

        z = torch.empty(shape.residues, shape.residues, PAIR, dtype=precision.dtype, device=device)
        _randomize_(z, plan.precision.dtype)
        pair = weights.blocks[0].pair
        if subject == MULTIPLICATION and implementation.multiplication:
            return implementation.multiplication(z, pair.outgoing)
        ctx = context_for(shape)
        if subject == MULTIPLICATION:
            return Work(partial(triangle_multiplication_, ctx, z, pair.outgoing), (z, ctx.scratch), lambda _: z)
        return Work(partial(triangle_attention_, ctx, z, pair.starting_node), (z, ctx.scratch), lambda _: z)

    def _weights(self, layout: Layout, device: torch.device, dtype: torch.dtype) -> Parameters:
        def read(name: str) -> Tensor:
            if (key := (name, layout.shapes[name])) not in self._arrays:
                self._arrays[key] = torch.from_numpy(layout.untrained(name))
            return self._arrays[key]

        return convert(read, layout, device, dtype)


def _context(plan: MemoryPlan, kernels: Kernels, precision: Precision, device: torch.device, shape: Shape) -> Context:
    ctx = replace(make_context(shape, plan.execution(), Group(device)), kernels=kernels)
    if precision is not FP64:
        return ctx
    costs = replace(ctx.costs, itemsize=precision.itemsize)
    return replace(ctx, precision=precision, costs=costs, scratch=ctx.scratch.new_empty(costs.scratch_bytes))


def _network_work(subject: str, plan: MemoryPlan, weights: Parameters, context_for: Callable[[Shape], Context]) -> Work:
    shape, settings = plan.shape, plan.workload.settings
    config, features = config_for(settings, models_for(settings, shape.chains)[0]), made_up_features(shape)
    network = make_network(features, weights, config, context_for)
    # A block reads no sample, so it is spared the clustering of all but one residue.
    sample = sample_msa(features.msa, config, 0, 0, slice(None if subject == PASS else 1))
    operands, segments = (vars(network), weights), network.segments()

    def run(chosen: Sequence[Segment]) -> None:
        for segment in chosen:
            network.run(segment, sample)

    if subject == PASS:
        one_of_each = [segment for segment in segments if " block " not in segment.name or " block 1 " in segment.name]
        return Work(partial(run, segments), operands, lambda _: network.pair, partial(run, one_of_each))
    block = next(segment for segment in segments if segment.name.startswith("Evoformer"))
    assert block.msa is not None
    _randomize_(network.pair, plan.precision.dtype)
    _randomize_(block.msa, plan.precision.dtype)
    return Work(partial(run, [block]), operands, lambda _: network.pair)
