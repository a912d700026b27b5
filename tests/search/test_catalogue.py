"""A job of a screen does the same work beside a small folder and a large one, and sees what has changed in it."""

import os
from collections import Counter
from pathlib import Path

import pytest

from foldchunk.base.errors import InputError
from foldchunk.inputs.reading import read_jobs
from foldchunk.search.pipeline import prepare_features, save_alignments
from foldchunk.settings.alignments import AlignmentOptions
from tests.search.support import a3m_text, complex_text, random_sequence, write

BAIT, *PREYS = (random_sequence(20, seed) for seed in range(25))
HUMAN = "sp|P12345|X_HUMAN"
LAYOUTS = {
    "flat": lambda n, prey: {"bait.a3m": a3m_text(BAIT, HUMAN), f"{n}.a3m": a3m_text(prey, HUMAN)},
    "with hits": lambda n, prey: {**LAYOUTS["flat"](n, prey), "bait.m8": "", f"{n}_pdb70.m8": ""},
    "alphafold": lambda n, prey: {
        f"{n}/msas/{name}/uniref90_hits.a3m": a3m_text(chain, HUMAN) for name, chain in [("A", BAIT), ("B", prey)]
    },
    "complexes": lambda n, prey: {f"{n}.a3m": complex_text(BAIT, prey)},
    "larger complexes": lambda n, prey: {f"{n}.a3m": complex_text(BAIT, prey, "WW")},
}


def screen(preys):
    return read_jobs({f"prey{n}": [prey] for n, prey in enumerate(preys)}, bait={"bait": [BAIT]})


def folder_of(layout, folder, size):
    if layout in LAYOUTS:
        files = {name: text for n in range(size) for name, text in LAYOUTS[layout](n, PREYS[n]).items()}
        return write(folder, files)
    options = AlignmentOptions(alignments=folder_of("flat", folder.with_suffix(".source"), size))
    for job in screen(PREYS[:size]) if layout == "saved pairs" else read_jobs({c: [c] for c in [BAIT, *PREYS[:size]]}):
        save_alignments(job, options, folder)
    return folder


@pytest.fixture
def calls(monkeypatch):
    """The paths that are opened, listed and looked at."""
    counts = {"open": Counter(), "list": Counter(), "stat": Counter()}

    def count(owner, name, kind):
        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda path, *a, **k: counts[kind].update([path]) or function(path, *a, **k))

    for each in [(Path, "open", "open"), (os, "listdir", "list"), (os, "scandir", "list"), (Path, "stat", "stat")]:
        count(*each)
    return counts


@pytest.mark.parametrize("layout", [*LAYOUTS, "saved pairs", "saved chains"])
def test_a_job_touches_as_many_files_in_a_large_folder_as_in_a_small_one(tmp_path, calls, layout):
    def cost_of_a_later_job(size):
        folder = folder_of(layout, tmp_path / str(size), size)
        options = AlignmentOptions(alignments=folder, template_mmcif_dir=folder if layout == "with hits" else None)
        first, second = screen(PREYS[size - 2 : size])
        calls["open"].clear()
        prepare_features(first, options, monomer=False)
        assert sum(count > 1 for count in calls["open"].values()) <= 2, "only the job's own files are read twice"
        for count in calls.values():
            count.clear()
        assert prepare_features(second, options, monomer=False).msa.depth > 1
        return {kind: count.total() for kind, count in calls.items()}

    assert cost_of_a_later_job(len(PREYS)) == cost_of_a_later_job(3)


@pytest.mark.parametrize("place", ["", "deep/er/"])
def test_files_that_change_during_a_batch_or_between_two_are_seen(tmp_path, place):
    def put(name, text):
        write(tmp_path, {place + name: text})

    def depth(job):
        return prepare_features(job, AlignmentOptions(alignments=tmp_path), monomer=False).msa.depth

    put("0.a3m", a3m_text(PREYS[0], "x"))
    put("1.a3m", "")
    put("bait.a3m", a3m_text(BAIT))
    jobs = read_jobs({f"job{n}": [prey] for n, prey in enumerate(PREYS[:4])})
    assert depth(jobs[0]) == 2
    put("1.a3m", a3m_text(PREYS[1], "x"))
    assert depth(jobs[1]) == 2
    put("2.a3m", a3m_text(PREYS[2], "x"))
    assert depth(jobs[2]) == 2
    put("2_env.a3m", a3m_text(PREYS[2], "x", "y"))
    os.utime(tmp_path / place, (1, 1))  # A coarse clock may not have moved since the last listing.
    assert depth(jobs[2]) == 3
    put("0.a3m", a3m_text(PREYS[3], "x", "y", "z"))
    with pytest.raises(InputError, match="has no alignment for chain"):
        depth(jobs[0])
    assert depth(jobs[3]) == 4
    put("1.a3m", a3m_text(PREYS[2], *"wxyz"))
    assert depth(read_jobs({"again": [PREYS[2]], "other": [PREYS[3]]})[0]) == 5
