"""Hold every time limit against the steps that it spans, for the largest jobs on a disk of 100 MB/s.

Leases and a rank's signs of life come from threads of their own, and span no step. tests/engine/test_launching.py
holds them through a slow write.
"""

import re
from functools import cache
from types import SimpleNamespace

import pytest

import foldchunk
from foldchunk import InputError, Settings
from foldchunk.base.units import parse_duration
from foldchunk.planning.checkpointing import checkpoint_interval
from foldchunk.planning.slurm import Queue, sbatch_script

DISK, HOURS = 100e6, 3600
STARTING = 900  # importing from a slow file system, compiling and connecting
JOBS = pytest.mark.parametrize(("residues", "gpus"), [(15_000, 1), (30_000, 8)])


@cache
def rehearsal(residues, gpus, **more):
    """Return the seconds of each step. Those of the disk are worked out here, from the bytes."""
    settings = Settings(gpus=gpus, **more)
    (plan,) = foldchunk.plan(residues, settings, gpu="a100-80gb")
    state = residues * (residues * 128 + 512 * 256) * 2
    saved = residues**2 * 2 * (1 + 128 * settings.save_pair_representations)
    job = SimpleNamespace(
        plan=plan,
        settings=settings,
        one_pass=plan.estimated_seconds_per_pass,
        block=plan.step_seconds.block,
        loading=gpus * 373e6 / DISK,
        checkpoint=state / DISK,
        resuming=state / DISK,
        handing_over=(saved + settings.keep_state * state) / DISK,
        scoring=plan.step_seconds.scoring,
        writing=(saved + 3000 * residues) / DISK,
        relaxing=plan.step_seconds.relaxing,
    )
    print({name: round(value) for name, value in vars(job).items() if isinstance(value, float)})
    return job


def limits(job, longest=None):
    """Return the script's time limit, and how long before it the warning comes."""
    script = sbatch_script("job", ["fold"], [job.plan], job.settings, Queue(longest))
    return parse_duration(re.search("--time=(.*)", script)[1]), int(re.search(r"USR1@(\d+)", script)[1])


@JOBS
@pytest.mark.parametrize("more", [{}, {"keep_state": True}, {"save_pair_representations": True, "patience": 4}])
def test_slurms_warning_comes_in_time_wherever_it_finds_the_job(residues, gpus, more):
    job = rehearsal(residues, gpus, **more)
    _, warning = limits(job)
    best_pass = job.handing_over if job.settings.patience else 0
    after_the_signal = {
        "while the weights load": job.loading + job.block + job.checkpoint,
        "while it resumes": job.resuming,
        "in a block, or during a checkpoint": job.block + job.checkpoint,
        "as the best pass so far ends": job.block + best_pass + job.checkpoint,
        "in the last block": job.block + job.handing_over + job.scoring + job.writing,
    }
    assert max(after_the_signal.values()) < warning <= 65_535, after_the_signal


@JOBS
def test_no_step_between_two_signs_of_progress_comes_near_the_ranks_timeout(residues, gpus):
    """The host waits for at most one block. Every other step is a wait for the disk, and is excused."""
    job = rehearsal(residues, gpus)
    assert 4 * job.block < Settings().rank_timeout < job.checkpoint


@JOBS
def test_the_time_that_the_script_asks_for_is_enough(residues, gpus):
    job = rehearsal(residues, gpus, num_relax=1)
    computing = job.one_pass * job.plan.max_passes
    saving = job.checkpoint * computing / checkpoint_interval(job.checkpoint)
    each_model = job.loading + job.handing_over + job.scoring + job.writing
    limit, warning = limits(job)
    assert STARTING + computing + saving + 5 * each_model + job.settings.relax_timeout < limit - warning


@JOBS
def test_every_time_limit_is_refused_or_lets_each_requeue_get_further(residues, gpus):
    job, accepted = rehearsal(residues, gpus), []
    for minutes in range(10, 6 * 60, 10):
        try:
            limit, warning = limits(job, 60 * minutes)
        except InputError as error:
            assert not accepted and limits(job, parse_duration(re.search(r"at least (\d+m)", str(error))[1]))
        else:
            accepted.append(limit - warning - job.loading - job.resuming)
    assert accepted and min(accepted) > job.resuming + job.block
    limit, warning = limits(job, 12 * HOURS)
    assert limit - warning - STARTING - job.loading - job.resuming > 0.8 * limit


@JOBS
def test_the_plan_says_when_relaxation_would_outlast_its_timeout(residues, gpus):
    job = rehearsal(residues, gpus, num_relax=1)
    assert job.relaxing > job.settings.relax_timeout
    (advised,) = re.findall(r"--relax-timeout (\d+)", " ".join(job.plan.hints))
    assert int(advised) > job.relaxing
    assert "relax" not in " ".join(rehearsal(residues, gpus, num_relax=1, relax_timeout=int(advised)).plan.hints)
