"""Test the division of several cards, and the shortcuts that make a large batch quick to plan."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldchunk.planning.advice import batch_wait, best_division
from foldchunk.planning.hardware import Hardware, card_named, cpu_card
from foldchunk.planning.schedule import candidates, least_bytes
from foldchunk.planning.workload import workload_of_job, workload_of_length, workloads_of
from foldchunk.protein.sequences import job_from_sequences
from foldchunk.settings.alignments import AlignmentOptions
from foldchunk.settings.fold import Settings


def jobs_of(*lengths):
    return [
        job_from_sequences(f"job{n}", ["A" * (length // 2), "C" * (length // 2)]) for n, length in enumerate(lengths)
    ]


@pytest.mark.parametrize(
    ("lengths", "models", "cards", "flags"),
    [
        ([400] * 20, 5, 8, "--workers 8"),
        ([400], 5, 8, "--workers 5"),
        ([5000], 1, 4, "--gpus 4"),
        ([5000], 5, 8, "--gpus 8"),  # Five workers would leave three cards idle.
        ([5000], 2, 8, "--workers 2 --gpus 4"),
        ([14_000] * 3, 2, 7, "--gpus 7"),
        ([11_000] * 3, 2, 6, "--workers 3 --gpus 2"),
        ([40], 1, 4, "--gpus 1"),
        ([400, 14_000], 5, 1, None),
    ],
)
def test_the_best_use_of_several_cards(lengths, models, cards, flags):
    settings = Settings(num_models=models, untrained=True)
    division = best_division(jobs_of(*lengths), settings, Hardware.of(card_named("a100-40gb"), settings), cards)
    assert (division and division.flags) == flags


def test_workers_take_whole_predictions():
    assert [batch_wait([50], [5], workers) for workers in (1, 2, 4, 5, 9)] == [50, 30, 20, 10, 10]
    assert batch_wait([100, 5], [1, 5], 6) == 100


def test_more_ranks_on_a_cpu_divide_it():
    whole = Hardware.of(replace(cpu_card(), memory_gib=8), Settings())
    half = whole.with_ranks(2)
    assert (half.capacity, half.card.fp32_tflops) == (whole.capacity // 2, whole.card.fp32_tflops / 2)
    assert replace(whole, capacity=1000).with_ranks(2).capacity == 1000


def test_jobs_that_share_a_workload_keep_their_own_length():
    jobs, settings = [*jobs_of(100, 200), job_from_sequences("one", ["ACD"])], Settings(untrained=True)
    assert list(workloads_of(jobs, settings)) == [workload_of_job(job, settings, len(jobs)) for job in jobs]


@given(
    residues=st.integers(1, 300) | st.integers(1, 20_000),
    gpus=st.integers(1, 12),
    templates=st.booleans(),
    kernels=st.sampled_from(["triton", "torch"]),
    model_type=st.sampled_from(["auto", "alphafold2_ptm"]),
    spare=st.integers(-(2**20), 2**20) | st.integers(0, 2**31),
)
def test_the_shortcuts_give_the_answers_of_the_full_sums(residues, gpus, templates, kernels, model_type, spare):
    search = AlignmentOptions(templates=templates)
    settings = Settings(gpus=gpus, kernels=kernels, model_type=model_type, search=search, untrained=True)
    workload, hardware = workload_of_length(residues, settings), Hardware.of(card_named("a100-80gb"), settings)
    plans = candidates(workload, hardware)
    assert least_bytes(workload, hardware) == min(plan.min_bytes for plan in plans)
    for plan in plans:
        assert replace(plan, hardware=replace(hardware, capacity=plan.min_bytes + spare)).fits == (spare >= 0)
