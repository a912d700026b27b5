"""Alignments made earlier, by other programs or by `foldchunk msa`."""

import gzip
import json
import logging
import shutil
import zipfile

import numpy as np
import pytest

from foldchunk.base.errors import InputError
from foldchunk.distributed.helper import handle_here
from foldchunk.inputs.arrays import features_from_arrays
from foldchunk.inputs.reading import read_jobs
from foldchunk.protein.sequences import job_from_sequences
from foldchunk.search.pipeline import prepare_features, save_alignments
from foldchunk.settings.alignments import AlignmentOptions
from tests.paths import REFERENCE
from tests.search.support import a3m_text, assert_same_features, complex_text, mutated, random_sequence, rows_of, write

CASE = REFERENCE / "heteromer"
(JOB,) = read_jobs(CASE / "input.fasta")
PAIR = job_from_sequences("pair", ["AAAA", "CCC"])


def from_folder(folder, job=JOB, **changes):
    return prepare_features(job, AlignmentOptions(alignments=folder, **changes), monomer=False)


@pytest.mark.parametrize(
    "places",
    [("heteromer_A", "heteromer_C"), ("input/msas/A", "input/msas/C"), ("other/msas", "x/msas"), ("C", "A")],
    ids=["openfold", "alphafold output", "monomer runs", "misleading names"],
)
def test_chain_folders_are_found_by_their_queries(tmp_path, places):
    for chain, place in zip("AC", places, strict=True):
        shutil.copytree(CASE / "msas" / chain, tmp_path / place)
        (tmp_path / place / "hmm_output.sto").write_text("# STOCKHOLM 1.0\n1abc_A/1-3 AAA\n//\n")
    assert_same_features(from_folder(tmp_path), features_from_arrays(np.load(CASE / "features.npz")))


def test_compressed_files_give_the_same_features(tmp_path):
    shutil.copytree(CASE / "msas", tmp_path, dirs_exist_ok=True)
    for path in list(tmp_path.glob("*/*")):
        path.with_name(path.name + ".gz").write_bytes(gzip.compress(path.read_bytes()))
        path.unlink()
    assert from_folder(tmp_path).digest() == from_folder(CASE / "msas").digest()


def test_fastfold_a3m_files_merge_in_alphafolds_order(tmp_path):
    rows = {"mgnify_hits.a3m": "AAAM", "bfd_uniclust_hits.a3m": "AAAF", "uniref90_hits.a3m": "AAAR"}
    write(tmp_path / "one", {name: f">q\nAAAA\n>hit\n{row}\n" for name, row in rows.items()})
    assert rows_of(from_folder(tmp_path, job_from_sequences("one", ["AAAA"]))) == [
        "AAAA",
        "AAAR",
        "AAAF",
        "AAAM",
    ]


