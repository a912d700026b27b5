"""What the GPU tests run in a process of their own: `python -m tests.gpu.programs FUNCTION [ARGUMENT ...]`."""

import os
import subprocess
import sys

import pytest
import torch

from foldchunk import Settings
from foldchunk.device import setup
from foldchunk.runtime.workspace import is_out_of_memory
from foldchunk.units import GIB
from tests.gpu.cards import CUDA
from tests.paths import ROOT


def start(function, *arguments, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.endswith("_ALLOC_CONF")}
    command = [sys.executable, "-m", __name__, function.__name__, *map(str, arguments)]
    return subprocess.Popen(command, cwd=ROOT, env=environment | variables, stderr=subprocess.PIPE, text=True)


def allocate_past_the_cap():
    _, fault = setup.set_up_gpu(Settings(memory_limit=4 * GIB), CUDA, 1)
    kept = torch.ones(2**26, device=CUDA)
    assert {segment["is_expandable"] for segment in torch.cuda.memory_snapshot()} == {fault is None}, fault
    with pytest.raises(RuntimeError) as raised:
        torch.empty(4 * GIB, dtype=torch.uint8, device=CUDA)
    assert is_out_of_memory(raised.value)
    assert kept.sum().item() == 2**26


def allocate_after_a_refusal():
    allocate = setup._try_allocating

    def refusing_once(device):
        setup._try_allocating = allocate
        allocate(device)
        raise RuntimeError("CUDA driver error: operation not supported")

    setup._try_allocating = refusing_once
    assert setup.set_up_gpu(Settings(), CUDA, 1)[1]
    kept = torch.ones(2**26, device=CUDA)
    assert kept.is_cuda and not any(segment["is_expandable"] for segment in torch.cuda.memory_snapshot())


def compile_a_kernel(source="anywhere"):
    import triton

    hits = []
    triton.knobs.compilation.listener = lambda cache_hit, **_: hits.append(cache_hit)
    setup.live_hardware(Settings(), CUDA, 1, 1)
    assert setup.kernel_fault(CUDA, torch.bfloat16, names=["layer_norm"]) is None
    assert hits and (all(hits) or source != "cache"), hits


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
