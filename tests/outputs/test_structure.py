"""Structure files, as other programs read them."""

import json
import shutil
import subprocess
from dataclasses import replace

import gemmi
import modelcif.reader
import numpy as np
import pytest
from Bio.PDB import MMCIFParser, PDBParser
from Bio.PDB.MMCIF2Dict import MMCIF2Dict
from Bio.SeqUtils import seq1

from foldchunk.outputs.structure import PredictedStructure
from foldchunk.protein.constructs import Construct
from foldchunk.protein.prediction import PAE
from foldchunk.protein.residues import ATOM_INDEX, ATOM_MASK

CA = ATOM_INDEX["CA"]


def read_with_gemmi(path):
    """Chain name, letter, pLDDT and CA position of each residue."""
    return [
        (chain.name, seq1(residue.name), residue.get_ca().b_iso, residue.get_ca().pos.tolist())
        for chain in gemmi.read_structure(str(path))[0]
        for residue in chain
    ]


def read_with_biopython(path):
    parser = MMCIFParser() if path.suffix == ".cif" else PDBParser(PERMISSIVE=False)
    return [
        (chain.id, seq1(residue.resname), residue["CA"].bfactor, residue["CA"].coord)
        for chain in parser.get_structure("model", path)[0]
        for residue in chain
    ]


def read_with_modelcif(path):
    with path.open() as file:
        [system] = modelcif.reader.read(file)
    return system


@pytest.mark.parametrize("read", [read_with_gemmi, read_with_biopython])
@pytest.mark.parametrize("path", ["cif_path", "pdb_path"])
def test_alternating_chains_keep_their_order_in_every_file(make_job, read, path):
    job = make_job(["AAAA", "CCCCW", "AAAA", "CCCCW"])
    prediction = job.predict()
    pae = np.load(prediction.arrays[PAE])
    result = job.write(prediction=prediction)
    chains, letters, plddt, positions = zip(*read(getattr(result, path)), strict=True)
    assert "".join(chains) == "AAAABBBBBCCCCDDDDD" and "".join(letters) == "".join(job.chains)
    np.testing.assert_allclose(positions, prediction.positions[:, CA], atol=0.00051, rtol=0)
    scores = json.loads(result.scores_path.read_text())
    np.testing.assert_allclose(plddt, scores["plddt"], atol=1e-5, rtol=0)
    np.testing.assert_allclose(scores["plddt"], prediction.plddt, atol=0.0051, rtol=0)
    np.testing.assert_allclose(scores["pae"], pae, atol=0.0051, rtol=0)


FRAGMENT = Construct("GGMKTAGGGYIAK", ((3, 6), (10, 13)))


def test_modelcif_reads_a_fragment_with_its_own_numbers(make_job):
    (unit,) = read_with_modelcif(make_job([FRAGMENT.sequence], constructs=[FRAGMENT]).write().cif_path).asym_units
    assert [unit.residue(label).auth_seq_id for label in range(1, 9)] == [3, 4, 5, 6, 10, 11, 12, 13]


def test_modelcif_finds_entities_atoms_and_plddt(make_job):
    job = make_job(["ARNDCQEGHILKMFPSTWYV" * 5, "GXW", "ARNDCQEGHILKMFPSTWYV" * 5])
    prediction = job.predict()
    system = read_with_modelcif(job.write(prediction=prediction).cif_path)
    assert len(system.entities) == 2
    assert ["".join(part.code_canonical for part in unit.entity.sequence) for unit in system.asym_units] == job.chains
    [[model]] = system.model_groups
    assert len(list(model.get_atoms())) == ATOM_MASK[prediction.residues.aatype].sum() + 1
    [overall] = [metric for metric in model.qa_metrics if metric.mode == "global"]
    local = [metric for metric in model.qa_metrics if metric is not overall]
    assert overall.value == pytest.approx(prediction.plddt.mean(), abs=0.0051)
    assert {(metric.name, metric.mode) for metric in local} == {("pLDDT", "local")}
    assert [(metric.residue.asym.id, metric.residue.seq_id) for metric in local[99:101]] == [
        ("A", 100),
        ("B", 1),
    ]
    np.testing.assert_allclose([metric.value for metric in local], prediction.plddt, atol=0.0051, rtol=0)


@pytest.mark.parametrize("count", [62, 63, 70, 100])
def test_any_number_of_chains_is_written(make_job, count, caplog):
    caplog.set_level("INFO")
    job = make_job(["RIIIIK"] * count)
    result = job.write()
    names = list(dict.fromkeys(chain for chain, *_ in read_with_gemmi(result.cif_path)))
    assert len(names) == count and names[0] == "A"
    assert names == list(dict.fromkeys(chain for chain, *_ in read_with_biopython(result.cif_path)))
    assert names == [unit.id for unit in read_with_modelcif(result.cif_path).asym_units]
    if count == 62:
        assert read_with_gemmi(result.pdb_path) == read_with_gemmi(result.cif_path)
    else:
        assert result.pdb_path is None and not job.names("*.pdb") and "62 chains" in caplog.text


