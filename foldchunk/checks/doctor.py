"""Find what can stop a fold on this machine, and give each finding its remedy."""

import os
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch

from foldchunk.base.errors import FoldchunkError
from foldchunk.base.units import GIB, format_size
from foldchunk.checks.privacy import anonymous
from foldchunk.device.diagnosis import (
    Finding,
    check_architecture,
    check_driver,
    check_toolchain,
    driver_cuda,
    unusable_gpu,
)
from foldchunk.device.kernel_cache import writable_kernel_cache
from foldchunk.device.setup import check_kernels, choose_device, live_hardware, set_up_gpu
from foldchunk.distributed.launcher import launch
from foldchunk.distributed.links import LONG_CHECK_BYTES, time_link
from foldchunk.distributed.placement import Placement
from foldchunk.distributed.team import Team
from foldchunk.engine.preflight import check_limits, check_openmm, check_scratch, check_search_cache
from foldchunk.kernels import TRITON
from foldchunk.kernels.compiler import compile_launch
from foldchunk.kernels.language import interpreting, triton
from foldchunk.kernels.launch import Launch, observing
from foldchunk.kernels.samples import make_sample
from foldchunk.outputs.relax.process import relaxation_available
from foldchunk.planning.hardware import Card, Hardware
from foldchunk.runtime.memory import host_free_bytes
from foldchunk.runtime.processors import visible_gpus
from foldchunk.search.checks import check_options
from foldchunk.search.modes import searchers_for
from foldchunk.settings.alignments import AlignmentOptions
from foldchunk.settings.fold import Settings, data_dir
from foldchunk.weights.catalog import FileStatus
from foldchunk.weights.download import ALREADY_THERE, verify_params


def examine(settings: Settings) -> list[Finding]:
    """Run every check, with each GPU set up as `fold` sets it up. No finding says who or where the user is."""
    gpus = 0 if settings.device == "cpu" else visible_gpus()
    findings = [] if settings.device == "cpu" else [check_driver(torch.version.cuda, driver_cuda(), gpus)]
    toolchain = list(_check_toolchain())
    # First, while this process has no CUDA context: in exclusive mode, one would lock the ranks out.
    ranks = settings.gpus if settings.gpus > 1 else gpus
    links = [_check_links(settings, ranks)] if ranks > 1 else []
    usable: dict[str, tuple[Hardware, torch.device]] = {}  # the first card of each kind
    for index in range(gpus):
        hardware, found = _check_gpu(settings, index)
        findings += found
        if hardware and hardware.fused:
            usable.setdefault(hardware.card.name, (hardware, torch.device("cuda", index)))
    free, remedy = host_free_bytes(), "Ask for the host RAM that `foldchunk plan` gives."
    findings += [
        Finding.of("host memory", free >= 4 * GIB, f"{format_size(free)} free", remedy),
        *check_limits(gpus),
        *check_scratch(gpus),
        check_search_cache(settings),
        *_check_search(settings.search),
        _check_weights(data_dir(settings)),
        *([check_openmm(gpus)] if relaxation_available() else []),
        *toolchain,
        *_check_kernels(list(usable.values())),
        *links,
    ]
    return [
        replace(each, detail=anonymous(each.detail), remedy=each.remedy and anonymous(each.remedy)) for each in findings
    ]


def check_card(name: str, card: Card, total_bytes: int) -> Iterator[Finding]:
    remedy = "Folds will use fp16 and the slower PyTorch path."
    yield Finding.of(f"{name} bf16", card.modern, "supported" if card.modern else "not supported", remedy)
    free, remedy = card.memory_gib * GIB, "Another process holds memory; `nvidia-smi` shows which."
    detail = f"{format_size(free)} of {format_size(total_bytes)} free"
    yield Finding.of(f"{name} memory", free >= 0.9 * total_bytes, detail, remedy)


def _check_gpu(settings: Settings, index: int) -> tuple[Hardware | None, list[Finding]]:
    findings: list[Finding] = []
    try:
        findings.append(check_architecture(index))
        if findings[0].status == "failed":
            return None, findings
        hardware, fault = set_up_gpu(settings, torch.device("cuda", index), ranks=1)
        findings += check_card(f"GPU {index}", hardware.card, torch.cuda.get_device_properties(index).total_memory)
    except RuntimeError as error:
        return None, [*findings, unusable_gpu(index, error)]
    detail = f"expandable segments are off ({fault})" if fault else "works as a fold sets it up"
    remedy = "Folds will do without them, so a job that only just fits may run out of memory."
    return hardware, [*findings, Finding.of(f"GPU {index} allocator", fault is None, detail, remedy)]


