"""Which copy is which, and which interfaces are of one kind."""

from dataclasses import replace

import gemmi
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

import foldchunk
from foldchunk.protein.chain_names import chain_names
from tests.comparing.assemblies import globule, relation, rod, scrambled, shell
from tests.outputs.synthetic import random_sequence
from tests.paths import external
from tests.search.complexes import as_pdb, molecule, numbered

INDEX = {name: index for index, name in enumerate(chain_names(60))}
ROUNDING = 0.002  # Files hold thousandths of an Å.
MORE = [pytest.param(group, seed, marks=pytest.mark.exhaustive) for group in ("O", "I", "D6") for seed in range(1, 6)]


def assert_right_up_to_symmetry(model, rotations, order):
    matrices = rotations.as_matrix()
    turns = [matrices[order[INDEX[own]]] @ matrices[INDEX[ours]].T for ours, own in model.chain_map.items() if own]
    assert len(turns) == len(order) and np.ptp(turns, axis=0).max() < 1e-6


def assert_kinds_follow_symmetry(model, rotations):
    both = {(each.kind, relation(rotations, INDEX[each.chain_a], INDEX[each.chain_b])) for each in model.interfaces}
    assert len(both) == len(dict(both)) == len({implied for _, implied in both})


@pytest.mark.parametrize(("group", "seed"), [("O", 0), ("I", 0), *MORE])
def test_a_shuffled_shell_is_put_back_with_and_without_noise(compared, group, seed):
    chains, rotations = shell(group, globule(27, seed), seed)
    (exact, order), (noisy, _) = scrambled(chains, seed), scrambled(chains, seed, noise=1)
    comparison = compared(chains, exact, noisy)
    assert comparison.models[0].rmsd < ROUNDING and comparison.models[0].tm_score == 1
    assert comparison.models[1].rmsd == pytest.approx(3**0.5, rel=0.06)
    assert min(each.dockq for each in comparison.models[0].interfaces) > 0.95
    assert {(kind.found_in, kind.copies) for kind in comparison.kinds} <= {
        (2, (count, count)) for count in (len(chains), len(chains) // 2)
    }
    assert len(comparison.kinds) > 1 or seed
    for model in comparison.models:
        assert_right_up_to_symmetry(model, rotations, order)
        assert_kinds_follow_symmetry(model, rotations)


def test_noise_in_the_reference_leaves_the_kinds(compared):
    chains, rotations = shell("O", globule(27))
    random = np.random.default_rng(0)
    noisy = [chain.moved(shift=random.normal(0, 1, chain.positions.shape)) for chain in chains]
    assert_kinds_follow_symmetry(compared(noisy, chains).models[0], rotations)


def test_neighbours_differ_from_chains_that_meet_across_an_axis(compared):
    rotations = Rotation.create_group("C5")
    spokes = [rod(12, start=(1.6, 0, 0)).moved(rotation) for rotation in rotations]
    comparison = compared(spokes, spokes)
    assert [len(kind.pairs) for kind in comparison.kinds] == [5, 5]
    assert_kinds_follow_symmetry(comparison.models[0], rotations)


def test_a_part_of_an_assembly_is_found_in_the_whole_and_the_whole_in_a_part(compared):
    chains, rotations = shell("O", globule(27))
    part, order = scrambled(chains[:5], 1, noise=0.3)
    (model,) = compared(chains, part).models
    assert_right_up_to_symmetry(model, rotations, order)
    assert list(model.chain_map.values()).count(None) == 19 and model.matched_residues == 5 * 27
    assert {each.dockq for each in model.interfaces if model.chain_map[each.chain_a] is None} == {0}
    assert compared(part, chains).models[0].rmsd < 0.6


def test_pairs_that_lie_elsewhere_stay_pairs(compared):
    def pair(x, turned):
        rotation = Rotation.from_euler("z", 180 * turned, degrees=True)
        return [rod(12, seed, (-20, 4 * seed - 2, 0)).moved(rotation, (0, x, 0)) for seed in (0, 1)]

    # By place alone, the last two pairs of the model would be split between those of the reference.
    reference = [*pair(-300, False), *pair(0, False), *pair(40, False)]
    model = [
        *pair(-300, False),
        *(chain.moved(shift=(0, 0, 20 * side)) for side in (1, -1) for chain in pair(20, side > 0)),
    ]
    comparison = compared(reference, model)
    assert [each.dockq for each in comparison.models[0].interfaces] == [1, 1, 1]
    assert [(kind.found_in, kind.copies) for kind in comparison.kinds] == [(1, (3,))]


def test_each_kind_counts_the_models_that_have_it(compared):
    a, b, c = rod(20), rod(20, 1, (0, 4, 0)), rod(10, 2, (0, -4, 0))
    comparison = compared([a, b, c], [c, b, a], [a, b, c.moved(shift=(36, 12, 0))])
    assert [(kind.pairs, kind.found_in) for kind in comparison.kinds] == [((("A", "B"),), 2), ((("A", "C"),), 1)]
    assert comparison.models[0].chain_map == {"A": "C", "B": "B", "C": "A"}
    assert [model.other_interfaces for model in comparison.models] == [(), (("B", "C"),)]


@pytest.mark.parametrize("changed", [[5], range(1, 49, 2)], ids=["a mutant", "a paralogue"])
def test_the_sequence_decides_before_the_place(compared, changed):
    one, other, shift = globule(), globule().mutated(*changed), (30, 0, 0)
    anchor = rod(60, seed=1, start=(0, 30, 0))
    (model,) = compared([one, other.moved(shift=shift), anchor], [other, one.moved(shift=shift), anchor]).models
    assert model.chain_map == {"A": "B", "B": "A", "C": "C"}


def renumbered(chain, first):
    return replace(chain, numbers=np.unique(chain.numbers, return_inverse=True)[1] + first)


WHOLE = rod(90)
VARIANTS = {
    "a gap": (WHOLE.only((11, 40), (86, 90)), 35),
    "a gap that the numbers hide": (renumbered(WHOLE.only((11, 40), (86, 90)), 1), 35),
    "other numbers": (renumbered(WHOLE.only((11, 80)), -5), 70),
    "mutations at the ends and at a gap": (WHOLE.only((11, 40), (61, 90)).mutated(11, 40, 90), 60),
    "mutations and other numbers": (renumbered(WHOLE.mutated(1, 45), 101), 90),
    "a homologue": (renumbered(WHOLE.mutated(*range(5, 86, 2)), 7), 90),
    "a mutation and a gap that the numbers hide": (renumbered(WHOLE.only((11, 40), (44, 90)).mutated(60), 1), 77),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_residues_are_paired_with_themselves(compared, name):
    variant, count = VARIANTS[name]
    for structures in ([WHOLE], [variant]), ([variant], [WHOLE]):
        (model,) = compared(*structures).models
        assert (model.matched_residues, model.rmsd) == (count, 0)


SWAYING = molecule(random_sequence(20, 1) + "WAWAWAW" + random_sequence(20, 2), rng=np.random.default_rng(0))
RELABELLED = {
    "a lone residue under other numbers": [
        replace(one, number=one.number + 300) for one in [*SWAYING[:19], SWAYING[24], *SWAYING[28:]]
    ],
    "a mutation, and an insertion code near the end": [
        *SWAYING[:20],
        replace(SWAYING[20], name="GLY"),
        *SWAYING[21:44],
        replace(SWAYING[44], number=44, insertion="A"),
        *numbered(SWAYING[45:], 45),
    ],
}


@pytest.mark.parametrize("name", RELABELLED)
def test_the_numbers_count_only_where_the_sequence_agrees(tmp_path, name):
    files = [tmp_path / "whole.pdb", tmp_path / "variant.pdb"]
    for file, residues in zip(files, (SWAYING, RELABELLED[name]), strict=True):
        file.write_text(as_pdb(residues))
    for order in files, files[::-1]:
        (model,) = foldchunk.compare(order)[0].models
        assert (model.matched_residues, model.rmsd) == (len(RELABELLED[name]), 0)


def test_a_lone_end_that_the_numbers_do_not_place_is_paired_only_where_it_lies(compared):
    lone = renumbered(WHOLE.only((11, 60), (70, 70)), 1)
    astray = replace(lone, positions=lone.positions + np.outer(lone.numbers == 51, (0, 20, 0)))
    models = compared([WHOLE], [lone], [astray]).models
    assert [(model.matched_residues, model.rmsd) for model in models] == [(51, 0), (50, 0)]


@pytest.mark.parametrize("changed", [[5], [3, 7, 11]])
def test_a_mutant_peptide_stands_for_a_spare_copy_of_the_wild_type(compared, changed):
    one, other = rod(14), rod(14, start=(0, 4, 0))
    (model,) = compared([one, other.mutated(*changed)], [one, other]).models
    assert (model.chain_map, model.matched_residues) == ({"A": "A", "B": "B"}, 28)


def test_a_mutated_peptide_is_matched(compared):
    assert compared([rod(8)], [rod(8).mutated(1, 4)]).models[0].matched_residues == 8


def test_a_shared_tag_does_not_make_two_proteins_one(compared):
    first, second = rod(90, seed=1), rod(90, seed=2)
    tagged = replace(second, letters=np.where(second.numbers <= 20, first.letters, second.letters))
    with pytest.raises(foldchunk.InputError, match="no chain in common"):
        compared([first], [tagged])


@pytest.mark.parametrize("suffix", ["cif", pytest.param("pdb", marks=pytest.mark.exhaustive)])
def test_a_real_entry_that_is_moved_relabelled_and_shuffled(tmp_path, suffix):
    entry, random = external("real/mmcif/5kc1.cif"), np.random.default_rng(0)
    original, model, structure = gemmi.read_structure(str(entry))[0], gemmi.Model(1), gemmi.Structure()
    names = {}
    for index, name in zip(random.permutation(len(original)).tolist(), "zyxwvutsrqpo", strict=True):
        names[original[index].name] = name
        model.add_chain(original[index]).name = name
    turn = gemmi.Mat33(Rotation.random(None, random).as_matrix().tolist())
    model.transform_pos_and_adp(gemmi.Transform(turn, gemmi.Vec3(40, -70, 15)))
    structure.add_model(model)
    text = structure.make_pdb_string() if suffix == "pdb" else structure.make_mmcif_document().as_string()
    (moved := tmp_path / f"moved.{suffix}").write_text(text)

    (comparison,) = foldchunk.compare([entry, moved])
    (found,) = comparison.models
    assert found.chain_map == names and found.rmsd < ROUNDING and found.matched_residues == comparison.residues
    assert min(each.dockq for each in found.interfaces) > 0.99
    assert comparison.predictions == 0  # Neither file's B-factors are pLDDT, though one has lost its header.
