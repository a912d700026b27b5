"""Which residue is which: motifs, designs, and proteins that are split or fused."""

from dataclasses import replace

import gemmi
import numpy as np
import pytest

import foldchunk
from foldchunk.protein.residues import ALPHABET, RESIDUE_NAMES
from tests.comparing.relabelled import two_files
from tests.outputs.synthetic import random_sequence
from tests.search.complexes import as_pdb, molecule, numbered

A, B, C = random_sequence(60, 1), random_sequence(44, 2), random_sequence(30, 3)


def at(sequence, y=0, seed=0):
    return molecule(sequence, (0, y, 0), np.random.default_rng(seed))


def moved(residues, *shift):
    return [replace(one, atoms={name: place + shift for name, place in one.atoms.items()}) for one in residues]


def as_sequence(residues, letters):
    names = ("UNK" if letter == "X" else RESIDUE_NAMES[ALPHABET.index(letter)] for letter in letters)
    return [replace(one, name=name) for one, name in zip(residues, names, strict=True)]


def with_jumps(*chains):
    """As a monomer model writes a complex."""
    return [replace(one, number=one.number + 300 * index) for index, chain in enumerate(chains) for one in chain]


@pytest.fixture
def beside(tmp_path):
    """The scores of the second list of chains beside the first."""

    def compare(*structures, names="ABCDEFGH", **options):
        files = [tmp_path / "reference.pdb", tmp_path / "model.pdb"]
        for file, chains in zip(files, structures, strict=True):
            parts = ([replace(one, chain=name) for one in chain] for chain, name in zip(chains, names, strict=False))
            file.write_text(as_pdb(*parts))
        return foldchunk.compare(files, **options)[0].models[0]

    return compare


@pytest.fixture
def assert_same(beside):
    def check(first, second, count):
        for model in beside(first, second), beside(second, first):
            assert (model.matched_residues, model.rmsd) == (count, 0)

    return check


@pytest.mark.parametrize("seed", range(25))
def test_the_same_coordinates_agree_however_each_file_shows_them(tmp_path, seed):
    files, shared = two_files(tmp_path, seed)
    (model,) = foldchunk.compare(files)[0].models
    assert model.rmsd == 0 and model.matched_residues >= shared  # Both files may have a linker too.


@pytest.mark.parametrize("length", [3, 4, 6])
def test_a_motif_is_matched_by_its_one_place(beside, assert_same, length):
    target, peptide = at(A), at(C, 4, seed=1)
    known = [target, numbered(peptide[8 : 8 + length], 209)]
    assert_same(known, [target, peptide], 60 + length)
    assert [each.dockq for each in beside(known, [target, peptide]).interfaces] == [1]


def test_a_motif_that_comes_twice_goes_where_its_numbers_say_even_if_the_other_fits(beside):
    target, peptide = at(A), at(C[:10] + "KLDEIT" + C[10:20] + "KLDEIT" + C[20:], 4, seed=1)
    first, second = peptide[10:16], peptide[26:32]
    assert beside([target, numbered(second, 500)], [target, peptide]).rmsd == 0
    assert beside([target, numbered(second, 11)], [target, peptide]).rmsd > 5
    assert beside([target, numbered(first, 27)], [target, peptide]).rmsd > 5


@pytest.mark.parametrize("letters", ["G" * 44, "A" * 44, "X" * 44, "G" * 20 + B[20:32] + "G" * 12])
def test_a_backbone_is_matched_by_position(assert_same, letters):
    target, design = at(B[::-1]), at(B, 4, seed=1)  # The target has the backbone's length too.
    backbone = as_sequence(design, letters)
    assert_same([backbone, numbered(target, 45)], [target, design], 88)
    assert_same([with_jumps(backbone, target)], [target, design], 88)
    assert_same([backbone, target], [with_jumps(target, design)], 88)


def test_a_backbone_takes_no_chain_that_has_its_own_partner(beside):
    target = at(B)
    model = beside([as_sequence(target, "G" * 44), moved(target, 0, 30, 0)], [target])
    assert (model.chain_map, model.unmatched) == ({"A": None, "B": "A"}, {"A": "all"})


@pytest.mark.parametrize(("seed", "kept"), [(seed, kept) for seed in range(3) for kept in (0.3, 0.45, 0.7)])
def test_a_redesign_is_matched_by_position(assert_same, seed, kept):
    same = np.random.default_rng(seed).permutation(60) < kept * 60
    letters = np.where(same, list(A), list(random_sequence(60, seed + 10)))
    assert_same([at(A)], [numbered(as_sequence(at(A), letters), 1 + 100 * seed)], 60)


def test_a_redesigned_end_is_matched_and_a_shifted_sequence_is_not_taken_for_a_redesign(beside, assert_same):
    assert_same([at(A)], [as_sequence(at(A), C[:10] + A[10:])], 60)
    shifted = beside([at(A), at(B, 6)], [as_sequence(at(A), A[2:] + "GS"), at(B, 6)])
    assert shifted.matched_residues == 102 and shifted.rmsd > 3


