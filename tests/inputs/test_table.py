"""CSV and TSV job lists."""

import pytest

from foldchunk.base.errors import InputError
from foldchunk.inputs.reading import read_jobs
from foldchunk.search.pipeline import prepare_features
from foldchunk.settings.alignments import AlignmentOptions
from tests.search.support import rows_of


@pytest.mark.parametrize(
    "text",
    [
        "id,sequence\n001,AAA:CCC\nb,GG\n",
        "id,sequence\n001,AAA:CCC\nb,GG",
        "id\tsequence\r\n001\tAAA:CCC\r\nb\tGG\r\n",
        "\ufeffsep=;\nID;Sequence;;\n001;aaa : ccc;;\n;;;\nb;GG;;\n",
        "Sequences for Monday\n\n Name , Sequence \n001, AAA:CCC \n# later\nb, GG\n",
        'note,sequence,id\n"a, b","AAA:\nCCC",001\nnote,sequence,id\n,"GG\n",b\n',
    ],
)
def test_tables_as_spreadsheets_save_them(read, text):
    assert [(job.name, job.chains) for job in read("x.csv", text)] == [
        ("001", ("AAA", "CCC")),
        ("b", ("GG",)),
    ]


def test_odd_ids_lose_no_row(read):
    jobs = read("x.csv", "id,sequence\n#1,AA\n,CC\nNA,GG\n")
    assert [job.name for job in jobs] == ["1", "x_line_3", "NA"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,AAA\n", "line 1: no row names a 'sequence' column"),
        ("id,sequence\n", "line 1: no jobs"),
        ("id,sequence\na,AAA\nb,\n", "line 3: this row has no sequence"),
        ("id,sequence\na,NaN\n", "line 2: this row has no sequence"),
        ("id,sequence\na,AAA,CCC\n", "line 2: 'CCC' is in a column with no title"),
        ("id,sequence,sequence\na,AAA,CCC\n", "two columns"),
        ("id,sequence,sequence_2\na,AAA,CCC\n", "would be left out"),
        ('id,sequence,note\na,AAA,"open\nb,CCC,\n', "line 2: a quote opens here"),
        ("id,sequence\na,AA?\n", "line 2, sequence, position 3"),
        ("id,sequence,a3mpath\na,AAA,absent.a3m\n", "line 2: 'absent.a3m' is neither"),
        ("PK\x03\x04", "Office document"),
    ],
)
def test_bad_table_names_the_line_and_cause(read, text, cause):
    with pytest.raises(InputError, match=rf"x\.csv.*{cause}"):
        read("x.csv", text)


def test_a3m_column_is_relative_to_the_table_and_must_match(read, tmp_path):
    (tmp_path / "a.a3m").write_text(">q\nAAA\n>hit\nAKK\n")
    (job,) = read("x.csv", "id,sequence,a3mpath,templatepath\ndimer,AAA:AAA,.\\a.a3m,\n")
    assert rows_of(prepare_features(job, AlignmentOptions(), monomer=False)) == ["AAAAAA", "AKKAKK"]
    assert read_jobs(tmp_path) == [job]
    with pytest.raises(InputError, match=r"line 2: .*residue 3 is A there and C in the chain"):
        read("x.csv", "id,sequence,a3mpath\na,AAC,a.a3m\n")


def test_variants_of_one_fasta_file_do_not_each_read_it(tmp_path, caplog):
    (tmp_path / "wild.fasta").write_text(">a copies=2\nMKWEL\n>b\nDEFHR\n")
    rows = "".join(f"pair,wild.fasta,{change}\n" for change in ("none:none", "K2A:none", "none:F3L", "W3A:R5E"))
    (tmp_path / "variants.csv").write_text(f"id,fasta,mutations\n{rows}")
    with caplog.at_level("INFO", "foldchunk"):
        jobs = read_jobs(tmp_path / "variants.csv")
    expected = [("MKWEL", "DEFHR"), ("MAWEL", "DEFHR"), ("MKWEL", "DELHR"), ("MKAEL", "DEFHE")]
    assert [job.chains for job in jobs] == [(first, first, second) for first, second in expected]
    assert caplog.text.count("are the chains of one complex") == 1
