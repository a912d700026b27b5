"""Run functions in child processes that never outlive their parent."""

import ctypes
import logging
import math
import os
import pickle
import signal
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from foldchunk.base.errors import FoldchunkError
from foldchunk.distributed.clock import wait_for
from foldchunk.distributed.failures import CardError
from foldchunk.distributed.signals import STOP_SIGNALS, handling

log = logging.getLogger(__name__)

_PR_SET_PDEATHSIG = 1
_COMMAND = "from foldchunk.distributed.processes import child_main; child_main()"

Statuses = Sequence[int | None]


@dataclass(frozen=True)
class Child:
    work: Callable[[], Any]  # travels as a pickle, in a private folder
    environment: Mapping[str, str]


@dataclass(frozen=True)
class Ending:
    status: int | None  # of the process; negative for a signal, and None if it had to be ended
    outcome: Any  # with status 0: what the work returned, or the FoldchunkError that it raised
    asked_to_stop: bool


def run_children(
    children: Sequence[Child], give_up: Callable[[Statuses], bool] = lambda _: False, let_finish: bool = False
) -> list[Ending]:
    """Run the children, passing stop signals on, until all have ended or `give_up` says to end the rest.

    Ctrl-C kills them. With `let_finish`, the first Ctrl-C asks them to stop, so that they write what they have.
    """
    processes: list[subprocess.Popen] = []
    signals: list[int] = []
    passed_on: list[int] = []
    statuses: list[int | None] = []

    def over() -> bool:
        if signals and not passed_on:
            passed_on.append(signals[0])
            for process in processes:
                process.send_signal(signals[0])
        statuses[:] = [process.poll() for process in processes]
        return None not in statuses or give_up(statuses)

    with tempfile.TemporaryDirectory(prefix="foldchunk-") as name, handling(lambda number, _: signals.append(number)):
        paths = [Path(name, str(index)) for index in range(len(children))]
        try:
            for child, path in zip(children, paths, strict=True):
                path.write_bytes(pickle.dumps(child.work))
                with _signals_held():  # Until the child is on the list, nothing could end it.
                    processes.append(spawn(_COMMAND, str(path), child.environment))
            wait_for(over, math.inf)
        except KeyboardInterrupt:
            if let_finish:
                log.warning("Stopping once the work in hand is saved. Press Ctrl-C again to stop at once.")
                signals.append(signal.SIGTERM)
                wait_for(over, math.inf)
            raise
        finally:
            for process in processes:
                process.kill()
                process.wait()
        return [
            Ending(status, pickle.loads(path.read_bytes()) if status == 0 else None, bool(signals))
            for status, path in zip(statuses, paths, strict=True)
        ]


def spawn(code: str, argument: str, environment: Mapping[str, str], **options: Any) -> subprocess.Popen:
    """Start a Python that runs `code`, which must begin with `become_child`. `options` go to Popen."""
    search_path = os.pathsep.join(entry or str(Path.cwd()) for entry in sys.path)
    command = [sys.executable, "-P", "-c", code, argument, str(os.getpid())]
    with _signals_held():
        return subprocess.Popen(
            command, env={**environment, "PYTHONPATH": search_path}, stdin=subprocess.DEVNULL, **options
        )


@contextmanager
def _signals_held() -> Iterator[None]:
    """Block the stop signals. A child inherits that, so a signal sent while it starts waits for its handlers."""
    previous = signal.pthread_sigmask(signal.SIG_BLOCK, (*STOP_SIGNALS, signal.SIGINT))
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous)


def become_child() -> bool:
    """Tie this process's life to its parent's. Return False if the parent has already ended."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent hears Ctrl-C too, and ends every child.
    for number in STOP_SIGNALS:
        signal.signal(number, lambda *_: None)  # Once the work has stopped listening, it is about to end anyway.
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    return os.getppid() == int(sys.argv[2])


def child_main() -> None:
    path = Path(sys.argv[1])
    if not become_child():
        return
    try:
        outcome = pickle.loads(path.read_bytes())()
    except FoldchunkError as error:
        outcome = error
    except CardError:
        sys.exit(1)  # The launcher finds the failure in the store.
    except Exception as error:  # noqa: BLE001  The parent reports it, once for all its children.
        outcome = FoldchunkError(f"{type(error).__name__}: {error}")
        outcome.add_note(traceback.format_exc())
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)  # Python gives up its own handlers before it exits.
    path.write_bytes(pickle.dumps(outcome))
