"""--bait, --all-pairs and spans of copies."""

import json
import re

import pytest

from foldchunk import InputError, plan
from foldchunk.inputs.reading import read_jobs
from tests.commands import fasta, random_sequence, run

A, B, C = (random_sequence(length, length) for length in (20, 21, 22))


def test_each_record_is_a_prey_and_the_bait_comes_first(tmp_path):
    (tmp_path / "bait.fasta").write_text(f">left range=3-12\n{A}\n>right copies=2\n{B}\n")
    (tmp_path / "preys.fasta").write_text(f">one\n{C}\n>two copies=2\n{A}\n")
    one, two = read_jobs(tmp_path / "preys.fasta", bait=tmp_path / "bait.fasta")
    assert (one.name, one.chains, one.bait_chains) == ("bait_3-12_and_one", (A[2:12], B, B, C), 3)
    assert (two.name, two.names) == ("bait_3-12_and_two", ("left 3-12", "right", "right", "two", "two"))


def test_with_each_record_each_bait_meets_each_prey(tmp_path, caplog):
    caplog.set_level("INFO")
    (tmp_path / "baits.fasta").write_text(f">kinase\n{A}\n>adaptor\n{B}\n")
    jobs = read_jobs({"p": [C], "q": [C[1:]]}, bait=tmp_path / "baits.fasta", each_record=True)
    assert {job.name: job.chains for job in jobs} == {
        "kinase_and_p": (A, C),
        "kinase_and_q": (A, C[1:]),
        "adaptor_and_p": (B, C),
        "adaptor_and_q": (B, C[1:]),
    }
    assert "add --each-record" not in caplog.text


def test_all_pairs_has_a_chain_with_itself_only_where_it_has_copies():
    jobs = read_jobs({"complex": {"a copies=12": A, "b": B, "c range=2-9": C, "b again": B}}, all_pairs=True)
    assert {job.name: job.chains for job in jobs} == {
        "a_and_a": (A, A),
        "a_and_b": (A, B),
        "a_and_c_2-9": (A, C[1:9]),
        "b_and_b": (B, B),
        "b_and_c_2-9": (B, C[1:9]),
    }
    assert [job.name for job in read_jobs({"x": [A, B]}, all_pairs=True)] == ["x_1_and_x_2"]


def test_a_span_of_copies_makes_a_job_for_each_count(tmp_path):
    (tmp_path / "ring.fasta").write_text(f">ring copies=2-4\n{A}\n")
    jobs = read_jobs(tmp_path / "ring.fasta")
    assert {job.name: job.chains for job in jobs} == {f"ring_x{count}": (A,) * count for count in (2, 3, 4)}
    both = read_jobs({"r": [A, B, C]}, copies="1-2:3:1-2")
    copies = {job.name: [chain.copies for chain in job.input_chains] for job in both}
    assert copies == {f"r_x{a}_x{c}": [a, 3, c] for a in (1, 2) for c in (1, 2)}
    baited = read_jobs({"p": [C]}, bait=tmp_path / "ring.fasta")
    assert [(job.name, job.bait_chains) for job in baited] == [(f"ring_and_p_x{n}", n) for n in (2, 3, 4)]


@pytest.mark.parametrize(
    ("words", "jobs"),
    [
        *((f"copies=2{dash}4{remark}", 3) for dash in (" - ", " – ", " to ", "..") for remark in ("", " Homo sapiens")),
        *((f"copies=2 {remark}", 1) for remark in ("- 50S subunit", "- 50 kDa", "60S subunit", "toxin")),
    ],
)
def test_a_span_is_read_whole_and_a_remark_is_none(words, jobs):
    assert len(read_jobs({"job": {f"ring {words}": A}})) == jobs


def test_long_names_keep_both_partners():
    (job,) = read_jobs({"p" * 64: [A]}, bait={"b" * 64: [B]})
    assert re.fullmatch("b{26}_and_p{26}_[0-9a-f]{6}", job.name)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ({"x": [A]}, {"all_pairs": True}, "has one chain"),
        ({"x": [A, B], "y": [A, C]}, {"all_pairs": True}, "--all-pairs is for an input of one job"),
        ({"x": [A, B]}, {"all_pairs": True, "bait": {"b": [C]}}, "does not go with --bait"),
        ({"x": [random_sequence(9, n) for n in range(400)]}, {"all_pairs": True}, "79,800 jobs .* 50,000"),
        ({"x": [A, B, C]}, {"copies": "1-99:1-99:1-99"}, "970,299 jobs"),
        ({"x": [A]}, {"copies": "1-9000"}, "4,000,000 chains"),
        ({"x": [A]}, {"copies": "1-999999999999"}, "limits for one job"),
        ({"x": [A]}, {"copies": "6-2"}, "A span such as 2-6"),
        ({"x": [A]}, {"copies": "06-Feb"}, "spreadsheet"),
    ],
)
def test_a_screen_that_cannot_be_made_is_refused(source, options, message):
    with pytest.raises(InputError, match=message):
        read_jobs(source, **options)


def test_the_plan_of_a_large_screen_fits_on_a_screen(tmp_path, capsys):
    source = fasta(tmp_path, *(random_sequence(100 + n, n) for n in range(33)))
    assert run("plan", source, "--all-pairs", "--gpu", "a100-40gb") == 0
    text = capsys.readouterr().out
    assert text.startswith("In total: 528 jobs") and len(text.splitlines()) <= 36


def test_plan_msa_and_the_slurm_script_make_the_same_jobs(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    words = [fasta(tmp_path, A, B).name, "--bait", fasta(tmp_path, C, name="bait").name]
    assert run("plan", *words, "--gpu", "a100-40gb", "--json") == 0
    names = [each["name"] for each in json.loads(capsys.readouterr().out)]
    assert names == [each.name for each in plan("job.fasta", bait="bait.fasta", gpu="a100-40gb")] and len(names) == 2
    assert run("msa", words[0], "msas", *words[1:], "--msa-mode", "single_sequence") == 0
    assert len(list(tmp_path.glob("msas/*.zip"))) == 2
    assert run("plan", *words, "--gpu", "a100-40gb", "--untrained", "--alignments", "msas", "--sbatch", "out") == 0
    assert f"--bait={tmp_path / 'bait.fasta'}" in capsys.readouterr().out
