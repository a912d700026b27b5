"""Files that were once folded as another complex, and others of their kinds: each is used, named or refused."""

import json
import logging
import pickle
import re
import shutil
import sys
import types
from pathlib import Path

import gemmi
import numpy as np
import pytest

import foldchunk
from foldchunk.base.errors import InputError
from foldchunk.base.text import Embedded
from foldchunk.inputs.arrays import features_from_arrays
from foldchunk.inputs.reading import list_jobs, read_jobs
from foldchunk.protein.residues import ATOM_INDEX
from foldchunk.search.pipeline import prepare_features
from foldchunk.settings.alignments import AlignmentOptions
from foldchunk.structures.reading import read_structure
from tests.paths import REFERENCE
from tests.search.structures import cif_text, pdb_text
from tests.search.support import mutated

FAULTS = Path(__file__).parent / "faults"
A, B = "YKNTARICGENSIPVEWIAHQKGPGDFYYR", "FFAAHHGGLMHVHGHPLANQGFKD"
MONOMER = dict(np.load(REFERENCE / "monomer_templates" / "features.npz"))


def warnings(caplog):
    return "\n".join(record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING)


def features(path, **options):
    return prepare_features(*read_jobs(path), AlignmentOptions(**options), monomer=False)


def a3m(query, name="query"):
    return f">{name}\n{query}\n" + "".join(f">hit{seed}\n{mutated(query, 0.2, seed)}\n" for seed in range(3))


@pytest.mark.parametrize(
    ("name", "chains", "warning"),
    [
        ("copies.csv", [A] * 6, ""),
        ("line_separator.fasta", [A], ""),
        ("rcsb.fasta", [A, B], "add --copies 3:2"),
    ],
)
def test_reported_files_are_read(caplog, name, chains, warning):
    assert [job.chains for job in read_jobs(FAULTS / name)] == [tuple(chains)]
    assert warning in warnings(caplog) if warning else not warnings(caplog)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("two_columns.csv", "'sequence B' would be left out.*':'"),
        ("typed_boltz.fasta", r"line 3: record 'B\|ccd' has the type ccd"),
        ("typed_chai.fasta", r"line 3: record 'ligand\|name=tail' has the type ligand"),
        ("pir.fasta", "PIR"),
        ("two_line_cell.csv", "put ':' between them"),
        ("count_after.fasta", "copies="),
        ("short_dna.fasta", "line 3: .* looks like DNA"),
    ],
)
def test_reported_files_are_refused(name, cause):
    with pytest.raises(InputError, match=cause):
        read_jobs(FAULTS / name)


@pytest.mark.parametrize("sheet", ["old_style.csv", "new_style.csv"])
def test_sample_sheets_name_their_files(tmp_path, sheet):
    for name in sheet, "a.fasta", "b.fasta":
        shutil.copy(FAULTS / "sheet" / name, tmp_path)
    for source in tmp_path / sheet, tmp_path:
        assert [(job.name, job.chains) for job in read_jobs(source)] == [("T1024", (A,)), ("T1026", (B,))]


