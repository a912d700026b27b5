"""Test the decisions that depend on a GPU, on stand-in cards."""

from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from foldchunk import FoldchunkError, InputError, Settings
from foldchunk.base.units import GIB, MIB
from foldchunk.checks import doctor
from foldchunk.device import setup
from foldchunk.device.kernel_cache import OwnCache
from foldchunk.device.setup import choose_device, kernel_fault, live_hardware
from foldchunk.distributed.placement import Placement
from foldchunk.distributed.signals import StopRequest
from foldchunk.engine import ranks
from foldchunk.engine.command import Command
from foldchunk.engine.preflight import advise_on_cards
from foldchunk.kernels import TORCH
from foldchunk.kernels.language import triton
from foldchunk.planning.hardware import Hardware, card_named
from foldchunk.planning.rates import with_timed_link
from foldchunk.protein.sequences import job_from_sequences
from foldchunk.runtime.group import Group
from foldchunk.runtime.workspace import Workspace
from tests.cases import CPU
from tests.commands import fasta, fold_sequences, record_of, run
from tests.gpu.cards import CUDA
from tests.search.mock_server import MockServer
from tests.stand_in.machine import CONTEXT_BYTES, Machine

BUSY_A100S = {"count": 4, "gib": 40, "occupied_gib": 10 - CONTEXT_BYTES / GIB}  # Each has 30 GiB free.
four_a100s = pytest.mark.stand_in(**BUSY_A100S)


def assert_capped_at(machine, device, tensor_gib):
    """Check PyTorch's cap, which also covers the unused ends of its pages, and cuBLAS's workspace."""
    assert machine.allocator(device).cap == pytest.approx(tensor_gib * GIB + 128 * MIB, abs=1)


@four_a100s
def test_each_rank_takes_its_own_gpu(monkeypatch):
    assert choose_device(Settings(), 2, 4) == torch.device("cuda", 2)
    assert choose_device(Settings(device="cpu"), 2, 4) == CPU
    with pytest.raises(InputError, match="only 4 are visible"):
        choose_device(Settings(), 0, 8)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2")
    assert choose_device(Settings(), 2, 4, bound=True) == torch.device("cuda", 0)


@four_a100s
def test_live_hardware_counts_other_processes_and_enforces_the_limit(machine):
    device = torch.device("cuda", 1)
    hardware = live_hardware(Settings(), device, 1, 1)
    assert (hardware.capacity / GIB, hardware.precision.name, hardware.fused) == (30.5, "bf16", True)
    assert (machine.current, list(machine.contexts), machine.expands_segments) == (1, [1], True)
    assert_capped_at(machine, device, 29)
    assert live_hardware(Settings(memory_limit=20 * GIB), device, 2, 2).capacity == 20 * GIB
    assert_capped_at(machine, device, 18 - 448 / 1024)


def test_the_allowance_for_links_grows_with_the_ranks_and_covers_what_eight_h100s_took():
    allowed = [Hardware.of(card_named("h100-80gb"), Settings(gpus=ranks)).context_bytes for ranks in (1, 2, 4, 8, 16)]
    assert allowed == sorted(set(allowed)) and allowed[0] == 1.5 * GIB
    assert 4.34e9 < allowed[3] < 1.3 * 4.34e9


@four_a100s
@pytest.mark.parametrize(("taken", "lost"), [(0.5, 0), (3, 2.0625)])
def test_memory_is_read_again_once_the_links_are_made(taken, lost, machine, caplog):
    def connect():
        machine.allocator(CUDA).available -= int(taken * GIB)

    before = live_hardware(Settings(), CUDA, 2, 2)
    after = setup.after_connecting(before, CUDA, connect)
    assert (before.capacity - after.capacity) / GIB == lost and ("more than `plan`" in caplog.text) == bool(lost)
    assert_capped_at(machine, CUDA, (after.capacity - after.context_bytes) / GIB)


