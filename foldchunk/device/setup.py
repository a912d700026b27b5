"""Choose this rank's device, and find out whether the Triton kernels can be trusted on it."""

import logging
import os
from collections.abc import Callable, Iterable
from dataclasses import replace

import torch

from foldchunk.base.errors import FoldchunkError, InputError, StoppedError
from foldchunk.base.units import MIB, format_size
from foldchunk.device.diagnosis import check_architecture, check_driver, check_toolchain, driver_cuda, unusable_gpu
from foldchunk.device.kernel_cache import use_own_kernel_cache, writable_kernel_cache
from foldchunk.device.precompile import CHECKED_SIZE, precompile
from foldchunk.kernels import TRITON, Kernels
from foldchunk.kernels.language import interpreting, triton
from foldchunk.kernels.samples import DROPOUT_SAMPLES, SAMPLES, make_sample, relative_error, tolerance
from foldchunk.planning.hardware import Hardware, cpu_card, gpu_card, uses_gpu
from foldchunk.runtime.memory import free_bytes
from foldchunk.runtime.precision import full_precision_products
from foldchunk.runtime.processors import visible_gpus
from foldchunk.settings.fold import Settings

log = logging.getLogger(__name__)

# PyTorch's cap counts whole pages of 20 MiB, and cuBLAS's workspace of up to 32 MiB. So this much of the context's
# allowance goes under the cap.
_CONTEXT_BYTES_UNDER_CAP = 128 * MIB
_ALLOCATOR_VARIABLES = "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"  # PyTorch reads only the first that is set.


def choose_device(settings: Settings, local_rank: int = 0, local_size: int = 1, bound: bool = False) -> torch.device:
    """Return this rank's device. `bound` says that a scheduler may have shown each rank only its own GPU."""
    if settings.device != "cpu" and not visible_gpus():
        # A driver that PyTorch cannot use looks like no GPU at all, so say which it is.
        finding = check_driver(torch.version.cuda, driver_cuda(), 0)
        if settings.device == "cuda":
            raise InputError(f"--device cuda, but PyTorch sees no GPU.\n{finding}")
        if finding.status == "failed" and local_rank == 0:
            log.warning("PyTorch can use no GPU here. %s", finding)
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
        raise InputError(f"This node is asked for {local_size} GPUs, but only {count} are visible. Ask for fewer.")
    return torch.device("cuda", local_rank)


def live_hardware(settings: Settings, device: torch.device, ranks: int, local_size: int) -> Hardware:
    """Set the device up for a fold, and say what it offers."""
    if device.type != "cuda":
        return Hardware.of(cpu_card(local_size), settings, ranks)
    try:
        if (architecture := check_architecture(device.index)).status == "failed":
            raise InputError(str(architecture))
        hardware, fault = set_up_gpu(settings, device, ranks)
    except RuntimeError as error:
        raise FoldchunkError(str(unusable_gpu(device.index, error))) from error
    if fault:
        log.warning("Expandable segments are off (%s), so a job that only just fits may run out of memory.", fault)
    return hardware


def set_up_gpu(settings: Settings, device: torch.device, ranks: int) -> tuple[Hardware, str | None]:
    """Set a card up. Return what it offers, and why it does without expandable segments, if it does."""
    torch.cuda.set_device(device)  # Triton and NCCL both use the current device.
    hardware = Hardware.of(gpu_card(device.index), settings, ranks)
    torch.cuda.set_per_process_memory_fraction(1.0, device)  # An earlier fold in this process has left its cap.
    fault = _allocator_fault(device)
    _cap_tensors(hardware, device)
    use_own_kernel_cache()
    return hardware, fault


def after_connecting(hardware: Hardware, device: torch.device, connect: Callable[[], object]) -> Hardware:
    """Call `connect`, and return the hardware that is left. NCCL may take more for its links than the plan allows."""
    if device.type != "cuda":
        connect()
        return hardware
    before = free_bytes(device)
    connect()
    if (excess := before - free_bytes(device) - hardware.link_bytes) > 0:
        log.warning("The links between the GPUs take %s more than `plan` allows for.", format_size(excess))
        hardware = replace(hardware, capacity=hardware.capacity - excess)
        _cap_tensors(hardware, device)
    return hardware


