"""pairs.csv and pairs.png, from planted scores."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageColor

from foldchunk import read_results
from foldchunk.engine.status import read_status
from foldchunk.outputs.formats import pairs_plot
from foldchunk.outputs.formats.heat_map import plot_interfaces
from foldchunk.outputs.formats.plots import SUPPLIED_STYLE, Subject
from foldchunk.protein.chain_names import shortened
from foldchunk.protein.constructs import Construct
from foldchunk.protein.prediction import PAE
from tests.commands import run
from tests.outputs.synthetic import model_id, random_sequence

BAIT, LENGTH = random_sequence(40, 0), 40
pytestmark = pytest.mark.usefixtures("blank_plots")


def fold_planted(make_job, name, errors, chains, names, iptm=1, supplied=None, **options):
    """`errors` has, for each model, the PAE between some pairs of chains. Only those pairs touch."""
    job = make_job(chains, name=name, names=names, **options)
    for number, between in enumerate(errors, 1):
        prediction, pae = job.predict(number, iptm=iptm - number / 10), np.full((len(chains),) * 2, 30.0)
        places = 100.0 * np.arange(len(chains))
        for (a, b), error in between.items():
            pae[a, b] = pae[b, a] = error
            places[b] = places[a] + 4
        np.save(prediction.arrays[PAE], np.kron(pae, np.ones((LENGTH, LENGTH))).astype(np.float32))
        positions = prediction.positions.copy()
        positions[..., 1] = np.repeat(places, LENGTH)[:, None] + 20
        prediction = replace(prediction, positions=positions)
        job.writer.write(model_id(number), "key", prediction, {"supplied": supplied or {}})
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
    caplog.set_level("INFO")
    single = fold_planted(make_job, "single", [{}], (BAIT,), ("a",))
    fold_planted(make_job, "weak", [{}] * 5, (BAIT, BAIT), ("a", "a"), rank="ptm")
    rows = table(single, "results.csv")
    assert [row["job"] for row in rows] == ["weak", "single"] and float(rows[0]["score"]) < float(rows[1]["score"])
    assert "cannot be compared: ptm, plddt" in caplog.text and not single.names("superseded")


def test_preys_are_ranked_by_their_interface_with_the_bait_alone(make_job, capsys):
    """The whole complex's ipTM, and the interfaces within the bait and within a prey, all favour the decoy."""
    prey = random_sequence(LENGTH, 7)
    for name, errors, iptm in [("a_decoy", {(0, 1): 0.5, (2, 3): 0.5}, 0.9), ("true", {(1, 2): 2.0}, 0.2)]:
        names = "bait", "bait", name, name
        job = fold_planted(make_job, name, [errors], (BAIT, BAIT, prey, prey), names, iptm, bait_chains=2)
    true, decoy = table(job, "results.csv")
    assert (true["job"], true["rank_by"], decoy["score"]) == ("true", "ipsae_mean", "0.0")
    assert true["ipsae_mean"] == table(job)[0]["ipsae_mean"]
    assert float(true["score"]) == pytest.approx(100 * float(true["ipsae_mean"]))
    statuses = [(each.job, each.job_rank, each.bait_ipsae) for each in read_status(job.outdir)]
    assert statuses == [("true", 1, float(true["ipsae_mean"])), ("a_decoy", 2, 0)]
    assert run("status", job.outdir) == 0 and f"{statuses[0][2]:.3f}" in capsys.readouterr().out


def test_preys_that_tie_and_those_that_were_supplied_have_one_order_in_both_tables(make_job):
    for prey in "w", "xx", "yyy":
        screen(make_job, prey, [{}])
    screen(make_job, "given", [{(1, 2): 0.5}], supplied={"initial_guess": [[1, 2]]})
    other = random_sequence(LENGTH, 9)
    half = {"errors": [{(0, 1): 0.5, (0, 2): 3.0}], "chains": (BAIT, other, other[::-1]), "names": "abc"}
    job = fold_planted(make_job, "half", **half, bait_chains=1, supplied={"complex_template": [[0, 1]]})
    pairs, results = table(job), table(job, "results.csv")
    assert [row["job"] for row in results] == list(dict.fromkeys(row["job"] for row in pairs))
    assert [(row["job"], row["rank_by"]) for row in results[::4]] == [
        ("half", "ipsae_mean"),
        ("given", "supplied_ipsae_mean"),
    ]
    assert results[0]["ipsae"] == pairs[0]["ipsae"] and pairs[0]["name_b"] == "c"


