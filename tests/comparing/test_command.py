"""What `compare` reads, prints and refuses."""

import gzip
import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest

import foldchunk
from foldchunk.comparing.sources import find_models
from tests.commands import run
from tests.comparing.assemblies import globule, rod, write
from tests.outputs.conftest import Job
from tests.outputs.synthetic import model_id, random_sequence
from tests.paths import PROGRAMS

PAIR = [rod(30).unsure_of((21, 30)), rod(15, seed=1, start=(0, 4, 0))]
CHAINS = random_sequence(20, 0), random_sequence(12, 1)


@pytest.fixture
def folded(tmp_path, monkeypatch):
    """A job of three models in tmp_path/out, of which the second is the best."""
    monkeypatch.setattr(os, "fsync", lambda _: None)

    def fold(name="job", chains=CHAINS, finish=True, **settings):
        job = Job(tmp_path, chains, name, names=("bait", "prey"), skip_output=("plots",), **settings)
        for number, iptm in enumerate((0.5, 0.9, 0.2), 1):
            prediction = job.predict(number, iptm=iptm)
            prediction.plddt[17:20] = 20
            job.write(number, prediction=prediction)
        if finish:
            job.finish(1, 2, 3)
        return job

    return fold


def numbers(comparison):
    paths = comparison.reference, *(model.path for model in comparison.models)
    return [int(path.name.partition("_model_")[2][0]) for path in paths]


def test_json_is_one_document_with_the_promised_keys(tmp_path, capsys):
    first, second = write(tmp_path / "a.cif", PAIR), tmp_path / "b.pdb.gz"
    second.write_bytes(gzip.compress(write(tmp_path / "b.pdb", PAIR[::-1], ["X", "Y"]).read_bytes()))
    assert run("compare", first, second, "--json") == 0
    (job,) = json.loads(capsys.readouterr().out)
    assert (job["reference"], job["ranges"]) == (str(first), {"A": "1-20", "B": "1-15"})
    assert job["models"][0].items() >= {
        "path": str(second),
        "chain_map": {"A": "Y", "B": "X"},
        "rmsd": 0,
        "tm_score": 1,
        "interfaces": [{"chain_a": "A", "chain_b": "B", "dockq": 1, "kind": 1}],
    }.items()  # fmt: skip


def test_each_job_of_a_folder_is_compared_with_its_best_model_and_nothing_changes(folded):
    folded("plain"), folded("zipped", zip=True)
    job = folded("running", finish=False)
    (job.outdir / "running_preview_alphafold2_multimer_v3_model_4_seed_000.cif").write_text("half written")
    before = job.contents(), job.times()
    comparisons = foldchunk.compare(job.outdir)
    assert [(each.name, numbers(each)) for each in comparisons] == [
        (name, [2, 1, 3]) for name in ("plain", "running", "zipped")
    ]
    assert len({tuple(model.rmsd for model in each.models) for each in comparisons}) == 1
    assert (job.contents(), job.times()) == before


def test_a_zip_file_and_the_files_in_it_are_sources(folded):
    (whole,) = foldchunk.compare(folded(zip=True).outdir)
    assert foldchunk.compare(whole.reference.parent)[0].models == whole.models
    assert foldchunk.compare(whole.models[0].path, reference=whole.reference)[0].models == whole.models[:1]


@pytest.mark.parametrize("zipped", [False, True])
def test_a_model_that_is_ranked_meanwhile_is_still_read(folded, zipped):
    job = folded(finish=False, zip=zipped)
    (models,) = find_models([job.outdir])
    job.finish(1, 2, 3)
    assert "rank_001" in models.files[0].read().path.name


def test_a_reference_among_the_models_is_not_compared_with_itself(folded):
    outdir = folded().outdir
    (comparison,) = foldchunk.compare(outdir, reference=next(outdir.glob("*rank_003*.cif")))
    assert numbers(comparison) == [3, 2, 1]


def test_a_known_structure_leaves_out_the_jobs_that_it_does_not_concern(folded, caplog):
    reference = next(folded().outdir.glob("*rank_001*.cif"))
    outdir = folded("other", (random_sequence(20, 2), random_sequence(12, 3))).outdir
    assert [each.name for each in foldchunk.compare(outdir, reference=reference)] == ["job"]
    assert "These jobs are left out: other." in caplog.text


