"""FASTA files, folders of inputs, and job names."""

import bz2
import gzip
import logging
import lzma
import re

import pytest
import zstandard

from foldchunk.base.errors import InputError
from foldchunk.base.text import MAX_LIST_BYTES
from foldchunk.inputs.reading import read_jobs
from foldchunk.protein.sequences import job_from_sequences
from tests.search.structures import pdb_text

TWO = ">a\nGGGG\n>b\nAAAA\n"
COMPRESSORS = [gzip.compress, bz2.compress, lzma.compress, zstandard.compress]


def summary(jobs):
    return [(job.name, job.chains) for job in jobs]


def test_several_records_are_one_complex_and_the_log_offers_the_switch(read, tmp_path, caplog):
    caplog.set_level(logging.INFO)
    assert summary(read("x.fasta", TWO)) == summary(read_jobs(tmp_path)) == [("x", ("GGGG", "AAAA"))]
    assert "one complex. To fold them apart, add --each-record" in caplog.text
    apart = [("a", ("GGGG",)), ("b", ("AAAA",))]
    assert summary(read("x.fasta", TWO, each_record=True)) == summary(read_jobs(tmp_path, each_record=True)) == apart


def test_a_colon_makes_every_record_a_job(read):
    jobs = read("x.fasta", ">a\nAAAA:CCCC:\nAAAA:CCCC\n>b\nGG\n")
    assert summary(jobs) == [("a", ("AAAA", "CCCC", "AAAA", "CCCC")), ("b", ("GG",))]


@pytest.mark.parametrize(
    ("typed", "chains"),
    [
        ("malspadk", ("MALSPADK",)),
        ("MALSP*", ("MALSP",)),
        ("AAA : CCC", ("AAA", "CCC")),
        ("AAA* : CCC *", ("AAA", "CCC")),
        ("  1 malsp adk\n\n  9 \tMK\u00a0L\u200b 11", ("MALSPADKMKL",)),
        ("; note\nMAL\n# note\nSP", ("MALSP",)),
    ],
)
def test_sequences_are_read_as_typed(read, typed, chains):
    assert read("x.fasta", f">a\n{typed}")[0].chains == chains


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("ending", ["\r\n", "\r"])
def test_encodings_and_line_endings(read, encoding, ending):
    (job,) = read("x.fasta", f">café 1{ending}AAA:{ending}CCC{ending}".encode(encoding))
    assert (job.name, job.description, job.chains) == ("cafe_1", "café 1", ("AAA", "CCC"))


def test_joined_files_keep_their_records_apart(read):
    assert read("x.fasta", "\ufeff>a\nGG\n\ufeff>b\nAA\n")[0].chains == ("GG", "AA")


@pytest.mark.parametrize("compress", COMPRESSORS)
def test_compression_is_undone_and_a_cut_is_noticed(read, compress):
    packed = compress(b">a\nGGGG\n") + compress(b">b\nAAAA\n")
    assert summary(read("x.FASTA.gz", packed)) == [("x", ("GGGG", "AAAA"))]
    with pytest.raises(InputError, match="cut off"):
        read("x.fasta.gz", packed[:-3])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (">a\nGG\nMAL-SP\n", "line 3, position 4: '-' is not an amino acid"),
        (">a\nMAL*SP\n", r"line 2, position 4: '\*' may only end a chain"),
        (">a\nMALSP*2\n", r"position 6: '\*' may only end"),
        (">a\nMAß\n", "'ß' is not an amino acid"),
        (">a\nAAA::CCC\n", "line 2, position 4: this ':' leaves an empty chain"),
        (">a\nAAA:\n", "line 2, position 4: this ':' leaves an empty chain"),
        (">a\nAAA:2\n", "empty chain"),
        (">a\nAAA:smiles|CC(=O)\n", "not a smiles entry"),
        ("AAA\n", "line 1: 'AAA' comes before any header"),
        (">a\n>b\nAAA\n", "line 1: the header 'a' has no sequence"),
        ("\n# nothing\n", "holds no sequences"),
        ("{\\rtf1 >a", "rich text"),
        pytest.param(">a\nA\n" * 10_001, "10,001 chains.*--each-record", id="too many chains"),
    ],
)
def test_bad_file_names_the_place_and_cause(read, text, cause):
    with pytest.raises(InputError, match=rf"x\.fasta.*{cause}"):
        read("x.fasta", text)


