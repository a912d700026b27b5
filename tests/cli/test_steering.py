"""Structures given on the command line, as far as the files of the result."""

import csv
from pathlib import Path

from foldchunk import Settings, compare, read_results
from foldchunk.engine.preparation import make_features
from foldchunk.inputs.reading import read_jobs
from foldchunk.settings.alignments import AlignmentOptions
from tests.commands import QUICK, fold_sequences, random_sequence, record_of, run, run_of
from tests.search.complexes import as_pdb, assert_laid, molecule

A, B = random_sequence(10, 1), random_sequence(9, 2)


def dimer(path, second=B):
    parts = molecule(A), molecule(second, (0, 8, 0), chain="B")
    path.write_text(as_pdb(*parts))
    return parts


def test_one_template_stays_a_path_and_several_are_a_tuple():
    given = "a.pdb", ["a.pdb"], ["a.pdb", "a.pdb"], []
    expected = [Path("a.pdb"), Path("a.pdb"), (Path("a.pdb"),) * 2, None]
    assert [Settings(complex_template=each).complex_template for each in given] == expected


def test_the_table_marks_the_interfaces_within_each_file(small_data, tmp_path):
    dimer(tmp_path / "part.pdb")
    flags = ["--complex-template", tmp_path / "part.pdb"] * 2 + ["--num-recycle", 0]
    assert fold_sequences(tmp_path, small_data, A, A, B, B, flags=flags) == 0
    assert record_of(tmp_path / "out")["settings"]["complex_template"] == [str(tmp_path / "part.pdb")] * 2
    with next((tmp_path / "out").glob("*_interfaces.csv")).open() as table:
        marks = {row["chain_a"] + row["chain_b"]: row["supplied"] for row in csv.DictReader(table)}
    assert marks == dict.fromkeys(["AB", "AD", "BC", "CD"], "") | dict.fromkeys(["AC", "BD"], "complex_template")
    kinds = compare(tmp_path / "out")[0].kinds
    assert [kind.supplied for kind in kinds] == [sum(bool(marks[a + b]) for a, b in kind.pairs) for kind in kinds]
    assert sum(kind.supplied for kind in kinds) == 2


def test_each_design_of_a_folder_is_its_own_guess(small_data, tmp_path):
    (designs := tmp_path / "designs").mkdir()
    parts = [dimer(designs / f"d{seed}.pdb", random_sequence(9, seed)) for seed in (2, 3)]
    flags = ["--msa-mode", "single_sequence", "--data", small_data, *QUICK, "--num-recycle", 0]
    assert run("fold", designs, tmp_path / "out", "--initial-guess", "--jobname-prefix", "run", *flags) == 0
    settings = Settings(initial_guess=designs, search=AlignmentOptions(msa_mode="single_sequence"))
    for job, own, result in zip(read_jobs(designs), parts, read_results(tmp_path / "out"), strict=True):
        features = make_features(settings, job)
        assert_laid(features.steering.initial_guess, job.chains, own)
        assert run_of(result.models[0])["hashes"]["features"] == features.digest()