@pytest.mark.parametrize(
    ("chains", "coordinate", "fits"),
    [
        (["W" * 7141 + "GGGGGG"], 1, True),  # 99,998 atoms and one TER
        (["W" * 7141 + "GGGGGA"], 1, False),
        (["G" * 9999], 1, True),
        (["G" * 10_000], 1, False),
        (["G"], -999.999, True),
        (["G"], -999.9996, False),
        (["G"], 9999.999, True),
        (["G"], 9999.9996, False),
    ],
    ids=lambda value: str(len(value[0])) if isinstance(value, list) else None,
)
def test_pdb_is_written_up_to_the_width_of_its_columns(chains, coordinate, fits):
    length = len(chains[0])
    structure = PredictedStructure("job", "", "", False, chains, np.full((length, 37, 3), coordinate), np.ones(length))
    assert (structure.pdb_obstacle is None) == fits


def test_unknown_residues_keep_the_structure_as_long_as_the_pae(make_job):
    job = make_job(["XAXGX", "XX", "KXK"])
    prediction = job.predict()
    prediction.positions[8, CA] = 1, 2, 3
    result = job.write(prediction=prediction)
    for path in (result.cif_path, result.pdb_path):
        _, letters, _, positions = zip(*read_with_gemmi(path), strict=True)
        assert "".join(letters) == "XAXGXXXKXK" and len(result.pae()) == 10
        np.testing.assert_allclose(positions[2], prediction.positions[[1, 3], CA].mean(0), atol=0.00051)
        assert positions[8] == [1, 2, 3]
        model = gemmi.read_structure(str(path))[0]
        unknown = [(site.atom.name, site.atom.occ) for site in model.all() if site.residue.name == "UNK"]
        assert unknown == [("CA", 0)] * 6


@pytest.mark.parametrize(
    "description",
    [
        "loop_",
        "data_x",
        "_entry.id",
        "?",
        "#1",
        "$x",
        '; it\'s "so" \' " ',
        "x\n;\nATOM 1\r\nEND",
        "α\0β",
        "A" * 5000,
    ],
    ids=lambda text: ascii(text[:12]),
)
def test_a_description_stays_text(make_job, description):
    result = make_job(description=description, name="my job's #1").write()
    title = " ".join(["Prediction of", *description.split()]).replace("α\0β", r"\u03b1\x00\u03b2")[:1000]
    assert gemmi.cif.as_string(gemmi.cif.read(str(result.cif_path))[0].find_value("_struct.title")) == title
    assert MMCIF2Dict(result.cif_path)["_struct.title"] == [title]
    assert read_with_modelcif(result.cif_path).title == title
    assert len(read_with_biopython(result.pdb_path)) == 13
    assert max(map(len, result.pdb_path.read_text(encoding="ascii").splitlines())) <= 80
    assert json.loads(result.record_path.read_text())["description"] == description


@pytest.mark.parametrize(
    "name", ["capsid VP1", "loop_", "data_x", "_entry.id", "?", ".", "#1", "; it's \"so\" ' ", "α-β"]
)
def test_a_chain_keeps_its_name_as_text(make_job, name):
    result = make_job(["MK", "GS", "MK", "W", "GS"], names=[name, "left", name, "", "right"]).write()
    shown = name.strip().replace("α-β", r"\u03b1-\u03b2")
    entities, chains = [shown, "left, right", "Sequence 3"], [shown, "left", shown, "", "right"]
    block = gemmi.cif.read(str(result.cif_path))[0]
    for key, expected in ("_entity.pdbx_description", entities), ("_struct_asym.details", chains):
        assert [gemmi.cif.as_string(value).strip() for value in block.find_values(key)] == expected
    assert [value.strip() for value in MMCIF2Dict(result.cif_path)["_entity.pdbx_description"]] == entities
    assert len(read_with_modelcif(result.cif_path).asym_units) == 5 and len(read_with_biopython(result.cif_path)) == 9


@pytest.mark.skipif(not shutil.which("mkdssp"), reason="mkdssp is not installed; Debian's package is dssp")
@pytest.mark.parametrize("path", ["cif_path", "pdb_path"])
def test_mkdssp_reads_every_residue(make_job, path):
    job = make_job(
        ["MKTAYIAK", "GSHMW", "GSHMW"],
        constructs=[FRAGMENT, *[Construct("GSHMW")] * 2],
        names=["bait", "prey", ""],
        description="long; " * 40,
        untrained=True,
    )
    table = subprocess.check_output(["mkdssp", "--output-format", "dssp", getattr(job.write(), path)], text=True)
    rows = table.partition("  #  RESIDUE")[2].splitlines()[1:]
    assert "".join(row[13] for row in rows if row[13] != "!") == "".join(job.chains)


def test_the_revision_has_a_type_that_the_dictionary_allows(make_job):
    block = gemmi.cif.read(str(make_job().write().cif_path)).sole_block()
    assert block.find_value("_pdbx_audit_revision_history.data_content_type") == "'Structure model'"


def test_a_pdb_file_starts_with_the_header_that_mkdssp_needs(make_job):
    assert make_job().write().pdb_path.read_text().startswith("HEADER    ")


def test_coordinates_too_wide_for_pdb_are_in_the_mmcif(make_job):
    job = make_job()
    prediction = job.predict()
    result = job.write(prediction=replace(prediction, positions=prediction.positions - 2000))
    assert result.pdb_path is None
    np.testing.assert_allclose(read_with_gemmi(result.cif_path)[0][3], prediction.positions[0, CA] - 2000, atol=0.00051)
