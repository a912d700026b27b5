"""Chains with relatives are paired, or the job is refused unless the user or a file has declined pairing."""

import json
from unittest import mock

import pytest

from foldchunk.base.errors import InputError
from foldchunk.inputs.reading import read_jobs
from foldchunk.search.pipeline import prepare_features, save_alignments
from foldchunk.settings.alignments import AlignmentOptions
from tests.commands import fasta, run
from tests.search.mock_server import MockServer
from tests.search.support import a3m_text, complex_text, mutated, random_sequence, rows_of, write

A, B, C = (random_sequence(length, length) for length in (30, 24, 26))
HUMAN, MOUSE = "sp|P12345|X_HUMAN", "sp|P12346|X_MOUSE"
PLAIN = {"a.a3m": a3m_text(A, "x"), "b.a3m": a3m_text(B, "y")}
PAIRED_ROW = mutated(A, 0.4, 7) + mutated(B, 0.4, 7)


def json_text(*proteins):
    return json.dumps({"name": "job", "sequences": [{"protein": protein} for protein in proteins]})


@pytest.fixture
def rows(tmp_path):
    """`way` is "folder", "saved" (each file by itself), "bait" (the first file), or "input" (the only one)."""

    def make(way, files, chains=(A, B), **options):
        paths = [write(tmp_path / "own", files) / name for name in files]
        if way in ("bait", "input"):
            (job,) = read_jobs(paths[-1], bait=paths[0] if way == "bait" else None)
        else:
            (job,), options["alignments"] = read_jobs({"job": chains}), tmp_path / ("own" if way == "folder" else way)
        for path in paths if way == "saved" else ():
            save_alignments(*read_jobs(path), AlignmentOptions(), tmp_path / way)
        return rows_of(prepare_features(job, AlignmentOptions(**options), monomer=False))

    return make


@pytest.mark.parametrize(
    ("way", "files", "blamed"),
    [
        ("folder", PLAIN, "A, B"),
        ("saved", PLAIN, "A, B"),
        ("bait", PLAIN, r"A \(a\), B \(b\)"),
        ("input", {"x.a3m": "\0".join(PLAIN.values())}, "A, B"),
        ("folder", {"x.a3m": "\0".join(PLAIN.values())}, "A, B"),
        ("folder", {"ac.a3m": complex_text(A, C), "bc.a3m": complex_text(B, C)}, "A, B"),
        ("folder", {**PLAIN, "a.a3m": a3m_text(A, HUMAN)}, "B"),
        ("folder", {"a.a3m": a3m_text(A, "x"), "a.paired.a3m": a3m_text(A, "x"), "b.a3m": a3m_text(B, HUMAN)}, "A"),
        (
            "folder",
            {
                "A/uniref90_hits.a3m": a3m_text(A, "x"),
                "A/uniprot_hits.a3m": a3m_text(A, HUMAN),
                "B/bfd_uniref_hits.a3m": a3m_text(B, HUMAN),
            },
            "B",
        ),
        (
            "input",
            {"x.json": json_text(*({"sequence": c, "pairedMsa": a3m_text(c, *n)} for c, n in [(A, "x"), (B, "xy")]))},
            "A, B",
        ),
    ],
)
def test_chains_that_no_pairing_was_tried_for_are_refused(rows, way, files, blamed):
    with pytest.raises(InputError, match=f"no pairing was tried for chain {blamed}, so.*--pair-mode unpaired"):
        rows(way, files)
    assert rows(way, files, pair_mode="unpaired")[0] == A + B


@pytest.mark.parametrize("way", ["folder", "saved", "bait"])
def test_a_chain_with_no_relatives_has_nothing_to_pair(rows, way):
    assert mutated(A, 0.4, 0) + "-" * len(B) in rows(way, {**PLAIN, "b.a3m": a3m_text(B) * 2})


@pytest.mark.parametrize("way", ["folder", "saved", "bait"])
def test_a_complex_keeps_its_paired_rows_beside_a_chain_with_no_relatives(rows, way):
    files = {"ab.a3m": complex_text(A, B), "c.a3m": a3m_text(C)}
    assert rows(way, files, (A, B, C))[1] == PAIRED_ROW + "-" * len(C)


@pytest.mark.parametrize("way", ["folder", "saved", "bait"])
def test_a_third_chain_with_relatives_is_not_left_out_of_the_pairing(rows, way):
    with pytest.raises(InputError, match="no pairing was tried"):
        rows(way, {"ab.a3m": complex_text(A, B), "c.a3m": a3m_text(C, "x")}, (A, B, C))


