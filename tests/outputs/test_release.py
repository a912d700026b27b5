"""release_0.1/ is a made-up job as that release wrote it, less the plots."""

import csv
import json
import os
import shutil
from pathlib import Path

import pytest

from foldchunk.outputs.folder.index import read_results

pytestmark = pytest.mark.usefixtures("blank_plots")


@pytest.fixture
def job(make_job, tmp_path):
    shutil.copytree(Path(__file__).with_name("release_0.1"), tmp_path / "out")
    return make_job(["MW", "GR"], names=["bait", "prey"])


def test_its_results_open_whole_and_gain_the_tables(job):
    before, [old] = job.contents(), read_results(job.outdir)
    assert old.finished and old.names == ("", "") and [model.passes for model in old.models] == [4, 4]
    assert (
        old.models[0].pae().astype(float).round(2).tolist() == json.loads(old.models[0].scores_path.read_text())["pae"]
    )
    assert (job.finished(2), job.finished(1)) == old.models == job.finish(1, 2).models

    after = job.contents()
    summary = json.loads(after.pop("job_summary.json"))
    assert summary.pop("checksums")
    assert summary == {**json.loads(before.pop("job_summary.json")), "chain_names": {"A": "bait", "B": "prey"}}
    assert before.items() <= after.items()
    rows = csv.DictReader(after["job_interfaces.csv"].decode().splitlines())
    assert [(row["model"], row["name_b"]) for row in rows] == [("2", "prey"), ("1", "prey")]
    times = job.times()
    job.again().finish(1, 2)
    assert job.times() == times


def test_its_jobs_are_in_the_table_without_being_run(job):
    job.close()
    [row] = csv.DictReader((job.outdir / "results.csv").read_text().splitlines())
    assert (row["job"], row["iptm"]) == ("job", "0.2")


@pytest.mark.parametrize("name", ["cif_path", "pdb_path", "scores_path"])
def test_its_files_that_were_cut_short_are_written_again(job, name):
    path = getattr(job.finished(1), name)
    whole = path.read_text()
    os.truncate(path, len(whole) - 200)
    job.finish(1, 2)
    assert path.read_text().endswith(whole[-250:])


def test_what_a_killed_run_of_it_left_is_no_part_of_the_job(job):
    (job.outdir / f".{job.finished(1).arrays_path.name}.12.partial").touch()
    assert len(job.again().finish(1, 2).models) == 2
    assert [each.name for each in read_results(job.outdir)] == ["job"]