def test_a_supplied_interface_is_marked_and_is_never_the_best(make_job, caplog):
    caplog.set_level("INFO")
    other, given = random_sequence(LENGTH, 1), {"complex_template": [[0, 2]]}
    errors = [{(0, 2): 0.5, (1, 3): 1.0}]
    job = fold_planted(make_job, "job", errors, (BAIT, BAIT, other, other[::-1]), "aabc", supplied=given)
    first, *_, last = table(job)
    assert (first["name_b"], first["supplied"], last["name_b"], last["supplied"]) == ("c", "", "b", "complex_template")
    (row,), (model,) = table(job, "results.csv"), read_results(job.outdir)[0].models
    assert float(last["ipsae"]) > float(first["ipsae"]) == float(row["ipsae"]) == model.ipsae > 0.3
    assert row["supplied"] == "complex_template" and model.interfaces()[0].pair == (1, 3)
    assert [row["supplied"] for row in table(job, "job_interfaces.csv")] == ["", "complex_template"]
    assert json.loads(job.contents()["job_summary.json"])["supplied"] == given
    best = next(line for line in caplog.messages if "best interfaces" in line)
    supplied = next(line for line in caplog.messages if "supplied interfaces" in line)
    assert "B (a) with D (c)" in best and "C (b)" not in best and "A (a) with C (b)" in supplied


@pytest.mark.parametrize("names", [["ab"], ["ab", "ac", "bc", "aa"]], ids=["bars", "grid"])
def test_the_picture_of_pairs_marks_what_was_supplied(names, tmp_path):
    scores = {"job": "job", "ipsae": 0.8, "ipsae_mean": 0.8, "models": 1, "models_in_contact": 1}
    for flag in "", "initial_guess":
        rows = [{**scores, "name_a": a, "name_b": b, "supplied": flag} for a, b in names]
        pairs_plot.plot_pairs(tmp_path / "pairs.png", rows, "", "source")
        assert shows_supplied(tmp_path / "pairs.png") == bool(flag)


def test_the_heat_map_marks_what_was_supplied(make_job, tmp_path):
    for given in {}, {"complex_template": [[0, 1]]}:
        job = fold_planted(make_job, f"job{len(given)}", [{(0, 1): 1.0}], (BAIT, BAIT), "aa", supplied=given)
        model, subject = job.finished(), Subject("job", job.chains, "aa")
        scores = json.loads(model.record_path.read_text())["scores"]
        plot_interfaces(tmp_path / "map.png", subject, model, scores, model.interfaces())
        assert shows_supplied(tmp_path / "map.png") == bool(given)


def shows_supplied(path):
    with Image.open(path) as picture:
        distances = np.abs(np.asarray(picture.convert("RGB"), int) - ImageColor.getrgb(SUPPLIED_STYLE["color"]))
    return (distances.max(-1) <= 6).sum() > 50


@pytest.mark.parametrize(
    ("name", "shown"), [("pol", "pol 2-41 K7A"), ("pol 2-41 K7A", "pol 2-41 K7A"), ("", "B 2-41 K7A")]
)
def test_a_chains_changes_are_shown_once_whatever_it_is_called(name, shown, make_job, capsys):
    constructs = Construct(BAIT), Construct("K" * 41, ((2, 41),), ("K7A",))
    chains = [each.sequence for each in constructs]
    job = fold_planted(make_job, "job", [{(0, 1): 1.0}], chains, ("bait", name), constructs=constructs)
    assert table(job)[0]["name_b"] == table(job, "job_interfaces.csv")[0]["name_b"] == shown
    assert table(job, "results.csv")[0]["names"] == f"bait + {shown}"
    assert read_results(job.outdir)[0].changes == tuple(each.label for each in constructs)
    assert run("status", job.outdir) == 0 and f"job ({shown})" in capsys.readouterr().out


def test_a_long_name_in_a_picture_keeps_its_changes():
    assert shortened("sp|P04637-2|P53_HUMAN Cellular tumor antigen OS=Homo sapiens 3-18") == "P53_HUMAN-2 3-18"
    assert shortened("Cellular tumor antigen p53 1-29,40-60 K7A,L22A") == "Cellular tumor antigen … 1-29,40-60 K7A,L22A"
