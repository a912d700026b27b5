"""Help, the terminal's lines, the names of chains and the time to the end."""

import re
import sys

import pytest

from foldchunk import AlignmentOptions, Settings, fold
from foldchunk.cli import folding
from foldchunk.cli.display import display
from foldchunk.engine.status import read_status
from tests.commands import fold_sequences, run


def test_help_begins_with_the_common_flags(capsys):
    assert run("fold", "--help") == 0
    shown = re.findall(r"^  (--[a-z-]+)", capsys.readouterr().out, re.MULTILINE)
    assert {"--alignments", "--num-recycle", "--workers"} <= set(shown[:12])
    assert shown.index("--relax-stiffness") > shown.index("--zip")


def test_a_plan_leads_with_its_answer(capsys):
    assert run("plan", "--residues", 5128, "--gpu", "a100-40gb") == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines[1:3]] == ["Fits", "Time"] and "FLOPs" not in "".join(lines)


def test_a_pass_has_one_line_on_a_terminal_and_a_chain_one_name(small_data, tmp_path, capfd, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(folding, "display_for_ranks", lambda: lambda rank, bar: display(rank, bar=False))
    assert fold_sequences(tmp_path, small_data, "ACDEF", "GHIK", flags=["--skip-output", "plots"]) == 0
    terminal, log = capfd.readouterr().err, (tmp_path / "out" / "log.txt").read_text()
    (line,) = (line for line in terminal.splitlines() if "recycle=" in line or " took " in line)
    assert re.fullmatch(r"job, model 1, seed 0: pass 1 of at most 1 took .*; recycle=0 pLDDT=.*", line)
    assert "seed_000 recycle=0 pLDDT=" in log
    assert set(re.findall(r"[Cc]hain ([A-Z]\S*(?: \(\w+\))?)", log)) == {"A (chain0)", "B (chain1)"}


def test_a_fold_ends_with_the_command_that_shows_its_result(small_data, tmp_path, capfd, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert (
        fold_sequences(tmp_path, small_data, "ACDEF", "GHIK", flags=["--num-seeds", 2, "--skip-output", "plots"]) == 0
    )
    command = capfd.readouterr().err.splitlines()[-1].partition(": ")[2].split()
    assert command == ["foldchunk", "report", str(tmp_path / "out")] and run(*command[1:]) == 0
    assert (tmp_path / "report.html").exists()


def test_status_gives_the_time_to_the_end(small_data, tmp_path, capsys):
    search, seen = AlignmentOptions(msa_mode="single_sequence"), []
    settings = Settings(data=small_data, device="cpu", num_models=1, num_seeds=2, num_recycle=2, search=search)

    def look(result):
        seen.append((result.seconds, read_status(tmp_path)))
        assert run("status", tmp_path) == 0
        return True

    fold({"job": ["ACDEF", "GHIK"]}, tmp_path, settings, on_pass=look)
    seconds, (running, waiting) = seen[0]
    assert (running.seconds_left, waiting.seconds_left) == pytest.approx((2 * seconds, 3 * seconds))
    assert re.search(r"An estimated \S+ \w+ to go with 1 worker", capsys.readouterr().out)
    assert not any(each.seconds_left for each in read_status(tmp_path))


@pytest.mark.parametrize("words", [[], ["--debug"]])
def test_the_bare_command_prints_the_help(words, capsys):
    assert run(*words) == 0
    assert "Predict structures." in capsys.readouterr().out
