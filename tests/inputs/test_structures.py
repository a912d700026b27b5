"""What a molecule is, in files as people and programs save them. Each test looks at what reaches the model."""

import io
import json
import logging
import shutil
import warnings
from dataclasses import replace
from pathlib import Path
from unittest import mock

import gemmi
import numpy as np
import pytest
from Bio.PDB import MMCIFIO, PDBIO, MMCIFParser

from foldchunk.base.errors import InputError
from foldchunk.base.text import visible_files
from foldchunk.inputs.reading import read_jobs
from foldchunk.protein.sequences import job_from_sequences
from foldchunk.search.pipeline import prepare_features
from foldchunk.search.steering import guess_for
from foldchunk.settings.alignments import AlignmentOptions
from foldchunk.structures.reading import read_structure
from tests.commands import random_sequence
from tests.paths import external
from tests.search.complexes import alphas, as_cif, as_pdb, assert_laid, ligand, molecule, numbered, steered

FAULTS = Path(__file__).parent / "faults" / "structures"
A, B = random_sequence(40, 1), random_sequence(30, 2)
FIRST, SECOND, THIRD, FOURTH = (molecule(chain, (0, 8 * row, 0)) for row, chain in enumerate((A, B, A, B)))
SEQRES = "".join(
    f"SEQRES {row + 1:3d} A   40  {' '.join(one.name for one in FIRST[13 * row : 13 * row + 13])}\n" for row in range(4)
)


def labelled(residues, **labels):
    return [replace(residue, **labels) for residue in residues]


def modified(residues, index, name="MSE", **labels):
    return [*residues[:index], replace(residues[index], name=name, record="HETATM", **labels), *residues[index + 1 :]]


def custom(chains, path):
    options = AlignmentOptions(msa_mode="single_sequence", custom_template_path=path)
    return prepare_features(job_from_sequences("job", chains), options, monomer=False).templates


def each_way(chains, path):
    steering = steered(chains, path, guess=path)
    return steering.initial_guess, steering.complex_template, custom(chains, path)


def assert_rows(templates, chains, rows, absent=()):
    """In the reported files, residue i has its CA at x = 3.8 i, and y tells the chains apart."""
    for found, y in zip(alphas(templates, chains), rows, strict=True):
        expected = np.array([[3.8 * index, y, 0] for index in range(len(found))])
        expected[list(absent)] = np.nan
        np.testing.assert_allclose(found, expected, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "lengths", "rows"),
    [
        ("biopython_hetatm/model.cif", [40], [0]),
        ("ion_before_chain/model.cif", [30, 24], [0, 10]),
        ("shared_chain_id/model.pdb", [40, 30], [0, 10]),
        ("second_object/model.cif", [30, 22], [0, 10]),
        ("score_lines/model.pdb", [25, 20], [0, 10]),
        ("caps_and_ligands_as_x/model.pdb", [20], [0]),
    ],
)
def test_reported_files_give_the_same_chains_every_way(name, lengths, rows):
    (job,) = read_jobs(FAULTS / name)
    assert [len(chain) for chain in job.chains] == lengths
    assert "X" not in "".join(job.chains)
    for templates in each_way(job.chains, FAULTS / name):
        assert_rows(templates, job.chains, rows)


def test_fused_copies_each_get_their_own():
    (job,), path = read_jobs(FAULTS / "fused_copies/job.fasta"), FAULTS / "fused_copies/model.pdb"
    guess, template, own = each_way(job.chains, path)
    assert_rows(guess, job.chains, [10, 0, 20])
    assert_rows(template, job.chains, [10, 0, 20])
    assert_rows(own, job.chains, [10, 0, 0])


def test_the_stretch_after_a_fusion_partner_is_laid(caplog):
    (job,) = read_jobs(FAULTS / "stretch_after_gap/job.fasta")
    for templates in each_way(job.chains, FAULTS / "stretch_after_gap/model.pdb"):
        assert_rows(templates, job.chains, [0], absent=range(45, 53))
    assert "free chains: residues 1001 to 1025 of its chain A." in caplog.text


def test_a_designed_backbone_is_laid_by_position(caplog):
    caplog.set_level(logging.INFO)
    (job,) = read_jobs(FAULTS / "glycine_backbone/job.fasta")
    for templates in each_way(job.chains, FAULTS / "glycine_backbone/model.pdb"):
        assert_rows(templates, job.chains, [10, 0])
    assert "gives 22 of the 22 residues of the job's chain A, from 1 to 22, by position" in caplog.text


