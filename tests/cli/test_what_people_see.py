"""Help, the terminal's lines, the names of chains and the time to the end."""

import re
import sys

import pytest
import typer

import foldchunk
from foldchunk import AlignmentOptions, Settings, fold
from foldchunk.cli import folding
from foldchunk.cli.app import app
from foldchunk.cli.display import display
from foldchunk.engine.record import announce
from foldchunk.engine.status import read_status
from foldchunk.settings.fold import config_for, models_for
from tests.commands import fold_sequences, run


def flags_in_help(capsys, *words):
    assert run(*words) == 0
    return list(dict.fromkeys(re.findall(r"(?<![\w-])--[a-z][a-z-]*", capsys.readouterr().out)))


def test_help_is_short_and_begins_with_the_common_flags(capsys):
    shown = flags_in_help(capsys, "fold", "--help")
    assert len(shown) <= 40 and shown[-2:] == ["--help-all", "--help"]
    assert {"--msa-mode", "--database", "--alignments", "--num-recycle", "--workers"} <= set(shown[:9])
    every = flags_in_help(capsys, "fold", "--help-all")
    assert every.index("--relax-stiffness") > every.index("--zip")


@pytest.mark.parametrize("name", ["fold", "plan", "msa"])
def test_help_all_lists_and_describes_every_flag(name, capsys):
    options = [each for each in typer.main.get_command(app).commands[name].params if each.opts[0].startswith("--")]
    brief, whole = (set(flags_in_help(capsys, name, flag)) for flag in ("--help", "--help-all"))
    assert brief < whole and whole >= {spelling for each in options for spelling in each.opts}
    assert set(flags_in_help(capsys, name, "--help")) == brief
    assert all(each.help.strip() == each.help and each.help.endswith(".") for each in options)


def test_the_help_of_plan_leads_with_its_own_flags(capsys):
    assert run("plan", "--help") == 0
    shown = re.findall(r"^  (--[a-z-]+)", capsys.readouterr().out, re.MULTILINE)
    assert shown[:7] == ["--residues", "--gpu", "--json", "--details", "--sbatch", "--time-limit", "--gpus-per-node"]


def test_a_plan_gives_the_flags_the_time_and_the_cost_for_each_number_of_gpus(capsys):
    assert run("plan", "--residues", 11_000, "--gpu", "a100-40gb", "--num-models", 4) == 3
    rows = [re.split(r"\s{2,}", line.strip()) for line in capsys.readouterr().out.strip().splitlines()[-6:]]
    (plan,) = foldchunk.plan(11_000, Settings(num_models=4, gpus=2), gpu="a100-40gb")
    hours = next(option.gpu_hours for option in plan.options if option.gpus == 2)
    assert rows[0] == ["GPUs you have", "Fits", "Flags to use", "Total time", "GPU-hours"] and rows[2] == ["1", "no"]
    assert rows[5] == ["8", "yes", "--workers 4 --gpus 2", f"{hours / 8:.1f} h", f"{hours:.1f}"]


@pytest.mark.parametrize(
    ("depth", "words"),
    [(46, "has 46 rows. A pass reads 46 in detail."), (3000, "reads 508 in detail, and 2,048 more briefly.")],
)
def test_the_log_says_how_much_of_the_alignment_is_read(depth, words, caplog):
    (plan,), models = foldchunk.plan(100, gpu="a100-40gb"), models_for(Settings(), chains=2)
    with caplog.at_level("INFO", "foldchunk"):
        announce(plan, models, config_for(Settings(), models[0]), depth)
    assert words in caplog.text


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


def test_the_self_check_suggests_no_report_of_its_deleted_folder(small_data, capfd):
    assert run("selfcheck", "--data", small_data, "--num-recycle", 0, "--device", "cpu") == 1
    errors = capfd.readouterr().err
    assert "The best model is" in errors and "foldchunk report" not in errors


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
