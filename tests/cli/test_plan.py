import json

import pytest

from foldchunk.base.errors import InputError
from foldchunk.base.units import GIB, parse_duration, parse_size
from tests.commands import fasta, modules_loaded_by, run


@pytest.fixture
def plan(capsys):
    def planned(*flags, status=0):
        assert run("plan", *flags, "--json") == status
        return json.loads(capsys.readouterr().out)[0]

    return planned


@pytest.mark.parametrize("templates", [[], ["--templates"]])
def test_5128_residues_fit_a_16_gb_card(plan, templates):
    answer = plan("--residues", 5128, "--gpu", "a4000-16gb", *templates)
    assert (answer["fits"], answer["precision"], answer["chains"]) == (True, "bf16", [])
    assert answer["min_bytes"] <= 14 * GIB
    assert answer["min_bytes"] <= answer["peak_bytes"] <= answer["capacity_bytes"]


@pytest.mark.parametrize(
    ("card", "gpus", "least"),
    [("a100-40gb", 1, 10_000), ("a100-80gb", 1, 14_500), ("a100-80gb", 4, 28_000), ("a100-80gb", 8, 40_000)],
)
def test_longest_jobs(plan, card, gpus, least):
    hardware = ["--gpu", card, "--gpus", gpus, "--templates"]
    longest = plan("--residues", least, *hardware)["max_residues"]
    assert longest >= least
    assert plan("--residues", longest, *hardware)["fits"]
    assert not plan("--residues", longest + 1, *hardware, status=3)["fits"]


def test_the_fastest_schedule_that_fits_is_chosen(plan):
    answers = [plan("--residues", n, "--gpu", "a100-80gb", "--templates") for n in (10_000, 11_800, 14_000)]
    assert [answer["schedule"] for answer in answers] == ["whole", "whole-parked", "shells-parked"]
    assert answers[0]["limiting_stage"] == "templates"
    assert plan("--residues", 12_700, "--gpu", "a100-80gb")["schedule"] == "shells"
    barely = ["--residues", plan("--residues", 100, "--gpu", "a100-80gb", "--schedule", "whole")["max_residues"]]
    assert plan(*barely, "--gpu", "a100-80gb")["schedule"] == "shells"
    assert answers[0]["warnings"] == []
    assert "much slower" in plan("--residues", answers[0]["max_residues"], "--gpu", "a100-80gb")["warnings"][0]


def test_more_cards_lower_the_memory_of_each(plan):
    needs = [plan("--residues", 5200, "--gpu", "a100-40gb", "--gpus", gpus) for gpus in (1, 2, 3, 4, 8)]
    beside_links = [answer["min_bytes"] - answer["context_bytes"] for answer in needs]
    assert beside_links == sorted(beside_links, reverse=True)
    large = [plan("--residues", 10_000, "--gpu", "a100-40gb", "--gpus", gpus)["min_bytes"] for gpus in (1, 2, 4, 8)]
    assert large == sorted(large, reverse=True)
    assert [answer["traffic_bytes_per_pass"] > 0 for answer in needs] == [False, True, True, True, True]


def test_every_alternative_that_is_offered_fits(plan):
    job = ["--residues", 7500, "--gpu", "a100-40gb", "--precision", "fp32"]
    refused = plan(*job, status=3)
    flags = [option.replace(",", " ").split()[:2] for option in refused["alternatives"] if option.startswith("--")]
    assert [flag for flag, _ in flags] == ["--gpus", "--precision", "--max-msa"]
    assert all(plan(*job, *flag)["fits"] for flag in flags)
    assert refused["min_gpus"] == 2
    assert "1 x a100-40gb or a100-80gb" in refused["alternatives"][-1]


def test_table_for_a_file(tmp_path, capsys):
    assert run("plan", fasta(tmp_path, "ACD" * 500, "EFG" * 400, "ACD" * 500), "--gpu", "v100-32gb", "--details") == 0
    text = capsys.readouterr().out
    for expected in (
        "4,200 residues in 3 chains",
        "fp16, torch kernels",
        "sets the limit",
        "--mem=",
        "Time (estimate)",
        "FLOPs",
    ):
        assert expected in text


def test_options_give_the_wait_and_the_cost_of_more_cards(plan):
    answer = plan("--residues", 12_000, "--gpu", "a100-40gb", "--gpus", 3, "--num-seeds", 2)
    one, *more = answer["options"]
    assert one == {"gpus": 1, "fits": False} and [option["gpus"] for option in more] == [2, 3, 4, 8]
    assert more[1]["seconds_per_pass"] == answer["estimated_seconds_per_pass"] and answer["time_basis"] == "estimated"
    alone = plan("--residues", 12_000, "--gpu", "a100-40gb", "--gpus", 8)
    assert more[3]["seconds_per_pass"] == alone["estimated_seconds_per_pass"]
    for option in more:
        assert 1 < option["gpu_hours"] / (option["gpus"] * option["seconds_per_pass"] * 210 / 3600) < 1.1
    waits = answer["checkpoint_seconds"] + answer["host_seconds"]
    assert more[1]["gpu_hours"] == pytest.approx(3 * (210 * more[1]["seconds_per_pass"] + waits) / 3600)
    assert [option["seconds_per_pass"] for option in more] == sorted(
        (o["seconds_per_pass"] for o in more), reverse=True
    )
    assert sum(each["seconds"] for each in answer["layers"]) == pytest.approx(answer["estimated_seconds_per_pass"])