def test_indices_count_resolved_residues_where_there_is_no_sequence_table():
    (job,) = read_jobs(FAULTS / "af3_no_sequence_table/job.json")
    templates = prepare_features(job, AlignmentOptions(), monomer=False).templates
    assert_rows(templates, job.chains, [0], absent=range(18, 24))


def test_a_broken_backbone_is_a_gap():
    (job,) = read_jobs(FAULTS / "input_chain_break/model.pdb")
    assert [len(chain) for chain in job.chains] == [20, 52]
    assert [len(each.numbering) for each in job.constructs] == [0, 2]
    assert not np.isnan(np.concatenate(alphas(steered(job.chains, job.source).complex_template, job.chains))).any()


def test_one_hit_file_serves_a_batch():
    folder = FAULTS / "batch_hit_file"
    options = AlignmentOptions(pdb_hit_file=folder / "hits.m8", template_mmcif_dir=folder / "mmcif")
    for job, y in zip(read_jobs(folder / "msas"), (20, 0), strict=True):
        templates = prepare_features(job, options, monomer=False).templates
        assert len(templates) == 1
        assert_rows(templates, job.chains, [y])


def test_related_jobs_of_a_batch_keep_to_their_own_hits(tmp_path):
    chains = A, "".join(letter if index % 3 else "W" for index, letter in enumerate(A))
    rows = [f"101\t{entry}xxa_A\t1.0\t40\t0\t0\t1\t40\t1\t40\t1e-{20 + entry}\t90\t40M\n" for entry in (0, 1)]
    (tmp_path / "hits.m8").write_text("".join(rows))
    for entry, chain in enumerate(chains):
        (tmp_path / f"{entry}xxa.cif").write_text(as_cif(molecule(chain, (0, entry, 0))))
    options = AlignmentOptions(
        msa_mode="single_sequence", pdb_hit_file=tmp_path / "hits.m8", template_mmcif_dir=tmp_path
    )
    for entry, chain in enumerate(chains):
        templates = prepare_features(job_from_sequences("job", [chain]), options, monomer=False).templates
        assert len(templates) == 1
        assert_rows(templates, [chain], [entry])


def test_a_folder_of_structures_is_a_batch_unless_it_has_other_inputs(tmp_path, caplog):
    folder = shutil.copytree(FAULTS / "guess_for_each_job/designs", tmp_path / "designs")
    jobs = read_jobs(folder)
    assert [job.name for job in jobs] == ["d1", "d2"]
    for job in jobs:
        assert_rows(steered(job.chains, guess=guess_for(job, folder)).initial_guess, job.chains, [10, 0])
    (folder / "d2.fasta").write_text(f">other\n{':'.join(jobs[1].chains)}\n")
    (job,) = read_jobs(folder)
    assert "Skipping" in caplog.text
    assert_rows(steered(job.chains, guess=guess_for(job, folder)).initial_guess, job.chains, [10, 0])
    with pytest.raises(InputError, match=r"such as job\.pdb. It has none"):
        guess_for(replace(job, name="job"), folder)


TWO, FOUR = [FIRST, SECOND], [FIRST, SECOND, THIRD, FOURTH]
ABAB = [labelled(residues, chain=name) for residues, name in zip(FOUR, "ABAB", strict=True)]
RUNNING = [numbered(residues, first) for residues, first in zip(ABAB, (1, 41, 71, 111), strict=True)]
MODEL = "MODEL        1\n{}ENDMDL\n"


def as_models(*molecules):
    return "".join(f"MODEL {number:8d}\n{as_pdb(one, end='')}ENDMDL\n" for number, one in enumerate(molecules, 1))


def gemmi_cif(text):
    structure = gemmi.read_pdb_string(text)
    structure.setup_entities()
    return structure.make_mmcif_document().as_string()


