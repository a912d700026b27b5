"""Processes that share one import of PyTorch, which takes longer than most of their work.

Each is forked from a server that has done nothing but import, and the ranks and workers that it starts are forked from
it in turn. A test of how a process starts, or of what it imports, uses `tests.commands.start` instead.
"""

import multiprocessing
import os
import signal
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from multiprocessing import forkserver
from multiprocessing.connection import Connection
from unittest import mock

from foldchunk.distributed import processes
from tests.commands import run
from tests.stand_in import VARIABLE, Cards, installed

_PRELOADED = [__name__, "foldchunk.cli.app", "foldchunk.engine.batch", "foldchunk.outputs.formats.plots"]
_PRELOADED += ["pydantic.main", "pydantic.type_adapter", "bs4", "triton.experimental.gluon"]  # A fold loads these late.
_cards = ExitStack()


class Fork:
    """This has the methods of Popen that foldchunk and the tests call."""

    def __init__(self, work, environment, stderr=2):
        method = "fork" if multiprocessing.parent_process() else "forkserver"
        if method == "forkserver":
            with mock.patch.dict(os.environ):
                os.environ.pop(VARIABLE, None)
                forkserver.set_forkserver_preload(_PRELOADED)
                forkserver.ensure_running()
        with Connection(os.dup(stderr)) as stream:  # Unlike a number, this can be sent to another process.
            arguments = work, dict(environment), stream
            self._process = multiprocessing.get_context(method).Process(target=_run, args=arguments, daemon=True)
            self._process.start()
        self.pid, self.kill, self.wait = self._process.pid, self._process.kill, self._process.join

    def poll(self):
        return self._process.exitcode

    returncode = property(poll)

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)


class Forked(Fork):
    """A command in a process of its own, like `start`'s. `before` is called there first."""

    def __init__(self, *words, before=object):
        self.stderr = tempfile.NamedTemporaryFile("w+")  # noqa: SIM115
        with open(self.stderr.name, "ab") as stream:  # noqa: PTH123
            super().__init__(partial(_command, words, before), os.environ, stream.fileno())

    def communicate(self, timeout):
        self.wait(timeout)
        with self.stderr:
            return None, self.stderr.read()


def forking():
    """Within the block, foldchunk's ranks and workers are forks."""
    return mock.patch.object(processes, "spawn", lambda _, path, environment: Fork(partial(_child, path), environment))


def _run(work, environment, stderr):
    import torch

    os.dup2(stderr.fileno(), 2)
    multiprocessing.current_process().daemon = False  # or it could start no processes
    _cards.close()  # A new process has no context on any card.
    os.environ.clear()
    os.environ.update(environment)
    torch.set_num_threads(int(environment.get("OMP_NUM_THREADS", torch.get_num_threads())))
    if cards := Cards.from_environment():
        _cards.enter_context(installed(cards))
    with forking():
        sys.exit(work())


def _command(words, before):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # as in `start`
    before()
    return run(*words)


def _child(path):
    sys.argv[1:] = path, str(os.getppid())
    processes.child_main()