def test_one_a3m_for_each_chain_needs_no_uniprot_file(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    write(tmp_path, {"x.a3m": ">q\nAAAA\n>UniRef100_1\nAAKK\n", "y.a3m": "#3\t1\n>101\nCCC\n>2\nCCD\n"})
    assert rows_of(from_folder(tmp_path, PAIR, pair_mode="unpaired")) == ["AAAACCC", "AAKK---", "----CCD"]
    assert caplog.text.count("1 paired rows (of 1 found), 1 unpaired") == 2
    assert "only the query is paired" in caplog.text


def test_species_in_plain_a3m_files_are_paired(tmp_path):
    write(
        tmp_path,
        {"x.a3m": ">q\nAAAA\n>sp|P12345|A_HUMAN x\nAAKK\n", "y.a3m": ">q\nCCC\n>tr|Q12345|B_HUMAN\nCCD\n"},
    )
    assert rows_of(from_folder(tmp_path, PAIR)) == ["AAAACCC", "AAKKCCD"]


def test_files_named_paired_pair_row_by_row(tmp_path):
    files = {"a/pair.a3m": ">q\nAAAA\n>1\nAAKK\n", "a/unpaired.a3m": ">q\nAAAA\n>1\nAARR\n"}
    write(tmp_path, {**files, "c.paired.a3m": ">q\nCCC\n>2\nCCD\n", "c.a3m": ">q\nCCC\n"})
    assert rows_of(from_folder(tmp_path, PAIR)) == ["AAAACCC", "AAKKCCD", "AAAA---", "AARR---", "----CCC"]
    write(tmp_path, {"c.paired.a3m": ">q\nCCC\n>2\nCCD\n>3\nCDD\n"})
    with pytest.raises(InputError, match="equally many rows"):
        from_folder(tmp_path, PAIR)


def test_colabfold_search_output_serves_any_chain_order(tmp_path):
    write(tmp_path, {"0.a3m": "#2\t1\n>101\nWW\n", "1.a3m": "#3,4\t1,1\n>101\t102\nCCCAAAA\n>p\nCCDAAKK\n"})
    assert rows_of(from_folder(tmp_path, PAIR))[:2] == ["AAAACCC", "AAKKCCD"]


def test_changed_sequence_under_saved_alignments_is_refused():
    changed = job_from_sequences(JOB.name, ["W" + JOB.chains[0][1:], JOB.chains[2]])
    with pytest.raises(InputError, match="residue 1 is N there and W in the chain"):
        from_folder(CASE / "msas", changed)
    with pytest.raises(InputError, match="no alignment for chain GGGG"):
        from_folder(CASE / "msas", job_from_sequences(JOB.name, [*JOB.chains, "GGGG"]))


def test_one_stale_file_in_a_chains_folder_is_refused(tmp_path):
    shutil.copytree(CASE / "msas", tmp_path, dirs_exist_ok=True)
    shutil.copy(tmp_path / "C" / "mgnify_hits.sto", tmp_path / "A")
    with pytest.raises(InputError, match=r"mgnify_hits.sto has no alignment for chain"):
        from_folder(tmp_path)


@pytest.mark.parametrize(
    "changes", [{}, {"pair_mode": "unpaired"}, {"pair_mode": "paired"}, {"pair_strategy": "complete"}]
)
@pytest.mark.parametrize("monomer", [False, True])
def test_saved_alignments_give_identical_features(tmp_path, changes, monomer):
    options = AlignmentOptions(alignments=CASE / "msas", **changes)
    save_alignments(JOB, options, tmp_path)
    offline = AlignmentOptions(alignments=tmp_path)
    assert not offline.may_add_templates
    direct = prepare_features(JOB, options, monomer=monomer)
    assert prepare_features(JOB, offline, monomer=monomer).digest() == direct.digest()


def test_saved_alignments_are_keyed_by_sequences(tmp_path):
    save_alignments(JOB, AlignmentOptions(alignments=CASE / "msas"), tmp_path)
    reordered = job_from_sequences("other", [JOB.chains[2], JOB.chains[0]])
    assert from_folder(tmp_path, reordered).digest() == from_folder(CASE / "msas", reordered).digest()
    with pytest.raises(InputError, match="run `foldchunk msa` again"):
        from_folder(tmp_path, job_from_sequences(JOB.name, [*JOB.chains, "GGGG"]))
    with pytest.raises(InputError, match="saved without templates"):
        from_folder(tmp_path, templates=True)


def test_damaged_or_newer_saved_file_is_refused(tmp_path):
    save_alignments(JOB, AlignmentOptions(msa_mode="single_sequence"), tmp_path)
    (path,) = tmp_path.iterdir()
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(InputError, match="Delete it and run"):
        from_folder(tmp_path)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("manifest.json", json.dumps({"format_version": 2}))
    with pytest.raises(InputError, match="format 2, not 1"):
        from_folder(tmp_path)


A, B, C = (random_sequence(length, length) for length in (30, 24, 26))
AB = job_from_sequences("ab", [A, B])


@pytest.mark.parametrize(
    ("others", "failed"),
    [
        (["A/uniref90_hits.a3m", "B/uniref90_hits.a3m"], "B/uniprot_hits.sto"),
        (["A/uniref90_hits.a3m", "B/uniref90_hits.a3m"], "B/bfd_uniref_hits.a3m"),
        (["A/mmseqs.a3m", "B/mmseqs.a3m"], "B/hhblits.a3m"),
        (["a.a3m", "b.a3m"], "b.paired.a3m"),
        (["a.a3m", "b_uniref.a3m"], "b_env.a3m.gz"),
        (["a.a3m", "b.a3m"], "ab.a3m"),
        (["a.a3m"], "b.a3m"),
    ],
)
@pytest.mark.parametrize("text", ["", "# STOCKHOLM 1.0\n", "<html>", f">query\n{B}\n>hit\n{B[:9]}"])
def test_a_failed_search_of_the_jobs_own_is_refused_by_name(tmp_path, others, failed, text):
    files = {name: a3m_text(chain, "sp|P12345|X_HUMAN") for name, chain in zip(others, (A, B), strict=False)}
    with pytest.raises(InputError, match=failed):
        from_folder(write(tmp_path, {**files, failed: text}), AB)


def test_two_searches_in_one_stockholm_file_are_refused(tmp_path):
    text = f"# STOCKHOLM 1.0\nquery {A}\nhit {mutated(A, 0.4, 1)}\n//\n"
    job = job_from_sequences("a", [A])
    assert from_folder(write(tmp_path, {"x.sto": text + "[ok]\n"}), job).msa.depth == 2
    with pytest.raises(InputError, match=r"x\.sto"):
        from_folder(write(tmp_path, {"x.sto": text * 2}), job)


def test_another_jobs_empty_file_is_warned_of_once(tmp_path, caplog):
    write(tmp_path, {"UniRef90_1.a3m": a3m_text(A, "x"), "UniRef90_2.a3m": a3m_text(B, "x"), "UniRef90_3.a3m": ""})
    assert [from_folder(tmp_path, job).msa.depth for job in read_jobs({"a": [A], "b": [B]})] == [2, 2]
    (record,) = caplog.records
    assert "UniRef90_3.a3m: it is empty" in record.getMessage()
    handle_here(record)  # as when the helper process meets the file too
    assert len(caplog.records) == 1


def test_an_empty_pairing_file_does_not_stop_a_job_that_pairs_nothing(tmp_path):
    files = {"A/uniref90_hits.a3m": a3m_text(A, "x"), "B/uniref90_hits.a3m": a3m_text(B, "x"), "B/uniprot_hits.sto": ""}
    assert from_folder(write(tmp_path, files), AB, pair_mode="unpaired").msa.depth == 3
    assert from_folder(tmp_path, job_from_sequences("dimer", [B, B])).msa.depth == 2


@pytest.mark.parametrize("chains", [(A, B), (C, A), (B, C, B), (B,), (C, C)], ids=["AB", "CA", "BCB", "B", "CC"])
def test_a_complexs_a3m_serves_any_part_of_it(tmp_path, chains):
    job, distinct = job_from_sequences("part", chains), list(dict.fromkeys(chains))
    whole = from_folder(write(tmp_path / "whole", {"deep/abc.a3m": complex_text(A, B, C)}), job)
    by_hand = {"part.a3m": complex_text(*distinct)}
    if len(distinct) == 1:
        by_hand = {"part.a3m": f">q\n{chains[0]}\n>alone\n{mutated(chains[0], 0.4, 8)}\n"}
    assert rows_of(whole) == rows_of(from_folder(write(tmp_path / "cut", by_hand), job))


def test_a_complexs_a3m_is_preferred_only_to_files_that_cannot_be_paired(tmp_path):
    write(tmp_path, {"a.a3m": a3m_text(A, "x", "y"), "b.a3m": a3m_text(B, "x"), "z/abc.a3m": complex_text(A, B, C)})
    assert rows_of(from_folder(tmp_path, AB))[1] == mutated(A, 0.4, 7) + mutated(B, 0.4, 7)
    assert from_folder(tmp_path, job_from_sequences("a", [A])).msa.depth == 3


def test_the_chain_that_a_complexs_a3m_lacks_is_the_one_blamed(tmp_path):
    with pytest.raises(InputError, match=f"no alignment for chain {C[:12]}"):
        from_folder(write(tmp_path, {"ab.a3m": complex_text(A, B)}), job_from_sequences("ac", [A, C]))


def test_a_chain_of_a_complex_with_only_paired_rows_gets_those(tmp_path):
    write(tmp_path, {"x.a3m": "#4,3\t1,1\n>101\t102\nAAAACCC\n>p\nAAKKCCD\n"})
    assert rows_of(from_folder(tmp_path, job_from_sequences("c", ["CCC"]))) == ["CCC", "CCD"]


def test_a_different_search_moves_the_saved_one_to_superseded(tmp_path):
    job, saved, depths = job_from_sequences("a", [A]), tmp_path / "saved", [3, 2, 1]
    for depth in depths:
        source = write(tmp_path / str(depth), {"a.a3m": a3m_text(A, *"xy"[: depth - 1])})
        save_alignments(job, AlignmentOptions(alignments=source), saved)
    folders = saved / "superseded", saved / "superseded" / "2", saved
    assert [from_folder(folder, job).msa.depth for folder in folders] == depths
    next(saved.glob("*.zip")).unlink()
    with pytest.raises(InputError, match="has no alignment"):
        from_folder(write(saved, {"superseded/a.a3m": a3m_text(A, "x")}), job)


def test_the_same_search_is_not_kept_twice_but_a_damaged_file_is_kept(tmp_path):
    options = AlignmentOptions(alignments=CASE / "msas")
    for job in JOB, job_from_sequences("other", JOB.chains[::-1]):
        save_alignments(job, options, tmp_path)
    (path,) = tmp_path.iterdir()
    path.write_bytes(b"damaged")
    save_alignments(JOB, options, tmp_path)
    assert (tmp_path / "superseded" / path.name).read_bytes() == b"damaged"
