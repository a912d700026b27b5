"""Every function outside kernels/ that asks what kind of device it has, and the CPU test that runs its GPU side."""

import ast
import json
import math
import re
import tempfile
from dataclasses import replace
from threading import get_ident
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch.nn.attention import SDPBackend

from foldchunk import AlignmentOptions, InputError, Settings, fold, plan
from foldchunk.bench import correctness, measuring, peers, sweep
from foldchunk.bench.results import Ceilings
from foldchunk.cli import bench as bench_commands
from foldchunk.device import tile_choice
from foldchunk.distributed import team
from foldchunk.distributed.placement import Placement
from foldchunk.engine import batch, preflight, ranks
from foldchunk.engine.job import ranking
from foldchunk.engine.predict import checkpoint, recycling
from foldchunk.inputs import read_jobs
from foldchunk.kernels.launch import tile_for
from foldchunk.kernels.samples import make_sample
from foldchunk.kernels.tiles import table_for
from foldchunk.outputs.folder import finishing
from foldchunk.planning.hardware import Hardware, card_named
from foldchunk.planning.trace import META
from foldchunk.runtime import context, memory, workspace
from foldchunk.runtime.execution import Execution
from foldchunk.runtime.group import Group
from foldchunk.runtime.shards import Shards
from tests.cases import CPU, rms
from tests.commands import HETEROMER, record_of, run
from tests.paths import ROOT
from tests.test_architecture import MODULES

CUDA = torch.device("cuda", 0)
ASKS = re.compile(r"\.gpu\b|\.is_cuda|device\.type|[!=]= '(cuda|cpu)'|uses_gpu\(|is_initialized|get_backend")
RUN_BY = {
    "test_a_whole_fold_under_a_gpus_plan_gives_the_cpus_answer": """
        engine.batch._on_cpu_unasked engine.job.predictions._task engine.job.predictions._write
        engine.predict.predictor.predict engine.predict.predictor._spare_host_bytes engine.predict.recycling.run_passes
        engine.preflight.check_run engine.preflight._check_room planning.timings.one_pass runtime.context.make_context
        planning.estimates.disk_bytes planning.estimates.host_bytes planning.hardware.context_bytes planning.hardware.of
        planning.hardware.with_ranks planning.rates.rates_of planning.schedule.costs_for planning.schedule.execution
        planning.schedule.slowdown planning.schedule.waiting_weight_bytes planning.speed._estimate
        runtime.costs._attention runtime.costs._element runtime.costs._loop runtime.costs.contraction
        runtime.costs.finiteness runtime.costs.global_attention runtime.costs.heads runtime.costs.outer_product
        runtime.head_costs._loop""",
    "test_small_values_travel_through_pinned_memory": "runtime.context.upload runtime.context._start_reading",
    "test_a_cards_memory_is_asked_of_cuda": """
        runtime.memory.start_peak runtime.memory.release_cached_memory runtime.workspace._try""",
    "test_cached_gpu_memory_counts_as_free": "runtime.memory.free_bytes",
    "test_a_card_saves_larger_pieces": "engine.predict.checkpoint.least_room engine.predict.checkpoint.save",
    "test_ranks_on_cards_connect_through_nccl": "distributed.team.group runtime.group.__post_init__",
    "test_a_card_chooses_its_tiles": "device.tile_choice.chosen_tiles",
    "test_benchmarks_on_a_card": """
        bench.measuring.allocated_peak bench.measuring.measure_ceilings bench.measuring.repeated_seconds
        bench.correctness._spreader bench.peers._gpu_function bench.peers._sdpa bench.sweep.__init__
        bench.sweep._card_name bench.sweep._guarded bench.sweep._trial bench.sweep._with_defaults
        bench.sweep._checked_precisions""",
    "test_a_card_is_asked_what_it_can_run": """
        ops.arguments.product_dtype ops.arguments.require_tensors ops.attention._can_be_read ops.hosting.hosted
        ops.hosting.triton_runs_on""",
    "test_a_compiler_report_needs_only_a_plugin": "cli.bench.compile_only",
    "test_commands_find_the_live_card": "cli.bench._card cli.bench.tune planning.hardware.card_for",
    "test_each_rank_takes_its_own_gpu": "device.setup.choose_device planning.hardware.uses_gpu",
    "test_an_old_driver_is_named_when_pytorch_sees_no_gpu": "device.setup._explain_missing_gpu",
    "test_live_hardware_counts_other_processes_and_enforces_the_limit": "device.setup.live_hardware",
    "test_memory_is_read_again_once_the_links_are_made": "device.setup.after_connecting",
    "test_dropouts_kernels_are_checked_when_they_are_used": "device.setup.check_kernels",
    "test_refused_expandable_segments_are_turned_off_by_fold_and_doctor": "checks.doctor.examine",
    "test_a_slow_link_brings_the_advice_to_use_workers": "engine.preflight.advise_on_cards",
    "test_each_worker_gets_cards_of_its_own": "engine.launch.visible_cards",
    "test_every_alternative_that_is_offered_fits": "planning.report._alternatives",
    "test_table_for_a_file": "cli.plan_text.show",
    "test_resources_come_from_the_plan": "cli.planning.plan planning.slurm.sbatch_script",
    "test_plan_bounds_the_trace": "weights.source.load",
}


