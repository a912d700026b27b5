"""The private Slurm, and whether this machine can start it."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

PRIVATE_SLURM = "bash", Path(__file__).with_name("private_slurm")


def skip_without_slurm():
    programs = "slurmctld", "slurmd", "sbatch", "munged", "ip", "unshare"
    if missing := [name for name in programs if not shutil.which(name)]:
        pytest.skip(f"Slurm is absent: no {', '.join(missing)}")
    namespaces = ["unshare", "--net", "--uts", "--pid", "--fork", "--mount-proc", "true"]
    if os.geteuid() or subprocess.run(namespaces).returncode:
        pytest.skip("a private Slurm needs root, and namespaces of its own")
