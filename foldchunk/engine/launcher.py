"""Starting one process for each rank on this node, and seeing that all of them end."""

import ctypes
import json
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from foldchunk.engine.rendezvous import Placement, connect
from foldchunk.engine.signals import STOP_SIGNALS, stopped
from foldchunk.engine.team import FAILURE_KEY
from foldchunk.errors import FoldchunkError, error_with_status
from foldchunk.planning.hardware import cpu_cores

_OUTCOME = "outcome.pickle"
_PR_SET_PDEATHSIG = 1
_RANK_COMMAND = "from foldchunk.engine.launcher import run_rank; run_rank()"


def launch(ranks: int, work: Callable[[Placement], Any]) -> Any:
    """Run `work` on every rank, and return or raise what rank 0 does. It travels as a pickle in a private folder."""
    with tempfile.TemporaryDirectory(prefix="foldchunk-") as name:
        folder = Path(name)
        (folder / "work.pickle").write_bytes(pickle.dumps(work))
        environment = {"OMP_NUM_THREADS": str(max(1, cpu_cores() // ranks)), **os.environ}
        if sys.platform == "linux":
            environment.setdefault("GLOO_SOCKET_IFNAME", "lo")
        environment["PYTHONPATH"] = os.pathsep.join(path or str(Path.cwd()) for path in sys.path)
        processes: list[subprocess.Popen] = []
        try:
            # Ranks inherit the blocked signals, so one sent while they start waits for their handlers.
            previous = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
            try:
                for rank in range(ranks):
                    command = [
                        sys.executable,
                        "-P",
                        "-c",
                        _RANK_COMMAND,
                        name,
                        str(rank),
                        str(ranks),
                        str(os.getpid()),
                    ]
                    processes.append(subprocess.Popen(command, env=environment, stdin=subprocess.DEVNULL))
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, previous)
            _supervise(processes)
            statuses = [process.poll() for process in processes]
        finally:
            for process in processes:
                process.kill()
                process.wait()
        return _outcome(folder, statuses)


def _supervise(processes: list[subprocess.Popen]) -> None:
    """Pass stop signals on, and return when all ranks have ended or one has failed."""

    def forward(number: int, frame: object) -> None:
        for process in processes:
            process.send_signal(number)

    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, forward) for number in numbers}
    try:
        while None in (statuses := [process.poll() for process in processes]) and not any(statuses):
            time.sleep(0.05)
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _outcome(folder: Path, statuses: list[int | None]) -> Any:
    for rank, status in enumerate(statuses):
        if status is not None and status < 0 and not (folder / _OUTCOME).exists():
            if -status in STOP_SIGNALS:
                raise stopped()
            causes = {
                signal.SIGKILL: " The system does that when host memory runs out.",
                signal.SIGABRT: " NCCL does that when another rank stalls; see --rank-timeout.",
            }
            raise FoldchunkError(
                f"Rank {rank} was killed by {signal.Signals(-status).name}, so all ranks were ended."
                f"{causes.get(signal.Signals(-status), '')} Run the same command to resume."
            )
    store = connect(Placement(store_file=folder / "store"), folder, 1)
    if store.check([FAILURE_KEY]):
        failure = json.loads(store.get(FAILURE_KEY))
        raise error_with_status(failure["message"], failure["status"])
    if not (folder / _OUTCOME).exists():
        rank = next(rank for rank, status in enumerate(statuses) if status)
        raise FoldchunkError(f"Rank {rank} ended with status {statuses[rank]}, so all ranks were ended.")
    outcome = pickle.loads((folder / _OUTCOME).read_bytes())
    if isinstance(outcome, FoldchunkError):
        raise outcome
    return outcome


def run_rank() -> None:
    folder, (rank, ranks, parent) = Path(sys.argv[1]), map(int, sys.argv[2:])
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The launcher hears Ctrl-C too, and ends every rank.
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if os.getppid() != parent:
        return
    work = pickle.loads((folder / "work.pickle").read_bytes())
    try:
        outcome = work(Placement("foldchunk", rank, ranks, rank, ranks, folder / "store"))
    except FoldchunkError as error:
        outcome = error
    if rank == 0:
        (folder / _OUTCOME).write_bytes(pickle.dumps(outcome))
