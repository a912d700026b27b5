"""Resident memory of real folds on the CPU."""

import sys

import pytest

from foldchunk import read_results
from foldchunk.base.units import MIB
from foldchunk.engine.predict import predictor
from tests.cases import rms
from tests.commands import (
    NO_PLOTS,
    QUICK,
    best,
    fasta,
    finish,
    fold_sequences,
    random_sequence,
    record_of,
    run,
    run_of,
    start,
)
from tests.paths import PROGRAMS


@pytest.mark.parametrize(
    ("residues", "limit", "expected"),
    [(201, 100, "whole"), pytest.param(1021, 1000, "shells", marks=pytest.mark.exhaustive)],
)
def test_a_limited_fold_stays_within_its_limit_and_gives_the_same_answer(
    residues, limit, expected, small_data, tmp_path
):
    def words(name, length):
        source = fasta(tmp_path, random_sequence(length // 2), random_sequence(length - length // 2, 1))
        flags = ["--data", small_data, "--msa-mode", "single_sequence", "--max-msa", "8:8", *NO_PLOTS, *QUICK]
        return "fold", source, tmp_path / name, *flags

    def peak(name, length, *flags):
        process = start(*words(name, length), *flags, prefix=[sys.executable, PROGRAMS / "report_peak_memory.py"])
        return int(finish(process).split()[-1])

    extra = peak("limited", residues, "--memory-limit", f"{limit}MiB") - peak("tiny", 10)
    assert run(*words("unlimited", residues)) == 0
    error = rms(best(tmp_path / "limited").positions(), best(tmp_path / "unlimited").positions())
    schedule = record_of(tmp_path / "limited")["plan"]["schedule"]
    print(f"{schedule}: {extra / MIB:.0f} MiB above a tiny fold, {error:.1e} Å from the unlimited one")
    assert schedule.startswith(expected)
    assert extra <= 1.1 * limit * MIB
    assert error <= 0.005


def test_the_last_models_peak_leaves_out_the_weights_of_the_one_before(small_data, tmp_path, monkeypatch):
    monkeypatch.setattr(predictor, "start_peak", lambda device, held: lambda: held)
    flags = ["--num-models", 2, "--skip-output", "plots"]
    assert fold_sequences(tmp_path, small_data, "ACDEF", "GHIK", flags=flags) == 0
    (last,) = (model for model in read_results(tmp_path / "out")[0].models if model.model.number == 2)
    record = run_of(last)
    assert record["measured"]["peak_bytes"] == record["plan"]["weight_bytes"]
