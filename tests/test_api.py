"""The public names, and what they say to a wrong argument."""

from dataclasses import fields
from types import SimpleNamespace

import numpy as np
import pytest

import foldchunk
from foldchunk import InputError, Settings
from tests.commands import fasta, run


def test_the_public_names():
    assert sorted(foldchunk.__all__) == [
        *(
            "AlignmentOptions",
            "Comparison",
            "DoesNotFitError",
            "FoldchunkError",
            "InputError",
            "Interface",
            "JobResult",
        ),
        *("ModelId", "ModelResult", "PassResult", "Plan", "Settings", "StageMemory", "StoppedError", "__version__"),
        *("compare", "fold", "plan", "read_results", "report"),
    ]
    assert all(getattr(foldchunk, name) for name in foldchunk.__all__)
    assert set(foldchunk.__all__) <= set(dir(foldchunk))


@pytest.mark.parametrize("source", [["ACD", "EFG"], ("ACD",), None, b"job.fasta", {}, iter(["ACD"])])
def test_an_input_of_the_wrong_type_is_shown_the_right_one(source, tmp_path):
    with pytest.raises(InputError, match="job names with their chains"):
        foldchunk.plan(source, gpu="a100-40gb")
    with pytest.raises(InputError, match="job names with their chains"):
        foldchunk.fold(source, tmp_path / "out", Settings(device="cpu"))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: foldchunk.plan(float("nan")), "--residues"),
        (lambda: foldchunk.plan(10**30), "--residues"),
        (lambda: foldchunk.plan(100, copies=2), "--copies"),
        (lambda: foldchunk.plan(100, "a100-40gb"), "must be a Settings"),
        (lambda: foldchunk.plan(100, gpu=4), r"gpus=4"),
        (lambda: foldchunk.plan("ACDEF:GHIK"), "ACDEF"),
        (lambda: foldchunk.fold("ACDEF" * 100, "out"), "does not exist"),
        (lambda: foldchunk.fold({"job": ["ACD"]}, Settings()), "output folder"),
        (lambda: foldchunk.fold({"job": ["ACD"]}, "out", on_pass=True), "function"),
    ],
)
def test_other_wrong_arguments(call, message):
    with pytest.raises(InputError, match=message):
        call()


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *((name, 10**8) for name in ("num_seeds", "num_recycle", "num_models", "gpus", "workers")),
        *(("num_seeds", value) for value in (0, 2.5, "3", None, float("inf"))),
        *(("model_order", value) for value in (3, "1,3", [], [[1]])),
        *(("max_msa", value) for value in (512, "16", (1.5, 2), (10**12, 1))),
        ("random_seed", 10**400),
        ("rank_timeout", 1e300),
        ("relax_max_iterations", 2**31),
        ("relax_stiffness", -1),
        ("skip_output", ["pickles"]),
        ("precision", ["bf16"]),
        ("initial_guess", True),
        ("search", {"msa_mode": "single_sequence"}),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(InputError, match=name.replace("_", "[_-]")):
        Settings(**{name: value})


@pytest.mark.parametrize("flag", ["--num-seeds", "--num-recycle", "--gpus", "--workers"])
def test_a_huge_count_is_refused_before_anything_is_made(flag, tmp_path, capsys):
    assert run("fold", fasta(tmp_path, "ACD"), tmp_path / "out", flag, 100_000_000) == 2
    assert f"{flag} can be at most" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_copies_names_and_numpys_numbers():
    settings = Settings(num_seeds=np.int64(2), num_recycle=3.0, skip_output="plots")
    assert (type(settings.num_seeds), type(settings.num_recycle), settings.skip_output) == (int, int, ("plots",))
    (plan,) = foldchunk.plan({"job": ["ACD", "EF"]}, settings, gpu="a100-40gb", copies=(3, 1), jobname_prefix="try")
    assert (plan.name, plan.chains) == ("try_0", ("ACD", "ACD", "ACD", "EF"))
    assert foldchunk.plan(np.int64(100), gpu="a100-40gb")[0].residues == 100


def test_more_processes_than_the_host_can_hold_are_refused(monkeypatch, tmp_path):
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=2**28))
    with pytest.raises(InputError, match="cannot hold 4 processes"):
        foldchunk.fold({"job": ["ACD"]}, tmp_path, Settings(device="cpu", gpus=2, workers=2))


@pytest.mark.parametrize("kind", [Settings, foldchunk.AlignmentOptions])
def test_none_is_the_default_or_an_input_error(kind):
    for field in fields(kind):
        try:
            assert kind(**{field.name: None}) == kind(), field.name
        except InputError as error:
            assert field.name.replace("_", "-") in str(error) and "number" in str(error)
    assert Settings(kernels=None, rank=None, model_type=None) == Settings()


@pytest.mark.parametrize(("name", "value"), [("untrained", "no"), ("msa_noise", "false"), ("data", 3)])
def test_a_value_of_another_type_is_not_taken_for_its_truth(name, value):
    with pytest.raises(InputError, match=name):
        Settings(**{name: value})