def test_folders_of_other_programs(tmp_path):
    for name in "b.pdb", "a.cif":
        write(tmp_path / name, PAIR)
    (comparison,) = foldchunk.compare(tmp_path)
    assert (comparison.reference.name, [model.path.name for model in comparison.models]) == ("a.cif", ["b.pdb"])
    for job, kind, (rank, number) in (
        (j, k, r) for j in "xy" for k in ("relaxed", "unrelaxed") for r in [(1, 5), (2, 3)]
    ):
        write(tmp_path / f"{job}_{kind}_rank_00{rank}_alphafold2_multimer_v3_model_{number}_seed_000.pdb", PAIR)
    assert [(each.name, numbers(each)) for each in foldchunk.compare(tmp_path)] == [("x", [5, 3]), ("y", [5, 3])]


def test_each_model_of_an_alphafold_folder_counts_once(tmp_path):
    for name in "ranked_10.pdb", "ranked_2.pdb", "ranked_0.pdb", "ranked_0.cif", "unrelaxed_model_1_pred_0.pdb":
        write(tmp_path / name, PAIR)
    (models,) = find_models([tmp_path])
    assert [file.path.name for file in models.files] == ["ranked_0.cif", "ranked_2.pdb", "ranked_10.pdb"]


def test_the_report_leads_with_the_answer_and_ends_with_words_to_paste(tmp_path, capsys):
    pair = [rod(300).unsure_of((201, 300)), PAIR[1]]
    apart = [pair[1].moved(shift=(0, 40, 0)), pair[0]]
    files = [write(tmp_path / f"[b]{index}.cif", chains) for index, chains in enumerate((pair, pair, apart))]
    assert run("compare", *files) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].endswith("to 1.00. Kinds of interface found in every model: 0 of 1.")
    swapped = "In model 2, chains are lettered differently: its B is the reference's A, its A is the reference's B."
    assert "[b]1.cif" in lines[4] and swapped in lines
    assert any("1 of 2" in line and "A–B" in line for line in lines)
    assert lines[-2] == "  range=1-200  for chain A: 100 residues fewer"
    assert lines[-1].startswith("That leaves 215 of 315 residues, and saves an estimated ")


def test_words_name_the_users_chains_and_untrained_models_say_so(folded, capsys):
    assert run("compare", folded(finish=False, untrained=True).outdir) == 0
    said = capsys.readouterr()
    assert "for chain A (bait)" in said.out and "This is not a prediction." in said.out
    assert "job_UNTRAINED is not finished. It has 3 models so far." in said.err


def test_kinds_have_the_users_names_and_count_what_was_supplied(tmp_path, capsys):
    """Three rods side by side, of which a template held the last two."""
    rods = [rod(20, seed=seed, start=(0, 4 * seed, 0)) for seed in range(3)]
    job = Job(
        tmp_path,
        tuple(random_sequence(20, seed) for seed in range(3)),
        names=("[b]a", "b", "c"),
        skip_output=("plots",),
    )
    for number in 1, 2:
        job.writer.write(model_id(number), "key", job.predict(number), {"supplied": {"complex_template": [[1, 2]]}})
        write(job.finished(number).cif_path, rods)
    known = write(tmp_path / "known.cif", rods[::-1], ["X", "Y", "Z"])

    def kinds(**options):
        (comparison,) = foldchunk.compare(job.outdir, **options)
        return {kind.pairs: (kind.names, kind.supplied) for kind in comparison.kinds}

    assert kinds() == {(("A", "B"),): (("[b]a", "b"), 0), (("B", "C"),): (("b", "c"), 1)}
    assert kinds(reference=known) == {(("X", "Y"),): (("c", "b"), 1), (("Y", "Z"),): (("b", "[b]a"), 0)}
    assert run("compare", job.outdir) == 0
    said = capsys.readouterr().out
    assert "2 of 2. You supplied 1 of those" in said and "[b]a with b: A–B" in said and "copies  supplied" in said


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("a.cif other.cif", "other.cif and a.cif have no chain in common"),
        ("a.cif --reference other.cif --json", "a.cif and other.cif have no chain in common"),
        ("a.cif absent.cif", "absent.cif does not exist"),
        ("a.cif --reference absent.cif", "Cannot read absent.cif"),
        ("a.cif --reference empty", "empty is a folder"),
        ("a.cif notes.txt", "notes.txt holds no protein chain"),
        ("empty", "empty holds no finished model"),
        ("zips/cut.result.zip", "Cannot read zips/cut.result.zip"),
        ("a.cif --output notes.txt", "notes.txt is a file"),
        (". --output empty/..", "which is read. Choose another."),
        (". --output inside", "which is read. Choose another."),
    ],
)
def test_bad_input_is_named(tmp_path, monkeypatch, capsys, words, message):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "a.cif", PAIR), write(tmp_path / "other.cif", [globule(seed=5)])
    (tmp_path / "empty").mkdir(), (tmp_path / "zips").mkdir()
    for name in "notes.txt", "zips/cut.result.zip":
        (tmp_path / name).write_text("some words\n")
    assert run("compare", *words.split()) == 2
    said = capsys.readouterr()
    assert message in said.err and not said.out


