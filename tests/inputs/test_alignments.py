"""A3M and Stockholm files."""

from unittest import mock

import pytest

from foldchunk.base.errors import InputError
from foldchunk.base.text import Embedded
from foldchunk.msa.a3m import read_a3m
from foldchunk.msa.records import Record
from foldchunk.msa.stockholm import read_stockholm
from foldchunk.search.pipeline import prepare_features
from foldchunk.settings.alignments import AlignmentOptions
from tests.search.support import dense, rows_of


@pytest.fixture
def features(read):
    return lambda text: prepare_features(*read("x.a3m", text), AlignmentOptions(), monomer=False)


def test_insertions_count_at_the_next_column_and_rare_letters_map(features):
    result = features(">ss_pred\nCCHH\n>q\nACDE\n>hit\naA.Cgg-Ekk\n>rare\nBZUJ\n")
    assert rows_of(result) == ["ACDE", "AC-E", "DECX"]
    assert dense(result)[1].tolist() == [[0, 0, 0, 0], [1, 0, 2, 0], [0, 0, 0, 0]]


def test_nul_bytes_in_a_single_query_file_are_dropped(features):
    assert rows_of(features(">101\nACDE\n\0>hit\nACKK\n\0>101\nACDE\n>b\nAC--\0")) == [
        "ACDE",
        "ACKK",
        "ACDE",
        "AC--",
    ]


def test_nul_bytes_separate_several_queries(read):
    text = ">101\nAA\n>x\nAK\n\0>102\nCC\n>y\nCD\n\0"
    features = prepare_features(*read("x.a3m", text), AlignmentOptions(pair_mode="unpaired"), monomer=False)
    assert rows_of(features) == ["AACC", "AA--", "AK--", "--CC", "--CD"]
    assert [job.chains for job in read("x.a3m", text, each_record=True)] == [("AA",), ("CC",)]


@pytest.mark.parametrize(
    "text",
    [
        "#4,4\t1,1\n>101\t102\nAAAACCCC\n>p\tq\nAAKKCCDD\n",
        "#4,4\t1,1\n>101\t102\nAAA\nACC\nCC\n>p\tq\nAAK\nKCC\nDD\n",
        "\ufeff\r\n# note\r\n#4,4    1,1 \r\n>101\r\nAAAACCCC \r\n\r\n>p\r\nAAKKCCDD\r\n>p\r\nAAKKCCDD",
    ],
    ids=["plain", "wrapped", "edited"],
)
def test_only_paired_rows(features, text):
    assert rows_of(features(text)) == ["AAAACCCC", "AAKKCCDD", "AAAA----", "----CCCC"]


@pytest.mark.parametrize("queries", [">101\t102\nAACC\n", ">101\nAA--\n>102\n--CC\n"])
def test_only_unpaired_rows(features, queries):
    assert rows_of(features(f"#2,2\t1,1\n{queries}>x\nAK--\n>y\n--CD\n")) == [
        "AACC",
        "AA--",
        "AK--",
        "--CC",
        "--CD",
    ]


def test_insertion_on_a_boundary_goes_to_the_next_chain(features):
    result = features("#2,2\t2,1\n>q\nAACC\n>p\nAKggCD\n")
    assert rows_of(result)[1] == "AKAKCD"
    assert dense(result)[1][1].tolist() == [0, 0, 0, 0, 2, 0]


def test_sequence_listed_twice_becomes_a_homomer(features, caplog):
    assert rows_of(features("#2,2\t1,1\n>q\nACAC\n>p\nAKAK\n")) == ["ACAC", "AKAK"]
    assert "lists one sequence twice" in caplog.text


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (">q\nACDE\n>short\nACD\n", "line 3: row 'short' has 3 aligned columns, not 4"),
        ("#4,4\t1,1\n>q\nAAAACCCC\n>wide\nAAAACCCCC\n", "line 4: row 'wide' has 9 aligned columns, not 8"),
        (">q\nACDE\n>x\nAC\n?E\n", r"line 5: '\?' is neither"),
        (">q\nAC-E\n", "line 1: .* must be the query"),
        (">q\nacde\n", "line 1: .* must be the query"),
        ("#4,4\t1\n>q\nAAAACCCC\n", "line 1: give one length and one copy number"),
        ("#4,4\n>q\nAAAACCCC\n", "line 1: a complex needs lengths"),
        ("#4\t999999999\n>q\nAAAA\n", "line 1: .* the limits"),
        ("#2,2\t1,1\n>q\nAA--\n", "no row holds the sequence of chain 2"),
        ("#2\t1\n", "holds no sequences"),
    ],
)
def test_bad_a3m_is_refused_when_jobs_are_listed(read, text, cause):
    with pytest.raises(InputError, match=rf"x\.a3m.*{cause}"):
        read("x.a3m", text)


def stockholm(body, max_rows=None):
    return read_stockholm(Embedded("x.sto", f"# STOCKHOLM 1.0\n{body}".encode()), max_rows)


def test_stockholm_blocks_join_and_query_gaps_become_insertions():
    body = "q A-C\nx AkC\n#=GR x PP 999\ny -.D\n\nq .DE\nx WD-\ny -DE\n//\n"
    assert stockholm(body).rows == [b"ACDE", b"AkCwD-", b"-DDE"]
    assert stockholm(body, max_rows=2).names == ["q", "x"]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("q ACD\nx ACD\n", "line 3: the file ends without '//'"),
        ("q ACD\nx AC\n//", "line 3: row 'x' has 2 columns, not 3"),
        ("q AC\nx AC\n\nq DE\n//", "row 'x' is missing from a block"),
        ("q AC DE\n//", "line 2"),
        ("//", "holds no sequences"),
    ],
)
def test_bad_stockholm_names_the_cause(body, cause):
    with pytest.raises(InputError, match=cause):
        stockholm(body)


@pytest.mark.parametrize("rows", [5_000, 50_000])
@pytest.mark.parametrize(("end", "queries"), [("", 1), ("\0", 1), ("\0>102\nCCC\n\0", 2)])
def test_a_long_file_is_parsed_for_its_queries_only_if_it_has_several(tmp_path, rows, end, queries):
    (tmp_path / "x.a3m").write_text(f">101\n{'A' * 20}\n" + f">hit\n{'K' * 20}\n" * rows + end)
    with mock.patch("foldchunk.msa.records.Record", wraps=Record) as records:
        assert read_a3m(tmp_path / "x.a3m", enough=0).chains == ("A" * 20, "CCC")[:queries]
    assert (records.call_count > 2) == (queries > 1)
