"""Compile every kernel variant that a fold launches, for a GPU that need not be present."""

import logging
from dataclasses import dataclass
from pathlib import Path

from torch import Tensor

from foldchunk.base.errors import FoldchunkError, InputError
from foldchunk.bench.launches import Launches, distinct_launches
from foldchunk.bench.machine_code import launch_fact
from foldchunk.bench.plans import traceable_plan
from foldchunk.bench.plugin import Plugin, load_plugin
from foldchunk.bench.whole_multiplication import UPDATE
from foldchunk.device.kernel_cache import writable_kernel_cache
from foldchunk.kernels import TRITON
from foldchunk.kernels.compiler import SHARED_MEMORY_LIMITS, compile_launch
from foldchunk.kernels.language import interpreting, triton
from foldchunk.kernels.launch import Launch
from foldchunk.planning.hardware import Card
from foldchunk.planning.rates import rates_of
from foldchunk.planning.schedule import MemoryPlan
from foldchunk.settings.fold import Settings

log = logging.getLogger(__name__)

_OURS = "triton"
_PARTS_OF_AN_OPERAND = ("_bias", "_row", "_position")


@dataclass(frozen=True)
class Variant:
    kernel: str
    variant: str
    stage: str  # the first that launches it
    registers: int
    spill_bytes: int
    shared_bytes: int
    shared_limit_bytes: int | None  # None for an architecture whose limit is not known
    resident_warps: int  # on one multiprocessor
    tensor_cores: bool
    layers: tuple[str, ...]
    estimated_seconds: float | None  # of all its launches in one pass, on the first rank; None for a plug-in's
    loop_instructions: int
    cubin: str
    implementation: str  # ours, or the name of a plug-in's file

    @property
    def faulty(self) -> bool:
        return self.spill_bytes > 0 or self.shared_bytes > (self.shared_limit_bytes or self.shared_bytes)


def compile_variants(residues: int, card: Card, settings: Settings, plugin_file: Path | None = None) -> list[Variant]:
    """Return what the compiler makes of each variant that a fold of this length launches on this card.

    With a plug-in, return only its variants, and those of ours that they replace.
    """
    if triton is None:
        raise InputError("Compiling the kernels needs Triton, which is not installed. It has wheels for Linux only.")
    if interpreting():
        raise InputError("Interpreted kernels cannot be compiled. Unset TRITON_INTERPRET and run the command again.")
    if not card.modern:
        raise InputError(
            f"{card.name} is below sm_80, so a fold there takes the PyTorch path and launches no Triton kernel. "
            "Name a newer card, such as --gpu a100-80gb."
        )
    if settings.kernels == "torch":
        raise InputError("--kernels torch launches no Triton kernel, so there is nothing to compile.")
    plugin = load_plugin(plugin_file) if plugin_file else None
    plan = traceable_plan(residues, settings, card)
    launches = distinct_launches(plan)
    writable_kernel_cache()
    theirs: list[Variant] = []
    if plugin:
        theirs, launches = _plugged_in(plugin, plan, launches)
    log.info("Compiling %d kernel variants for sm_%d.", len(launches), card.capability)
    # One at a time: Triton parses each kernel, and Python 3.11's parser is not safe across threads.
    return theirs + [_compile(found, plan) for found in launches.values()]


def _plugged_in(
    plugin: Plugin, plan: MemoryPlan, ours: dict[str, Launches]
) -> tuple[list[Variant], dict[str, Launches]]:
    """Return the variants that a fold gains with the plug-in, and those of ours that it then launches less often."""
    if UPDATE in plugin.functions and plan.hardware.ranks > 1:
        raise InputError(f"{UPDATE} in {plugin.name} takes the whole pair tensor, so it cannot be used with --gpus.")
    try:
        traced = distinct_launches(plan, plugin.backed_by(TRITON))
    except Exception as error:  # The author's code may raise anything.
        raise FoldchunkError(
            f"Tracing {plugin.name} failed ({type(error).__name__}: {error}). Its functions are called with meta "
            "tensors, which have shapes but no values. --debug shows where."
        ) from error
    gained = [found for key, found in traced.items() if key not in ours]
    if not gained:
        raise InputError(
            f"{plugin.name} launches no Triton kernel of its own in this fold, so there is nothing to compile. "
            "Its functions must neither decline every case nor turn to PyTorch for tensors that are not on a GPU."
        )
    try:
        variants = [_compile(found, plan, plugin.name) for found in gained]
    except Exception as error:  # So may the compiler.
        cause = f"{type(error).__name__}: {str(error).strip()[-1000:]}"
        raise FoldchunkError(f"A kernel of {plugin.name} does not compile ({cause}).") from error
    replaced = {key: own for key, own in ours.items() if key not in traced or len(traced[key].uses) < len(own.uses)}
    return variants, replaced


def _compile(launches: Launches, plan: MemoryPlan, implementation: str = _OURS) -> Variant:
    compiled, seconds = compile_launch(launches.first, plan.card.capability), None
    if implementation == _OURS:  # Nothing says how many steps the loop of a plug-in's kernel takes.
        uses, rates = launches.uses, rates_of(plan.card, plan.costs.itemsize)
        seconds = sum(use.times * rates.kernel_seconds(*launch_fact(compiled, use), use.bytes) for use in uses)
    return Variant(
        kernel=compiled.kernel,
        variant=_label(launches.first),
        stage=launches.stage,
        registers=compiled.registers,
        spill_bytes=compiled.spill_bytes,
        shared_bytes=compiled.shared_bytes,
        shared_limit_bytes=SHARED_MEMORY_LIMITS.get(plan.card.capability),
        resident_warps=compiled.resident_programs * compiled.warps,
        tensor_cores=compiled.tensor_cores,
        layers=tuple(dict.fromkeys(use.layer for use in launches.uses)),
        estimated_seconds=seconds,
        loop_instructions=compiled.loop_instructions,
        cubin=str(compiled.cubin),
        implementation=implementation,
    )


def _label(launch: Launch) -> str:
    """Name the operands' types, the optional operands left out, and the compile-time constants."""
    named = dict(zip(launch.kernel.arg_names, launch.args, strict=False)) | launch.constants
    dtypes = dict.fromkeys(
        str(arg.dtype).removeprefix("torch.")
        for arg in named.values()
        if isinstance(arg, Tensor) and arg.is_floating_point()
    )
    at_run_time = {parameter.name for parameter in launch.kernel.params if not parameter.is_constexpr}
    absent = [f"no {name}" for name, arg in named.items() if arg is None and not name.endswith(_PARTS_OF_AN_OPERAND)]
    constants = [f"{name}={value}" for name, value in named.items() if name not in {*at_run_time, "enable_fp_fusion"}]
    return ", ".join(["/".join(dtypes), *absent, " ".join(constants)])