def _check_search(options: AlignmentOptions) -> Iterator[Finding]:
    """Check a local search, if the flags or the site name its databases."""
    if not options.msa_mode and (options.databases or os.environ.get("FOLDCHUNK_DATABASE")):
        options = replace(options, msa_mode="local_uniref_env")
    if not options.searches or options.uses_server:
        return
    try:
        check_options([], options)
        searcher = searchers_for(options)[0]
    except FoldchunkError as error:
        yield Finding("search", "failed", str(error))
    else:
        yield Finding("search", "ok", str(searcher))


def _check_weights(folder: Path) -> Finding:
    files = verify_params(folder)
    if not files:
        return Finding(
            "weights",
            "warning",
            f"none in {folder}",
            f"Run `foldchunk weights` on a node with network access. {ALREADY_THERE}",
        )
    detail = "; ".join(f"{file.name}: {file.status}" for file in files)
    if any(file.status == FileStatus.DAMAGED for file in files):
        return Finding(
            "weights", "failed", detail, f"Delete the damaged files in {folder}, and run `foldchunk weights`."
        )
    official = all(file.status != FileStatus.NOT_OFFICIAL for file in files)
    return Finding.of(
        "weights",
        official,
        detail,
        "These are not DeepMind's weights. Unless you chose them, run `foldchunk weights --data NEW_FOLDER`.",
    )


def _check_toolchain() -> Iterator[Finding]:
    if triton is not None:
        yield from check_toolchain()
        wanted, remedy = Path(triton.knobs.cache.dir), "It is not writable. Set TRITON_CACHE_DIR to a folder that is."
        yield Finding.of("kernel cache", writable_kernel_cache() == wanted, str(wanted), remedy)


def _check_kernels(cards: list[tuple[Hardware, torch.device]]) -> Iterator[Finding]:
    """Check the Triton kernels. Most faults are warnings, since folds still run on the PyTorch path."""
    if triton is None:
        yield Finding("Triton", "warning", "not installed", "On Linux, `pip install triton`.")
        return
    outcomes: list[tuple[str | None, str]] = []
    if interpreting():
        outcomes.append(("TRITON_INTERPRET is set, so nothing is compiled", ""))
    elif not cards:
        outcomes.append((_compile_fault(), "compiles for an A100; there is no such GPU here to run it"))
    else:
        for hardware, device in cards:
            torch.cuda.set_device(device)
            success = f"every kernel compiles and matches PyTorch in {hardware.precision.name} on {hardware.card.name}"
            try:
                outcomes.append((check_kernels(hardware, device, dropout=True), success))
            except FoldchunkError as error:  # No card can be used after it.
                yield Finding("Triton", "failed", f"{triton.__version__}: {error}")
                break
    remedy = (
        "Folds will use the slower PyTorch path. Mend any finding above, or install the Triton that PyTorch asks for."
    )
    for fault, success in outcomes:
        yield Finding.of("Triton", fault is None, f"{triton.__version__}: {fault or success}", remedy)


def _compile_fault() -> str | None:
    launches: list[Launch] = []
    sample = make_sample("pair_bias", 2, 64, torch.bfloat16, torch.device("meta"))
    with observing(launches.append):
        sample.run(sample.function(TRITON))
    try:
        compile_launch(launches[0], 80)
    except Exception as error:  # noqa: BLE001  A toolchain can fail with any type, and each means the same.
        return f"cannot compile ({error})"
    return None


def _time_links(settings: Settings, placement: Placement) -> float:
    team = Team(placement, settings.rank_timeout)
    with team.failing_together():
        device = choose_device(settings, placement.local_rank, placement.local_size)
        live_hardware(settings, device, placement.size, placement.local_size)
        group = team.group(device, LONG_CHECK_BYTES // placement.size)
        with team.in_step():
            rate = time_link(group)
    team.leave()
    return rate


def _check_links(settings: Settings, ranks: int) -> Finding:
    try:
        rate = launch(ranks, partial(_time_links, settings))
    except FoldchunkError as error:
        return Finding(
            "links",
            "failed",
            str(error),
            "NCCL_DEBUG=INFO shows the route taken; NCCL_P2P_DISABLE=1 avoids direct links.",
        )
    return Finding(
        "links",
        "ok",
        f"every pair of {ranks} GPUs exchanged {format_size(LONG_CHECK_BYTES // ranks)} intact; "
        f"each receives {rate / 1e9:.1f} GB/s",
    )
