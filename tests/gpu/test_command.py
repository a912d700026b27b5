"""`fold` and `doctor` on a card."""

import json
from functools import partial
from itertools import product

import numpy as np
import pytest
import torch

from foldchunk import read_results
from foldchunk.distributed.launcher import launch
from foldchunk.distributed.team import Team
from tests.cases import ALPHAFOLD_BF16_ERROR, case_folder, recorded, rms
from tests.commands import NO_PLOTS, best, fasta, finish, heteromer_fold, random_sequence, record_of, start
from tests.forks import Forked, forking
from tests.gpu.cards import CUDA, needs_speed
from tests.paths import REFERENCE, external

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("name", [pytest.param("3g5o", marks=pytest.mark.slow_on_stand_in), "heteromer"])
def test_the_tuned_path_is_near_alphafolds_result(name, tmp_path):
    """On the stand-in, TRITON_INTERPRET=1 makes this run the real kernels, for an hour or two."""
    folder = case_folder(name)
    inputs = [folder / "input.fasta", "--alignments", folder / "msas"]
    if name == "3g5o":
        inputs = [external("real/3g5o/3g5o.a3m")]
    depth = json.loads((folder / "case.json").read_text())["max_msa"]
    flags = ["--untrained", "--max-msa", depth, "--no-msa-noise", "--num-models", 1, "--num-recycle", 0]
    assert "bf16, triton kernels" in finish(start("fold", *inputs, tmp_path, *flags, *NO_PLOTS), timeout=4 * 3600)
    error = rms(best(tmp_path).positions(), recorded(name)["atom_positions"])
    print(f"{name} on {record_of(tmp_path)['plan']['device']} is {error:.3f} Å from AlphaFold's result.")
    assert error <= 1.5 * ALPHAFOLD_BF16_ERROR


@needs_speed
def test_a_real_alignment_folds_alike_on_both_paths(tmp_path):
    source = external("real/3g5o/3g5o.a3m")
    flags = ["--untrained", "--num-models", 1, "--num-recycle", 0, "--memory-limit", "6GiB"]
    runs = [(tmp_path / "_".join(run), *run) for run in product(["torch", "triton"], ["fp32", "bf16"])]
    for process in [
        start("fold", source, out, *flags, "--kernels", kernels, "--precision", precision)
        for out, kernels, precision in runs
    ]:
        finish(process)
    exact, *others = (best(out).positions() for out, _, _ in runs)
    torch_bf16, triton_fp32, triton_bf16 = (rms(positions, exact) for positions in others)
    print(f"From PyTorch's fp32: {triton_fp32=:.1e}, {triton_bf16=:.3f}, {torch_bf16=:.3f} Å")
    assert triton_fp32 <= 0.002 and triton_bf16 <= 1.5 * torch_bf16


def test_every_feature_of_a_fold_works_and_repeats_bitwise(small_data, tmp_path):
    flags = ["--device", "cuda", "--num-recycle", 1, "--schedule", "shells", "--block-rows", 16, "--use-dropout"]
    flags += ["--save-all", "--calc-extra-ptm", "--keep-state", "--memory-limit", "4GiB"]
    for process in [Forked(*heteromer_fold(tmp_path / name, small_data, *flags)) for name in "ab"]:
        assert "triton kernels" in finish(process)
    first, second = (next((tmp_path / name).glob("*_pair_repr_*.npy")).read_bytes() for name in "ab")
    assert first == second and np.array_equal(best(tmp_path / "a").positions(), best(tmp_path / "b").positions())


def test_a_steered_fold_goes_on_from_its_kept_state(small_data, tmp_path):
    case = REFERENCE / "complex_template"
    flags = ["--alignments", case / "msas", "--data", small_data, "--num-models", 1, "--max-msa", "14:21"]
    flags += ["--initial-guess", case / "structure.pdb", "--complex-template", case / "structure.pdb"]
    flags += ["--keep-state", "--block-rows", 16, "--recycle-early-stop-tolerance", 0, "--memory-limit", "4GiB"]

    def fold(name, recycles):
        return Forked("fold", case / "input.fasta", tmp_path / name, *flags, *NO_PLOTS, "--num-recycle", recycles)

    at_once = fold("at_once", 1)
    finish(fold("in_steps", 0))
    assert "continuing from the state" in finish(fold("in_steps", 1))
    finish(at_once)
    assert np.array_equal(best(tmp_path / "in_steps").positions(), best(tmp_path / "at_once").positions())


@needs_speed
def test_measured_peak_is_within_the_plan(fused, small_data, tmp_path):
    source = fasta(tmp_path, random_sequence(1500), random_sequence(1511, 1))
    flags = [
        "--num-models",
        1,
        "--num-recycle",
        0,
        "--memory-limit",
        "6GiB",
        "--kernels",
        "triton" if fused else "torch",
    ]
    finish(start("fold", source, tmp_path / "out", "--data", small_data, "--msa-mode", "single_sequence", *flags))
    record = record_of(tmp_path / "out")
    assert record["measured"]["peak_bytes"] <= record["plan"]["peak_bytes"] - record["plan"]["context_bytes"]
    assert record["measured"]["out_of_memory_recoveries"] == 0


def collectives_of_one_rank(device, placement):
    team = Team(placement, 120)
    with team.failing_together():
        group = team.group(device)
        group._connected, group._number = True, torch.zeros(1, dtype=torch.float64)  # Alone, it would skip them.
        outbox = torch.arange(4, dtype=torch.bfloat16, device=device)
        inbox = torch.zeros_like(outbox)
        group.exchange(outbox, inbox)
        group.gather_(inbox)
        found = inbox.tolist(), group.maximum(7), "gloo" in torch.distributed.get_backend()
    team.leave()
    return found


def test_nccl_starts_beside_gloo_and_ends_on_one_card():
    with forking():
        assert launch(1, partial(collectives_of_one_rank, CUDA)) == ([0, 1, 2, 3], 7, True)


@pytest.mark.gpu(count=2)
@pytest.mark.slow_on_stand_in
def test_two_workers_share_a_batch(small_data, tmp_path):
    flags = ["--device", "cuda", "--workers", 2, "--num-seeds", 2, "--memory-limit", "4GiB"]
    finish(start(*heteromer_fold(tmp_path, small_data, *flags)))
    (job,) = read_results(tmp_path)
    assert job.finished and len(job.models) == 2


@pytest.mark.gpu(count=2)
@pytest.mark.slow_on_stand_in
@pytest.mark.parametrize("schedule", ["whole", "shells-parked"])
def test_two_gpus_give_the_answer_of_one(schedule, small_data, tmp_path):
    for gpus in 1, 2:
        flags = ["--device", "cuda", "--gpus", gpus, "--precision", "fp32", "--schedule", schedule, "--block-rows", 16]
        finish(start(*heteromer_fold(tmp_path / str(gpus), small_data, *flags)))
    assert rms(best(tmp_path / "2").positions(), best(tmp_path / "1").positions()) <= 0.002
