"""What can stop a fold on this machine, each with its remedy."""

import ctypes
import os
import re
import shutil
import sysconfig
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import torch

from foldchunk.engine.devices import choose_device, kernel_fault, writable_kernel_cache
from foldchunk.engine.launcher import launch
from foldchunk.engine.links import LONG_CHECK_BYTES
from foldchunk.engine.rendezvous import Placement, connect
from foldchunk.engine.team import Team
from foldchunk.errors import FoldchunkError
from foldchunk.kernels import TRITON
from foldchunk.kernels.compiler import compile_launch
from foldchunk.kernels.language import interpreting, triton
from foldchunk.kernels.launch import Launch, observing
from foldchunk.kernels.samples import make_sample
from foldchunk.planning.hardware import Card, gpu_card, visible_gpus
from foldchunk.runtime.memory import host_free_bytes
from foldchunk.settings import Settings, data_dir
from foldchunk.units import GIB, counted, format_size
from foldchunk.weights.catalog import Status
from foldchunk.weights.download import verify_params

_REINSTALL = "Install a matching PyTorch build: https://pytorch.org/get-started/locally/"


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "warning", "failed"]
    detail: str
    remedy: str | None = None


def _finding(
    check: str, good: bool, detail: str, remedy: str, otherwise: Literal["warning", "failed"] = "failed"
) -> Finding:
    return Finding(check, "ok", detail) if good else Finding(check, otherwise, detail, remedy)


def examine(settings: Settings) -> list[Finding]:
    gpus = 0 if settings.device == "cpu" else visible_gpus()
    findings = [] if settings.device == "cpu" else [check_driver(torch.version.cuda, _driver_version(), gpus)]
    # First, while this process has no CUDA context: in exclusive mode, one would lock the ranks out.
    ranks = settings.gpus if settings.gpus > 1 else gpus
    links = [_check_links(settings, ranks)] if ranks > 1 else []
    for index in range(gpus):
        findings += _check_gpu(index)
    free = host_free_bytes()
    findings.append(
        _finding(
            "host memory",
            free >= 4 * GIB,
            f"{format_size(free)} free",
            "Ask for the host RAM that `foldchunk plan` gives.",
            "warning",
        )
    )
    return [*findings, _check_weights(data_dir(settings)), *_check_triton(gpus), *links]


