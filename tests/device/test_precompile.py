"""What the children compile is what Triton's own JIT then looks for."""

import os
import signal
import sys
from types import SimpleNamespace

import psutil
import pytest
import torch

from foldchunk.base.errors import StoppedError
from foldchunk.base.units import GIB
from foldchunk.device import kernel_cache, precompile
from foldchunk.distributed import processes
from foldchunk.distributed.signals import StopRequest
from foldchunk.kernels import TRITON
from foldchunk.kernels.launch import using_tiles
from foldchunk.kernels.samples import DROPOUT_SAMPLES, SAMPLES, make_sample
from foldchunk.kernels.tiles import table_for

triton = pytest.importorskip("triton")
CPU, SMALL = torch.device("cpu"), ["layer_norm", "template_layer_norm"]


def as_a_new_process():
    kernel_cache._own_folder().cleanup()
    kernel_cache._own_folder.cache_clear()
    for module in [module for name, module in sys.modules.items() if name.startswith("foldchunk.kernels.")]:
        for kernel in vars(module).values():
            if isinstance(kernel, triton.JITFunction):
                kernel.device_caches.clear()


@pytest.fixture(autouse=True)
def a100_with_two_cores(tmp_path, monkeypatch):
    target = triton.backends.compiler.GPUTarget("cuda", 80, 32)
    driver = SimpleNamespace(
        get_current_device=lambda: 0, get_current_stream=lambda _: 0, get_current_target=lambda: target
    )
    monkeypatch.setattr(triton.runtime.driver, "_active", driver)
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    monkeypatch.setattr(precompile, "cpu_cores", lambda: 2)
    monkeypatch.setattr(precompile, "host_free_bytes", lambda: 4 * GIB)
    monkeypatch.setattr(precompile, "_LEAST_EACH", 1)
    as_a_new_process()
    with using_tiles(table_for(80)):
        yield
    vars(triton.knobs.cache).pop("manager_class", None)
    as_a_new_process()


@pytest.fixture
def started(monkeypatch):
    """Collect how many children each call would have started."""
    children = []
    monkeypatch.setattr(precompile, "_compile_in_children", lambda _, count: children.append(count))
    return children


def cache_hits_of_the_jit(names):
    hits, run = [], triton.JITFunction.run
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(vars(triton.knobs.compilation), "listener", lambda cache_hit, **_: hits.append(cache_hit))
        patch.setattr(triton.JITFunction, "run", lambda *args, **named: run(*args, **named | {"warmup": True}))
        for name in names:
            sample = make_sample(name, *precompile.CHECKED_SIZE, torch.bfloat16, CPU)
            sample.run(sample.function(TRITON))
    return hits


@pytest.mark.parametrize(
    "names", [SMALL, pytest.param([*SAMPLES, *DROPOUT_SAMPLES], marks=pytest.mark.exhaustive)], ids=["two", "all"]
)
def test_the_jit_finds_every_kernel_and_a_warm_cache_starts_no_child(names, request):
    precompile.precompile(CPU, torch.bfloat16, names)
    hits = cache_hits_of_the_jit(names)
    assert len(hits) >= 2 and all(hits)
    as_a_new_process()
    started = request.getfixturevalue("started")
    precompile.precompile(CPU, torch.bfloat16, names)
    assert started == []


@pytest.mark.parametrize(
    ("threads", "sharing", "children"), [(8, 1, [4]), (3, 1, [3]), (8, 2, [2]), (8, 3, []), (1, 1, [])]
)
def test_the_children_keep_to_the_ranks_cores_and_memory(monkeypatch, started, threads, sharing, children):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    monkeypatch.setattr(precompile, "cpu_cores", lambda: 8)
    precompile.precompile(CPU, torch.bfloat16, list(SAMPLES)[:6], sharing)
    assert started == children


@pytest.mark.parametrize("python", ["/bin/false", "/nowhere/python"])
def test_after_a_failure_the_jit_compiles_for_itself(monkeypatch, python):
    monkeypatch.setattr(sys, "executable", python)
    precompile.precompile(CPU, torch.bfloat16, SMALL)
    assert cache_hits_of_the_jit(SMALL[:1]) == [False]


@pytest.mark.parametrize(
    "python", ["/bin/false", pytest.param(sys.executable, marks=pytest.mark.exhaustive, id="real")]
)
def test_a_stop_signal_ends_the_children_and_reaches_the_caller(monkeypatch, tmp_path, python):
    monkeypatch.setattr(sys, "executable", python)
    wait_for, before = processes.wait_for, psutil.Process().children()
    monkeypatch.setattr(processes, "wait_for", lambda *args: os.kill(os.getpid(), signal.SIGUSR1) or wait_for(*args))
    with pytest.raises(StoppedError), StopRequest().listening():
        precompile.precompile(CPU, torch.bfloat16, SMALL)
    assert psutil.Process().children() == before and not list(tmp_path.rglob("*.cubin"))
