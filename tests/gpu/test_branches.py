"""The code that only a card reaches, run in this process on the stand-in."""

import json
import os
import tempfile
import threading
from dataclasses import replace
from functools import partial
from unittest import mock

import pytest
import torch

from foldchunk import AlignmentOptions, Settings, fold, plan
from foldchunk.base.units import GIB, MIB
from foldchunk.bench import correctness, measuring, sweep
from foldchunk.bench.results import Ceilings
from foldchunk.device import tile_choice
from foldchunk.distributed.launcher import launch
from foldchunk.engine import batch, preflight
from foldchunk.engine.background import BackgroundWorker
from foldchunk.engine.predict import checkpoint, recycling
from foldchunk.inputs.reading import read_jobs
from foldchunk.kernels.launch import tile_for
from foldchunk.kernels.samples import make_sample
from foldchunk.kernels.tiles import table_for
from foldchunk.outputs.folder import finishing
from foldchunk.planning.hardware import Hardware, card_named
from foldchunk.planning.trace import META
from foldchunk.runtime import memory
from foldchunk.runtime.execution import Execution
from foldchunk.runtime.group import Group
from foldchunk.runtime.shards import Shards
from tests.cases import CPU, build_network, case_config, case_features, rms
from tests.commands import HETEROMER, quick_settings, random_sequence, record_of, run
from tests.forks import forking
from tests.gpu import programs
from tests.gpu.cards import CUDA
from tests.stand_in.machine import CONTEXT_BYTES

pytestmark = pytest.mark.stand_in
JOBS = {"one": ["ACD", "EF"], "two": ["GHI", "KL"]}


def on_the_card(data, **changes):
    """PyTorch's kernels need no check at the start, which saves seconds."""
    return quick_settings(data, **{"device": "cuda", "kernels": "torch", "num_recycle": 0} | changes)


def test_a_fold_on_a_card_gives_the_cpus_answer(small_data, tmp_path, monkeypatch):
    jobs = {"job": read_jobs(HETEROMER / "input.fasta")[0].chains}
    settings = on_the_card(small_data, num_seeds=2, num_recycle=1, max_msa=(6, 9), precision="fp32")
    settings = replace(settings, schedule="whole-parked", search=AlignmentOptions(alignments=HETEROMER / "msas"))
    (expected,) = fold(jobs, tmp_path / "cpu", replace(settings, device="cpu", num_seeds=1))[0].models

    drawn_by, sample_msa = set(), recycling.sample_msa
    monkeypatch.setattr(tempfile, "TemporaryFile", mock.Mock(wraps=tempfile.TemporaryFile))
    monkeypatch.setattr(recycling, "sample_msa", lambda *a: drawn_by.add(threading.get_ident()) or sample_msa(*a))
    (found,) = (each for each in fold(jobs, tmp_path / "gpu", settings)[0].models if each.model.seed == 0)
    assert rms(found.positions(), expected.positions()) <= 1e-4
    assert len(drawn_by) > 1, "the next pass is drawn while the card works"
    assert not any("seed" in str(call) for call in tempfile.TemporaryFile.call_args_list), "z is parked in host memory"
    assert "A100" in record_of(tmp_path / "gpu")["plan"]["device"]
    assert "tensors only" in (tmp_path / "gpu" / "log.txt").read_text()
    assert plan(jobs, settings, gpu="a100-40gb")[0].time_basis == "measured"
    assert plan(5128, settings, gpu="a100-40gb")[0].time_basis == "estimated"