def branching_functions():
    for module, tree in MODULES.items():
        members = [member for node in tree.body for member in (node.body if isinstance(node, ast.ClassDef) else [node])]
        for node in members if not module.startswith("foldchunk.kernels") else ():
            if isinstance(node, ast.FunctionDef) and ASKS.search(ast.unparse(node)):
                yield f"{module.removeprefix('foldchunk.')}.{node.name}"


def test_the_list_is_complete():
    assert sorted(set(branching_functions())) == sorted(" ".join(RUN_BY.values()).split())
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    assert [name for name in RUN_BY if f"def {name}(" not in tests] == []


@pytest.fixture
def cuda(monkeypatch):
    """Stands in for torch.cuda, and notes what is asked of it."""
    stand_in = mock.Mock()
    stand_in.get_device_properties.return_value = SimpleNamespace(
        name="A100", major=8, minor=0, total_memory=40 * 2**30
    )
    stand_in.get_device_name.return_value, stand_in.mem_get_info.return_value = "A100", (39 * 2**30, 40 * 2**30)
    stand_in.memory_allocated.return_value = stand_in.memory_reserved.return_value = 100
    stand_in.max_memory_allocated.return_value, stand_in.device_count.return_value = 700, 1
    asked = "get_device_properties get_device_name mem_get_info memory_allocated memory_reserved max_memory_allocated"
    told = "reset_peak_memory_stats synchronize empty_cache current_stream is_initialized is_available device_count"
    for name in f"{asked} {told}".split():
        monkeypatch.setattr(torch.cuda, name, getattr(stand_in, name))
    return stand_in


def test_a_whole_fold_under_a_gpus_plan_gives_the_cpus_answer(small_data, tmp_path, monkeypatch):
    search, jobs = (
        AlignmentOptions(alignments=HETEROMER / "msas"),
        {"job": read_jobs(HETEROMER / "input.fasta")[0].chains},
    )
    settings = Settings(data=small_data, num_models=1, num_seeds=2, num_recycle=1, max_msa=(6, 9), search=search)
    settings = replace(settings, precision="fp32", kernels="torch", schedule="whole-parked", skip_output=["plots"])
    (expected,) = fold(jobs, tmp_path / "cpu", replace(settings, device="cpu", num_seeds=1))[0].models

    drawn_by, sample_msa = set(), recycling.sample_msa
    monkeypatch.setattr(ranks, "choose_device", lambda *_: CPU)
    monkeypatch.setattr(ranks, "live_hardware", lambda *_: Hardware.of(card_named("a100-40gb"), settings))
    monkeypatch.setattr(tempfile, "TemporaryFile", mock.Mock(wraps=tempfile.TemporaryFile))
    monkeypatch.setattr(recycling, "sample_msa", lambda *a, **k: drawn_by.add(get_ident()) or sample_msa(*a, **k))
    (found,) = (each for each in fold(jobs, tmp_path / "gpu", settings)[0].models if each.model.seed == 0)
    assert rms(found.positions(), expected.positions()) <= 1e-4
    assert len(drawn_by) > 1, "the next pass is drawn while the card works"
    assert not any("seed" in str(call) for call in tempfile.TemporaryFile.call_args_list), "z is parked in host memory"
    assert record_of(tmp_path / "gpu")["plan"]["device"] == "a100-40gb"
    assert "tensors only" in (tmp_path / "gpu" / "log.txt").read_text()
    assert plan(100, settings, gpu="a100-40gb")[0].time_basis == "measured"


