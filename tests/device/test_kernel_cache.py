"""Processes share compiled kernels, and none of them can spoil another's compilation."""

import os
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import pytest
import torch

from foldchunk.device import kernel_cache
from foldchunk.kernels import TRITON
from foldchunk.kernels.compiler import compile_launch
from foldchunk.kernels.launch import observing
from foldchunk.kernels.samples import make_sample

triton = pytest.importorskip("triton")


@pytest.fixture
def shared(tmp_path, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    as_a_new_process()
    kernel_cache.use_own_kernel_cache()
    yield tmp_path / "cache"
    del triton.knobs.cache.manager_class
    as_a_new_process()


def as_a_new_process():
    kernel_cache._own_folder().cleanup()
    kernel_cache._own_folder.cache_clear()


def test_triton_compiles_once_and_survives_damage_to_the_shared_folder(shared, monkeypatch):
    launches, hits = [], []
    sample = make_sample("layer_norm", 2, 64, torch.bfloat16, torch.device("meta"))
    with observing(launches.append):
        sample.run(sample.function(TRITON))
    monkeypatch.setitem(vars(triton.knobs.compilation), "listener", lambda cache_hit, **_: hits.append(cache_hit))

    first = compile_launch(launches[0], 80)
    as_a_new_process()
    assert compile_launch(launches[0], 80).registers == first.registers
    as_a_new_process()
    next(shared.rglob("*.cubin")).unlink()
    assert compile_launch(launches[0], 80).registers == first.registers
    assert hits == [False, True, False]


def test_what_triton_reads_back_is_its_own_whatever_happens_to_the_shared_folder(shared):
    written = Path(kernel_cache.OwnCache("key").put(b"first", "a.cubin"))
    shutil.rmtree(shared)
    shared.touch()  # Every use of it now fails, as on a network folder in the middle of a race.
    cache = kernel_cache.OwnCache("key")
    cache.put_group("a.json", {"a.cubin": str(written), "a.ptx": cache.put("text", "a.ptx")})
    assert {name: Path(path).read_bytes() for name, path in cache.get_group("a.json").items()} == {
        "a.cubin": b"first",
        "a.ptx": b"text",
    }
    assert cache.get_file("other") is None


def test_only_the_shared_copy_of_a_new_file_waits_for_the_disk(shared, monkeypatch):
    monkeypatch.setattr(os, "fsync", fsync := mock.Mock())
    kernel_cache.OwnCache("key").put(b"code", "a.cubin")
    as_a_new_process()
    assert Path(kernel_cache.OwnCache("key").get_file("a.cubin")).read_bytes() == b"code"
    assert fsync.call_count == 1


def test_an_unwritable_kernel_cache_is_replaced(tmp_path, monkeypatch, caplog):
    (tmp_path / "file").touch()
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path / "file" / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert kernel_cache.writable_kernel_cache().is_dir()
    assert "TRITON_CACHE_DIR" in caplog.text
