"""Starting ranks in each way, and ending all of them when one fails."""

import os
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path
from unittest import mock

import psutil
import pytest
from torch.distributed import DistBackendError

from foldchunk import AlignmentOptions, FoldchunkError, Settings, read_results
from foldchunk.distributed.failures import describe_error
from foldchunk.distributed.launcher import launch
from foldchunk.distributed.placement import Placement, placement_from_environment
from foldchunk.distributed.rendezvous import meet
from foldchunk.engine import launch as starting
from foldchunk.engine.command import Command
from foldchunk.engine.status import read_status
from foldchunk.inputs.reading import list_jobs
from tests.cases import rms
from tests.commands import (
    NO_PLOTS,
    QUICK,
    best,
    fasta,
    finish,
    heteromer_fold,
    in_its_second_pass,
    record_of,
    run,
    start,
    wait_until,
)
from tests.engine.faults import SLOW_SECONDS, with_fault
from tests.forks import Forked, forking
from tests.search.mock_server import MockServer, made_up

RANK_TIMEOUT = 5  # This leaves room for a busy machine, for forks, which have nothing to import.


@pytest.fixture(scope="module")
def alone(small_data, tmp_path_factory):
    outdir = tmp_path_factory.mktemp("alone")
    assert run(*heteromer_fold(outdir, small_data, *NO_PLOTS)) == 0
    return best(outdir).positions()


def assert_folded(outdir, expected, ranks):
    assert rms(best(outdir).positions(), expected) <= 1e-4
    assert record_of(outdir)["plan"]["gpus"] == ranks
    assert "The link between the GPUs was timed at" in (outdir / "log.txt").read_text()
    assert not list((outdir / ".foldchunk").glob("*"))


@pytest.mark.exhaustive
def test_two_jobs_side_by_side(small_data, tmp_path, alone):
    processes = {ranks: start(*heteromer_fold(tmp_path / str(ranks), small_data, "--gpus", ranks)) for ranks in (2, 3)}
    for ranks, process in processes.items():
        assert finish(process).count("pass 1 of") == 1
        assert_folded(tmp_path / str(ranks), alone, ranks)


@pytest.mark.exhaustive
def test_two_torchrun_launchers_as_two_nodes(small_data, tmp_path, alone):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    torchrun = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nnodes=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    launchers = [
        start(
            *heteromer_fold(tmp_path, small_data),
            prefix=[*torchrun, f"--node-rank={node}", "--nproc-per-node=1", "-m", "--", "foldchunk"],
            env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"},
        )
        for node in range(2)
    ]
    for launcher in launchers:
        finish(launcher)
    assert_folded(tmp_path, alone, 2)


def as_srun(*words, starter=start):
    step = {"SLURM_JOB_ID": "7", "SLURM_STEP_ID": "0", "SLURM_STEP_NUM_TASKS": "2", "GLOO_SOCKET_IFNAME": "lo"}
    tasks = []
    for task in "01":
        with mock.patch.dict(os.environ, step, SLURM_PROCID=task, SLURM_LOCALID=task):
            tasks.append(starter(*words))
    return tasks


def test_srun(small_data, tmp_path, alone):
    outputs = [finish(task) for task in as_srun(*heteromer_fold(tmp_path, small_data))]
    assert outputs[1] == ""
    assert_folded(tmp_path, alone, 2)


def test_under_srun_the_survivor_ends_when_rank_0_is_killed(small_data, tmp_path):
    first, second = as_srun(*heteromer_fold(tmp_path, small_data, "--num-recycle", 500), starter=Forked)
    wait_until(in_its_second_pass(tmp_path), first)
    first.kill()
    assert finish(second, status=1).count("error: GPU 1 lost") == 1
    finish(first, status=-signal.SIGKILL)


@pytest.mark.exhaustive
def test_under_srun_a_killed_rank_fails_one_job_and_a_signal_stops_the_next(small_data, tmp_path):
    (tmp_path / "jobs.csv").write_text("id,sequence\na,ACD:EF\nb,GHI:KL\n")
    flags = ["--data", small_data, "--msa-mode", "single_sequence", *QUICK, "--recycle-early-stop-tolerance", 0]
    tasks = as_srun("fold", tmp_path / "jobs.csv", tmp_path, *flags, "--num-recycle", 500)
    wait_until(in_its_second_pass(tmp_path), tasks[0])
    (rank,) = psutil.Process(tasks[1].pid).children()
    rank.kill()
    wait_until(lambda: "b, model 1, seed 0: pass 1" in (tmp_path / "log.txt").read_text(), tasks[0])
    for task in tasks:
        task.send_signal(signal.SIGUSR1)
    assert "error: a: The process of GPU 1 was killed by SIGKILL" in finish(tasks[0], 75)
    assert finish(tasks[1], 75) == ""
    assert [each.state for each in read_status(tmp_path)] == ["failed", "stopped"]