def test_small_values_travel_through_pinned_memory(cuda, monkeypatch):
    moves, empty = [], torch.empty
    monkeypatch.setattr(torch.Tensor, "pin_memory", lambda tensor: moves.append("pinned") or tensor)
    monkeypatch.setattr(torch.Tensor, "to", lambda tensor, device, non_blocking=False: moves.append(non_blocking))
    for size in 4, 2**23:
        context.Context.upload(SimpleNamespace(device=CUDA), torch.zeros(size))
    assert moves == ["pinned", True, False]

    class OnCard(torch.Tensor):
        is_cuda = True

    monkeypatch.setattr(torch, "empty", lambda *size, pin_memory, **options: pin_memory and empty(*size, **options))
    read, arrived = context._start_reading(torch.tensor(2.5).as_subclass(OnCard)), cuda.current_stream().record_event()
    assert not arrived.synchronize.called and read() == 2.5 and arrived.synchronize.called


def test_a_cards_memory_is_asked_of_cuda(cuda):
    assert memory.start_peak(CUDA, held=5)() == 700 and cuda.reset_peak_memory_stats.call_args == mock.call(CUDA)
    memory.release_cached_memory()
    assert workspace.attempt(mock.Mock(side_effect=[torch.OutOfMemoryError, "done"])) == "done"
    assert cuda.empty_cache.call_count == 2


def test_the_card_is_emptied_before_openmm_runs(small_data, tmp_path, monkeypatch):
    events, search = [], AlignmentOptions(msa_mode="single_sequence")
    monkeypatch.setattr(ranking, "release_cached_memory", lambda: events.append("emptied"))
    monkeypatch.setattr(finishing, "relaxed", lambda structure, _: events.append("relaxed") or structure)
    monkeypatch.setattr(preflight, "relaxation_available", lambda: True)
    monkeypatch.setattr(batch, "LEAST_SECONDS_FOR_HELPERS", 0)
    settings = Settings(data=small_data, device="cpu", num_models=1, num_recycle=0, num_relax=1, search=search)
    jobs, settings = {"one": ["ACD", "EF"], "two": ["GHI", "KL"]}, replace(settings, skip_output=["plots"])
    fold(jobs, tmp_path, settings, on_pass=lambda _: events.append("pass"))
    assert events == ["pass", "emptied", "relaxed"] * 2


def test_a_card_saves_larger_pieces(tmp_path):
    def pieces(device):
        group = Group(device)
        saved = checkpoint.Checkpoints(tmp_path / device.type, "key", Shards(group, 4))
        saved.save(checkpoint.Cursor(1, 0, False), {"pair": torch.ones(4, 2**20)}, checkpoint.least_room(group))
        assert saved.finish(wait=True) and saved.load(state := {"pair": torch.zeros(4, 2**20)}) and state["pair"].all()
        return len(json.loads((tmp_path / device.type / "manifest.json").read_text())["pieces"])

    assert (pieces(CPU), pieces(CUDA)) == (4, 1)


