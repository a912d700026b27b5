"""A construct's name shows its change, and depends on nothing else in the file."""

import random

import pytest

from foldchunk.inputs.reading import read_jobs
from tests.commands import random_sequence

P53, MDM2 = "MAQLRGKKEELLAYWHHSTEDKAQLRGWYH", "MSTEDKAQLRGWYHNPCVIFKLE"
HEADER = "sp|P04637|P53_HUMAN Cellular tumor antigen p53 OS=Homo sapiens OX=9606 GN=TP53 PE=1 SV=4"
BAIT = {"sp|Q00987|MDM2_HUMAN E3 ubiquitin-protein ligase Mdm2 OS=Homo sapiens": [MDM2]}


@pytest.mark.parametrize(
    ("header", "options", "name", "chain"),
    [
        ("p53 mutations=K7A", {}, "p53_K7A", "p53 K7A"),
        ("p53", {"mutations": "K7A,K8A", "range": "3-9,20-25"}, "p53_3-9_20-25_K7A_K8A", "p53 3-9,20-25 K7A,K8A"),
        ("p53_K7A mutations=K7A", {}, "p53_K7A", "p53_K7A"),
        ("p53 mutations=K7A", {"jobname_prefix": "run"}, "run_0_K7A", "p53 K7A"),
        ("p53 mutations=K7A copies=2-3", {}, "p53_K7A_x2", "p53 K7A"),
        (f"{HEADER} mutations=K7A", {"bait": BAIT}, "MDM2_HUMAN_and_P53_HUMAN_K7A", "sp|P04637|P53_HUMAN K7A"),
        (HEADER.replace("7|", "7-2|"), {"bait": BAIT}, "MDM2_HUMAN_and_P53_HUMAN-2", "sp|P04637-2|P53_HUMAN"),
        ("sp|P04637|P53_HUMAN W5R", {"bait": BAIT}, "MDM2_HUMAN_and_P53_HUMAN_W5R", "sp|P04637|P53_HUMAN W5R"),
        (
            HEADER.replace("OS=", "W5R OS=") + " short",
            {"bait": BAIT},
            "MDM2_HUMAN_and_P53_HUMAN_W5R_short",
            "sp|P04637|P53_HUMAN",
        ),
        (f"{'n' * 64} mutations=K7A", {}, f"{'n' * 60}_K7A", f"{'n' * 64} K7A"),
    ],
)
def test_the_job_and_the_chain_are_named_for_the_change(read, header, options, name, chain):
    job = read("in.fasta", f">{header}\n{P53}\n", **options)[0]
    assert (job.name, job.names[-1]) == (name, chain)


def test_a_change_of_another_chain_gives_another_name():
    names = [read_jobs({"dimer": [P53, P53]}, mutations=given)[0].name for given in (None, "K7A:none", "none:K7A")]
    assert names == ["dimer", "dimer_K7A", "dimer_chain2_K7A"]
    assert read_jobs({"p53_K7A": [P53, P53]}, mutations="K7A:K7A")[0].name == "p53_K7A_chain2_K7A"


def test_searches_know_a_mutant_by_its_wild_types_name():
    (job,) = read_jobs({"p53 mutations=K7A": [P53]}, bait={"mdm2 range=2-9": [MDM2]})
    assert (job.name, job.whole.name) == ("mdm2_2-9_and_p53_K7A", "mdm2_and_p53")


@pytest.mark.parametrize("seed", range(10))
def test_every_construct_has_one_name_of_its_own_in_any_file(read, caplog, seed):
    rng, sequence = random.Random(seed), random_sequence(200, seed).replace("W", "A")
    title = rng.choice(["pol", HEADER, "a_long_name_" * 5])
    shared = rng.sample(range(1, 100), rng.choice([0, 1, 15]))
    mutants = [
        ",".join(f"{sequence[at - 1]}{at}W" for at in [*shared, last]) for last in rng.sample(range(100, 200), 4)
    ]
    records = [f">{title} mutations={mutations}\n{sequence}\n" for mutations in ["none", *mutants]]
    options = rng.choice([{"each_record": True}, {"bait": BAIT}, {"bait": {"b" * 60 + " range=2-9": [MDM2]}}])
    together = [job.name for job in read("in.fasta", "".join(records), **options)]
    assert together == [read("in.fasta", record, **options)[0].name for record in records]
    assert len(set(together)) == 5 and max(map(len, together)) <= 64 and not caplog.text


def test_long_names_that_differ_at_the_end_stay_apart_in_a_screen(caplog):
    preys = {f"{'candidate_' * 5}{number}": [P53] for number in range(3)}
    names = [job.name for job in read_jobs(preys, bait={"b" * 40: [MDM2]})]
    assert names == [read_jobs({name: [P53]}, bait={"b" * 40: [MDM2]})[0].name for name in preys] and not caplog.text
