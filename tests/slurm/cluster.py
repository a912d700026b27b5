"""The private Slurm, and whether this machine can start it."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

PRIVATE_SLURM = "bash", Path(__file__).with_name("private_slurm")


def _can_start():
    programs = "slurmctld", "slurmd", "sbatch", "munged", "ip", "unshare"
    namespaces = ["unshare", "--net", "--uts", "--pid", "--fork", "--mount-proc", "true"]
    return all(map(shutil.which, programs)) and not os.geteuid() and not subprocess.run(namespaces).returncode


needs_slurm = pytest.mark.skipif(not _can_start(), reason="a private Slurm needs its programs, root and namespaces")