SEVERAL = {
    "A, B, A, B": (as_pdb(*ABAB), FOUR),
    "A, B, A, B with running numbers": (as_pdb(*RUNNING), FOUR),
    "one name and no TER": (as_pdb(FIRST, THIRD, SECOND, ter=False), [FIRST, THIRD, SECOND]),
    "one name and running numbers": (as_pdb(FIRST, numbered(SECOND, 41)), TWO),
    "one name and lower numbers": (as_pdb(numbered(FIRST, 101), SECOND), TWO),
    "a copy numbered from 101": (as_pdb(FIRST, numbered(THIRD, 101)), [FIRST, THIRD]),
    "one record for two copies": (SEQRES + as_pdb(FIRST, THIRD), [FIRST, THIRD]),
    "a record for each copy": (2 * SEQRES + as_pdb(FIRST, THIRD), [FIRST, THIRD]),
    "a record for the first only": (SEQRES + as_pdb(FIRST, SECOND), TWO),
    "segments": (as_pdb(*(numbered(one, 1 + 100 * n, segment=f"P{n}") for n, one in enumerate(FOUR)), ter=False), FOUR),
    "an assembly": (as_cif(FIRST, THIRD, SECOND, FOURTH), [FIRST, THIRD, SECOND, FOURTH]),
    "no names": (as_cif(*(labelled(one, chain="") for one in FOUR)), FOUR),
    "joined files": (as_pdb(FIRST) + as_pdb(THIRD), [FIRST, THIRD]),
    "joined with no line ending": (as_pdb(FIRST).rstrip() + as_pdb(SECOND), TWO),
    "joined files with models": ("".join(MODEL.format(as_pdb(one, end="")) for one in TWO), TWO),
    "an assembly as models": (
        as_models(FIRST, THIRD, molecule(A, (0, 24, 0))),
        [FIRST, THIRD, molecule(A, (0, 24, 0))],
    ),
    "models with other chains": (as_models(FIRST, SECOND), TWO),
    "an assembly as models in mmCIF": (gemmi_cif(as_models(FIRST, THIRD)), [FIRST, THIRD]),
    "joined blocks of one name": (as_cif(FIRST) + as_cif(SECOND), TWO),
    "scores": (as_pdb(*ABAB[:2], end="atom_pair_constraint 0.5\nMODEL 2\nend_score 1\nhetero 1\n"), TWO),
}


@pytest.mark.parametrize(("text", "molecules"), SEVERAL.values(), ids=SEVERAL)
def test_each_molecule_is_a_chain(text, molecules, read):
    (job,) = read("x.pdb", text)
    assert job.chains == tuple(A if len(one) == len(A) else B for one in molecules)
    assert_laid(steered(job.chains, job.source).complex_template, job.chains, molecules)


WITH_MSE = modified(molecule(A[:20] + "M" + A[21:]), 20)
GAPPED = [*FIRST[:15], *[None] * 5, *FIRST[20:]]
FREE = ("N", "CA", "C")
SINGLE = {
    "TER at a gap": (as_pdb(FIRST[:15], FIRST[20:]), GAPPED),
    "TER at a bond": (as_pdb(FIRST[:15], FIRST[15:]), FIRST),
    "a record across segments": (SEQRES + as_pdb(FIRST[:15], numbered(FIRST[20:], segment="B")), GAPPED),
    "sulphates first": (as_pdb(ligand("SO4", record="ATOM") + ligand("SO4", number=902) + FIRST), FIRST),
    "free amino acids": (as_pdb(ligand("SAH", FREE, (9, 9, 9), number=0) + FIRST + ligand("GLU", FREE)), FIRST),
    "a modified residue listed last": (as_pdb(WITH_MSE[:20] + WITH_MSE[21:], WITH_MSE[20:21]), WITH_MSE),
    "a modified residue between gaps": (
        as_cif(WITH_MSE[:15], WITH_MSE[20:21], WITH_MSE[25:]),
        [one if index < 15 or index == 20 or index >= 25 else None for index, one in enumerate(WITH_MSE)],
    ),
    "a residue that no table has": (as_pdb(modified(FIRST, 20, "Q9Z")), FIRST),
    "all of it HETATM": (as_pdb(labelled(FIRST, record="HETATM")), FIRST),
    "hydrogens listed last": (as_pdb(FIRST, [replace(one, atoms={"H": one.atoms["N"] + 1}) for one in FIRST]), FIRST),
    "an NMR ensemble": (as_models(FIRST, molecule(A, (0, 1, 0)), molecule(A, (0, 0, 1))), FIRST),
    "an ensemble that shares only a core": (as_models(FIRST, THIRD, molecule(A, (30 * 3.8, 1, 0))), FIRST),
    "NMR models that lie apart": ("EXPDTA    SOLUTION NMR\n" + as_models(FIRST, THIRD), FIRST),
    "frames that drift apart": ("TITLE     Protein in water t=   0.00000\n" + as_models(FIRST, THIRD), FIRST),
    "an ensemble in mmCIF": (gemmi_cif(as_models(FIRST, molecule(A, (0, 1, 0)))), FIRST),
    "frames of a simulation": (as_pdb(FIRST) + as_pdb(molecule(A, (0, 1, 0))), FIRST),
}


