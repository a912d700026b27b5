"""Choosing this rank's device, and finding out whether the Triton kernels can be trusted on it."""

import logging
import os
import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import torch

from foldchunk.errors import InputError
from foldchunk.kernels import TRITON, Kernels
from foldchunk.kernels.language import interpreting, triton
from foldchunk.kernels.samples import SAMPLES, make_sample, relative_error, tolerance
from foldchunk.planning.hardware import Hardware, cpu_card, gpu_card, uses_gpu, visible_gpus
from foldchunk.runtime.precision import full_precision_products
from foldchunk.settings import Settings

log = logging.getLogger(__name__)


def choose_device(settings: Settings, local_rank: int = 0, local_size: int = 1, bound: bool = False) -> torch.device:
    """`bound` says that a scheduler may have shown each rank only its own GPU."""
    if not uses_gpu(settings):
        if settings.kernels == "triton" and not interpreting():
            raise InputError(
                "--kernels triton needs a GPU, or TRITON_INTERPRET=1 on a CPU. Otherwise use --kernels torch."
            )
        return torch.device("cpu")
    count = visible_gpus()
    if bound and count == 1:
        return torch.device("cuda", 0)
    if count < local_size:
        raise InputError(
            f"{local_size} ranks on this node need a GPU each, but only {count} are visible. Ask for fewer."
        )
    return torch.device("cuda", local_rank)


def live_hardware(settings: Settings, device: torch.device, ranks: int, local_size: int) -> Hardware:
    if device.type != "cuda":
        return Hardware.of(cpu_card(local_size), settings, ranks)
    torch.cuda.set_device(device)  # Triton and NCCL both use the current device.
    hardware = Hardware.of(gpu_card(device.index), settings, ranks)
    if not {"PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"} & os.environ.keys():
        # Otherwise a small tensor cut from a cached block pins it, and the next large block finds no room.
        configure = getattr(torch._C, "_accelerator_setAllocatorSettings", lambda text: None)
        configure("expandable_segments:True")
    # Without a cap the cache grows into the room that NCCL and cuBLAS need for their own allocations.
    total = torch.cuda.get_device_properties(device).total_memory
    torch.cuda.set_per_process_memory_fraction(max(0, hardware.capacity - hardware.context_bytes) / total, device)
    return hardware


def writable_kernel_cache() -> Path:
    """Triton's cache folder. Where that is read-only, as home is on some nodes, a temporary one takes its place."""
    folder = Path(triton.knobs.cache.dir)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        os.environ["TRITON_CACHE_DIR"] = tempfile.mkdtemp(prefix="foldchunk-triton-")
        log.warning(
            "Cannot write to %s, so kernels are compiled anew on each run. Set TRITON_CACHE_DIR to keep them.",
            folder,
        )
    return Path(triton.knobs.cache.dir)


def kernel_fault(
    device: torch.device, dtype: torch.dtype, kernels: Kernels = TRITON, names: Iterable[str] = SAMPLES
) -> str | None:
    """Run each kernel on a small ragged sample against its twin in fp64. Returns what went wrong, if anything."""
    if triton is None:
        return "Triton is not installed"
    writable_kernel_cache()
    with torch.no_grad(), full_precision_products():
        for name in names:
            sample = make_sample(name, 3, 150, dtype, device)
            try:
                error = relative_error(sample.run(sample.function(kernels)), sample.exact())
            except Exception as failure:  # noqa: BLE001  A toolchain can fail with any type, and each means the same.
                return f"{name} did not compile or run ({type(failure).__name__}: {str(failure).strip()[-300:]})"
            if not error <= tolerance(dtype):
                return f"{name} differs from its PyTorch twin by {error:.1e} of the largest value"
    return None


def check_kernels(hardware: Hardware, device: torch.device) -> str | None:
    """The interpreter is slow and has no toolchain to fail, so only a GPU is checked."""
    return kernel_fault(device, hardware.precision.dtype) if hardware.fused and device.type == "cuda" else None


def without_faulty_kernels(hardware: Hardware, fault: str | None, settings: Settings) -> Hardware:
    if fault is None:
        return hardware
    if settings.kernels == "triton":
        raise InputError(f"The Triton kernels cannot be used: {fault}. See `foldchunk doctor`, or use --kernels torch.")
    log.warning("The Triton kernels cannot be used: %s. Planning again for the slower PyTorch path.", fault)
    return replace(hardware, fused=False)
