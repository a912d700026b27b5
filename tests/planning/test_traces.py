"""Hold the plan to the real model's allocations on meta tensors."""

import itertools
from dataclasses import replace

import pytest
import torch

from foldchunk import AlignmentOptions, Settings
from foldchunk.model import readout
from foldchunk.planning.estimates import traffic_per_pass
from foldchunk.planning.hardware import Hardware, card_named
from foldchunk.planning.schedule import choose
from foldchunk.planning.trace import MemoryTrace, meta_network, trace_memory
from foldchunk.planning.workload import workload_of_length
from foldchunk.protein.prediction import PAE
from foldchunk.runtime.sizes import SCHEDULES
from foldchunk.weights.layout import Layout


def plan_for(residues, schedule=None, templates=False, card="a100-80gb", **changes):
    settings = Settings(search=AlignmentOptions(templates=templates), schedule=schedule, **changes)
    return choose(workload_of_length(residues, settings), Hardware.of(card_named(card), settings))


def assert_bounds_its_trace(plan, rank=0):
    trace = trace_memory(plan, rank)
    print(f"ratio {plan.tensor_bytes / trace.peak:.4f}")
    assert trace.peak <= plan.tensor_bytes <= 1.1 * trace.peak
    return trace


def sampled(combinations, every):
    """Return all combinations under --exhaustive; otherwise a stride through them that still varies every factor."""
    return [
        pytest.param(*case, marks=[pytest.mark.exhaustive] if index % every else [])
        for index, case in enumerate(combinations)
    ]


LENGTHS = [100, 257, 700, 1021, 2500, 5128, 10_000, 15_000]


@pytest.mark.parametrize(
    ("residues", "schedule", "templates", "kernels"),
    sampled(itertools.product(LENGTHS, SCHEDULES, [False, True], ["triton", "torch"]), every=11),
)
def test_plan_bounds_the_trace(residues, schedule, templates, kernels):
    assert_bounds_its_trace(plan_for(residues, schedule, templates, kernels=kernels))


@pytest.mark.parametrize(
    ("model_type", "residues", "schedule", "templates", "kernels"),
    sampled(
        itertools.product(
            ["alphafold2_ptm", "alphafold2_multimer_v2"],
            [100, 1021, 5128],
            SCHEDULES,
            [False, True],
            ["triton", "torch"],
        ),
        every=19,
    ),
)
def test_plan_bounds_the_trace_of_the_other_models(model_type, residues, schedule, templates, kernels):
    assert_bounds_its_trace(plan_for(residues, schedule, templates, kernels=kernels, model_type=model_type))


@pytest.mark.parametrize(
    ("model_type", "precision", "max_msa", "kernels", "gpus"),
    sampled(
        itertools.product(["auto", "alphafold2_ptm"], ["fp16", "fp32"], [None, (8, 8)], ["triton", "torch"], [1, 3]),
        every=7,
    ),
)
def test_a_job_runs_in_its_least_memory(model_type, precision, max_msa, kernels, gpus):
    settings = {"model_type": model_type, "precision": precision, "max_msa": max_msa, "kernels": kernels, "gpus": gpus}
    least = plan_for(1500, templates=True, memory_limit=1, **settings).min_bytes
    assert not plan_for(1500, templates=True, memory_limit=least - 1, **settings).fits
    plan = plan_for(1500, templates=True, memory_limit=least, **settings)
    assert plan.fits
    assert plan.peak_bytes == least
    assert_bounds_its_trace(plan)


@pytest.mark.parametrize("schedule", SCHEDULES)
def test_eight_ranks_need_under_a_sixth_of_one(schedule):
    shared = plan_for(20_000, schedule, gpus=8)
    alone = replace(shared, hardware=replace(shared.hardware, ranks=1, capacity=2**40))
    peaks = [assert_bounds_its_trace(shared, rank).peak for rank in (0, 7)]
    whole = assert_bounds_its_trace(alone).peak
    print(f"share 1/{whole / max(peaks):.2f}")
    assert max(peaks) <= whole / 6


def test_a_whole_pass_of_5128_residues_peaks_as_its_abridged_form():
    plan = plan_for(5128, card="a4000-16gb")
    layout = Layout.official("multimer_v3", blocks=2)
    plan = choose(replace(plan.workload, layout=layout), plan.hardware)
    assert trace_memory(plan, abridged=False).peak == trace_memory(plan).peak <= plan.tensor_bytes


@pytest.mark.parametrize("schedule", ["whole", "shells"])
def test_planned_traffic_is_what_the_collectives_move(schedule):
    plan = plan_for(2048, schedule, gpus=4)
    plan = choose(replace(plan.workload, layout=Layout.official("multimer_v3", blocks=1)), plan.hardware)
    network, sample = meta_network(plan, abridged=False)
    for segment in network.segments():
        network.run(segment, sample)
    readout.confidence(network)
    readout.export(network, PAE, lambda first, rows: None)
    moved = network.ctx.shards.group.received_bytes
    assert traffic_per_pass(plan) == pytest.approx(moved, rel=0.1)


def test_the_trace_charges_copies_that_cublas_would_make():
    channel_first, channel_last = (
        torch.empty(8, 64, 64, device="meta"),
        torch.empty(64, 64, 8, device="meta").permute(2, 0, 1),
    )
    with MemoryTrace() as trace:
        result_bytes = torch.bmm(channel_first, channel_first.mT).nbytes
        assert trace.peak == result_bytes
        torch.bmm(channel_first, channel_last)
        assert trace.peak == result_bytes + channel_last.nbytes


def test_a_tensor_on_the_wrong_device_fails_the_trace():
    with MemoryTrace(), pytest.raises(RuntimeError, match="got tensors on"):
        torch.empty(4, 4, device="meta")[torch.zeros(2, dtype=torch.long)]
