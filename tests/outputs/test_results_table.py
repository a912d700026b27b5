"""results.csv, and the cost of a large batch."""

import csv
import os
import time
import zipfile
from pathlib import Path

import pytest

from foldchunk.base.errors import WriteError
from foldchunk.outputs.folder import results_table
from foldchunk.outputs.formats.job_files import Heading
from tests.outputs.synthetic import make_msa, model_id

pytestmark = pytest.mark.usefixtures("blank_plots")


def rows_of(job):
    return list(csv.DictReader((job.outdir / "results.csv").read_text().splitlines()))


def run_batch(command, count):
    for number in range(count):
        writer = command.folder.writer(Heading(f"job_{number}", "", (), False))
        if not writer.finished(model_id(1), "key"):
            writer.write(model_id(1), "key", command.predict(iptm=number / 10), {})
        writer.finish([model_id(1)], msa=make_msa(command.chains))
        command.folder.note_change()
    command.close()


def test_each_finished_job_has_a_row_best_first(make_job):
    jobs = [
        make_job(["MK", "MK", "G"], name="low", names=["capsid", "capsid", "portal"]),
        make_job(["MKT"], name="single"),
        make_job(name="zipped", zip=True),
        make_job(name="unfinished"),
    ]
    for job, iptm in zip(jobs, (0.1, 0, 0.5, 0.9), strict=True):
        job.write(iptm=iptm)
    low, single, zipped = (job.finish(1).models[0] for job in jobs[:3])
    rows = rows_of(jobs[0])
    assert [(row["job"], row["structure"], row["archive"]) for row in rows] == [
        ("zipped", zipped.cif_path.name, "zipped.result.zip"),
        ("low", low.cif_path.name, ""),
        ("single", single.cif_path.name, ""),
    ]
    assert (rows[2]["iptm"], rows[2]["ipsae"], float(rows[2]["score"])) == ("", "", round(single.mean_plddt, 2))
    wanted = {"residues": "5", "chains": "3", "score": "20.25", "ptm": "0.6123", "iptm": "0.1", "model": "1"}
    assert rows[1] == {**rows[1], **wanted, "plddt": str(round(low.mean_plddt, 2)), "names": "2 x capsid + portal"}
    jobs[0].writer.reopen()
    jobs[0].close()
    assert [row["job"] for row in rows_of(jobs[0])] == ["zipped", "single"]


def test_a_command_lists_the_folder_once_and_rewrites_the_table_rarely(make_job, monkeypatch):
    listed, tables, ticks, outdir = [], [], iter(range(10**6)), make_job().outdir
    for name in "listdir", "scandir":
        original = getattr(os, name)
        monkeypatch.setattr(os, name, lambda path, original=original: listed.append(str(path)) or original(path))
    monkeypatch.setattr(time, "monotonic", lambda: next(ticks))  # A table takes as long as a job.
    monkeypatch.setattr(results_table, "text_writer", lambda text: lambda path: tables.append(path.write_text(text)))
    outdir.mkdir()
    for runs in 1, 2:
        run_batch(command := make_job(), 6)
        assert listed.count(str(outdir)) == runs and len(tables) == 2 * len(["results.csv", "pairs.csv"])
    assert [row["job"] for row in rows_of(command)] == [f"job_{number}" for number in reversed(range(6))]


def test_a_table_of_the_users_own_is_never_overwritten(make_job):
    job = make_job()
    job.write()
    (job.outdir / "results.csv").write_text("sample,yield\n")
    job.close()
    assert job.contents()["results.csv"] == b"sample,yield\n"
    job.again().finish(1)
    assert (job.outdir / "superseded/results.csv").read_text() == "sample,yield\n" and len(rows_of(job)) == 1


def test_a_table_that_cannot_be_written_stops_no_job_but_fails_the_command(make_job, caplog):
    job = make_job()
    job.write()
    (job.outdir / "results.csv").mkdir()
    assert job.finish(1).finished and "results.csv is out of date" in caplog.text
    with pytest.raises(WriteError, match=r"results\.csv"):
        job.close()


@pytest.mark.parametrize("edited", [False, True])
def test_the_tables_of_release_0_3_are_written_again_and_kept_only_if_edited(edited, make_job, tmp_path, caplog):
    """That release wrote the archive, for a screen with a mutant prey `pol` that was supplied with the bait."""
    with zipfile.ZipFile(Path(__file__).with_name("release_0.3.zip")) as archive:
        archive.extractall(outdir := tmp_path / "out")
    for path in (outdir / "results.csv", outdir / "pairs.csv") if edited else ():
        path.write_text(path.read_text().replace(",pol,", ",my pol,").replace("+ pol", "+ my pol"))
    (job := make_job(skip_output=["plots"])).close()
    (row,), (pair,) = rows_of(job), csv.DictReader((outdir / "pairs.csv").read_text().splitlines())
    assert (row["names"], row["ipsae"], row["rank_by"]) == ("bait + pol K2A", "", "supplied_ipsae_mean")
    assert (pair["name_b"], pair["supplied"]) == ("pol K2A", "complex_template")
    assert job.names("superseded/*") == (["pairs.csv", "results.csv"] if edited else []) and bool(caplog.text) == edited
