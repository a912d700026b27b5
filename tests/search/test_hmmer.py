"""Local searches with the real HMMER programs."""

import gzip
from dataclasses import replace

import pytest

from foldchunk.base.errors import FoldchunkError, InputError
from foldchunk.protein.sequences import job_from_sequences
from foldchunk.search.checks import check_options, check_pairing_database
from foldchunk.search.pipeline import prepare_features, save_alignments
from foldchunk.settings.alignments import AlignmentOptions
from tests.search.databases import RELATIVES, SPECIES, build_databases, homologue, needs_hmmer
from tests.search.structures import cif_text, placed
from tests.search.support import mutated, random_sequence, rows_of

pytestmark = needs_hmmer

A, B = random_sequence(60, 1), random_sequence(50, 2)
JOB = job_from_sequences("pair", [A, B])


def agrees(row, sequence):
    """A local alignment may leave out a few residues at the ends."""
    return row.count("-") < 12 and all(a in (b, "-") for a, b in zip(row, sequence, strict=True))


def test_jackhmmer_pairs_rows_by_species(tmp_path):
    folder = tmp_path / "-my data; $(x)"
    folder.mkdir()
    options = build_databases(folder, JOB.chains)
    features = prepare_features(JOB, options, monomer=False)
    rows = rows_of(features)
    assert len(rows) == 1 + len(SPECIES) + 2 * RELATIVES
    for species in SPECIES:
        assert sum(agrees(row, homologue(A, species) + homologue(B, species)) for row in rows[1:5]) == 1

    save_alignments(JOB, options, tmp_path / "saved")
    offline = prepare_features(JOB, AlignmentOptions(alignments=tmp_path / "saved"), monomer=False)
    assert offline.digest() == features.digest()


def test_changed_database_is_searched_again(tmp_path):
    job, options = job_from_sequences("one", [A]), build_databases(tmp_path, [A])
    assert prepare_features(job, options, monomer=True).msa.depth == 1 + RELATIVES
    with options.databases[0].open("a") as database:
        database.write(f">new\n{mutated(A, 0.2, 99)}\n")
    assert prepare_features(job, options, monomer=True).msa.depth == 2 + RELATIVES


def test_chain_with_no_hits_warns(tmp_path, caplog):
    job = job_from_sequences("orphan", ["MU" + B])
    assert prepare_features(job, build_databases(tmp_path, [A]), monomer=True).msa.depth == 1
    assert "holds only the query" in caplog.text


def test_hmmsearch_finds_templates(tmp_path):
    relative = "MHHHHHH" + A[:20] + "GGGG" + A[20:]
    records = f">1abc_A mol:protein length:71  X\n{relative}\n>1abc_B mol:protein length:71  X\n{relative}\n"
    (tmp_path / "pdb_seqres.txt").write_text(records)
    (tmp_path / "1abc.cif").write_text(cif_text(relative))
    options = replace(
        build_databases(tmp_path, [A]),
        template_database=tmp_path / "pdb_seqres.txt",
        template_mmcif_dir=tmp_path,
    )
    templates = prepare_features(job_from_sequences("one", [A]), options, monomer=False).templates
    assert len(templates) == 1
    assert placed(templates)[2:17] == list(range(9, 24))
    assert placed(templates)[23:58] == list(range(34, 69))


def test_unusable_databases_name_the_cause(tmp_path):
    options = build_databases(tmp_path, [A])
    options.databases[0].write_text(">a\nAC{DE\n")
    with pytest.raises(FoldchunkError, match=r"jackhmmer failed on .*uniref.fasta.*illegal character"):
        prepare_features(JOB, options, monomer=False)
    options.databases[0].write_bytes(gzip.compress(b">a\nACDE\n"))
    with pytest.raises(InputError, match="uncompressed FASTA"):
        check_options([JOB], options)


def test_chains_searched_alone_are_not_searched_again_and_pair_later(tmp_path, monkeypatch):
    options = build_databases(tmp_path, JOB.chains)
    for chain in JOB.chains:
        save_alignments(job_from_sequences("one", [chain]), options, tmp_path / "saved")
    monkeypatch.setattr("subprocess.run", lambda *_, **__: pytest.fail("a second search"))
    direct = prepare_features(JOB, options, monomer=False)
    offline = prepare_features(JOB, AlignmentOptions(alignments=tmp_path / "saved"), monomer=False)
    assert offline.digest() == direct.digest()
    assert direct.msa.depth == 1 + len(SPECIES) + 2 * RELATIVES


def test_a_repeated_name_in_a_database_loses_no_pairing_and_no_template(tmp_path):
    options = build_databases(tmp_path, JOB.chains)
    expected = rows_of(prepare_features(JOB, options, monomer=False))
    options.pairing_database.write_text(options.pairing_database.read_text() * 2)
    (tmp_path / "pdb_seqres.txt").write_text(f">1abc_A mol:protein length:63  X\nMHH{mutated(A, 0.1, 3)}\n" * 2)
    (tmp_path / "1abc.cif").write_text(cif_text("MHH" + mutated(A, 0.1, 3)))
    options = replace(options, template_database=tmp_path / "pdb_seqres.txt", template_mmcif_dir=tmp_path)
    features = prepare_features(JOB, options, monomer=False)
    assert sorted(rows_of(features)[:5]) == sorted(expected[:5])
    assert len(features.templates) == 1


def test_without_a_pairing_database_only_rows_that_name_species_are_paired(tmp_path):
    full = build_databases(tmp_path, JOB.chains)
    options = replace(full, pairing_database=None)
    with pytest.raises(InputError, match=r"no pairing was tried.*--pairing-database"):
        prepare_features(JOB, options, monomer=False)
    with_binder = job_from_sequences("binder", [A, random_sequence(40, 9)])
    assert prepare_features(with_binder, options, monomer=False).msa.depth == 1 + RELATIVES
    uniprot = replace(options, databases=[full.pairing_database])
    assert prepare_features(JOB, uniprot, monomer=False).msa.depth == 1 + len(SPECIES)

    with pytest.raises(InputError, match="needs --pairing-database"):
        check_pairing_database([JOB], options)
    check_pairing_database([JOB], full)
    check_pairing_database([JOB], replace(options, pair_mode="unpaired"))
    check_pairing_database([job_from_sequences("dimer", [A, A])], options)
