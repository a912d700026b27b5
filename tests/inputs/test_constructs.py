"""range= and mutations=, wherever they can be written."""

import random
import re
from dataclasses import replace

import pytest

from foldchunk import InputError, plan
from foldchunk.inputs.reading import read_jobs
from tests.commands import random_sequence, run

POL, OTHER = random_sequence(100, 1), random_sequence(30, 2)
H50 = f"{POL[49]}50{'W' if POL[49] != 'W' else 'A'}"
MUTANT = POL[:49] + H50[-1] + POL[50:]


@pytest.mark.parametrize(
    ("words", "folded"),
    [
        ("range=41-85", POL[40:85]),
        ("Range = 41 - 85", POL[40:85]),
        ("[range=41–85]", POL[40:85]),
        ("range=41..85", POL[40:85]),
        ("range=41 to 85", POL[40:85]),
        ("range=1 to 20, 31 – 40", POL[:20] + POL[30:40]),
        ("range=1-20,31-40", POL[:20] + POL[30:40]),
        ("ranges=1-20, 31-40 Homo sapiens", POL[:20] + POL[30:40]),
        (f"mutations={H50}", MUTANT),
        (f"mutation={H50.lower()}", MUTANT),
        (f"mutations={H50} range=41-85", MUTANT[40:85]),
        (f"range=41-85,mutations={H50}", MUTANT[40:85]),
        (f"|range=41-85|mutations={H50}", MUTANT[40:85]),
        ("range=all mutations=none", POL),
    ],
)
def test_a_header_changes_its_chain(read, caplog, words, folded):
    (job,) = read("in.fasta", f">pol {words}\n{POL}\n")
    assert job.chains == (folded,) and job.whole.chains == (POL,)
    assert job.whole.name.removesuffix("__Homo_sapiens") == "pol"
    assert "WARNING" not in caplog.text


def test_every_place_means_the_same(read):
    ranges, mutations = "41-60,71-85:all", f"{H50}:none"
    found = [
        read("in.fasta", f">a:b range={ranges} mutations={mutations} copies=2:1\n{POL}:{OTHER}\n"),
        read("in.fasta", f">a range=41-60,71-85 mutations={H50} copies=2\n{POL}\n>b\n{OTHER}\n"),
        read("in.fasta", f">a range=1-9\n{POL}\n>b\n{OTHER}\n", range=ranges, mutations=mutations, copies="2:1"),
        read("in.csv", f'id,sequence,range,mutations,copies\na:b,{POL}:{OTHER},"{ranges}",{mutations},2:1\n'),
        read("in.tsv", f"id\tsequence\tRange\na:b copies=2:1 mutations={mutations}\t{POL}:{OTHER}\t{ranges}\n"),
        read_jobs({"job": {f"a range=41-60,71-85 mutations={H50} copies=2": POL, "b": OTHER}}),
        read_jobs({f"job range={ranges} copies=2:1": {f"a mutations={H50}": POL, "b": OTHER}}),
    ]
    for (job,) in found:
        assert job.chains == (MUTANT[40:60] + POL[70:85],) * 2 + (OTHER,)
        assert job.composition == f"2 × a 41-60,71-85 {H50} (35) + 1 × b (30) = 100 residues"


@pytest.mark.parametrize("words", ["range=1-100", "range=1-40,41-100", f"mutations={POL[0]}1{POL[0]}"])
def test_a_change_that_changes_nothing_gives_the_plain_job(read, words):
    (plain,), (job,) = (read("in.fasta", f">pol {each}\n{POL}\n") for each in ("", words))
    assert replace(job, description="pol") == plain


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("range=41-101", "does not fit the chain, which has residues 1-100"),
        ("range=0-10", "count from 1"),
        ("range=85-41", "lower number first"),
        ("range=1-50,40-60", "overlap or are out of order"),
        ("range=41", "not a range"),
        ("range=41-", "not a range"),
        ("range=", "not a range"),
        ("range=41:85", "one value for each of the 1 chain"),
        ("range=Jan-85", "spreadsheet"),
        ("range=1-5 range=9-20", "range= twice"),
        ("range=1-5 9-20", "'9' follows 'range=1-5'"),
        ("range=1-5 and 9-20", "is no part of it"),
        ("range=1-5;9-20", "is no part of it"),
        ("copies=2 or 4", "is no part of it"),
        ("copies=2, 4", "is no part of it"),
        (f"mutations={'A' if POL[49] != 'A' else 'C'}50G", f"residue 50 is {POL[49]}"),
        ("mutations=A500G", "no such residue"),
        ("mutations=His50Ala", "not a mutation"),
        (f"mutations={POL[49]}50X", "standard"),
        (f"mutations={H50},{POL[49]}50P", "mutated twice"),
        (f"range=1-40 mutations={H50}", "outside the range 1-40"),
    ],
)
def test_a_wrong_change_is_refused_with_its_place(read, words, message):
    with pytest.raises(InputError, match=f"line 1: .*{re.escape(message)}"):
        read("in.fasta", f">pol {words}\n{POL}\n")


def test_flags_need_one_job_with_chains(tmp_path, capsys):
    with pytest.raises(InputError, match="--range is for an input of one job"):
        read_jobs({"a": [POL], "b": [POL]}, range="1-5")
    assert run("plan", "--residues", 100, "--range", "1-5") == 2
    assert "--range needs an input with chains" in capsys.readouterr().err


def test_a_plan_times_what_is_folded():
    (cut,), (by_hand,) = (plan({"job": chains}, gpu="a100-40gb") for chains in ({"a range=41-85": POL}, [POL[40:85]]))
    assert (cut.chains, cut.estimated_seconds_per_pass) == (by_hand.chains, by_hand.estimated_seconds_per_pass)


@pytest.mark.parametrize("seed", range(20))
def test_any_construct_is_read_as_written(read, seed):
    rng = random.Random(seed)
    ends = sorted(rng.sample(range(1, 101), 2 * rng.randint(1, 4)))
    kept = [n for first, last in zip(ends[::2], ends[1::2], strict=True) for n in range(first, last + 1)]
    new = {n: rng.choice("ACDEFGHIKLMNPQRSTVWY") for n in rng.sample(kept, 2)}
    comma, dash = rng.choice([",", ", ", " , "]), rng.choice(["-", " - ", "–"])
    words = [
        "range=" + comma.join(f"{first}{dash}{last}" for first, last in zip(ends[::2], ends[1::2], strict=True)),
        "mutations=" + comma.join(f"{POL[n - 1]}{n}{letter}" for n, letter in new.items()),
        "copies=2",
    ]
    rng.shuffle(words)
    (job,) = read("in.fasta", f">pol {' '.join(words)}\n{POL}\n")
    assert (job.whole.name, job.chains) == ("pol", ("".join(new.get(n, POL[n - 1]) for n in kept),) * 2)