@four_a100s
def test_idle_gpus_are_pointed_out(tmp_path, caplog):
    hardware = ranks.Ranks(Settings(), Placement(), StopRequest()).hardware
    assert hardware.fused
    jobs = [job_from_sequences(f"job{number}", ["A" * 100, "C" * 100]) for number in range(8)]
    advise_on_cards(Command(list, tmp_path, Settings()), Placement(), hardware, jobs)
    assert "3 of this node's 4 GPUs will sit idle" in caplog.text
    assert "--workers 4" in caplog.text


@pytest.mark.parametrize(("rate", "advised"), [(200e9, False), (15e9, True)])
@four_a100s
def test_a_slow_link_brings_the_advice_to_use_workers(rate, advised, tmp_path, caplog):
    settings, placement = Settings(gpus=4, num_models=4), Placement("foldchunk", 0, 4, 0, 4)
    hardware = live_hardware(settings, CUDA, 4, 4)
    timed = replace(hardware, card=with_timed_link(hardware.card, rate))
    advise_on_cards(Command(list, tmp_path, settings), placement, timed, [job_from_sequences("job", ["A" * 2500] * 2)])
    assert ("with --workers 4" in caplog.text) == advised


def test_first_use_check_names_a_wrong_or_broken_kernel():
    def no_compiler(*args):
        raise RuntimeError("Failed to find C compiler")

    assert kernel_fault(CPU, torch.float32, TORCH, ["triangle_attention"]) is None
    unbiased = replace(TORCH, attention=lambda q, k, v, bias, mask: TORCH.attention(q, k, v))
    assert "triangle_attention differs" in kernel_fault(
        CPU, torch.float32, unbiased, ["layer_norm", "triangle_attention"]
    )
    assert "C compiler" in kernel_fault(CPU, torch.float32, replace(TORCH, layer_norm=no_compiler))


