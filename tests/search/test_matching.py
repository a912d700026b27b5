"""Stretches, copies, contacts and several files: which coordinates reach which residue."""

from dataclasses import replace

import numpy as np
import pytest

from foldchunk.base.errors import InputError
from foldchunk.protein.features import Residues
from tests.commands import random_sequence
from tests.search.complexes import as_pdb, assert_laid, molecule, numbered, steered

A, B, C = random_sequence(60, 1), random_sequence(45, 2), random_sequence(45, 3)
MUTANT = A[:25] + ("W" if A[25] != "W" else "F") + A[26:]


def at(sequence, y, chain="A"):
    return molecule(sequence, (0, y, 0), chain=chain)


def only(residues, *spans):
    return [one if any(index in range(*span) for span in spans) else None for index, one in enumerate(residues)]


def present(residues):
    return list(filter(None, residues))


@pytest.fixture
def save(tmp_path):
    def to_file(*parts, name="x.pdb"):
        (tmp_path / name).write_text(as_pdb(*map(present, parts)))
        return tmp_path / name

    return to_file


@pytest.mark.parametrize("last", [(57, 60), (52, 56), (45, 60)])
@pytest.mark.parametrize("chain", [A, MUTANT], ids=["wild type", "mutant"])
def test_a_cropped_and_renumbered_chain_keeps_its_places(chain, last, save):
    kept = only(at(A, 0), (0, 4), (10, 35), (38, 39), last)
    assert_laid(steered([chain], save(numbered(present(kept)))).complex_template, [chain], [kept])


def test_an_unbroken_fusion_gives_each_chain_and_copy_its_part(save):
    fused = at(A[:40] + A[20:] + "GGSGGS" + B + "GGSGGS" + A, 0)
    chains, expected = [A, A, B, A], [fused[:40], [None] * 20 + fused[40:80], fused[86:131], fused[137:]]
    assert_laid(steered(chains, save(fused)).complex_template, chains, expected)


def test_a_long_partner_inside_a_chain_and_a_circular_permutation(save):
    inside, turned = at(A[:30] + random_sequence(200, 4) + A[30:], 0), at(B[20:] + "GG" + B[:20], 8, "B")
    expected = [inside[:30] + inside[230:], turned[27:] + turned[:25], []]
    assert_laid(steered([A, B, B], save(inside, turned)).complex_template, [A, B, B], expected)


def test_a_repeat_goes_where_its_numbers_say_or_is_in_doubt(save, caplog):
    second = only(at(B + C + B, 0), (90, 135))
    assert_laid(steered([B + C + B], save(second)).complex_template, [B + C + B], [second])
    assert not caplog.text
    steered([B + C + B], save(numbered(present(second), 500)))
    assert "the place of residues 500 to 544 of its chain A is in doubt" in caplog.text


def test_copies_go_in_file_order_whatever_each_resolves_of_a_mutation(save):
    copies = [at(A, 0), only(at(A, 8, "B"), (30, 60)), only(at(A, 16, "C"), (5, 55))]
    assert_laid(steered([MUTANT] * 3, save(*copies)).complex_template, [MUTANT] * 3, copies)


def test_a_mutant_and_its_wild_type_each_take_their_own(save):
    mutant, wild = at(MUTANT, 0), at(A, 8, "B")
    assert_laid(steered([A, MUTANT], save(mutant, wild)).complex_template, [A, MUTANT], [wild, mutant])
    assert_laid(steered([A], save(mutant, wild)).complex_template, [A], [wild])


@pytest.mark.parametrize("extra", [[], [at(A, -300, "Z")]], ids=["two dimers", "and a lone chain first"])
def test_of_two_dimers_the_chains_that_touch_are_taken(extra, save, caplog):
    parts = at(A, 0), at(A, 200, "B"), at(B, 208, "C"), at(B, 8, "D")
    assert_laid(steered([A, B], save(*extra, *parts)).complex_template, [A, B], [parts[0], parts[3]])
    assert "do not touch" not in caplog.text
    assert_laid(steered([A, B], save(parts[0], parts[2])).complex_template, [A, B], [parts[0], parts[2]])
    assert "do not touch: A, C" in caplog.text


def test_halves_that_are_listed_out_of_order_join_their_own_molecule(save):
    first, second = at(A, 0), at(A, 8)
    halves = [first[:30], second[:30], second[30:], first[30:]]
    path = save(*(numbered(half, chain=name) for half, name in zip(halves, "ABCD", strict=True)))
    assert_laid(steered([A, A], path).complex_template, [A, A], [first, second])
    assert_laid(steered([A], path).complex_template, [A], [first])


@pytest.mark.parametrize("name", ["GLY", "ALA", "UNK"])
def test_backbones_go_to_the_free_chains_of_their_length_in_order(name, save):
    target, first, second = at(B, 0), at(C, 8, "B"), at(C[::-1], 16, "C")
    bare = [replace(one, name=name) for one in first]
    with_motif = [one if 20 <= index < 32 else replace(one, name=name) for index, one in enumerate(second)]
    chains = [C, B, C[::-1]]
    found = steered(chains, guess=save(bare, with_motif, target)).initial_guess
    assert_laid(found, chains, [first, target, second])
    with pytest.raises(InputError, match="by length for a backbone"):
        steered([A], guess=save(bare))


def test_each_file_takes_the_first_copies_that_are_free(save):
    parts, chains = [at(A, 0), at(B, 8, "B"), at(C, 50), at(A, 58, "B")], [A, A, A, B, C]
    files = save(*parts[:2], name="one.pdb"), save(*parts[2:], name="two.pdb")
    steering = steered(chains, *files, guess=files[1])
    assert_laid(steering.complex_template, chains, [parts[0], parts[3], [], parts[1], parts[2]])
    np.testing.assert_array_equal(steering.template_files.number, np.repeat([0, 1, -1, 0, 1], [60, 60, 60, 45, 45]))
    supplied = steering.supplied(Residues.of(chains).asym_id)
    assert supplied == {"initial_guess": [[0, 4]], "complex_template": [[0, 3], [1, 4]]}
    assert steered(chains, files[0]).template_files is None


def test_a_file_for_which_no_copy_is_left_is_refused_and_takes_no_paralogue(save):
    paralogue = "".join(letter if index % 3 else "G" for index, letter in enumerate(A))
    with pytest.raises(InputError, match=r"two\.pdb would go unused"):
        steered([A, paralogue], save(at(A, 0), name="one.pdb"), save(at(A, 0), name="two.pdb"))
