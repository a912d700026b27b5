"""Laying a user's structure on the chains of a job."""

import logging

import gemmi
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foldchunk.base.errors import InputError
from foldchunk.protein.residues import ALPHABET, ATOM_INDEX, GAP, RESIDUE_NAMES, encode_sequence
from foldchunk.search.steering import read_steering
from foldchunk.settings.models import model_config
from tests.cases import case_features
from tests.commands import random_sequence
from tests.paths import REFERENCE

MULTIMER = [model_config("alphafold2_multimer_v3", 1)]
ALPHA, BETA, OTHER = random_sequence(60, 1), random_sequence(45, 2), random_sequence(50, 3)
PARALOGUE = "".join(letter if index % 3 else "G" for index, letter in enumerate(ALPHA))


def write_structure(path, *parts, water=False):
    """Each part is a sequence, or one with its resolved indices. A CA's x is its index, and y its part's number."""
    model = gemmi.Model(1)
    for number, part in enumerate(parts):
        sequence, resolved = (part, range(len(part))) if isinstance(part, str) else part
        chain = gemmi.Chain("ZYXWVUTSRQ"[number])
        for index in resolved:
            residue, atom = gemmi.Residue(), gemmi.Atom()
            residue.name, residue.seqid = RESIDUE_NAMES[ALPHABET.index(sequence[index])], gemmi.SeqId(101 + index, " ")
            atom.name, atom.element, atom.pos = "CA", gemmi.Element("C"), gemmi.Position(3.8 * index, number, 0)
            residue.add_atom(atom)
            chain.add_residue(residue)
        model.add_chain(chain)
    structure = gemmi.Structure()
    structure.add_model(model)
    structure.setup_entities()
    text = structure.make_mmcif_document().as_string() if path.suffix == ".cif" else structure.make_pdb_string()
    others = (
        "ATOM    900  P    DA N   1       1.000   1.000   1.000  1.00  0.00           P\n"
        "ATOM    901  P    DT N   2       7.000   1.000   1.000  1.00  0.00           P\n"
        "HETATM  902 CA    CA Z 901       1.000   2.000   1.000  1.00  0.00          CA\n"
        "HETATM  903  O   HOH Z 902       1.000   3.000   1.000  1.00  0.00           O\nEND"
    )
    path.write_text(text.replace("\nEND", "\n" + others) if water else text)
    return path


def laid(chains, path):
    return read_steering("job", chains, MULTIMER, initial_guess=None, complex_template=path).complex_template


def sources(chains, path):
    """For each chain of the job, and each of its residues: the part that it came from, or -1."""
    template = laid(chains, path)
    parts = np.where(template.mask[0, :, ATOM_INDEX["CA"]], template.positions[0, :, ATOM_INDEX["CA"], 1], -1)
    return np.split(parts.astype(int), np.cumsum([len(chain) for chain in chains])[:-1])


def test_the_reference_file_gives_the_template_that_alphafold_was_given():
    expected = case_features("complex_template")
    template = laid(expected.residues.chains, REFERENCE / "complex_template" / "structure.pdb")
    np.testing.assert_array_equal(template.aatype, expected.templates.aatype)
    np.testing.assert_array_equal(template.mask, expected.templates.mask)
    read = [index for name, index in ATOM_INDEX.items() if name not in ("NH1", "NH2")]  # Those two may be renamed.
    np.testing.assert_allclose(template.positions[:, :, read], expected.templates.positions[:, :, read], atol=1e-6)


@pytest.mark.parametrize("suffix", [".pdb", ".cif"])
@pytest.mark.parametrize(
    ("chains", "parts", "expected"),
    [
        ([ALPHA, BETA, ALPHA], [BETA, ALPHA, OTHER, ALPHA], [{1}, {0}, {3}]),
        ([ALPHA, ALPHA, ALPHA, BETA], [ALPHA, ALPHA], [{0}, {1}, set(), set()]),
        ([ALPHA, ALPHA], [ALPHA[4:], ALPHA[:50], ALPHA], [{0}, {1}]),
        ([ALPHA, ALPHA], [ALPHA[:20], ALPHA], [{0}, {1}]),
        ([ALPHA, ALPHA], [ALPHA[:25], ALPHA[30:]], [{0}, {1}]),
        ([ALPHA, ALPHA], [ALPHA[:35], ALPHA[35:], ALPHA[:35], ALPHA[35:]], [{0, 1}, {2, 3}]),
        ([ALPHA] * 2, [ALPHA[:12], ALPHA[25:], ALPHA[:24], ALPHA[26:]], [{0, 1}, {2, 3}]),
        ([ALPHA, BETA], [BETA + "GGSGGS" + ALPHA], [{0}, {0}]),
        ([ALPHA, BETA], [PARALOGUE], [{0}, set()]),
        ([ALPHA, ALPHA], [PARALOGUE, ALPHA], [{1}, set()]),
        ([PARALOGUE, ALPHA], [ALPHA, ALPHA], [set(), {0}]),
        ([PARALOGUE, ALPHA], [ALPHA, PARALOGUE], [{1}, {0}]),
        ([ALPHA, ALPHA[:40]], [ALPHA[:40], ALPHA], [{1}, {0}]),
        ([ALPHA[:40], ALPHA], [ALPHA, ALPHA[:40]], [{1}, {0}]),
        ([ALPHA, ALPHA[20:30]], [ALPHA[20:30], PARALOGUE], [{1}, {0}]),
        ([ALPHA, "GAK"], ["GAK", ALPHA[7:12]], [{1}, {0}]),
    ],
    ids=[
        "other order and another protein",
        "some of the chains",
        "more copies than the job has",
        "a short copy keeps its place",
        "each copy partly resolved",
        "chains in two pieces",
        "pieces of very different sizes",
        "a fusion",
        "a homologue",
        "a paralogue does not fill a copy",
        "nor does a copy fill a paralogue",
        "paralogues",
        "a truncation first",
        "a truncation last",
        "a chain and its own peptide",
        "very short chains",
    ],
)
def test_which_chain_goes_where(chains, parts, expected, suffix, tmp_path):
    found = sources(chains, write_structure(tmp_path / f"known{suffix}", *parts))
    assert [set(chain.tolist()) - {-1} for chain in found] == expected


