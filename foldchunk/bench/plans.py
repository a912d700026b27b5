"""Make the plans that benchmarks run or trace."""

import logging
from dataclasses import replace

from foldchunk.base.errors import InputError
from foldchunk.planning.hardware import Card, Hardware
from foldchunk.planning.schedule import MemoryPlan, choose
from foldchunk.planning.workload import workload_of_length
from foldchunk.protein.limits import MAX_RESIDUES
from foldchunk.settings.fold import Settings
from foldchunk.weights.layout import Layout

log = logging.getLogger(__name__)

_AMPLE_BYTES = 2**48


def plan_for(residues: int, settings: Settings, card: Card) -> MemoryPlan:
    """Plan for the published layout, whatever parameter files this machine holds."""
    if not 1 <= residues <= MAX_RESIDUES:
        raise InputError(f"The number of residues must be from 1 to {MAX_RESIDUES:,}; got {residues}.")
    workload = workload_of_length(residues, replace(settings, untrained=True))
    return choose(workload, Hardware.of(card, settings))


def with_blocks(plan: MemoryPlan, blocks: int | None) -> MemoryPlan:
    """Return the same schedule with at most `blocks` in each stack. The memory of the others stays unused."""
    shallow = replace(plan, workload=replace(plan.workload, layout=Layout.official(plan.layout.name, blocks)))
    capacity = plan.hardware.capacity - (plan.weight_bytes - shallow.weight_bytes)
    return replace(shallow, hardware=replace(plan.hardware, capacity=capacity))


def with_ample_memory(plan: MemoryPlan) -> MemoryPlan:
    return choose(plan.workload, replace(plan.hardware, capacity=_AMPLE_BYTES))


def traceable_plan(residues: int, settings: Settings, card: Card) -> MemoryPlan:
    """Return the fold's plan. If the fold would not fit, plan as if the card had more memory."""
    plan = plan_for(residues, settings, card)
    if not plan.fits:
        log.warning("%s residues do not fit %s. Tracing as if it had the memory.", f"{residues:,}", plan.hardware.label)
        plan = with_ample_memory(plan)
    return plan
