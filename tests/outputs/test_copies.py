"""Copies of a command in one job, with no lock at all: a seed decides who takes each step, and who is killed."""

import csv
import itertools
import json
import os
import random
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path

import gemmi
import numpy as np
import pytest

from foldchunk.base.errors import ClaimLostError
from foldchunk.base.locks import if_free
from foldchunk.engine.claims import BatchNote, Membership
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
        self._clock, self._wakes_at = 0.0, [0.0] * copies  # A step takes a millisecond.
        self._chance = self._random.choice([0.003, 0.03, 0.3])
        self._steps_left = {0: self._random.randrange(900)} if seed % 2 else {}
        for name in "rename", "replace", "unlink", "stat", "mkdir", "rmdir":
            patch.setattr(Path, name, self._stepping(getattr(Path, name)))
        patch.setattr(shutil, "rmtree", self._stepping(shutil.rmtree))
        patch.setattr(time, "sleep", self._sleep)
        patch.setattr(transaction, "random", self._random)
        patch.setattr(transaction, "exclusive", nullcontext)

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
                self._wake_one()

    def _stepping(self, operation):
        def step(*arguments, **options):
            if (number := getattr(self._own, "number", None)) in self._steps_left:
                self._steps_left[number] -= 1
                if self._steps_left[number] < 0:
                    raise Killed
            self._clock += 0.001
            if number is not None and self._random.random() < self._chance:
                self._sleep(0)
            return operation(*arguments, **options)

        return step

    def _sleep(self, seconds):
        self._wakes_at[self._own.number] = self._clock + seconds
        self._wake_one()
        self._wakeups[self._own.number].acquire()

    def _wake_one(self):
        self._clock = max(self._clock, min(self._wakes_at[number] for number in self._alive))
        awake = [number for number in sorted(self._alive) if self._wakes_at[number] <= self._clock]
        self._wakeups[self._random.choice(awake)].release()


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


@pytest.mark.parametrize("zipped", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_a_writer_that_wakes_after_another_command_has_finished_changes_nothing(make_job, monkeypatch, zipped):
    settings = {"zip": zipped, "skip_output": ("plots", "pae_json")}
    first = make_job(["MK"], **settings)
    write(first, 1, 0, key="first")
    write(first, 2, 0, key="first")
    first.finish(1, 2)
    if not zipped:
        with (first.outdir / "job.done.txt").open("a") as file:
            file.write("A remark of the user's\n")
    start, claim = shutil.copytree(first.outdir, first.scratch / "start"), first.scratch / "claim"

    def fold(job, copy, *numbers):
        job.writer.reopen()
        write(job, 2, copy, key=f"copy {copy}")
        job.finish(*numbers)

    def files():
        found = (path for path in first.outdir.rglob("*job*") if path.is_file() and ".foldchunk" not in str(path))
        return {path: path.read_bytes() for path in found}

    def let_another_command_finish():
        for lease in claim, *first.outdir.glob(".foldchunk*.lease"):  # They lapse while their holder is suspended.
            lease.unlink()
        (later := first.again(**settings)).scratch = first.scratch / "later"
        later.scratch.mkdir(exist_ok=True)
        fold(later, 2, 2)
        seen.append(files())

    for step in itertools.count():
        shutil.rmtree(first.outdir)
        shutil.copytree(start, first.outdir)
        sleeper, seen = first.again(**settings), []
        with monkeypatch.context() as patch, if_free(claim) as token, suppress(ClaimLostError):
            sleeper.writer.leases = (token,)
            before_step(patch, step, let_another_command_finish)
            fold(sleeper, 1, 1, 2)
        if not seen:
            break
        assert files() == seen[0] and not first.names(".*")
        [result] = read_results(first.outdir)
        assert result.finished and [(each.model.number, each.mean_plddt) for each in result.models] == [(2, 52)]
    assert step > 20


def before_step(patch, step, action):
    """Call `action` just before the rename or link with this number."""
    steps = itertools.count()

    def counted(operation):
        def run(*arguments):
            if next(steps) == step:
                action()
            return operation(*arguments)

        return run

    for name in "rename", "replace", "hardlink_to":
        patch.setattr(Path, name, counted(getattr(Path, name)))


def test_a_second_writer_waits_for_its_turn_with_its_files_ready(make_job):
    job = make_job()
    with ThreadPoolExecutor(1) as pool:
        with transaction.job_transaction(job.outdir, "job"):
            writing = pool.submit(job.write)
            while not job.names(".foldchunk/.writing/job/*/*record*") and not writing.done():
                time.sleep(0.01)
            assert not job.names("job*")
        assert writing.result() == job.finished() and not job.names(".*")


def test_a_new_command_takes_the_folders_of_a_suspended_one_away(make_job):
    job = make_job()
    cif = job.write().cif_path
    suspended, new = transaction.job_transaction(job.outdir, "job"), Membership(job.outdir, "copy", BatchNote())
    with pytest.raises(transaction.FolderChangedError), suspended as own, new.held():
        own.discard(cif)
    assert cif.exists()