@pytest.mark.parametrize(
    ("cause", "advice"),
    [
        ("Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 7000", "a whole GPU for each task"),
        ("Multiple Ranks are using the same GPU/Partition", "a whole GPU for each task"),
        ("Error while creating shared memory segment /dev/shm/nccl-Ab12Cd (size 9637888)", "--shm-size"),
        ("Bootstrap : no socket interface found", "NCCL_SOCKET_IFNAME"),
        ("socketStartConnect: Connect to 10.1.0.7<40123> failed : No route to host", "NCCL_SOCKET_IFNAME"),
        ("Cuda failure 101 'invalid device ordinal'", "--gpu-bind=none"),
        ("", "The usual causes"),
    ],
)
def test_a_failure_to_start_nccl_keeps_its_cause_and_gets_advice_that_fits(cause, advice):
    error = DistBackendError(f"NCCL error in: NCCLUtils.cpp:94, invalid usage\nLast error:\n{cause}\n")
    said = describe_error(error, connected=False)
    assert f"({cause}" in said
    assert advice in said
    assert "died" not in said
    assert "died or stalled" in describe_error(error, connected=True)


def test_a_shell_whose_other_tasks_never_come_gets_a_notice_and_a_bounded_wait(tmp_path, monkeypatch, capfd):
    for name, value in {"NTASKS": 8, "STEP_NUM_TASKS": 8, "PROCID": 0, "LOCALID": 0}.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    monkeypatch.setattr(starting, "_LEAST_WAIT_FOR_TASKS", 0)
    monkeypatch.setattr("foldchunk.distributed.rendezvous._NOTICE_SECONDS", 0.1)
    assert run("fold", fasta(tmp_path, "ACD"), tmp_path / "out", "--untrained", "--rank-timeout", 1) == 1
    notice, _, error = capfd.readouterr().err.partition("error:")
    assert "warning: Waiting up to" in notice
    assert "unset SLURM_STEP_NUM_TASKS" in error


def test_placement_from_slurm(monkeypatch):
    monkeypatch.setenv("SLURM_NTASKS", "14")
    assert placement_from_environment() == Placement()  # the batch script itself
    for name, value in {
        "STEP_NUM_TASKS": 14,
        "STEP_TASKS_PER_NODE": "4(x3),2",
        "NODEID": 3,
        "PROCID": 13,
        "LOCALID": 1,
    }.items():
        monkeypatch.setenv(f"SLURM_{name}", str(value))
    assert placement_from_environment() == Placement("srun", 13, 14, 1, 2)


def suspend_for_longer_than_ranks_wait(process, outdir):
    os.killpg(process.pid, signal.SIGSTOP)
    time.sleep(RANK_TIMEOUT + 1)
    os.killpg(process.pid, signal.SIGCONT)
    time.sleep(1.5)  # A few heartbeats.
    passes = (outdir / "log.txt").read_text().count("recycle=")
    wait_until(lambda: (outdir / "log.txt").read_text().count("recycle=") > passes, process)


@pytest.mark.parametrize(
    ("victim", "number", "status", "message"),
    [
        ("rank", signal.SIGKILL, 1, "The process of GPU 1 was killed by SIGKILL"),
        pytest.param("rank", signal.SIGSTOP, 1, "died or stalled", marks=pytest.mark.exhaustive),
        ("terminal", signal.SIGINT, 75, "Interrupted"),
        ("launcher", signal.SIGKILL, -signal.SIGKILL, None),
    ],
)
def test_a_signal_ends_every_rank_with_one_message(victim, number, status, message, small_data, tmp_path):
    words = heteromer_fold(tmp_path, small_data, "--gpus", 2, "--num-recycle", 500, *NO_PLOTS)
    if victim == "launcher":  # Ranks end with it only because of how they were started.
        process = start(*words, start_new_session=True)
    else:
        process = Forked(*words, "--rank-timeout", RANK_TIMEOUT, before=os.setsid)
    wait_until(in_its_second_pass(tmp_path), process)
    ranks = sorted(psutil.Process(process.pid).children(), key=lambda child: (child.create_time(), child.pid))
    if victim == "terminal":
        suspend_for_longer_than_ranks_wait(process, tmp_path)
    {
        "rank": partial(os.kill, ranks[1].pid),
        "terminal": partial(os.killpg, process.pid),
        "launcher": process.send_signal,
    }[victim](number)
    errors = finish(process, status)
    _, alive = psutil.wait_procs(ranks, timeout=5)
    assert [rank for rank in alive if rank.status() != psutil.STATUS_ZOMBIE] == []
    assert "Traceback" not in errors
    if message:
        assert errors.count("error:") == 1
        assert message in errors.partition("error:")[2]
    if victim == "rank":
        assert message in (tmp_path / "log.txt").read_text().partition("error:")[2]