@pytest.mark.parametrize(
    ("name", "text", "chains", "warning"),
    [
        ("x.fasta", f">A|protein|a.a3m\n{A}\n", [A], "'a.a3m', is not used.*--alignments"),
        ("x.a3m", a3m(A, "a") + a3m(A[::-1], "b"), [A], "row 5.*query of another chain.*cat"),
    ],
    ids=lambda value: repr(value)[:28],
)
def test_what_is_passed_over_is_named(read, caplog, name, text, chains, warning):
    assert [job.chains for job in read(name, text)] == [tuple(chains)]
    assert re.search(warning, warnings(caplog))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("x.fasta", f">a\n{A}\n#>b\n{B}\n", "line 3: this header is commented out"),
        ("x.fasta", f">a\n{A}>b\n{B}\n", "header on a line of its own"),
        ("x.fasta", f">a\n{A}/{B}\n", "Separate chains with ':'"),
        ("x.fasta", ">protein|name=a\nAK(SEP)G\n", "modified residues"),
        ("x.fasta", f">a\n{A}:24\n", "copies="),
        ("x.fasta", ">1abc_B mol:na length:4 DNA\nACGT\n", "nucleic acid"),
        ("x.yaml", f"sequences:\n  - protein:\n      id: [A, B]\n      sequence: {A}\n", "Boltz.*copies="),
        ("pairs.txt", "P12345,2;Q67890\n", "AlphaPulldown.*table"),
        ("x.csv", "id,fasta\nx,https://example.org/x.fasta\n", "Download it"),
        ("x.a3m", a3m(A) + a3m(B), "line 9.*joined, as with cat"),
        ("x.a3m", a3m(A).rstrip() + a3m(B), "line 8.*joined, as with cat"),
        ("x.a3m", f"#30\t1\n{a3m(A, '101')}#24\t1\n{a3m(B, '101')}", "line 11.*joined, as with cat"),
        ("x.a3m", f"#30\t1\n{a3m(A, '101')}#30\t1\n{a3m(A[::-1], '101')}", "line 11.*joined, as with cat"),
    ],
    ids=lambda value: repr(value)[:28],
)
def test_what_cannot_be_meant_is_refused_with_a_remedy(read, name, text, cause):
    with pytest.raises(InputError, match=cause):
        read(name, text)


def test_an_older_sample_sheets_id_may_spell_a_peptide(read):
    assert read("x.csv", f"sequence,fasta\nACTIN,{FAULTS / 'sheet' / 'a.fasta'}\n")[0].name == "ACTIN"


def test_joined_tables_follow_each_header(read):
    jobs = read("x.csv", f"id,sequence\na,{A}\n\ufeffSequence,ID,copies\n{B},b,2\n")
    assert [(job.name, job.chains) for job in jobs] == [("a", (A,)), ("b", (B, B))]


def test_bad_files_of_a_folder_are_set_aside(tmp_path, caplog):
    listing = list_jobs(FAULTS / "one_empty")
    assert [(job.name, job.chains) for job in listing.jobs] == [("first", (A,)), ("third", (B,))]
    assert "second.fasta holds no sequences" in warnings(caplog)
    with pytest.raises(InputError, match=r"second\.fasta holds no sequences"):
        listing.raise_unread()
    for name in "a.fasta", "b.csv":
        (tmp_path / name).touch()
    with pytest.raises(InputError, match=r"(?s)2 files.*a\.fasta.*b\.csv"):
        list_jobs(tmp_path)


def test_bad_file_of_a_sample_sheet_is_set_aside(tmp_path):
    rows = "".join(f"{name},{FAULTS / 'one_empty' / name}.fasta\n" for name in ("first", "second", "third", "absent"))
    (tmp_path / "sheet.csv").write_text("id,fasta\n" + rows)
    listing = list_jobs(tmp_path / "sheet.csv")
    assert [job.name for job in listing.jobs] == ["first", "third"]
    with pytest.raises(InputError, match=r"(?s)line 3: .*no sequences.*line 5: .*neither beside"):
        listing.raise_unread()


def test_good_files_are_folded_before_a_bad_one_is_reported(tmp_path, small_data):
    search = AlignmentOptions(msa_mode="single_sequence")
    settings = foldchunk.Settings(
        data=small_data, device="cpu", model_order=(3,), num_recycle=0, search=search, skip_output=("plots",)
    )
    with pytest.raises(foldchunk.FoldchunkError, match=r"second\.fasta") as caught:
        foldchunk.fold(FAULTS / "one_empty", tmp_path, settings)
    assert caught.value.exit_status == 2
    assert sorted(result.name for result in foldchunk.read_results(tmp_path)) == ["first", "third"]


def test_chains_that_only_ter_separates_are_all_read(read):
    assert read("x.pdb", pdb_text({" ": A}) + "TER\n" + pdb_text({" ": B}))[0].chains == (A, B)