def test_a_batch_has_totals_its_largest_job_and_its_bad_files(tmp_path, capsys):
    fasta(tmp_path, "ACD" * 20, "EFG" * 30, name="small")
    (tmp_path / "shell.fasta").write_text(f">capsid copies=12\n{'ACD' * 61}\n>portal copies=2\n{'EFGH' * 128}\n")
    (tmp_path / "empty.fasta").write_text("")
    assert run("plan", tmp_path, "--gpu", "a100-80gb") == 2
    text, errors = capsys.readouterr()
    assert "12 \u00d7 capsid (183) + 2 \u00d7 portal (512) = 3,220 residues" in text and "empty.fasta" in errors
    for expected in "The largest job, shell", "2 jobs, 10 predictions", "3,370", "all 210 passes", "--workers 2":
        assert expected in text


@pytest.mark.parametrize(
    ("flag", "added"),
    [
        ("--save-pair-representations", 5000**2 * 128 * 2),
        ("--save-single-representations", 5000 * 256 * 4),
        ("--save-distogram", 5000**2 * 65 * 2),
        ("--save-recycles", 21 * 5000 * 3325),  # as if every residue were a tryptophan
        ("--keep-state", 5000**2 * 128 * 2 + 21 * 5000 * 694),
        ("--pae-json", 5000**2 * 6 * 6 // 5),  # The job has a further copy of the best.
    ],
)
def test_what_is_saved_is_counted_for_every_prediction(plan, flag, added):
    job = "--residues", 5000, "--gpu", "a100-80gb"
    usual, saving = plan(*job), plan(*job, flag)
    assert saving["result_bytes"] - usual["result_bytes"] == pytest.approx(5 * added, rel=0.01)
    assert saving["disk_bytes"] - usual["disk_bytes"] >= 5 * added
    assert saving["writing_seconds"] > usual["writing_seconds"]
    assert plan(*job, flag, "--zip")["disk_bytes"] > saving["disk_bytes"] + 3 * added


def test_steering_costs_runs_of_the_template_stack(plan, tmp_path):
    job = "--residues", 5000, "--gpu", "a100-80gb"
    usual, shown, dropped = (
        plan(*job),
        plan(*job, "--complex-template", tmp_path / "a.cif"),
        plan(*job, "--use-dropout"),
    )
    assert [answer["template_slots"] for answer in (usual, shown, dropped)] == [0, 1, 0]
    assert usual["peak_bytes"] < shown["peak_bytes"]
    first, second, fourth = (answer["estimated_seconds_per_pass"] for answer in (usual, shown, dropped))
    assert fourth - first == pytest.approx(3 * (second - first), rel=0.1) and second > first


def test_users_add_their_own_cards(plan, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("FOLDCHUNK_CARDS", str(tmp_path / "cards.yaml"))
    (tmp_path / "cards.yaml").write_text("\ufeffMine: {memory_gib: 11.5, capability: 86}\r\n")
    assert plan("--residues", 1000, "--gpu", "mine")["capacity_bytes"] == 11.5 * GIB
    for text in "mine: {memory_gib: 11.5, capability: 8.6}", "mine: {memory: 12GB}", "[":
        (tmp_path / "cards.yaml").write_text(text)
        assert run("plan", "--residues", 1000, "--gpu", "mine") == 2
        assert "cards.yaml" in capsys.readouterr().err


@pytest.mark.parametrize(
    "flags",
    [
        [],
        ["--residues", 0],
        ["--residues", 100, "--gpu", "a100"],
        ["--residues", 100, "--gpu", "v100-16gb", "--precision", "bf16"],
        ["--residues", 100, "--copies", 2],
        ["--residues", 100, "--sbatch", "out"],
        ["--residues", 100, "--time-limit", "12h"],
    ],
)
def test_bad_usage(flags, capsys):
    assert run("plan", *flags) == 2
    assert "error:" in capsys.readouterr().err


def test_planning_for_a_card_imports_no_torch():
    assert "torch" not in modules_loaded_by("plan", "--residues", 9000, "--gpu", "h200")


def test_sizes():
    assert [parse_size(text) for text in ("20GiB", "1.5 gib", "2GB", "3G", "512")] == [
        20 * GIB,
        1.5 * GIB,
        2e9,
        3 * GIB,
        512,
    ]


def test_durations():
    texts = "12h", "1.5d", "1h 30min", "90", "2:30", "12:00:00", "1-12", "1-00:30", "1-00:00:05"
    assert list(map(parse_duration, texts)) == [43200, 129600, 5400, 5400, 150, 43200, 129600, 88200, 86405]
    for text in "", "0", "soon", "1..2h", "-5", "9" * 400:
        with pytest.raises(InputError, match="not a length of time"):
            parse_duration(text)
