"""Signals during start-up, and a stderr that has gone."""

import os
import signal
import subprocess
import sys

import pytest

from foldchunk.cli import folding
from tests.commands import COMMAND, best, fasta, finish, heteromer_fold, run, start
from tests.paths import PROGRAMS


@pytest.mark.parametrize(
    ("number", "module"),
    [(signal.SIGINT, "numpy"), (signal.SIGUSR1, "typer"), (signal.SIGTERM, "numpy"), (signal.SIGUSR1, "torch._C")],
)
def test_a_signal_during_the_slow_imports_gives_75(number, module, tmp_path):
    prefix = [sys.executable, PROGRAMS / "signal_at_an_import.py"]
    errors = finish(start(int(number), module, "fold", fasta(tmp_path, "ACD"), tmp_path / "out", prefix=prefix), 75)
    assert errors.startswith("error:")
    assert errors.endswith("Run the same command to resume.\n")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_before_the_engine_listens_gives_75_and_handlers_are_restored(number, monkeypatch, capsys):
    monkeypatch.setattr(folding, "settings_from", lambda flags: signal.raise_signal(number))
    before = signal.signal(number, signal.default_int_handler)
    try:
        assert run("fold", "in.fasta", "out") == 75
    finally:
        assert signal.signal(number, before) is signal.default_int_handler
    assert "same command" in capsys.readouterr().err


def _broken_pipe(words):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as stderr:
        return subprocess.run([*COMMAND, *map(str, words)], stderr=stderr).returncode


def _closed(words):
    return subprocess.run(["sh", "-c", 'exec "$@" 2>&-', "sh", *COMMAND, *map(str, words)]).returncode


@pytest.mark.parametrize("without_stderr", [_broken_pipe, _closed])
def test_notices_and_errors_need_no_stderr(without_stderr, tmp_path):
    assert without_stderr(["fold", tmp_path / "missing.fasta", tmp_path / "out", "--use-gpu-relax"]) == 2


@pytest.mark.parametrize(
    ("without_stderr", "ranks"),
    [
        (_broken_pipe, 1),
        *(
            pytest.param(*case, marks=pytest.mark.exhaustive)
            for case in [(_closed, 1), (_broken_pipe, 2), (_closed, 2)]
        ),
    ],
)
def test_a_fold_goes_on_without_stderr(without_stderr, ranks, small_data, tmp_path):
    assert without_stderr(heteromer_fold(tmp_path, small_data, "--gpus", ranks, "--skip-output", "plots")) == 0
    assert best(tmp_path).cif_path.name in (tmp_path / "log.txt").read_text()