def _cap_tensors(hardware: Hardware, device: torch.device) -> None:
    """Cap PyTorch's cache, or it would grow into the room that NCCL and cuBLAS need for their own allocations."""
    total = torch.cuda.get_device_properties(device).total_memory
    cap = max(0, hardware.capacity - hardware.context_bytes) + _CONTEXT_BYTES_UNDER_CAP
    torch.cuda.set_per_process_memory_fraction(cap / total, device)


def _allocator_fault(device: torch.device) -> str | None:
    """Turn expandable segments on, unless the user has set that very option. Return why they are off, if they are.

    Without them a small tensor cut from a cached block pins it, and the next large block finds no room.
    Some drivers, containers and virtual GPUs refuse them, which shows only at the first allocation.
    """
    variable = next((name for name in _ALLOCATOR_VARIABLES if name in os.environ), "")
    options = [option for option in os.environ.get(variable, "").replace(" ", "").split(",") if option]

    def allocate(expandable: bool) -> None:
        """Set the option and try it. The user's options are given again, since PyTorch resets any left out."""
        torch._C._accelerator_setAllocatorSettings(",".join([*options, f"expandable_segments:{expandable}"]))
        _try_allocating(device)

    if "expandable_segments:False" in options:
        fault = f"{variable} turns them off"
    else:
        try:
            allocate(expandable=True)
        except RuntimeError as error:
            fault = "they are refused here: " + str(error).partition("\n")[0]
        else:
            return None
    allocate(expandable=False)
    return fault


def _try_allocating(device: torch.device) -> None:
    """Allocate from both of the allocator's pools, which have a segment each."""
    for size in 1, 32 * MIB:
        torch.ones(size, dtype=torch.uint8, device=device)[-1].item()
    torch.cuda.empty_cache()


def kernel_fault(
    device: torch.device, dtype: torch.dtype, kernels: Kernels = TRITON, names: Iterable[str] = SAMPLES
) -> str | None:
    """Run each kernel on a small ragged sample against its twin in fp64. Return what went wrong, if anything."""
    if triton is None:
        return "Triton is not installed"
    writable_kernel_cache()
    with torch.no_grad(), full_precision_products():
        for name in names:
            sample = make_sample(name, *CHECKED_SIZE, dtype, device)
            try:
                error = relative_error(sample.run(sample.function(kernels)), sample.exact())
            except StoppedError:
                raise
            except Exception as failure:  # noqa: BLE001  A toolchain can fail with any type, and each means the same.
                return f"{name} did not compile or run ({type(failure).__name__}: {str(failure).strip()[-300:]})"
            if not error <= tolerance(dtype):
                return f"{name} differs from its PyTorch twin by {error:.1e} of the largest value"
    return None


def check_kernels(hardware: Hardware, device: torch.device, dropout: bool = False, sharing: int = 1) -> str | None:
    """Return the kernels' first fault on a GPU. The interpreter is slow and has no toolchain, so it is not checked."""
    if not hardware.fused or device.type != "cuda":
        return None
    log.info("Checking the GPU kernels. The first time on this type of GPU, compiling them takes a few minutes.")
    names, dtype = [*SAMPLES, *(DROPOUT_SAMPLES if dropout else ())], hardware.precision.dtype
    precompile(device, dtype, names, sharing)
    if (fault := kernel_fault(device, dtype, TRITON, names)) is None:
        return None
    try:  # After a kernel's illegal access, PyTorch's own kernels cannot take over in this process.
        torch.cuda.synchronize(device)
    except RuntimeError as error:
        raise FoldchunkError(
            f"A Triton kernel made the GPU fail: {fault}. Run with --kernels torch, and please report this."
        ) from error
    missing = [str(finding) for finding in check_toolchain() if finding.status != "ok"]
    return " ".join(missing).removesuffix(".") if missing else fault


def without_faulty_kernels(hardware: Hardware, fault: str | None, settings: Settings) -> Hardware:
    if fault is None:
        return hardware
    if settings.kernels == "triton":
        raise InputError(f"The Triton kernels cannot be used: {fault}. See `foldchunk doctor`, or use --kernels torch.")
    warn_of_slow_path(fault)
    return replace(hardware, fused=False)


def warn_of_slow_path(fault: str | None) -> None:
    if fault is not None:
        log.warning(
            "SLOW PATH: the Triton kernels cannot be used: %s. PyTorch's own run in their place, which are slower "
            "and need more memory. `foldchunk doctor` says more; --kernels triton makes this an error.",
            fault,
        )
