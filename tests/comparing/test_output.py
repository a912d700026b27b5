"""The files that --output writes."""

import csv
import json
import re
import shutil
from dataclasses import replace

import gemmi
import numpy as np
import pytest
from PIL import Image

import foldchunk
from foldchunk.comparing.sources import JobModels
from foldchunk.comparing.writer import writers_for
from tests.comparing.assemblies import rod, run_pymol, scrambled, write
from tests.search.complexes import as_pdb, molecule

ODD = "x; quit #$(ls)'\""
CHAINS = [rod(30).unsure_of((21, 30)), rod(15, 1, (0, 4, 0)), rod(10, 2, (0, 40, 0))]


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """The first model is the reference, moved. The second has lost the interface, and has one more chain."""
    folder = tmp_path_factory.mktemp("compare")
    apart = [rod(12, 3, (0, 0, 50)), CHAINS[0], CHAINS[1].moved(shift=(0, 15, 0))]
    files = [
        write(folder / "reference.cif", CHAINS, ["a", "=1;quit", "A"]),
        write(folder / f"{ODD}\n.cif", scrambled(CHAINS, 0)[0]),
        write(folder / "reference.pdb", apart),
    ]
    (comparison,) = foldchunk.compare(files, output=folder / ODD / "new")
    return comparison, folder / ODD / "new"


def atoms(path):
    return {chain.name: np.array([atom.pos.tolist() for residue in chain for atom in residue])
            for chain in gemmi.read_structure(str(path))[0]}  # fmt: skip


def test_models_lie_on_the_reference_under_its_chain_names(written):
    comparison, folder = written
    assert set(comparison.files) == {path for path in folder.rglob("*") if path.is_file()}
    reference, moved, apart = map(atoms, comparison.files[-3:])
    assert list(reference) == list(moved) == ["a", "B", "A"] and list(apart) == ["a", "B", "C"]
    for chain, name in zip(CHAINS, reference, strict=True):
        assert reference[name] == pytest.approx(chain.positions, abs=0.001)
        assert moved[name] == pytest.approx(chain.positions, abs=0.003)
    assert foldchunk.compare(comparison.files[-3:-1])[0].ranges["a"] == "1-20"  # The pLDDT is still there.


def test_the_table_lists_the_residues_of_each_interface(written):
    rows = list(csv.DictReader((written[1] / "models_interface_residues.csv").read_text().splitlines()))
    first, second = CHAINS[:2]
    close = np.argwhere(np.linalg.norm(first.positions[:, None] - second.positions, axis=2) < 5)
    contacts = np.unique(np.column_stack([first.numbers[close[:, 0]], second.numbers[close[:, 1]]]), axis=0)
    for name, side in zip(("a", "'=1;quit"), contacts.T, strict=True):
        listed = {int(row["residue"]): int(row["contacts"]) for row in rows if row["chain"] == name}
        assert listed == dict(zip(*np.unique(side, return_counts=True), strict=True))
    assert {(row["kind"], row["models_in_contact"]) for row in rows} == {("1", "1")}


def test_the_picture_and_the_scores_are_written(written):
    with Image.open(written[1] / "models_comparison.png") as picture:
        assert picture.info["Title"] == "models: 2 models beside reference.cif"
        assert np.ptp(np.asarray(picture)[:, :500], axis=2).max() > 100  # The chains have colours.
    assert json.loads((written[1] / "models_comparison.json").read_text())[0]["ranges"] == written[0].ranges


@pytest.mark.parametrize("name", ["models_pymol.pml", "models_chimerax.cxc"])
def test_scripts_open_every_structure_and_hold_no_text_of_the_users(written, name):
    comparison, folder = written
    script = (folder / name).read_text()
    assert [folder / path for path in re.findall(r"[\w/-]+\.cif", script)] == list(comparison.files[-3:])
    assert not set(script) & set(";$") and "kind_1" in script and "loose_ends" in script