def test_limits_on_size_and_expansion(read, tmp_path):
    with (tmp_path / "huge.fasta").open("wb") as file:
        file.truncate(MAX_LIST_BYTES + 1)
    with pytest.raises(InputError, match="more than 64 MiB"):
        read_jobs(tmp_path / "huge.fasta")
    with pytest.raises(InputError, match="more than 500 times its size"):
        read("bomb.a3m.zst", zstandard.compress((b" " * 2**20 + b"\n") * 40))
    with pytest.raises(InputError, match="line 2: the line passes the limit"):
        read("line.a3m.zst", zstandard.compress(b">a\n" + b"A" * (2**24 + 2**20)))


def test_names_are_short_safe_and_unique(read):
    long = "sp|P12345|X_HUMAN Some, protein " * 10
    headers = [long, long + "2", "a/b", "a_b", "A_B", "a_b_2", "", "../../etc", "--help", "蛋白"]
    jobs = read("x.fasta", "".join(f">{header}\nGG\n" for header in headers), each_record=True)
    assert [job.name for job in jobs[2:]] == ["a_b", "a_b_3", "A_B_4", "a_b_2", "x", "etc", "help", "x_2"]
    assert jobs[0].name != jobs[1].name
    assert all(re.fullmatch(r"\w[\w.-]{0,63}", job.name) for job in jobs)
    assert jobs[0].description == long.strip()


def test_folder_reads_every_input_and_names_what_it_skips(tmp_path, caplog):
    files = {
        "b.fa": ">x\nGG\n",
        "a.a3m": ">q\nAA\n",
        "b.csv": "id,sequence\nb,CC\n",
        "._b.fa": "\0",
        "notes.md": "hi",
    }
    for name, text in {**files, "c.fasta.txt": ">y\nDD\n"}.items():
        (tmp_path / name).write_text(text)
    assert summary(read_jobs(tmp_path)) == [("a", ("AA",)), ("b", ("CC",)), ("b_2", ("GG",)), ("c", ("DD",))]
    assert "notes.md" in caplog.text


def test_format_is_found_from_content_when_the_name_does_not_tell(read, tmp_path):
    assert read("sequence.txt", TWO)[0].chains == ("GGGG", "AAAA")
    assert read("jobs.txt", "id\tsequence\na\tGG\n")[0].chains == ("GG",)
    with pytest.raises(InputError, match="Cannot tell the format"):
        read("notes.txt", "hello")
    with pytest.raises(InputError, match="No such file"):
        read_jobs(tmp_path / "absent.fasta")


def test_structure_gives_its_sequences(read):
    assert summary(read("x.pdb", pdb_text({"A": "ACDE", "B": "GHIK"}))) == [("x", ("ACDE", "GHIK"))]


def test_unknown_residues_are_folded_with_a_warning(read, caplog):
    assert read("x.fasta", ">a\nMKUB\n")[0].chains == ("MKUB",)
    assert "B, U read as unknown" in caplog.text


def test_sequences_in_memory_get_the_same_checks():
    assert summary([job_from_sequences("my/job", ["ac de*", "GG:AA"])]) == [("my_job", ("ACDE", "GG", "AA"))]
    assert job_from_sequences("one", "ACDE").chains == ("ACDE",)
    with pytest.raises(InputError, match="Sequence 2, position 2"):
        job_from_sequences("job", ["AA", "A?"])