def fold_with_fault(fault, jobs, outdir, data, rank_timeout=600, **more):
    search = AlignmentOptions(msa_mode="single_sequence")
    more = {"num_recycle": 0, "skip_output": ["plots"], **more}
    settings = Settings(data=data, num_models=1, device="cpu", gpus=2, rank_timeout=rank_timeout, search=search, **more)
    command = Command(partial(list_jobs, jobs), outdir, settings)
    with forking():
        return starting.run_on_ranks(command, lambda work: launch(2, partial(with_fault, fault, work)))


@pytest.mark.parametrize(
    ("fault", "status", "message"),
    [
        ("corrupts", 1, "from GPU 1 reached GPU 0 corrupted"),
        ("hangs", 1, f"GPU 0 waited {RANK_TIMEOUT} s for the other GPUs: one has died or stalled"),
        ("card stuck", 1, f"waited {RANK_TIMEOUT} s for the other GPUs: one has died or stalled"),
        pytest.param("runs out of memory", 3, "GPU 1: Out of memory", marks=pytest.mark.exhaustive),
    ],
)
def test_a_faulty_rank_ends_the_run(fault, status, message, small_data, tmp_path):
    with pytest.raises(FoldchunkError, match=message) as raised:
        fold_with_fault(fault, {"bad": ["ACDEFGH", "IKLMN"]}, tmp_path, small_data, rank_timeout=RANK_TIMEOUT)
    assert raised.value.exit_status == status
    assert message in (tmp_path / "log.txt").read_text()
    assert not list(tmp_path.glob("*.cif"))


def test_ranks_outlast_writes_that_take_longer_than_they_wait_for_each_other(small_data, tmp_path):
    """Under one rule for GPUs and CPUs. Rank 1 is slow with a checkpoint, and rank 0 with a preview."""
    started, jobs = time.monotonic(), {"job": ["ACDEFGH", "IKLMN"]}
    more = {"num_recycle": 1, "checkpoint_interval": 0}
    (job,) = fold_with_fault("slow disk", jobs, tmp_path, small_data, rank_timeout=SLOW_SECONDS - 2, **more)
    assert job.finished and time.monotonic() - started > 2 * SLOW_SECONDS


def test_a_task_finds_rank_0_in_a_folder_that_its_node_remembers_as_missing(tmp_path, monkeypatch):
    """NFS forgets that only when the node itself tries to make the folder."""
    folder, made, mkdir, listdir = tmp_path / "out" / ".foldchunk", [], Path.mkdir, os.listdir
    first = Placement("srun", 0, 2, 0, 2)
    with ThreadPoolExecutor(1) as pool:
        host = pool.submit(meet, first, folder, 10)
        while not (folder.is_dir() and listdir(folder)):
            time.sleep(0.01)
        monkeypatch.setattr(Path, "mkdir", lambda path, **options: made.append(path) or mkdir(path, **options))
        monkeypatch.setattr(Path, "iterdir", lambda path: map(path.joinpath, listdir(path) if made else []))
        assert meet(replace(first, rank=1), folder, 1)[0].store == host.result()[0].store


def test_a_job_that_runs_out_of_memory_on_one_rank_does_not_end_the_batch(small_data, tmp_path):
    jobs = {"first": ["ACD", "EF"], "bad": ["ACDEFGH", "IKLMN"], "last": ["GHI", "KL"]}
    with pytest.raises(FoldchunkError, match="1 of 3 jobs failed:\n  bad: GPU 1: Out of memory"):
        fold_with_fault("runs out of memory", jobs, tmp_path, small_data)
    assert [job.name for job in read_results(tmp_path) if job.finished] == ["first", "last"]
    log = (tmp_path / "log.txt").read_text()
    assert "error: bad: GPU 1: Out of memory" in log
    assert log.count("recycle=0") == 2


@pytest.mark.exhaustive
def test_a_search_may_take_longer_than_ranks_wait_for_each_other(small_data, tmp_path):
    def slow(endpoint, chains):
        time.sleep(10 * (endpoint == "msa"))
        return made_up(endpoint, chains)

    with MockServer(slow) as server:
        flags = ["--msa-mode", "mmseqs2_uniref", "--host-url", server.url, "--gpus", 2, "--rank-timeout", 8]
        assert (
            run(
                "fold",
                fasta(tmp_path, "ACDEFGHIKL", "MNPQRSTVWY"),
                tmp_path / "out",
                "--data",
                small_data,
                *QUICK,
                *flags,
            )
            == 0
        )
    assert best(tmp_path / "out").iptm > 0


def test_bad_input_on_several_ranks_is_one_message(tmp_path, capfd):
    with forking():
        assert run("fold", fasta(tmp_path, "AC?DE", "ACD"), tmp_path / "out", "--gpus", 2, "--untrained", *QUICK) == 2
    assert capfd.readouterr().err.count("error:") == 1
