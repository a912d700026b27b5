"""Putting a network together on a device, as a plan says."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import torch
from ml_collections import FrozenConfigDict

from foldchunk.features import Features
from foldchunk.kernels import TORCH, TRITON
from foldchunk.model.network import Network
from foldchunk.model.parameters import Parameters
from foldchunk.model.template_features import no_template_rows, template_features
from foldchunk.planning.memory_plan import MemoryPlan
from foldchunk.runtime.context import Context
from foldchunk.runtime.costs import SCHEDULES, Costs, Shape
from foldchunk.runtime.group import Group
from foldchunk.runtime.memory import free_bytes
from foldchunk.runtime.precision import PRECISIONS
from foldchunk.runtime.shards import Shards
from foldchunk.runtime.workspace import Workspace, attempt
from foldchunk.sampling import sampled_depths


@dataclass(frozen=True)
class Execution:
    """The decisions of a plan, in a form that can be sent to other ranks."""

    schedule: str
    workspace_bytes: int
    precision: str
    fused: bool
    gpu: bool
    block_rows: int | None = None

    @classmethod
    def of(cls, plan: MemoryPlan, block_rows: int | None = None) -> "Execution":
        hardware = plan.hardware
        return cls(
            plan.schedule.name,
            plan.workspace_bytes,
            hardware.precision.name,
            hardware.fused,
            hardware.card.gpu,
            block_rows,
        )


def make_context(
    shape: Shape,
    execution: Execution,
    group: Group,
    parking_folder: Path | None = None,
    free: Callable[[], int] | None = None,
    abridged: bool = False,
) -> Context:
    """Allocates scratch. `shape` may be smaller than the one planned for, never larger."""
    precision = PRECISIONS[execution.precision]
    costs = Costs(shape, SCHEDULES[execution.schedule], group.size, precision.itemsize, execution.fused, execution.gpu)
    free = free or partial(free_bytes, group.device)
    return Context(
        kernels=TRITON if execution.fused else TORCH,
        precision=precision,
        shards=Shards(group, shape.residues),
        costs=costs,
        workspace=Workspace(execution.workspace_bytes, group, free, execution.block_rows, abridged),
        scratch=attempt(lambda: torch.empty(costs.scratch_bytes, dtype=torch.uint8, device=group.device)),
        parking_folder=parking_folder,
    )


def make_network(
    features: Features, weights: Parameters, config: FrozenConfigDict, context_for: Callable[[Shape], Context]
) -> Network:
    residues = features.residues
    if weights.templates is None:
        templates = no_template_rows((), len(residues))
    else:
        templates = attempt(lambda: template_features(features.templates, config.multimer))
    centres, extra_rows = sampled_depths(features.msa.depth, config)
    chains = int(residues.asym_id[-1]) + 1
    shape = Shape(
        len(residues),
        chains,
        centres,
        extra_rows,
        len(templates.row_mask),
        len(templates.distinct),
        config.multimer,
    )
    return Network(context_for(shape), weights, config, residues, templates)