def _driver_version() -> int | None:
    """The newest CUDA that the driver supports, as 12040 for 12.4."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return version.value or None


def check_driver(build: str | None, driver: int | None, gpus: int) -> Finding:
    described = f"PyTorch {torch.__version__}, " + (f"built for CUDA {build}" if build else "built without CUDA")
    if driver is None:
        return Finding(
            "driver",
            "warning",
            f"{described}; no NVIDIA driver here",
            "On a cluster, run this inside a GPU allocation. Otherwise folds use the CPU.",
        )
    described += f"; the driver supports CUDA {driver // 1000}.{driver % 1000 // 10}"
    if build is None:
        return Finding("driver", "failed", described, _REINSTALL)
    # A driver serves every build of its own major version. Compatibility packages can stretch that.
    if not gpus and driver // 1000 < int(build.split(".")[0]):
        return Finding(
            "driver",
            "failed",
            described,
            f"Update the driver, or use a build for CUDA {driver // 1000}. {_REINSTALL}",
        )
    return _finding(
        "driver",
        gpus > 0,
        f"{described}; {counted(gpus, 'GPU')} visible",
        "Ask the scheduler for a GPU, and check CUDA_VISIBLE_DEVICES.",
    )


def covers(architectures: Sequence[str], capability: int) -> bool:
    """Machine code runs on later minor versions of its architecture, and PTX on anything later."""
    for kind, number, exact in re.findall(r"(sm|compute)_(\d+)(a?)", " ".join(architectures)):
        built = int(number)
        if built == capability or (
            not exact and built < capability and (kind == "compute" or built // 10 == capability // 10)
        ):
            return True
    return False


def check_card(name: str, card: Card, total_bytes: int, architectures: Sequence[str]) -> Iterator[Finding]:
    detail = f"{card.name} is sm_{card.capability}; PyTorch was built for {', '.join(architectures)}"
    yield _finding(f"{name} architecture", covers(architectures, card.capability), detail, _REINSTALL)
    yield _finding(
        f"{name} bf16",
        card.modern,
        "supported" if card.modern else "not supported",
        "Folds will use fp16 and the slower PyTorch path.",
        "warning",
    )
    free = card.memory_gib * GIB
    detail = f"{format_size(free)} of {format_size(total_bytes)} free"
    yield _finding(
        f"{name} memory",
        free >= 0.9 * total_bytes,
        detail,
        "Another process holds memory; `nvidia-smi` shows which.",
        "warning",
    )


def _check_gpu(index: int) -> list[Finding]:
    try:
        card, total = gpu_card(index), torch.cuda.get_device_properties(index).total_memory
    except RuntimeError as error:
        return [
            Finding(
                f"GPU {index}",
                "failed",
                str(error).splitlines()[0],
                "See whether `nvidia-smi` shows it busy or in error.",
            )
        ]
    return list(check_card(f"GPU {index}", card, total, torch.cuda.get_arch_list()))


def _check_weights(folder: Path) -> Finding:
    files = verify_params(folder)
    if not files:
        return Finding(
            "weights",
            "warning",
            f"none in {folder}",
            "Run `foldchunk weights` on a node with network access.",
        )
    detail = "; ".join(f"{file.name}: {file.status}" for file in files)
    if any(file.status == Status.DAMAGED for file in files):
        return Finding(
            "weights", "failed", detail, f"Delete the damaged files in {folder}, and run `foldchunk weights`."
        )
    official = all(file.status != Status.NOT_OFFICIAL for file in files)
    return _finding(
        "weights",
        official,
        detail,
        "Unless they are fine-tuned on purpose, delete them and run `foldchunk weights`.",
        "warning",
    )


def _check_triton(gpus: int) -> Iterator[Finding]:
    """Without Triton folds still run, on the PyTorch path, so these are warnings."""
    if triton is None:
        yield Finding("Triton", "warning", "not installed", "On Linux, `pip install triton`.")
        return
    compiler = shutil.which(os.environ["CC"]) if "CC" in os.environ else shutil.which("gcc") or shutil.which("clang")
    yield _finding(
        "C compiler",
        compiler is not None,
        compiler or "none found",
        "Triton needs gcc or clang: load a compiler module, or set CC.",
        "warning",
    )
    header = Path(sysconfig.get_paths()["include"], "Python.h")
    yield _finding(
        "Python headers",
        header.exists(),
        str(header),
        "Install Python's development package (python3-dev), or use a conda Python.",
        "warning",
    )
    wanted = Path(triton.knobs.cache.dir)
    yield _finding(
        "kernel cache",
        writable_kernel_cache() == wanted,
        str(wanted),
        "It is not writable. Set TRITON_CACHE_DIR to a folder that is.",
        "warning",
    )

    if gpus and torch.cuda.get_device_capability(0) >= (8, 0):
        fault, success = (
            kernel_fault(torch.device("cuda", 0), torch.bfloat16),
            "every kernel compiles and matches its twin",
        )
    elif interpreting():
        fault, success = "TRITON_INTERPRET is set, so nothing is compiled", ""
    else:
        fault, success = _compile_fault(), "compiles for an A100; there is no such GPU here to run it"
    remedy = (
        "Folds will use the slower PyTorch path. Mend any finding above, or install the Triton that PyTorch asks for."
    )
    yield _finding("Triton", fault is None, f"{triton.__version__}: {fault or success}", remedy, "warning")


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


def _exchange(settings: Settings, placement: Placement) -> None:
    team = Team(placement, connect(placement, Path(), settings.rank_timeout), settings.rank_timeout)
    with team.failing_together():
        device = choose_device(settings, placement.local_rank, placement.local_size)
        if device.type == "cuda":
            torch.cuda.set_device(device)
        team.group(device, LONG_CHECK_BYTES // placement.size)
    team.leave()


def _check_links(settings: Settings, ranks: int) -> Finding:
    try:
        launch(ranks, partial(_exchange, settings))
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
        f"every pair of {ranks} ranks exchanged {format_size(LONG_CHECK_BYTES // ranks)} intact",
    )
