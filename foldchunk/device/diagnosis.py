"""Say whether the driver, the card and the compiler suit this installation. `fold` and `doctor` both ask here."""

import ctypes
import os
import re
import shutil
import sysconfig
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import torch

from foldchunk.base.units import counted
from foldchunk.kernels.launch import capability_of

# The range in pyproject.toml. 2.14 is also the last release that is built for CUDA 12.6.
TORCH_REQUIREMENT = "torch>=2.11,<2.15"
_TURING, _BLACKWELL = 75, 100  # CUDA 13 builds start at the first; CUDA 12.6 builds end before the second.


@dataclass(frozen=True)
class Finding:
    check: str
    status: Literal["ok", "warning", "failed"]
    detail: str
    remedy: str | None = None

    @classmethod
    def of(
        cls, check: str, good: bool, detail: str, remedy: str, otherwise: Literal["warning", "failed"] = "warning"
    ) -> "Finding":
        return cls(check, "ok", detail) if good else cls(check, otherwise, detail, remedy)

    def __str__(self) -> str:
        return f"{self.check}: {self.detail}. {self.remedy or ''}".strip()


def driver_cuda() -> int | None:
    """Return the newest CUDA that the driver supports, as 12040 for 12.4."""
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return version.value or None


def suitable_torch(driver: int, capability: int = 80) -> str:
    """Return advice, with the command that installs a build of PyTorch for this driver and card."""
    if driver < 12000:
        return "No supported PyTorch runs on this driver. Have it updated, to version 525 at least."
    if driver >= 13000 and capability >= _TURING:
        index = ""
    else:
        index = f" --index-url https://download.pytorch.org/whl/cu{128 if capability >= _BLACKWELL else 126}"
    # pip takes any installed build as good enough, and --force-reinstall would replace every dependency with that
    # index's copy, however old. These libraries' CUDA 12 and 13 packages overwrite each other's files, so both go.
    remove = "pip uninstall -y torch nvidia-{cudnn,cusparselt,nccl,nvshmem}-cu{12,13}"
    install = f"pip install '{TORCH_REQUIREMENT}'{index}"
    return f"Install a matching PyTorch build, on a node that can reach the internet: {remove} && {install}"


def check_driver(build: str | None, driver: int | None, gpus: int) -> Finding:
    described = f"PyTorch {torch.__version__}, " + (f"built for CUDA {build}" if build else "built without CUDA")
    if driver is None:
        remedy = "On a cluster, run this inside a GPU allocation. Without a GPU, only the CPU can fold."
        return Finding("driver", "warning", f"{described}; no NVIDIA driver here", remedy)
    described += f"; the driver supports CUDA {driver // 1000}.{driver % 1000 // 10}"
    if build is None:
        return Finding("driver", "failed", described, suitable_torch(driver))
    # A driver serves every build of its own major version. Compatibility packages can stretch that.
    if not gpus and driver // 1000 < int(build.split(".")[0]):
        return Finding("driver", "failed", described, f"The driver is too old for it. {suitable_torch(driver)}")
    remedy = "Ask the scheduler for a GPU, and check CUDA_VISIBLE_DEVICES."
    return Finding.of("driver", gpus > 0, f"{described}; {counted(gpus, 'GPU')} visible", remedy, "failed")


def covers(architectures: Sequence[str], capability: int) -> bool:
    """Return whether a build runs on a card. Machine code runs on later minor versions, and PTX on anything later."""
    for kind, number, exact in re.findall(r"(sm|compute)_(\d+)(a?)", " ".join(architectures)):
        built = int(number)
        if built == capability or (
            not exact and built < capability and (kind == "compute" or built // 10 == capability // 10)
        ):
            return True
    return False


def check_architecture(index: int) -> Finding:
    """Check that PyTorch is built for this card, with no CUDA context. A build for no NVIDIA architecture passes."""
    card, built = torch.cuda.get_device_properties(index), torch.cuda.get_arch_list()
    capability = capability_of(index)
    return Finding.of(
        f"GPU {index} architecture",
        covers(built, capability) or not any(name.startswith(("sm_", "compute_")) for name in built),
        f"{card.name} is sm_{capability}; PyTorch was built for {', '.join(built)}",
        suitable_torch(driver_cuda() or 12000, capability),
        "failed",
    )


def unusable_gpu(index: int, error: RuntimeError) -> Finding:
    remedy = "See whether `nvidia-smi` shows it busy or in error, and whether `ulimit -v` is unlimited."
    return Finding(f"GPU {index}", "failed", str(error).partition("\n")[0], remedy)


def is_card_error(error: Exception) -> bool:
    """Return whether CUDA, one of its libraries, or Triton has raised this error."""
    from_cuda = isinstance(error, RuntimeError) and re.search("CUDA|cuDNN", str(error)) is not None
    return from_cuda or type(error).__module__.startswith("triton.")


def describe_card_error(error: Exception) -> str:
    cause = str(error).strip().partition("\n")[0].removesuffix(".")[:300] or type(error).__name__
    return (
        f"The GPU failed ({cause}). Run the same command to try again. If it fails again, `foldchunk doctor` checks "
        "the GPU, and --kernels torch avoids foldchunk's own kernels."
    )


def check_toolchain() -> Iterator[Finding]:
    """Check for a C compiler and Python's headers, since Triton builds a C module before it launches anything."""
    compiler = shutil.which(os.environ["CC"]) if "CC" in os.environ else shutil.which("gcc") or shutil.which("clang")
    remedy = "Triton needs gcc or clang: load a compiler module, or set CC."
    yield Finding.of("C compiler", compiler is not None, compiler or "none found", remedy)
    header = Path(sysconfig.get_paths()["include"], "Python.h")
    remedy = "Install Python's development package (python3-dev), or use a conda Python."
    yield Finding.of("Python headers", header.exists(), "found" if header.exists() else f"no {header}", remedy)
