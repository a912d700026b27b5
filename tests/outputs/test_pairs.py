"""pairs.csv and pairs.png, from planted scores."""

import csv
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from foldchunk import read_results
from foldchunk.outputs.formats import pairs_plot
from foldchunk.protein.prediction import PAE
from tests.outputs.synthetic import random_sequence

BAIT, LENGTH = random_sequence(40, 0), 40
pytestmark = pytest.mark.usefixtures("blank_plots")


def fold_planted(make_job, name, errors, chains, names, **options):
    """`errors` has, for each model, the PAE between some pairs of chains. Only those pairs touch."""
    job = make_job(chains, name=name, names=names, **options)
    for number, between in enumerate(errors, 1):
        prediction, pae = job.predict(number, iptm=1 - number / 10), np.full((len(chains),) * 2, 30.0)
        places = 100.0 * np.arange(len(chains))
        for (a, b), error in between.items():
            pae[a, b] = pae[b, a] = error
            places[b] = places[a] + 4
        np.save(prediction.arrays[PAE], np.kron(pae, np.ones((LENGTH, LENGTH))).astype(np.float32))
        positions = prediction.positions.copy()
        positions[..., 1] = np.repeat(places, LENGTH)[:, None] + 20
        job.write(number, prediction=replace(prediction, positions=positions))
    job.finish(*range(1, len(errors) + 1))
    job.close()
    return job


def screen(make_job, prey, errors, **options):
    chains = BAIT, BAIT, random_sequence(LENGTH, len(prey))
    tight = [{(0, 1): 0.5, **each} for each in errors]
    return fold_planted(make_job, prey, tight, chains, ("bait", "bait", prey), bait_chains=2, **options)


def table(job, name="pairs.csv"):
    return list(csv.DictReader((job.outdir / name).read_text().splitlines()))


def test_the_true_prey_of_a_tight_dimeric_bait_comes_first(make_job):
    screen(make_job, "decoy", [{}, {}])
    screen(make_job, "lucky1", [{(1, 2): 1.0}, {}], zip=True)
    job = screen(make_job, "true", [{(1, 2): 2.0}, {(0, 2): 1.5}])
    true, lucky, decoy = table(job)
    assert [
        (row["name_a"], row["name_b"], row["models"], row["models_in_contact"]) for row in (true, lucky, decoy)
    ] == [
        ("bait", "true", "2", "2"),
        ("bait", "lucky1", "2", "1"),
        ("bait", "decoy", "2", "0"),
    ]
    best, second = next(each for each in read_results(job.outdir) if each.name == "true").models
    values = best.chain_pair_ipsae()[1, 2], second.chain_pair_ipsae()[0, 2]
    assert float(true["ipsae"]) == values[0] and float(true["ipsae_mean"]) == pytest.approx(np.mean(values), abs=1e-4)
    assert float(lucky["ipsae"]) > values[0] and float(decoy["ipsae"]) == 0
    assert {row["job"]: row["ipsae"] for row in table(job, "results.csv")} == {r["job"]: r["ipsae"] for r in table(job)}
    assert best.ipsae == best.interfaces()[0].ipsae > values[0], "Python gives the bait's own interface too"


def test_without_a_bait_each_two_names_have_a_row(make_job):
    other = random_sequence(LENGTH, 1)
    job = fold_planted(make_job, "job", [{(1, 2): 1.0}], (BAIT, other, BAIT), ("a", "", "a"))
    assert [(row["name_a"], row["name_b"], row["models_in_contact"]) for row in table(job)] == [
        ("a", "B", "1"),
        ("a", "a", "0"),
    ]
    assert not job.names("pairs.png"), "a lone complex has a picture of its own"


def test_the_picture_is_drawn_again_only_for_new_rows_and_edits_are_kept(make_job, monkeypatch):
    job = screen(make_job, "one", [{(1, 2): 2.0}])
    with monkeypatch.context() as patch:
        patch.setattr(pairs_plot, "plot_pairs", None)
        job.again().close()
    with Image.open(job.outdir / "pairs.png") as picture:
        picture.rotate(90).save(job.outdir / "pairs.png")
    (job.outdir / "pairs.csv").write_text((job.outdir / "pairs.csv").read_text().replace("bait", "my bait"))
    edited = job.contents()
    screen(make_job, "second", [{}])
    assert len(table(job)) == 2 and job.contents()["pairs.png"] != edited["pairs.png"]
    kept = {path.name: path.read_bytes() for path in job.outdir.glob("superseded/**/pairs.*")}
    assert kept == {name: edited[name] for name in ("pairs.csv", "pairs.png")}


def test_an_input_called_pairs_csv_stays_where_it_is(make_job, tmp_path, caplog):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "pairs.csv").write_text("id,sequence\na,MK:GS\n")
    job = screen(make_job, "one", [{}])
    assert table(job) == [{"id": "a", "sequence": "MK:GS"}] and "no table of pairs is written" in caplog.text
    assert job.names("*.csv") == ["one_interfaces.csv", "pairs.csv", "results.csv"] and not job.names("superseded")


def test_scores_of_different_kinds_are_listed_apart_and_the_log_says_so(make_job, caplog):
    single = fold_planted(make_job, "single", [{}], (BAIT,), ("a",))
    fold_planted(make_job, "weak", [{}] * 5, (BAIT, BAIT), ("a", "a"), rank="ptm")
    rows = table(single, "results.csv")
    assert [row["job"] for row in rows] == ["weak", "single"] and float(rows[0]["score"]) < float(rows[1]["score"])
    assert "cannot be compared: ptm, plddt" in caplog.text and not single.names("superseded")