@pytest.mark.parametrize("source", [["ACD", "EFG"], None, {}, {"job": [A, 24]}, A * 20])
def test_what_is_no_input_is_refused(source):
    with pytest.raises(InputError, match=r"must be a path|must be text|is no file"):
        list_jobs(source)


def test_empty_file_in_a_chains_own_folder_is_refused():
    with pytest.raises(InputError, match=r"left_over\.a3m is empty"):
        features(FAULTS / "single.fasta", alignments=FAULTS / "stray")


def test_another_jobs_broken_alignment_stops_nothing(tmp_path, caplog):
    (tmp_path / "mine.a3m").write_text(a3m(A))
    (tmp_path / "other.a3m").write_text("<html>")
    assert features(FAULTS / "single.fasta", alignments=tmp_path).msa.depth == 4
    assert "other.a3m, line 1" in warnings(caplog)


def test_older_name_of_the_pairing_file(caplog):
    caplog.set_level(logging.INFO)
    assert features(FAULTS / "pair.fasta", alignments=FAULTS / "old_uniprot").msa.depth == 7 + 2 * 5
    assert caplog.text.count("7 paired rows (of 7 found), 5 unpaired") == 2


@pytest.mark.parametrize("paired", [None, {"pairedMsa": ""}])
def test_paired_msa_with_no_hits_is_like_an_empty_one(tmp_path, caplog, paired):
    caplog.set_level(logging.INFO)
    document = json.loads((FAULTS / "paired_query_only.json").read_text())
    for item in document["sequences"] if paired else ():
        del item["protein"]["pairedMsa"]
        item["protein"].update(paired)
    (tmp_path / "x.json").write_text(json.dumps(document))
    features(tmp_path / "x.json")
    assert caplog.text.count("6 paired rows") == 2


def test_template_numbered_from_zero_is_not_shifted():
    templates = features(FAULTS / "template_from_0" / "job.json").templates
    assert templates.positions[0, 10, ATOM_INDEX["CA"], 0] == 38.0
    assert templates.mask[0].any(1).sum() == 18


@pytest.mark.parametrize(("sequence_from", "atoms_from"), [(0, 0), (101, 101), (-3, -3), (1, 0), (1, 4)])
def test_any_numbering_of_a_structure_places_its_residues(sequence_from, atoms_from):
    block = gemmi.cif.read_string(cif_text(A, absent={0, 1, 9}))[0]
    for tag, start in ("_entity_poly_seq.num", sequence_from), ("_atom_site.label_seq_id", atoms_from):
        column = block.find_values(tag)
        for index, number in enumerate(column):
            column[index] = str(int(number) - 1 + start)
    (chain,) = read_structure(Embedded("x.cif", block.as_string().encode())).chains
    assert chain.sequence == A
    assert all(round(residue["CA"][0].pos.x / 3.8) == index for index, residue in chain.residues.items())


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_alphapulldown_protein_is_read_with_no_code_run(read, monkeypatch, protocol):
    module = types.ModuleType("alphapulldown.objects")
    module.MonomericObject = type("MonomericObject", (), {"__module__": module.__name__})
    protein = module.MonomericObject()
    vars(protein).update(description="P1", feature_dict=MONOMER, _uniprot_runner=None)
    with monkeypatch.context() as installed:
        installed.setitem(sys.modules, "alphapulldown", module)
        installed.setitem(sys.modules, module.__name__, module)
        content = pickle.dumps(protein, protocol)
    (job,) = read("P1.pkl", content)
    assert prepare_features(job, AlignmentOptions(), monomer=True).digest() == features_from_arrays(MONOMER).digest()


def test_other_pickles_are_told_how_to_export(read):
    with pytest.raises(InputError, match=r"numpy\.savez"):
        read("x.pkl", pickle.dumps(types.SimpleNamespace(features=MONOMER)))
