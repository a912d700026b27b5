"""List the software and settings that a bug report needs."""

import os
import platform
import subprocess

import torch

from foldchunk.base.version import versions_of

# Named one by one, since other variables may hold anything.
_VARIABLES = (
    "CUDA_VISIBLE_DEVICES",
    "PYTORCH_ALLOC_CONF",
    "PYTORCH_CUDA_ALLOC_CONF",
    "TRITON_INTERPRET",
    "NCCL_P2P_DISABLE",
    "NCCL_SHM_DISABLE",
    "NCCL_IB_DISABLE",
    "NCCL_SOCKET_IFNAME",
    "OMP_NUM_THREADS",
    "FOLDCHUNK_OFFLINE",
)


def versions() -> dict[str, str]:
    found = {
        **versions_of("triton", "numpy", "openmm"),
        "system": " ".join([platform.system(), platform.release(), platform.machine(), *platform.libc_ver()]).strip(),
        "torch": str(torch.__version__),
        "cuda": torch.version.cuda or "none",
    }
    if torch.distributed.is_available() and torch.distributed.is_nccl_available():
        found["nccl"] = ".".join(map(str, torch.cuda.nccl.version()))
    return {**found, "driver": _driver_release()}


def _driver_release() -> str:
    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    try:
        return subprocess.run(query, capture_output=True, text=True, timeout=30, check=True).stdout.partition("\n")[0]
    except (OSError, subprocess.SubprocessError):
        return "unknown"


def environment() -> dict[str, str]:
    return {name: os.environ[name] for name in _VARIABLES if name in os.environ}