def test_the_parts_of_a_split_protein_are_joined_wherever_they_lie(beside, assert_same):
    whole, partner = at(A), at(B, 4, seed=1)
    assert_same([whole[:34], numbered(whole[34:]), partner], [whole, partner], 104)
    assert_same([whole[:20], whole[20:], partner], [whole[:40], partner, whole[40:]], 104)
    apart = [whole[:30], moved(whole[30:], 0, 0, 60), partner]
    for model in beside([whole, partner], apart), beside(apart, [whole, partner]):
        assert model.matched_residues == 104 and model.rmsd > 15 and model.tm_score < 0.75
    assert beside([whole, partner], apart).chain_map == {"A": "A+B", "B": "C"}


def test_whole_copies_never_exchange_a_domain_though_another_copy_is_split(beside):
    one, other, third = (at(A, 20 * index, seed=index) for index in range(3))
    swapped = [one[:30] + other[30:], other[:30] + one[30:], third]
    model = beside([one, other, third[:30], third[30:]], swapped)
    assert model.matched_residues == 180 and model.rmsd > 5


def test_two_whole_copies_are_not_parted_to_give_each_spare_fragment_a_partner(beside):
    whole = at(A)
    model = beside([whole, at(A, 30)[:20]], [whole, at(A, -30)[40:]])
    assert (model.chain_map, model.rmsd) == ({"A": "A", "B": None}, 0)


@pytest.mark.parametrize("sequences", [(A, B), (B, B), (C, C, C), (C, B, C, C)])
@pytest.mark.parametrize("linker", ["", "GGSGGS", "a jump"])
def test_a_fusion_is_parted(assert_same, sequences, linker):
    between = "" if linker == "a jump" else linker
    fused, starts = at(between.join(sequences)), np.cumsum([0, *(len(each + between) for each in sequences)])
    chains = [numbered(fused[start : start + len(each)]) for start, each in zip(starts, sequences, strict=False)]
    if linker == "a jump":
        chains = [moved(chain, 0, 9 * index, 0) for index, chain in enumerate(chains)]
        fused = with_jumps(*chains)
    assert_same([fused], [chain[2:] for chain in chains[::-1]], sum(len(each) - 2 for each in sequences))


def test_the_interfaces_inside_several_fusions_are_scored(beside):
    chains = [at(C, y, seed=y) for y in (0, 4, 40, 44)]
    model = beside(chains, [with_jumps(chains[3], chains[0]), with_jumps(*chains[1:3])])
    assert model.chain_map == {"A": "A", "B": "B", "C": "B", "D": "A"}
    assert [each.dockq for each in model.interfaces] == [1, 1]


def test_hidden_gaps_in_both_files_and_an_insertion_code_on_the_second_residue(assert_same):
    whole = at(A)
    assert_same([numbered(whole[:20] + whole[28:])], [numbered(whole[:24] + whole[33:50] + whole[55:56])], 38)
    coded = [whole[0], replace(whole[1], number=1, insertion="A"), *numbered(whole[2:], 2)]
    assert_same([coded], [as_sequence(whole, A[:30] + "W" + A[31:])[:-1]], 59)


def test_a_models_own_breaks_hide_none_of_its_faults(beside):
    whole = at(A)
    broken = whole[:20] + moved(whole[20:21], 0, 30, 0) + whole[21:57] + moved(whole[57:], 0, 30, 0)
    model = beside([whole[1:]], [broken])
    assert model.matched_residues == 59 and model.rmsd > 5


def test_the_scores_say_what_is_left_out(beside):
    model = beside([at(A), at(B, 4)], [at(A)[5:], at(C, 4)])
    assert (model.unmatched, model.unmatched_in_model) == ({"A": "1-5", "B": "all"}, {"B": "all"})
    assert (model.tm_score, model.reference_tm_score) == (1, round(55 / 104, 4))


def test_written_models_are_cut_and_joined_as_the_reference_is(beside, tmp_path):
    first, second, third = at(A), at(B, 4, seed=1), at(C, 8, seed=2)
    model = [with_jumps(second, third), numbered(first[30:]), first[:30]]
    beside([first, second, third], model, output=tmp_path / "out")
    chains = gemmi.read_structure(str(tmp_path / "out/models_superposed/model_1_model.cif"))[0]
    for chain, name, residues in zip(chains, "ABC", (first, second, third), strict=True):
        written = [residue["CA"][0].pos.tolist() for residue in chain]
        assert chain.name == name and written == pytest.approx(
            np.array([one.atoms["CA"] for one in residues]), abs=0.002
        )


def test_molecules_that_share_a_name_are_told_apart(beside, tmp_path):
    chains = [at(C, y, seed=y) for y in (0, 4, 9)]
    model = beside(chains, chains[::-1], names="AAA", output=tmp_path / "out")
    assert model.chain_map == {"A#1": "A#3", "A#2": "A#2", "A#3": "A#1"}
    for path in (tmp_path / "out/models_superposed").iterdir():
        assert [chain.name for chain in gemmi.read_structure(str(path))[0]] == ["A1", "A2", "A3"]
    assert 'chain "A2" and resi' in (tmp_path / "out/models_pymol.pml").read_text()
    assert "/A2:" in (tmp_path / "out/models_chimerax.cxc").read_text()