@pytest.mark.stand_in
def test_faulty_kernels_are_announced_and_the_job_is_planned_again(small_data, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(setup, "kernel_fault", lambda *_: "attention did not compile")
    assert fold_sequences(tmp_path, small_data, "ACDEF", "GHIK", flags=["--device", "cuda"]) == 0
    assert "SLOW PATH: the Triton kernels cannot be used: attention did not compile" in capsys.readouterr().err
    assert record_of(tmp_path / "out")["plan"]["kernels"] == "torch"
    assert record_of(tmp_path / "out")["kernel_fault"] == "attention did not compile"
    lines = (tmp_path / "out" / "log.txt").read_text().splitlines()
    first = next(number for number, line in enumerate(lines) if "SLOW PATH" in line)
    assert not any("the network is shown" in line for line in lines[:first])
    assert "SLOW PATH" in lines[-2] and "foldchunk report" in lines[-1]

    assert fold_sequences(tmp_path, small_data, "ACDEF", "GHIK", flags=["--device", "cuda", "--kernels", "triton"]) == 2
    assert "The Triton kernels cannot be used" in capsys.readouterr().err


def test_a_card_that_pytorch_was_not_built_for_is_refused_before_any_search(give_cards, tmp_path, capsys):
    machine = give_cards(name="Tesla V100", capability=70, gib=32)
    with MockServer() as server:
        search = ["--msa-mode", "mmseqs2_uniref_env", "--host-url", server.url]
        assert run("fold", fasta(tmp_path, "ACDEF", "GHIK"), tmp_path / "out", *search) == 2
    errors = capsys.readouterr().err
    assert "Tesla V100 is sm_70" in errors and "whl/cu126" in errors
    assert not server.submissions and not machine.contexts


def test_an_old_driver_is_named_when_pytorch_sees_no_gpu(monkeypatch, caplog):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(setup, "driver_cuda", lambda: 12040)
    assert choose_device(Settings()) == CPU
    assert "supports CUDA 12.4" in caplog.text and "whl/cu126" in caplog.text
    with pytest.raises(InputError, match="whl/cu126"):
        choose_device(Settings(device="cuda"))


def test_a_busy_card_gets_advice(give_cards, tmp_path):
    Machine(give_cards(exclusive=str(tmp_path)).cards).use()  # as another process would
    with pytest.raises(FoldchunkError, match=r"unavailable\. See whether `nvidia-smi`"):
        live_hardware(Settings(), CUDA, 1, 1)


@pytest.mark.parametrize(
    ("variables", "refused", "kept", "cause"),
    [
        ({}, False, "", None),
        ({"PYTORCH_ALLOC_CONF": ""}, False, "", None),
        ({"PYTORCH_CUDA_ALLOC_CONF": "max_split_size_mb: 512,"}, False, "max_split_size_mb:512,", None),
        ({"PYTORCH_ALLOC_CONF": "expandable_segments: False"}, False, "", "PYTORCH_ALLOC_CONF turns them off"),
        ({"PYTORCH_ALLOC_CONF": "expandable_segments:False", "PYTORCH_CUDA_ALLOC_CONF": ""}, False, "", None),
        ({}, True, "", "operation not supported"),
        ({"PYTORCH_ALLOC_CONF": "max_split_size_mb:512,expandable_segments:True"}, True, "max_split", "not supported"),
    ],
)
def test_only_that_very_option_or_a_refusal_turns_expandable_segments_off_and_both_commands_say_so(
    variables, refused, kept, cause, give_cards, monkeypatch, caplog
):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    machine = give_cards(refuses_expandable_segments=refused)
    assert live_hardware(Settings(), CUDA, 1, 1).fused and triton.knobs.cache.manager_class is OwnCache
    assert machine.expands_segments == (cause is None) and machine.allocator_settings.startswith(kept)
    assert cause in caplog.text if cause else not caplog.text

    monkeypatch.setattr(setup, "kernel_fault", lambda *_: None)
    monkeypatch.setattr(doctor, "relaxation_available", lambda: False)
    statuses = {finding.check: finding.status for finding in doctor.examine(Settings())}
    assert (statuses["GPU 0 allocator"], statuses["Triton"]) == ("warning" if cause else "ok", "ok")


@four_a100s
def test_dropouts_kernels_are_checked_when_they_are_used(monkeypatch):
    monkeypatch.setattr(setup, "kernel_fault", lambda *args: next((n for n in args[3] if "dropout" in n), None))
    hardware = live_hardware(Settings(), CUDA, 1, 1)
    assert setup.check_kernels(hardware, CUDA) is None
    assert setup.check_kernels(hardware, CUDA, dropout=True)


@four_a100s
def test_a_missing_compiler_is_given_as_the_kernels_fault(monkeypatch):
    monkeypatch.setenv("CC", "no-such-compiler")
    monkeypatch.setattr(setup, "kernel_fault", lambda *_: "layer_norm did not compile or run")
    assert "load a compiler module" in setup.check_kernels(live_hardware(Settings(), CUDA, 1, 1), CUDA)


@pytest.mark.parametrize("call", ["r", "DriverAPI::get()->nvmlInit_v2_()"])
def test_a_mig_slices_way_of_running_out_of_memory_is_recovered(call):
    def step(rows):
        if rows.stop - rows.start > 2:
            raise RuntimeError(f'NVML_SUCCESS == {call} INTERNAL ASSERT FAILED at "/c10/cuda/{source}.cpp":1165')
        done.extend(range(rows.start, rows.stop))

    workspace, done, source = Workspace(GIB, Group(CPU), lambda: GIB), [], "CUDACachingAllocator"
    cost = SimpleNamespace(rows=lambda budget: 8)
    workspace.sweep(cost, torch.zeros(8), step)
    assert done == list(range(8))
    source = "PeerToPeerAccess"
    with pytest.raises(RuntimeError, match="PeerToPeerAccess"):
        workspace.sweep(cost, torch.zeros(8), step)
