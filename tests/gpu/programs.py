"""What the GPU tests run in a process of their own: `python -m tests.gpu.programs FUNCTION [ARGUMENT ...]`."""

import gc
import os
import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from foldchunk import AlignmentOptions, FoldchunkError, Settings, fold
from foldchunk.base.units import GIB
from foldchunk.device import setup
from foldchunk.distributed.team import Team
from foldchunk.kernels import TRITON, feed_forward_triton
from foldchunk.runtime.workspace import is_out_of_memory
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


def interpret_a_kernel():
    assert TRITON.feed_forward_ is feed_forward_triton, "no twin supplies the values"
    assert setup.kernel_fault(CUDA, torch.bfloat16, names=["template_transition"]) is None


def agree_on_a_number(ranks_on_node, placement):
    """For `launch`. Gives the backend, the number, and whether the rank had to wait for its card."""
    team, device = Team(replace(placement, local_size=ranks_on_node), 120), torch.device("cuda", placement.rank)
    with team.failing_together():
        torch.cuda.set_device(device)
        group = team.group(device)
        backend, number = torch.distributed.get_backend(), group.maximum(placement.rank)
        torch.cuda.set_sync_debug_mode("error")
        try:
            waits = group.maximum(False)
        except RuntimeError:
            waits = True
    team.leave()
    return backend, number, bool(waits)


def fold_a_batch_from_python(source, outdir, data):
    search, heard = AlignmentOptions(msa_mode="single_sequence"), []
    settings = Settings(data=data, num_models=1, num_recycle=0, search=search, skip_output=["plots"])
    with pytest.raises(FoldchunkError, match="1 of 3 jobs failed:\n  second: The GPU failed"):
        fold(source, outdir, settings, on_pass=lambda result: heard.append(result.job))
    gc.collect()
    assert heard == ["first", "third"]


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
