"""Stopping a fold and resuming it, always on the stand-in: a real card would finish before the signal came."""

import signal

import pytest

from foldchunk import read_results
from tests.cases import rms
from tests.commands import NO_PLOTS, finish, heteromer_fold, in_its_second_pass, run, wait_until
from tests.forks import Forked


@pytest.fixture(scope="module")
def unbroken(small_data, tmp_path_factory):
    """The positions for each of two seeds, from a CPU."""
    outdir = tmp_path_factory.mktemp("unbroken")
    assert run(*heteromer_fold(outdir, small_data, "--num-recycle", 2, "--num-seeds", 2, *NO_PLOTS)) == 0
    return {each.model.seed: each.positions() for each in read_results(outdir)[0].models}


@pytest.mark.parametrize(("gpus", "workers"), [(1, 1), (2, 1), (1, 2)], ids=["one rank", "two ranks", "two workers"])
def test_a_fold_stops_and_resumes(gpus, workers, unbroken, give_cards, small_data, tmp_path):
    give_cards(count=gpus * workers, exclusive=str(tmp_path))
    outdir, division = tmp_path / "out", ["--gpus", gpus, "--workers", workers, "--num-seeds", workers]
    words = heteromer_fold(outdir, small_data, "--device", "cuda", "--precision", "fp32", "--num-recycle", 2)
    process = Forked(*words, *division, *NO_PLOTS)
    wait_until(in_its_second_pass(outdir), process)
    process.send_signal(signal.SIGUSR1)
    assert "Stopped by a signal" in finish(process, status=75)
    log = finish(Forked(*words, *division, *NO_PLOTS))
    assert "resuming from a checkpoint" in log and f"{gpus} x NVIDIA A100" in log and "triton kernels" in log
    (job,) = read_results(outdir)
    assert job.finished and len(job.models) == workers
    assert all(rms(each.positions(), unbroken[each.model.seed]) <= 0.002 for each in job.models)
