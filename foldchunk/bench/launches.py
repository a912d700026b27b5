"""Trace the kernel launches of one pass on meta tensors, each with its layer and how often a pass repeats it."""

import inspect
import re
from dataclasses import dataclass, field

from torch import Tensor

from foldchunk.bench.plans import with_blocks
from foldchunk.bench.traffic import real_bytes
from foldchunk.kernels import Kernels
from foldchunk.kernels.compiler import intercepting, variant_key
from foldchunk.kernels.launch import Launch, observing, using_tiles
from foldchunk.kernels.tiles import table_for
from foldchunk.model.readout import confidence
from foldchunk.planning.schedule import MemoryPlan
from foldchunk.planning.trace import meta_network
from foldchunk.runtime.chunks import ceil_div, padded
from foldchunk.runtime.sizes import EXTRA, MSA, PAIR, TEMPLATE

# The shell schedule's launches grow with the square of its steps. It is traced with at most this many.
_MOST_TRACED_STEPS = 8
# The model's functions that are layers, and the stages that have launches outside those.
_PAIR_LAYERS = {
    "triangle_multiplication_": "triangle_multiplication",
    "triangle_attention_": "triangle_attention",
    "pair_block_": "pair_transition",
}
_LAYERS = {
    **_PAIR_LAYERS,
    "outer_product_mean_": "outer_product_mean",
    "row_attention_": "row_attention",
    "column_attention_": "column_attention",
    "global_column_attention_": "global_column_attention",
    "evoformer_block_": "msa_transition",
    "add_templates_": "template_embedding",
}


@dataclass(frozen=True)
class Use:
    """A use is one launch of the first rank."""

    layer: str
    channels: int
    times: float  # in a pass
    warps: int
    steps: float  # of the main loop, in each warp
    bytes: int


@dataclass
class Launches:
    """These launches all share one compiled kernel."""

    first: Launch
    stage: str  # of the first
    uses: list[Use] = field(default_factory=list)


def _current_layer(stage: str) -> tuple[str, int]:
    """Return the innermost layer that is running, and the channels of the tensor that it works on."""
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name not in _LAYERS:
        frame = frame.f_back
    if frame is None:
        return stage.lower().replace(" ", "_"), PAIR
    function = frame.f_code.co_name
    if stage == "template stack":
        return _LAYERS[function], TEMPLATE
    return _LAYERS[function], PAIR if function in _PAIR_LAYERS else EXTRA if stage == "extra MSA" else MSA


def _quick_key(launch: Launch) -> tuple:
    """Return all that Triton can tell launches apart by, which is far cheaper to compute than the variant's key."""
    values = *launch.args, *launch.constants.values()
    described = [(value.dtype, value.data_ptr() % 16) if isinstance(value, Tensor) else repr(value) for value in values]
    return id(launch.kernel), *launch.constants, *described


def distinct_launches(plan: MemoryPlan, kernels: Kernels | None = None) -> dict[str, Launches]:
    """Return the launches by variant key. Of each stack, this traces the last block and one for all before it."""
    found: dict[str, Launches] = {}
    keys: dict[tuple, str] = {}
    capability, costs, layout = plan.card.capability, plan.costs, plan.layout
    blocks = {"extra MSA": layout.blocks("extra"), "Evoformer": layout.blocks("evoformer")}
    block_rows = plan.workload.settings.block_rows
    steps = traced_steps = ceil_div(costs.span, block_rows or costs.contraction(PAIR).rows(plan.workspace_bytes))
    if plan.schedule.shells and steps > _MOST_TRACED_STEPS:
        block_rows = padded(ceil_div(costs.span, _MOST_TRACED_STEPS))
        traced_steps = ceil_div(costs.span, block_rows)
    stage_name, repeats = "", 1

    def record(launch: Launch) -> None:
        if (quick_key := _quick_key(launch)) not in keys:
            keys[quick_key] = variant_key(launch, capability)
        launches = found.setdefault(keys[quick_key], Launches(launch, stage_name))
        layer, channels = _current_layer(stage_name)
        reprojects = (layer, launch.kernel.__name__) == ("triangle_multiplication", "project")
        times = repeats * ((steps + 1) / (traced_steps + 1) if reprojects else 1)
        warps = launch.programs and launch.programs * launch.constants["num_warps"]
        size = real_bytes([launch.args, launch.updates])
        launches.uses.append(Use(layer, channels, times, warps, launch.steps, size))

    for rank in sorted({0, plan.hardware.ranks - 1}):  # The last may own fewer rows, and so launch other variants.
        network, sample = meta_network(with_blocks(plan, 2), rank, abridged=False, kernels=kernels)
        network.ctx.workspace.fixed_rows = block_rows
        with using_tiles(table_for(capability)), observing(record), intercepting(record):
            for segment in network.segments():
                stage_name = re.sub(r"^the | block .*", "", segment.name)
                stands_for_more = segment.name.endswith(" block 1 of 2")
                repeats = 0 if rank > 0 else blocks[stage_name] - 1 if stands_for_more else 1
                network.run(segment, sample)
            stage_name = "scoring"
            confidence(network)
    return found