@settings(max_examples=25)
@given(st.permutations([ALPHA, ALPHA, ALPHA, BETA, BETA, OTHER]), st.integers(1, 6), st.data())
def test_resolved_residues_land_on_their_own_places_with_copies_in_file_order(tmp_path_factory, order, count, data):
    chains, parts = [ALPHA, BETA, ALPHA, OTHER, BETA, ALPHA], []
    for sequence in order[:count]:
        first, loop, skipped, last = (data.draw(st.integers(*ends)) for ends in [(0, 9), (15, 25), (0, 9), (40, 45)])
        parts.append((sequence, [*range(first, loop), *range(loop + skipped, last)]))
    template = laid(chains, write_structure(tmp_path_factory.mktemp("known") / "known.pdb", *parts))
    start, waiting = 0, list(enumerate(parts))
    for chain in chains:
        own, start = slice(start, start + len(chain)), start + len(chain)
        number, (_, resolved) = next((item for item in waiting if item[1][0] == chain), (None, (chain, [])))
        waiting = [item for item in waiting if item[0] != number]
        assert np.flatnonzero(template.mask[0, own].any(1)).tolist() == resolved
        expected = np.reshape([[3.8 * index, number, 0] for index in resolved], (-1, 3))
        np.testing.assert_allclose(template.positions[0, own][resolved, ATOM_INDEX["CA"]], expected, atol=1e-4)
        types = np.full(len(chain), GAP if resolved else 0)
        types[resolved] = encode_sequence(chain)[resolved]
        np.testing.assert_array_equal(template.aatype[0, own], types)


def test_other_molecules_change_nothing_and_the_log_says_what_matched(tmp_path, caplog):
    chains, parts = [BETA, ALPHA, BETA], ["GPGPGP" + ALPHA[10:], OTHER, BETA]
    plain = laid(chains, write_structure(tmp_path / "plain.pdb", *parts))
    caplog.clear()
    with caplog.at_level(logging.INFO, "foldchunk"):
        crowded = laid(chains, write_structure(tmp_path / "known.pdb", *parts, water=True))
    np.testing.assert_array_equal(crowded.positions, plain.positions)
    assert [message.removeprefix("job: --complex-template known.pdb: ") for message in caplog.messages] == [
        "its chain X gives 45 of the 45 residues of the job's chain A, from 1 to 45, 100% identical.",
        "its chain Z gives 50 of the 60 residues of the job's chain B, from 11 to 60, 100% identical.",
        "it has nothing for the job's chain C.",
        "its chain Y is not used: the job has no such chain, or fewer copies.",
    ]


@pytest.mark.parametrize("flag", ["initial_guess", "complex_template"])
def test_a_file_that_is_absent_or_matches_nothing_is_refused(flag, tmp_path):
    def read(path):
        read_steering("job", [ALPHA], MULTIMER, **{"initial_guess": None, "complex_template": None, flag: path})

    with pytest.raises(InputError, match=f"--{flag.replace('_', '-')} .* matches no chain of job.* Z {OTHER[:12]}"):
        read(write_structure(tmp_path / "known.pdb", OTHER, ALPHA[:3]))
    with pytest.raises(InputError, match="is not a file"):
        read(tmp_path)


def test_models_that_lie_on_each_other_are_one_copy(tmp_path):
    atoms = write_structure(tmp_path / "one.pdb", ALPHA).read_text().rpartition("END")[0]
    path = tmp_path / "assembly.pdb"
    path.write_text("".join(f"MODEL        {number}\n{atoms}ENDMDL\n" for number in (1, 2)))
    assert [chain.max() for chain in sources([ALPHA, ALPHA], path)] == [0, -1]


def test_models_without_a_template_stack_are_named(tmp_path, caplog):
    files = {"initial_guess": None, "complex_template": write_structure(tmp_path / "known.pdb", ALPHA)}
    configs = [model_config("alphafold2_ptm", number) for number in (1, 3, 4)]
    read_steering("job", [ALPHA], configs, **files)
    assert "model_3_ptm, model_4_ptm cannot read templates" in caplog.text
    with pytest.raises(InputError, match="would go unused"):
        read_steering("job", [ALPHA], configs[1:], **files)