@pytest.mark.parametrize("sources", [[], 3, None, [b"a.cif"]])
def test_python_refuses_what_is_no_source(sources):
    with pytest.raises(foldchunk.InputError):
        foldchunk.compare(sources)


def test_a_large_collapsed_model_is_refused(compared):
    chain = rod(1100)
    ball = replace(chain, positions=chain.positions / 1000)
    with pytest.raises(foldchunk.InputError, match="is collapsed"):
        compared([ball, ball])


def test_comparing_does_not_load_pytorch(tmp_path):
    command = [sys.executable, PROGRAMS / "compare_from_python.py", write(tmp_path / "a.cif", PAIR)]
    assert subprocess.check_output(command, text=True) == "True False\n"


@pytest.mark.parametrize(("apart", "warned"), [(1, True), (5, False)])
def test_chains_that_pass_through_each_other_are_warned_of(tmp_path, caplog, apart, warned):
    chains = [rod(30), rod(30, seed=1, start=(0, apart, 0))]
    foldchunk.compare([write(tmp_path / f"{name}.pdb", chains) for name in "ab"])
    assert ("a.pdb passes through itself" in caplog.text) == warned


def test_the_further_models_of_a_file_are_named(tmp_path, caplog):
    lines = write(tmp_path / "a.pdb", PAIR).read_text().splitlines(keepends=True)
    atoms = "".join(line for line in lines if line.startswith(("ATOM", "TER")))
    (tmp_path / "two.pdb").write_text("".join(f"MODEL     {number:4d}\n{atoms}ENDMDL\n" for number in (1, 2)))
    assert foldchunk.compare(tmp_path / "two.pdb")[0].residues == 45
    assert "two.pdb has 2 models, and only the first is read" in caplog.text


def test_the_headline_says_how_much_was_compared_and_names_the_rest(tmp_path, capsys):
    model = [PAIR[0].only((2, 30)), rod(15, seed=2, start=(0, 4, 0))]
    assert run("compare", write(tmp_path / "a.cif", PAIR), write(tmp_path / "b.cif", model, ["A", "Z"])) == 0
    said = capsys.readouterr().out
    assert said.startswith(
        "models: 1 model beside the reference, with a TM-score of 0.64. Compared: 29 of the reference's 45 residues. "
        "Left unmatched: chain B, residues 1-1 of A, a model's chain Z."
    )
    assert "lacks" not in said and said.splitlines()[4].split()[:5] == ["1", "0.00", "0.644", "0.000", "29"]


def test_the_headline_is_not_rounded_up_to_one(tmp_path, capsys):
    files = write(tmp_path / "a.cif", [rod(300)]), write(tmp_path / "b.cif", [rod(300).only((2, 300))])
    assert run("compare", *files) == 0
    assert "with a TM-score of 0.99. Compared: 299 of" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("pattern", "end", "counts"),
    [("*rank_002*.cif", b" . ", [1, 2]), ("*rank_001*.cif", b"ATOM", [1, 2]), (".result.zip", b"ATOM", [2])],
    ids=["inside a line", "between lines of the best", "a zip file"],
)
def test_a_model_that_is_cut_off_leaves_the_others_reported(folded, capsys, pattern, end, counts):
    folded("cut", zip="zip" in pattern)
    path = next(folded("whole").outdir.glob(f"cut{pattern}"))
    content = path.read_bytes()
    path.write_bytes(content[: content.index(end, len(content) - 3000) if "cif" in pattern else len(content) // 2])
    assert run("compare", path.parent, "--json") == 1
    said = capsys.readouterr()
    jobs = json.loads(said.out)
    assert [len(job["models"]) for job in jobs] == counts and str(path) in said.err.partition("error: ")[2]
    assert [file for job in jobs for file in job["unreadable"]] == [str(path)] * (len(counts) - 1)


def test_a_range_that_saves_nothing_is_not_advised(tmp_path, capsys):
    assert run("compare", write(tmp_path / "a.cif", PAIR)) == 0
    said = capsys.readouterr().out
    assert "range=" not in said and "%" not in said and "  1-20  for chain A: 10 residues fewer" in said
