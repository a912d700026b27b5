"""Copies of a command in one job, with no lock at all: a seed decides who takes each step, and who is killed."""

import csv
import json
import os
import random
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import gemmi
import numpy as np
import pytest

from foldchunk.outputs.archive import read_bytes
from foldchunk.outputs.folder import transaction
from foldchunk.outputs.folder.index import read_results

pytestmark = pytest.mark.usefixtures("blank_plots")

IPTM = {1: 0.2, 2: 0.9, 3: 0.2}  # with a tie
ORDER = [2, 1, 3]


class Killed(BaseException):
    pass


class Turns:
    """One thread runs at a time. Before each look at the folder, or change to it, another may get the turn."""

    def __init__(self, seed, copies, patch):
        self._random, self._wakeups = random.Random(seed), [threading.Semaphore(0) for _ in range(copies)]
        self._alive, self._own = set(range(copies)), threading.local()
        self._chance = self._random.choice([0.003, 0.03, 0.3])
        self._steps_left = {0: self._random.randrange(900)} if seed % 2 else {}
        for name in "rename", "replace", "unlink", "stat", "mkdir", "rmdir":
            patch.setattr(Path, name, self._stepping(getattr(Path, name)))
        patch.setattr(shutil, "rmtree", self._stepping(shutil.rmtree))
        patch.setattr(time, "sleep", lambda _: self._pass_on(self._alive - {self._own.number} or self._alive))
        patch.setattr(transaction, "PAUSES", (0,) * 2000)  # Here a pause lasts only until the next turn.

    def run(self, actions):
        with ThreadPoolExecutor(len(actions)) as pool:
            futures = [pool.submit(self._play, *numbered) for numbered in enumerate(actions)]
            self._wakeups[0].release()
        for future in futures:
            future.result()

    def _play(self, number, action):
        self._own.number = number
        self._wakeups[number].acquire()
        try:
            action()
        except Killed:
            pass
        finally:
            self._alive.remove(number)
            if self._alive:
                self._wakeups[self._random.choice(sorted(self._alive))].release()

    def _stepping(self, operation):
        def step(*arguments, **options):
            if (number := getattr(self._own, "number", None)) in self._steps_left:
                self._steps_left[number] -= 1
                if self._steps_left[number] < 0:
                    raise Killed
            if number is not None and self._random.random() < self._chance:
                self._pass_on(self._alive)
            return operation(*arguments, **options)

        return step

    def _pass_on(self, numbers):
        self._wakeups[self._random.choice(sorted(numbers))].release()
        self._wakeups[self._own.number].acquire()


def write(job, number, copy, key="key"):
    prediction = job.predict(10 * copy + number, iptm=IPTM[number])
    job.write(number, key, replace(prediction, plddt=np.full(len(prediction.plddt), 50.0 + copy)))


def work(job, copy, seed):
    """As if claims failed, every copy predicts whatever is unfinished. Each copy's numbers are its own."""
    job.scratch = job.scratch / f"copy_{copy}"
    os.makedirs(job.scratch, exist_ok=True)  # noqa: PTH103
    for number in random.Random(f"{seed} {copy}").sample(list(IPTM), 3):
        if not job.finished(number):
            job.writer.reopen()
            write(job, number, copy)
    if all(map(job.finished, IPTM)):
        job.finish(*IPTM)
    job.close()


def assert_sound(job):
    [result] = read_results(job.outdir)
    assert result.finished and [(each.rank, each.model.number) for each in result.models] == list(enumerate(ORDER, 1))
    for model in result.models:
        scores, atom = (
            json.loads(read_bytes(model.scores_path)),
            gemmi.read_pdb_string(read_bytes(model.pdb_path))[0][0][0][0],
        )
        in_cif = gemmi.cif.read_string(read_bytes(model.cif_path))[0].find_values("_atom_site.B_iso_or_equiv")[0]
        assert model.mean_plddt == model.plddt()[0] == scores["plddt"][0] == atom.b_iso == float(in_cif)
    folder = result.models[0].cif_path.parent
    summary = json.loads(read_bytes(folder / "job_summary.json"))
    assert [entry["mean_plddt"] for entry in summary["models"]] == [model.mean_plddt for model in result.models]
    best = json.loads(read_bytes(folder / "job_predicted_aligned_error_v1.json"))["predicted_aligned_error"]
    assert best == result.models[0].pae().astype(float).round(2).tolist()
    assert len(job.names("job*")) == (1 if job.settings.zip else 3 * (5 + job.settings.save_single_representations) + 8)
    [row] = csv.DictReader((job.outdir / "results.csv").read_text().splitlines())
    assert row["structure"] == result.models[0].cif_path.name


SEEDS = [*range(8), *(pytest.param(seed, marks=pytest.mark.exhaustive) for seed in range(8, 160))]


@pytest.mark.parametrize("seed", SEEDS)
def test_copies_never_mix_or_misrank_results(make_job, monkeypatch, seed):
    settings, rerun = {"zip": bool(seed & 2), "save_single_representations": seed % 3 == 0}, seed & 4
    job = make_job(["MKT", "GS"], **settings)
    if rerun:
        write(job, 1, 8, key="old")
        write(job, 3, 9)
        job.finish(3, 1)
    copies = [job.again(**settings) for _ in range(3)]
    with monkeypatch.context() as patch:
        Turns(seed, 3, patch).run([lambda each=each: work(each, copies.index(each), seed) for each in copies])
    if seed % 2:
        work(job.again(**settings), 3, seed)
        assert not job.names(".*")
    assert_sound(job)
    if rerun:
        assert "old" in [json.loads(path.read_text())["key"] for path in job.outdir.glob("superseded/**/*record*")]


def test_a_copy_sees_what_another_has_written_and_ranked(make_job):
    one = make_job()
    other = one.again()
    assert other.finished(1) is None and not other.writer.result().models
    one.write(1, iptm=0.1)
    other.write(2, iptm=0.2)
    result = one.finish(1, 2)
    assert [other.finished(2), other.finished(1)] == list(result.models) and other.writer.result() == result
    times = one.times()
    assert other.write(1, prediction=other.predict(7)) == result.models[1]
    assert other.finish(1, 2) == result and one.times() == times
