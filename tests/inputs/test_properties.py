"""Properties of the parsers over generated files."""

import csv
import io
import json
import pickle
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldchunk.base.errors import InputError
from foldchunk.base.text import Embedded
from foldchunk.inputs.reading import read_jobs
from foldchunk.msa.a3m import read_a3m
from foldchunk.msa.alignment import encode_rows
from foldchunk.msa.stockholm import read_stockholm
from foldchunk.protein.job_names import safe_name
from foldchunk.protein.residues import ALPHABET, UNKNOWN, decode_sequence
from foldchunk.search.pipeline import prepare_features
from foldchunk.settings.alignments import AlignmentOptions

LETTERS = ALPHABET[:UNKNOWN]
sequences = st.text(LETTERS, min_size=5, max_size=20)
ARRAYS = {
    "aatype": np.arange(2),
    "residue_index": np.arange(2),
    "msa": np.eye(2),
    "deletion_matrix": np.eye(2),
}
SAMPLES = {
    "x.fasta": b">a b\nACDE:GG\n>c\nKK*\n",
    "x.a3m": b"#2,2\t2,1\n>101\t102\nAACC\n>p\nAKggCD\n>u\n--CE\n",
    "x.csv": b'id,sequence,a3mpath\na,"ACDE:GG",\nb,KK,\n',
    "x.json": b'[{"sequences":[{"protein":{"id":["A"],"sequence":"AC","unpairedMsa":">q\\nAC"}}]}]',
    "x.pkl": pickle.dumps(ARRAYS, 4),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("generated")


def jobs_of(path, content):
    path.write_bytes(content)
    return read_jobs(path)


def wrapped(text, width, ending="\n"):
    return "".join(text[start : start + width] + ending for start in range(0, len(text), width))


@st.composite
def alignments(draw):
    """A query, and rows as (insertion, letter) for each of its columns."""
    query = draw(sequences)
    column = st.tuples(st.text(LETTERS.lower(), max_size=2), st.sampled_from(LETTERS + "-"))
    rows = draw(st.lists(st.lists(column, min_size=len(query), max_size=len(query)), max_size=3))
    return [[("", letter) for letter in query], *rows]


@given(
    st.lists(sequences, min_size=1, max_size=4),
    st.integers(1, 30),
    st.sampled_from(["\n", "\r\n", "\r", " \n\n"]),
    st.sampled_from([str.lower, str.upper]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_fasta_layout_never_changes_the_chains(folder, chains, width, ending, case, encoding):
    text = "".join(f">x{ending}{wrapped(case(chain), width, ending)}" for chain in chains)
    (job,) = jobs_of(folder / "x.fasta", text.encode(encoding))
    assert job.chains == tuple(chains)


@given(
    st.lists(st.tuples(st.text('ab ,;"#\t\n', max_size=6), sequences), min_size=1, max_size=4),
    st.sampled_from(",;\t"),
)
def test_tables_keep_every_row_under_a_unique_name(folder, rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("id", "sequence"), *rows])
    jobs = jobs_of(folder / "x.csv", text.getvalue().encode())
    assert [job.chains for job in jobs] == [(sequence,) for _, sequence in rows]
    assert len({job.name for job in jobs}) == len(rows)


@given(alignments(), st.integers(1, 30))
def test_a3m_and_stockholm_give_the_rows_that_were_written(rows, width):
    a3m = "".join(">x\n" + wrapped("".join(map("".join, row)), width) for row in rows)
    padded = ["".join(insertion.ljust(2, "-") + letter for insertion, letter in row) for row in rows]
    starts = range(0, len(padded[0]), width)
    stockholm = "".join(f"r{i} {row[at : at + width]}\n" for at in starts for i, row in enumerate(padded)) + "//"
    (from_a3m,) = read_a3m(Embedded("x", a3m.encode())).evidence.unpaired.values()
    assert read_stockholm(Embedded("x", stockholm.encode())).rows == from_a3m.rows
    tokens, deletions = encode_rows(from_a3m.rows, len(rows[0]))
    assert [decode_sequence(row) for row in tokens] == ["".join(letter for _, letter in row) for row in rows]
    assert deletions.tolist() == [[len(insertion) for insertion, _ in row] for row in rows]


@given(st.text())
def test_any_text_gives_a_safe_name(text):
    assert re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", safe_name(text))


def folds_or_names_the_file(path, content):
    try:
        for job in jobs_of(path, content):
            options = AlignmentOptions(msa_mode="single_sequence" if job.needs_search else None)
            assert len(prepare_features(job, options, monomer=False).residues) == len("".join(job.chains))
    except InputError as error:
        assert path.name in str(error)


@pytest.mark.parametrize("name", SAMPLES)
@given(
    st.floats(0, 1),
    st.integers(0, 4),
    st.binary(max_size=2) | st.sampled_from(list(b'\0\n>#:,"-9')).map(lambda c: bytes([c])),
)
def test_damage_never_escapes_as_another_error(folder, name, where, removed, inserted):
    sample = SAMPLES[name]
    at = int(where * len(sample))
    folds_or_names_the_file(folder / name, sample[:at] + inserted + sample[at + removed :])


@given(
    st.sampled_from(["id", "count", "sequence", "unpairedMsa", "pairedMsa", "templates", "useStructureTemplate"]),
    st.recursive(
        st.none() | st.booleans() | st.integers(-1, 3) | st.floats() | st.text("A>\n", max_size=3),
        lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("mmcif"), inner),
        max_leaves=3,
    ),
)
def test_any_json_value_is_used_or_refused(folder, key, value):
    text = json.dumps({"sequences": [{"protein": {"sequence": "AC", key: value}}]})
    folds_or_names_the_file(folder / "x.json", text.encode())
