"""Copies and names of chains, and the line that says what will be folded."""

import json

import pytest

from foldchunk.base.errors import InputError
from foldchunk.inputs.reading import read_jobs

CAPSID, PORTAL = "MKV" * 61, "GSHM" * 128
ASSEMBLY = (CAPSID,) * 12 + (PORTAL,) * 2
PROTEINS = [{"sequence": CAPSID, "id": "capsid", "count": 12}, {"sequence": PORTAL, "id": "portal", "count": 2}]
FILES = [
    ("x.fasta", f">capsid copies=12\n{CAPSID}\n>portal [Copies = 2]\n{PORTAL}\n"),
    ("x.fasta", f">capsid:portal copies=12:2\n{CAPSID}:{PORTAL}\n"),
    ("x.fasta", f">protein|name=capsid|copies=12\n{CAPSID}\n>portal|protein copies=2\n{PORTAL}\n"),
    ("x.csv", f"id,sequence,Copies\ncapsid:portal,{CAPSID}:{PORTAL},12:02\n"),
    ("x.json", json.dumps({"sequences": [{"protein": protein} for protein in PROTEINS]})),
]


@pytest.mark.parametrize(("name", "text"), FILES, ids=range(len(FILES)))
def test_files_give_copies_and_names_and_the_flag_overrides_them(read, caplog, name, text):
    (job,) = read(name, text)
    assert (job.chains, job.names) == (ASSEMBLY, ("capsid",) * 12 + ("portal",) * 2)
    assert job.composition == "12 × capsid (183) + 2 × portal (512) = 3,220 residues"
    assert read(name, text, copies="1:3")[0].chains == (CAPSID, PORTAL, PORTAL, PORTAL)
    assert not caplog.records


@pytest.mark.parametrize("copies", ["12:2", " 12 : 2", (12, 2), [12.0, 2]])
def test_python_gives_copies_and_names(copies):
    (job,) = read_jobs({"shell": {"capsid": CAPSID, "portal": PORTAL}}, copies=copies)
    assert job.composition == "12 × capsid (183) + 2 × portal (512) = 3,220 residues"


def test_the_flag_counts_chains_as_they_are_written(read):
    assert read("x.fasta", ">a\nAA:CC:AA\n", copies="2:1:3")[0].chains == ("AA", "AA", "CC", "AA", "AA", "AA")
    assert read("x.a3m", "#2,2\t3,1\n>q\nAACC\n", copies="1:2")[0].chains == ("AA", "CC", "CC")
    assert read("x.a3m", ">q\nAA\n", copies=3)[0].chains == ("AA",) * 3


def test_copies_stay_out_of_the_jobs_name_and_an_empty_cell_is_one(read, caplog):
    assert [(job.name, job.chains) for job in read("x.fasta", ">ring copies=2\nAA\n")] == [("ring", ("AA", "AA"))]
    assert [job.chains for job in read("x.csv", "sequence,copies\nAA,2.0E+00\nCC,\n")] == [("AA", "AA"), ("CC",)]
    assert not caplog.text
    with pytest.raises(InputError, match="line 2: copies are whole numbers"):
        read("x.csv", "sequence,copies\nAA,NaN\n")


@pytest.mark.parametrize(
    ("text", "copies", "cause"),
    [
        (">a\nAA:CC\n", "12", r"--copies: '12' gives 1 number\(s\).*2 chain\(s\)"),
        (">a\nAA:CC\n", "12,2", "joined by ':'"),
        (">a\nAA\n", "0", "above 0"),
        (">a\nAA\n", True, "whole numbers"),
        (">a\nAA\n", 10**12, "the limits"),
        (">a\nAA:CC\n>b\nGG:CC\n", "1:2", "one job, and this has 2"),
        (">a copies=1.5\nAA\n", None, "line 1: copies are whole numbers"),
        (">a copies=\nAA\n", None, "line 1: copies are whole numbers"),
        (">a copies=2 copies=3\nAA\n", None, "twice"),
        (">a copies=2\nAA:CC\n", None, "one number for each"),
    ],
)
def test_bad_copies_are_refused(read, text, copies, cause):
    with pytest.raises(InputError, match=cause):
        read("x.fasta", text, copies=copies)


def test_composition_stays_one_short_line(read):
    (job,) = read("x.fasta", f">\n{CAPSID}\n>a\x1b[0m\tb\nAA\n>long {'word ' * 50}\nCC\n>again\nAA\n")
    assert job.composition == "1 × MKVMKVMK... (183) + 2 × a [0m b (2) + 1 × long (2) = 189 residues"
    (job,) = read_jobs({"many": ["A" * length for length in range(1, 111)]})
    assert job.composition.endswith("(100) + 10 more = 6,105 residues")


def test_prefix_numbers_the_jobs_as_colabfold_does():
    jobs = read_jobs({f"job{number}": "AA" for number in range(10)}, jobname_prefix="my run")
    assert [jobs[0].name, jobs[-1].name] == ["my_run_00", "my_run_09"]