@pytest.mark.parametrize(("on_node", "backend", "numbers_on"), [(2, "cpu:gloo,cuda:nccl", "cpu"), (1, "nccl", CUDA)])
def test_ranks_on_cards_connect_through_nccl(on_node, backend, numbers_on, tmp_path, monkeypatch):
    for owner, name in (dist, "init_process_group"), (team, "check_links"), (team, "Watchdog"), (torch, "zeros"):
        monkeypatch.setattr(owner, name, mock.MagicMock())
    monkeypatch.setattr(dist, "all_reduce", mock.Mock())
    monkeypatch.setattr(dist, "get_backend", lambda: dist.init_process_group.call_args.args[0])
    group = team.Team(Placement("srun", 0, 2, 0, on_node, tmp_path / "store"), 600).group(CUDA)
    assert (dist.get_backend(), dist.init_process_group.call_args.kwargs["device_id"]) == (backend, CUDA)
    assert torch.zeros.call_args.kwargs["device"] == numbers_on and team.check_links.call_args.args[0] is group


def test_a_card_chooses_its_tiles(cuda, monkeypatch):
    table, entry = table_for(80), "fast_attention/16"
    monkeypatch.setattr(tile_choice, "winners_for", mock.Mock(return_value={entry: 1}))
    with tile_choice.chosen_tiles(Execution("whole", 2**30, "bf16", fused=True, gpu=True), Group(CUDA), 1e9):
        assert tile_for("fast_attention", torch.empty(0, dtype=torch.bfloat16), 32) == table.choices(entry)[1]
    assert tile_choice.winners_for.call_args.args == ("A100", table, CUDA, torch.bfloat16, True)


def test_benchmarks_on_a_card(cuda, monkeypatch):
    card = card_named("a100-40gb")
    monkeypatch.setattr("triton.testing.do_bench", lambda work, rep, return_mode: (work(), [2.0, 4.0])[1])
    for name in "randn", "ones", "zeros":  # What would be made on the card is made on the meta device.
        make = getattr(torch, name)
        monkeypatch.setattr(
            torch, name, lambda *size, make=make, **options: make(*size, **options | {"device": "meta"})
        )
    assert measuring.allocated_peak(lambda: None, CUDA) == 600
    assert measuring.measure_ceilings(CUDA, torch.bfloat16, 1) == Ceilings(2 * 8192**3 / 0.002, 2**30 / 0.002)
    spread = correctness._spreader("layer_norm", torch.bfloat16, CUDA)
    assert spread(make_sample("layer_norm", 3, 4, torch.bfloat16, META).args[0]).stride(0) == 2**30

    operand = mock.MagicMock(is_cuda=True)
    monkeypatch.setattr(peers, "sdpa_kernel", mock.MagicMock(side_effect=LookupError))
    assert peers._gpu_function("math", "exp", operand) is math.exp
    for cudnn, backend in (False, SDPBackend.EFFICIENT_ATTENTION), (True, SDPBackend.CUDNN_ATTENTION):
        with pytest.raises(LookupError):
            peers._sdpa(cudnn, operand, operand, operand, None, None).run()
        assert peers.sdpa_kernel.call_args.args == (backend,)

    asked = sweep._with_defaults(sweep.Sweep(), Hardware.of(card, Settings()), None)
    assert (asked.lengths, sweep._card_name(card)) == ((512, 1024), card.name) and "flex" in asked.implementations
    assert sweep._checked_precisions(sweep.Sweep(), Hardware.of(card, Settings())) == ("bf16",)
    bench = sweep._Bench(asked, CUDA, card, None)
    bench._kernel_trials, bench._measured = mock.Mock(), lambda row, trial, ceilings: trial
    row = SimpleNamespace(subject="layer_norm", length=10**6, precision="bf16")  # No host could hold it.
    assert bench._guarded(row, sweep.OURS[0], None) is bench._kernel_trials.trial.return_value
    assert cuda.empty_cache.called


def test_commands_find_the_live_card(cuda, monkeypatch, capsys):
    assert bench_commands._card(None, Settings()).kind == plan(100)[0].device.lower() + "-40gb"
    monkeypatch.setattr("foldchunk.device.setup.choose_device", mock.Mock(side_effect=InputError("It got this far.")))
    assert run("bench", "tune", "layer_norm") == 2 and "It got this far." in capsys.readouterr().err