@pytest.mark.parametrize("capability", [80, 90])
@pytest.mark.parametrize("residues", [40, *(pytest.param(each, marks=pytest.mark.exhaustive) for each in (300, 600))])
def test_a_fold_fits_into_the_least_memory_that_its_plan_gives(residues, capability, give_cards, small_data, tmp_path):
    machine = give_cards(capability=capability)
    jobs, settings = {"job": [random_sequence(residues // 2)] * 2}, on_the_card(small_data, kernels="auto")
    (planned,) = plan(jobs, settings)
    fold(jobs, tmp_path, replace(settings, memory_limit=planned.min_bytes))
    record = record_of(tmp_path)
    assert (record["plan"]["kernels"], record["measured"]["out_of_memory_recoveries"]) == ("triton", 0)
    assert machine.allocator().cap + CONTEXT_BYTES < planned.min_bytes


def test_between_passes_the_card_waits_for_no_disk_and_seldom_for_the_driver(
    machine, small_data, tmp_path, monkeypatch
):
    """With `on_pass`, as in the GPU report, a batch takes the path that it takes under the command."""
    syncs, previews, at_each_pass = [], [], []
    fsync, call, launching = os.fsync, BackgroundWorker.call, threading.current_thread()

    def noting_fsync(descriptor):
        syncs.extend([descriptor] if threading.current_thread() is launching else [])
        fsync(descriptor)

    def noting_previews(worker, function):
        previews.extend([threading.current_thread()] if function.func.__name__ == "preview" else [])
        return call(worker, function)

    monkeypatch.setattr(os, "fsync", noting_fsync)
    monkeypatch.setattr(BackgroundWorker, "call", noting_previews)
    monkeypatch.setattr(checkpoint.Checkpoints, "save", lambda *_: pytest.fail("a short job saved a checkpoint"))
    monkeypatch.setattr(batch, "LEAST_SECONDS_FOR_HELPERS", 0)
    monkeypatch.setattr(memory, "_SECONDS_BETWEEN_READINGS", 1e9)  # A busy machine must not decide the count.
    settings = on_the_card(small_data, num_recycle=2, recycle_early_stop_tolerance=0)
    fold(JOBS, tmp_path, settings, on_pass=lambda _: at_each_pass.append((len(syncs), machine.calls["mem_get_info"])))
    first, second = at_each_pass[:3], at_each_pass[3:]
    assert len(set(first)) == len(set(second)) == 1 and second[0][1] == first[0][1] + 1
    assert previews and launching not in previews


def test_a_cards_free_memory_is_read_again_after_some_seconds(monkeypatch):
    gauge = memory.free_memory_gauge(CUDA)
    before, kept = gauge(), torch.ones(20 * MIB, dtype=torch.uint8, device=CUDA)
    assert gauge() == before
    monkeypatch.setattr(memory, "_SECONDS_BETWEEN_READINGS", 0)
    assert gauge() == before - kept.nbytes
    del kept
    assert gauge() == before and torch.cuda.memory_reserved() > 0, "what PyTorch has cached counts as free"


def test_only_small_values_travel_through_pinned_memory():
    ctx = build_network(case_features("layers"), case_config("layers"), blocks=1, group=Group(CUDA)).ctx
    torch.cuda.set_sync_debug_mode("error")
    small = ctx.upload(torch.arange(4.0))
    with pytest.raises(RuntimeError, match="synchronizing"):
        ctx.upload(torch.zeros(2**23))
    ctx.start_finite_check("a test", small[None])()
    torch.cuda.set_sync_debug_mode("default")
    assert small.is_cuda and small.tolist() == [0, 1, 2, 3]


def test_a_fold_leaves_no_tensor_on_the_card_for_the_next_to_find(machine, small_data, tmp_path):
    machine.start_cublas(machine.use())
    before = torch.cuda.memory_allocated()
    with memory.without_collecting():
        fold(JOBS, tmp_path, on_the_card(small_data, num_models=2))
        assert torch.cuda.memory_allocated() == before


def test_the_peak_is_that_of_the_cards_tensors():
    torch.ones(MIB, device=CUDA)
    kept, read_peak = torch.ones(1024, dtype=torch.uint8, device=CUDA), memory.start_peak(CUDA, held=5)
    torch.ones(2048, dtype=torch.uint8, device=CUDA)
    assert read_peak() == kept.nbytes + 2048


def test_the_card_is_emptied_before_openmm_runs_and_its_missing_platform_is_named(
    small_data, tmp_path, monkeypatch, caplog
):
    def relax(structure, _):
        cached.append(torch.cuda.memory_reserved())
        torch.cuda.empty_cache()
        cached[-1] -= torch.cuda.memory_reserved()
        events.append("relaxed")
        return structure

    events, cached = [], []
    monkeypatch.setattr(finishing, "relaxed", relax)
    monkeypatch.setattr(preflight, "relaxation_available", lambda: True)
    monkeypatch.setattr(preflight, "openmm_platforms", lambda: ["Reference", "CPU"])
    monkeypatch.setattr(batch, "LEAST_SECONDS_FOR_HELPERS", 0)
    fold(JOBS, tmp_path, on_the_card(small_data, num_relax=1), on_pass=lambda _: events.append("pass"))
    assert events == ["pass", "relaxed"] * 2 and cached == [0, 0]
    assert "on the CPU while the GPU idles. `pip install 'openmm[cuda13]'`" in caplog.text
    monkeypatch.setattr(preflight, "openmm_platforms", lambda: ["Reference", "CPU", "CUDA"])
    assert preflight.check_openmm(gpus=1).status == "ok"


def test_a_card_saves_larger_pieces(tmp_path):
    def pieces(device):
        group, loaded = Group(device), torch.zeros(4, 2**20, device=device)
        saved = checkpoint.Checkpoints(tmp_path / device.type, "key", Shards(group, 4))
        saved.save(checkpoint.Cursor(1, 0), {"pair": loaded + 1}, checkpoint.least_room(group))
        assert saved.finish(wait=True) and saved.load({"pair": loaded}) and loaded.all()
        return len(json.loads((tmp_path / device.type / "manifest.json").read_text())["pieces"])

    assert (pieces(CPU), pieces(CUDA)) == (4, 1)


@pytest.mark.parametrize(("on_node", "backend", "waits"), [(2, "cpu:gloo,cuda:nccl", False), (1, "nccl", True)])
def test_only_ranks_of_one_node_agree_on_a_number_with_no_wait_for_a_card(on_node, backend, waits, give_cards):
    give_cards(count=2)
    with forking():
        assert launch(2, partial(programs.agree_on_a_number, on_node)) == (backend, 1, waits)


def test_a_card_chooses_its_tiles(monkeypatch):
    table, entry = table_for(80), "fast_attention/16"
    monkeypatch.setattr(tile_choice, "winners_for", mock.Mock(return_value={entry: 1}))
    with tile_choice.chosen_tiles(Execution("whole", GIB, "bf16", fused=True, gpu=True), Group(CUDA), 1e9):
        operand = torch.empty(0, dtype=torch.bfloat16, device=CUDA)
        assert tile_for("fast_attention", operand, 32) == table.choices(entry)[1]
    assert tile_choice.winners_for.call_args.args == (torch.cuda.get_device_name(), table, CUDA, torch.bfloat16, True)


def test_a_benchmark_runs_on_the_live_card(monkeypatch, capfd):
    monkeypatch.setattr(sweep, "measure_ceilings", lambda *_: Ceilings(3e14, 1e12))  # Its product has 8,192 rows.
    line = "bench triangle_attention block --lengths 24 --max-msa 4:4 --seconds 0 --json --implementations"
    assert run(*line.split(), "triton,torch,sdpa,sdpa-cudnn") == 0
    document = json.loads(capfd.readouterr().out)
    assert "A100" in document["card"] and len(document["rows"]) == 6
    assert all((row["status"], row["precision"]) == ("ok", "bf16") and row["peak_bytes"] for row in document["rows"])


def test_the_parts_of_a_benchmark_that_are_too_large_for_the_stand_in(monkeypatch):
    for name in "randn", "ones", "zeros":  # What would be made on the card is made on the meta device.
        make = getattr(torch, name)
        monkeypatch.setattr(torch, name, lambda *size, make=make, **rest: make(*size, **rest | {"device": "meta"}))
    assert measuring.measure_ceilings(CUDA, torch.bfloat16, 1) == Ceilings(2 * 8192**3 / 0.001, 2**30 / 0.001)
    spread = correctness._spreader("layer_norm", torch.bfloat16, CUDA)
    assert spread(make_sample("layer_norm", 3, 4, torch.bfloat16, META).args[0]).stride(0) == 2**30
    asked = sweep._with_defaults(sweep.Sweep(), Hardware.of(card_named("a100-40gb"), Settings()), None)
    assert asked.lengths == (512, 1024) and "flex" in asked.implementations


def test_commands_find_the_live_card(capfd):
    assert plan(100)[0].device == torch.cuda.get_device_name()
    assert run("bench", "traffic", "--residues", 32, "--max-msa", "4:4") == 0 and "A100" in capfd.readouterr().out