@pytest.mark.parametrize(("text", "residues"), SINGLE.values(), ids=SINGLE)
def test_one_molecule_stays_one_chain(text, residues, read):
    (job,) = read("x.pdb", text)
    assert [len(chain) for chain in job.chains] == [40 if "SEQRES" in text else sum(map(bool, residues))]
    assert_laid(steered([A], job.source).complex_template, [A], [residues])


MOVED = molecule(A, (30, 0, 0))


@pytest.mark.parametrize(
    ("text", "numbers"),
    [
        (as_pdb(FIRST[:12] + FIRST[20:]), [*range(1, 13), *range(21, 41)]),
        (as_pdb(numbered(FIRST, 101)[:12] + numbered(FIRST, 101)[20:]), [*range(1, 13), *range(21, 41)]),
        (as_pdb(FIRST[:12] + MOVED[12:]), [*range(1, 13), *range(23, 51)]),  # 33.8 Å needs ten more residues
        (SEQRES + as_pdb(FIRST[:12] + numbered(MOVED, 101)[12:]), [*range(1, 13), *range(113, 141)]),
        (SEQRES + as_pdb(FIRST[:12] + FIRST[20:]), range(1, 41)),
        (as_pdb(FIRST[:12] + numbered(FIRST, 101)[12:]), range(1, 41)),
        (as_pdb(FIRST[:12] + molecule(A, (1.5, 0, 0))[12:]), range(1, 41)),
    ],
    ids=["skipped", "from 101", "apart", "record of a construct", "named", "bonded", "stretched bond"],
)
def test_the_network_sees_the_gaps_of_a_structure(text, numbers, read, caplog):
    (job,) = read("x.pdb", text, copies=2)
    features = prepare_features(job, AlignmentOptions(msa_mode="single_sequence"), monomer=False)
    assert (features.residues.residue_index + 1).tolist() == [*numbers, *numbers]
    assert (job.name, job.names) == ("x", ("A", "A")) and "x.pdb" not in caplog.text


def test_a_chain_with_gaps_has_no_numbers_to_cut_by(read):
    with pytest.raises(InputError, match=r"has gaps.*FASTA"):
        read("x.pdb", as_pdb(FIRST[:12] + FIRST[20:]), range="3-25")


def test_a_chain_that_two_templates_share_is_named_with_that_cause(tmp_path, caplog):
    third = random_sequence(25, 3)
    (tmp_path / "ab.pdb").write_text(as_pdb(*ABAB[:2]))
    (tmp_path / "bc.pdb").write_text(as_pdb(ABAB[1], labelled(molecule(third, (0, 16, 0)), chain="C")))
    steered([A, B, third], tmp_path / "ab.pdb", tmp_path / "bc.pdb")
    assert "its chain B is not used, since an earlier file gives that chain" in caplog.text
    assert "no such chain" not in caplog.text


def test_a_construct_takes_its_own_guess_from_a_folder_or_else_the_wild_types(tmp_path):
    (job,) = read_jobs({"pol": [A]}, range="2-9")
    for name in "pol.pdb", "pol_2-9.pdb":
        (tmp_path / name).touch()
        assert guess_for(job, tmp_path).name == name


def test_a_folder_of_guesses_is_listed_once_for_a_batch(tmp_path):
    jobs = read_jobs({f"design{number}": [A] for number in range(5)})
    for job in jobs:
        (tmp_path / f"{job.name}.pdb").touch()
    with mock.patch("foldchunk.search.steering.visible_files", wraps=visible_files) as listing:
        assert [guess_for(job, tmp_path).stem for job in jobs] == [job.name for job in jobs]
    assert listing.call_count == 1


def test_an_assembly_is_an_input_under_its_own_suffix(read):
    assert read("1abc.pdb1", as_models(FIRST, THIRD))[0].chains == (A, A)


def test_a_cap_in_the_sequence_record_is_not_folded_but_is_counted_by_indices(read, tmp_path):
    structure = gemmi.read_pdb_string(as_pdb(ligand("ACE", ["C"], (-2.6, 0, 0), number=0) + FIRST))
    structure.setup_entities()
    structure.entities[0].full_sequence = ["ACE", *(one.name for one in FIRST), "NH2"]
    structure.assign_label_seq_id()
    (job,) = read("x.cif", structure.make_mmcif_document().as_string())
    assert job.chains == (A,)
    template = {"mmcifPath": "x.cif", "queryIndices": list(range(40)), "templateIndices": list(range(1, 41))}
    protein = {"sequence": A, "unpairedMsa": "", "templates": [template]}
    (job,) = read("x.json", json.dumps({"sequences": [{"protein": protein}]}))
    assert_laid(prepare_features(job, AlignmentOptions(), monomer=False).templates, [A], [FIRST])


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (SINGLE["TER at a gap"][0], "ends at residue 15 and goes on at 21, which is read as a gap"),
        (SEVERAL["one name and running numbers"][0], "goes on at 41, which is read as the start of another"),
        (as_pdb(FIRST, labelled(SECOND, name="UNK", chain="U")), "chain U is left out"),
    ],
    ids=["gap", "new molecule", "unknown"],
)
def test_what_is_in_doubt_or_left_out_is_named(text, warning, read, caplog):
    read("x.pdb", text)
    assert warning in caplog.text