@pytest.mark.skipif(not shutil.which("pymol"), reason="PyMOL is not installed")
def test_pymol_runs_the_script_with_no_screen(written, tmp_path):
    (tmp_path / "moved").symlink_to(written[1])
    ask = "print('counts', [cmd.count_atoms(each + ' and name CA') for each in cmd.get_names('all')])"
    said = run_pymol(tmp_path, "moved/models_pymol.pml", "-d", ask)
    rows = len((written[1] / "models_interface_residues.csv").read_text().splitlines()) - 1
    assert f"counts [55, 55, 57, {rows}, 10]" in said and "Error" not in said


def test_files_that_were_written_are_not_written_over_while_they_are_read(written):
    comparison, folder = written
    with pytest.raises(foldchunk.InputError, match="which is read"):
        foldchunk.compare(comparison.files[-2:], output=folder)


def test_jobs_of_like_names_get_files_of_their_own(tmp_path):
    writers = writers_for(tmp_path, [JobModels(name, []) for name in ("a b", "a;b", "A_B", "../..")], [])
    assert [each.structures.name for each in writers] == [
        f"{stem}_superposed" for stem in ("a_b", "a_b_2", "A_B_3", "_")
    ]


def test_scripts_select_insertion_codes_and_negative_numbers(tmp_path):
    labels = [(-2, " "), (-2, "A"), (-1, " "), (10, " "), (10, "A"), (10, "B")]
    first = [
        replace(one, number=number, insertion=code)
        for one, (number, code) in zip(molecule("ACDEFH"), labels, strict=True)
    ]
    (tmp_path / "a.pdb").write_text(as_pdb(first, molecule("KLMNPQ", (0, 4, 0), chain="B")))
    foldchunk.compare(tmp_path / "a.pdb", output=tmp_path / "out")
    assert r'"A" and resi \-2+\-2A+\-1+10+10A+10B,' in (tmp_path / "out/models_pymol.pml").read_text()
    assert "kind_1 #1/A:-2,-2A,-1,10,10A,10B/B:" in (tmp_path / "out/models_chimerax.cxc").read_text()


@pytest.fixture
def again(tmp_path, monkeypatch):
    """Compare these of the files a, b and c into one folder, and return the text of every file there."""
    monkeypatch.setattr("foldchunk.comparing.writer.draw", lambda path, *_: path.write_text("a picture"))
    for seed, name in enumerate("abc"):
        write(tmp_path / f"{name}.cif", scrambled(CHAINS, seed)[0])

    def compare(names):
        foldchunk.compare([tmp_path / f"{name}.cif" for name in names], output=tmp_path / "out")
        return texts(tmp_path / "out")

    return compare


def texts(folder):
    return {path.relative_to(folder).as_posix(): path.read_text() for path in folder.rglob("*") if path.is_file()}


def test_a_second_output_replaces_the_whole_set_with_no_warning(again, tmp_path, caplog):
    alone = again("cb")
    again("abc")
    assert again("cb") == alone and not caplog.text
    with pytest.raises(foldchunk.InputError, match="no chain in common"):
        foldchunk.compare(
            [tmp_path / "a.cif", tmp_path / "b.cif", write(tmp_path / "d.cif", [rod(30, 9)])], output=tmp_path / "out"
        )
    assert texts(tmp_path / "out") == alone


def test_a_second_output_keeps_what_the_user_changed_or_added(again, tmp_path):
    alone, first = again("cb"), again("abc")
    mine = {
        "models_pymol.pml": "# mine\n",
        "models_comparison.json": first["models_comparison.json"].replace('"models"', '"mine"', 1),
        "models_superposed/model_2_c.cif": "# edited\n",
        "models_superposed/model_7_mine.cif": "# added\n",
    }
    for name, text in mine.items():
        (tmp_path / "out" / name).write_text(text)
    places = ["superseded/models_pymol.pml", "superseded/models_comparison.json"]
    places += ["models_superposed/superseded/model_2_c.cif", "models_superposed/model_7_mine.cif"]
    assert again("cb") == alone | dict(zip(places, mine.values(), strict=True))


def test_a_set_without_checksums_is_moved_aside(again, tmp_path):
    alone, first = again("cb"), again("abc")
    (tmp_path / "out/models_comparison.json").write_text("[{}]")
    found = again("cb")
    assert {name: text for name, text in found.items() if "superseded" not in name} == alone
    assert found["models_superposed/superseded/model_2_c.cif"] == first["models_superposed/model_2_c.cif"]