@pytest.mark.parametrize(
    ("way", "files"),
    [
        *((way, {"a.a3m": a3m_text(A, HUMAN), "b.a3m": a3m_text(B, MOUSE)}) for way in ("folder", "saved", "bait")),
        ("folder", {**PLAIN, "a.paired.a3m": a3m_text(A), "b.paired.a3m": a3m_text(B)}),
        ("input", {"x.a3m": complex_text(A, B).replace(f">102\n{PAIRED_ROW}\n", "")}),
        (
            "input",
            {
                "x.json": json_text(
                    {"sequence": A, "unpairedMsa": a3m_text(A, "x"), "pairedMsa": ""},
                    {"sequence": B, "unpairedMsa": a3m_text(B, "x", "y"), "pairedMsa": ""},
                )
            },
        ),
    ],
)
def test_a_pairing_that_found_nothing_or_was_declined_by_a_file_only_warns(rows, caplog, way, files):
    assert len(rows(way, files)) > 2
    assert "only the query is paired" in caplog.text


def test_chains_that_pair_with_nothing_can_be_saved_as_a_complex(rows, tmp_path):
    expected = rows("saved", {"a.a3m": a3m_text(A, HUMAN), "b.a3m": a3m_text(B, MOUSE)})
    save_alignments(*read_jobs({"job": [A, B]}), AlignmentOptions(alignments=tmp_path / "saved"), tmp_path / "again")
    assert rows("again", {}) == expected


def test_a_baits_own_rows_are_paired_by_species_with_those_in_a_folder(tmp_path):
    write(tmp_path, {"a.a3m": a3m_text(A, HUMAN), "preys/b.a3m": a3m_text(B, HUMAN)})
    (job,) = read_jobs({"b": [B]}, bait=tmp_path / "a.a3m")
    features = prepare_features(job, AlignmentOptions(alignments=tmp_path / "preys"), monomer=False)
    assert rows_of(features) == [A + B, mutated(A, 0.4, 0) + mutated(B, 0.4, 0)]


@pytest.mark.parametrize("pair_mode", ["unpaired_paired", "paired"])
def test_a_searched_chain_cannot_be_paired_with_one_that_brings_its_rows(tmp_path, pair_mode):
    text = json_text({"sequence": A, "pairedMsa": a3m_text(A, HUMAN)}, {"sequence": B})
    write(tmp_path, {**PLAIN, "x.json": text})
    with MockServer() as server:
        for job in *read_jobs(tmp_path / "x.json"), *read_jobs({"b": [B]}, bait=tmp_path / "a.a3m"):
            with pytest.raises(InputError, match="no pairing was tried"):
                prepare_features(job, server.options(tmp_path, pair_mode=pair_mode), monomer=False)


def test_the_refusal_comes_before_weights_and_before_the_queue(tmp_path, capsys):
    flags = "--alignments", write(tmp_path / "msas", PLAIN), "--data", tmp_path / "no weights"
    assert run("fold", fasta(tmp_path, A, B), tmp_path / "out", "--device", "cpu", *flags) == 2
    assert run("plan", fasta(tmp_path, A, B), "--gpu", "a100-40gb", "--sbatch", tmp_path / "out", *flags) == 2
    printed = capsys.readouterr()
    assert printed.out == "" and printed.err.count("no pairing was tried") == 2


@pytest.mark.parametrize("second", [{}, {"unpairedMsa": a3m_text(B, "x", "y")}], ids=["searched", "given"])
def test_a_json_without_paired_msa_has_not_declined_pairing(tmp_path, second):
    text = json_text({"sequence": A, "unpairedMsa": a3m_text(A, "x")}, {"sequence": B, **second})
    (job,) = read_jobs(write(tmp_path, {"x.json": text}) / "x.json")
    with MockServer() as server, pytest.raises(InputError, match="no pairing was tried"):
        prepare_features(job, server.options(tmp_path), monomer=False)


def test_a_bait_and_a_prey_in_json_are_paired_by_their_paired_msa(rows):
    proteins = [{"sequence": c, "unpairedMsa": a3m_text(c, "x", "y"), "pairedMsa": a3m_text(c, HUMAN)} for c in (A, B)]
    found = rows("bait", {"a.json": json_text(proteins[0]), "b.json": json_text(proteins[1])})
    assert found[1] == mutated(A, 0.4, 0) + mutated(B, 0.4, 0)


def test_a_json_of_many_jobs_is_parsed_once_for_all_their_features(tmp_path):
    job = json_text({"sequence": A, "unpairedMsa": a3m_text(A, "x")})
    jobs = read_jobs(write(tmp_path, {"x.json": f"[{job},{job},{job}]"}) / "x.json")
    with mock.patch("json.loads", wraps=json.loads) as loads:
        assert [prepare_features(job, AlignmentOptions(), monomer=False).msa.depth for job in jobs] == [2, 2, 2]
    assert loads.call_count == 1