def test_molecules_whose_atoms_are_mixed_are_refused(read):
    with pytest.raises(InputError, match=r"x\.pdb: two molecules share the name and the numbers of chain A"):
        read("x.pdb", as_pdb([one for pair in zip(FIRST, SECOND, strict=False) for one in pair]))


def test_a_coarse_grained_model_gives_its_sequence_but_no_coordinates(read):
    (job,) = read("x.pdb", as_pdb([replace(one, atoms={"BB": one.atoms["CA"]}) for one in FIRST]))
    assert job.chains == (A,)
    for use in steered, custom:
        with pytest.raises(InputError, match="coarse-grained"):
            use(job.chains, job.source)


def saved_again(path):
    """By name: the text, and whether it has the sequence records."""
    structure = gemmi.read_structure(str(path))
    structure.setup_entities()
    bare = gemmi.MmcifOutputGroups(True, entity_poly=False, entity_poly_seq=False)
    yield "gemmi.pdb", structure.make_pdb_string(), True
    yield "gemmi.cif", structure.make_mmcif_document().as_string(), True
    yield "gemmi_bare.pdb", structure.make_pdb_string(gemmi.PdbWriteOptions(seqres_records=False)), False
    yield "gemmi_bare.cif", structure.make_mmcif_document(bare).as_string(), False
    records = "".join(line for line in structure.make_pdb_string().splitlines(True) if line.startswith("SEQRES"))
    with warnings.catch_warnings(action="ignore"):
        parsed = MMCIFParser(QUIET=True).get_structure("x", path)
    for suffix, writer in ("cif", MMCIFIO()), ("pdb", PDBIO()):
        writer.set_structure(parsed)
        writer.save(text := io.StringIO())
        yield f"biopython_bare.{suffix}", text.getvalue(), False
    yield "biopython.pdb", records + text.getvalue(), True


@pytest.mark.parametrize(
    "entry",
    ["4zey", "3u8v", *(pytest.param(e, marks=pytest.mark.exhaustive) for e in ("2q2k", "3zee", "4i6p", "5kc1"))],
)
def test_real_entries_saved_again_give_the_same_chains_and_mapping(entry, read):
    path = external(f"real/mmcif/{entry}.cif")
    (job,), parts = read_jobs(path), read_structure(path).chains
    resolved = tuple("".join(part.sequence[index] for index in part.residues) for part in parts)
    expected = each_way(job.chains, path)
    for name, text, has_records in saved_again(path):
        (again,) = read(name, text)
        assert (again.chains, again.names) == (job.chains if has_records else resolved, job.names), name
        for ours, theirs in zip(each_way(job.chains, again.source)[: 2 + has_records], expected, strict=False):
            np.testing.assert_array_equal(ours.mask, theirs.mask, name)
            np.testing.assert_allclose(ours.positions, theirs.positions, atol=1e-3, err_msg=name)


def test_halves_of_real_molecules_stay_together_on_a_mutant(tmp_path):
    path = external("real/mmcif/5kc1.cif")
    parts = {part.name: part for part in read_structure(path).chains}
    (tmp_path / "bare.pdb").write_text(next(text for name, text, _ in saved_again(path) if name == "gemmi_bare.pdb"))
    chains = [parts["C"].sequence[:134] + "W" + parts["C"].sequence[135:]] * 6
    found = steered(chains, tmp_path / "bare.pdb").complex_template.positions[0].reshape(6, -1, 37, 3)
    expected = [
        parts[first].atoms[0] + parts[second].atoms[0] for first, second in ("CD", "AB", "GH", "KL", "EF", "IJ")
    ]
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_an_assembly_is_counted_in_the_chains_that_can_be_folded():
    assert read_structure(external("real/mmcif/2q2k.cif")).other_assembly.endswith("has 4 protein chain(s)")
