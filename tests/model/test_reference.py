"""The network agrees with what AlphaFold's own code computes, at full depth."""

import json
import pickle

import gemmi
import numpy as np
import pytest
import torch

from foldchunk.model.heads import alignment_scores, best_of_each_pair, expected_error, expected_lddt
from foldchunk.protein.residues import ATOM_INDEX
from foldchunk.runtime.sizes import SCHEDULES
from tests.cases import ALPHAFOLD_BF16_ERROR, CASES, assert_matches_record, fold_case, recorded, rms
from tests.commands import NO_PLOTS, QUICK, best, run
from tests.paths import REFERENCE, external

OUR_FP16_ERROR = 0.035


@pytest.mark.parametrize("name", CASES)
def test_one_pass(name):
    assert_matches_record(fold_case(name), name)


@pytest.mark.parametrize(
    ("name", "recycles"),
    [
        ("single_sequence", 1),
        ("monomer_templates", 1),
        pytest.param("heteromer", 2, marks=pytest.mark.exhaustive),
        *(pytest.param(name, 1, marks=pytest.mark.exhaustive) for name in ("templates", "multimer_v2", "monomer")),
    ],
)
def test_recycling(name, recycles):
    assert_matches_record(fold_case(name, recycles), name, recycles)


@pytest.mark.parametrize("schedule", list(SCHEDULES)[1:])
@pytest.mark.parametrize("name", ["layers", *(pytest.param(name, marks=pytest.mark.exhaustive) for name in CASES[1:])])
def test_every_schedule_in_small_chunks(name, schedule, tmp_path):
    assert_matches_record(fold_case(name, schedule=schedule, rows=7, parking_folder=tmp_path), name)


@pytest.mark.parametrize(("precision", "usual"), [("bf16", ALPHAFOLD_BF16_ERROR), ("fp16", OUR_FP16_ERROR)])
def test_half_precision_stays_near_alphafolds_result(precision, usual):
    error = rms(fold_case("heteromer", precision=precision).positions, recorded("heteromer")["atom_positions"])
    print(f"{precision}: {error:.3f} Å")
    assert error <= 1.5 * usual


def positions_in(path, residues):
    positions = np.zeros((residues, 37, 3))
    for index, residue in enumerate(residue for chain in gemmi.read_structure(str(path))[0] for residue in chain):
        for atom in residue:
            positions[index, ATOM_INDEX[atom.name]] = atom.pos.tolist()
    return positions


@pytest.mark.exhaustive
def test_real_complex_a3m_through_the_command_line(full_data, tmp_path):
    source, expected = external("real/3g5o/3g5o.a3m"), recorded("3g5o")
    assert run("fold", source, tmp_path, "--data", full_data, "--max-msa", "48:96", "--no-msa-noise", *QUICK) == 0
    model = best(tmp_path)
    errors = [rms(x, expected["atom_positions"]) for x in (model.positions(), positions_in(model.pdb_path, 180))]
    print(f"3g5o: {errors}")
    assert errors[0] <= 0.001
    assert errors[1] <= 0.002
    assert np.abs(model.pae() - expected["pae"]).mean() <= 1e-3
    assert model.iptm == pytest.approx(expected["iptm"], abs=1e-4)


def test_feature_pickle_through_the_command_line(full_data, tmp_path):
    source = tmp_path / "features.pkl"
    source.write_bytes(pickle.dumps(dict(np.load(REFERENCE / "layers" / "features.npz"))))
    flags = ["--data", full_data, "--max-msa", "6:9", "--no-msa-noise", *QUICK, *NO_PLOTS]
    assert run("fold", source, tmp_path / "out", *flags) == 0
    assert rms(positions_in(best(tmp_path / "out").cif_path, 19), recorded("layers")["atom_positions"]) <= 0.002


@pytest.mark.parametrize(
    ("name", "ranks"),
    [
        ("initial_guess", 1),
        ("complex_template", 1),
        *(pytest.param(name, 3, marks=pytest.mark.exhaustive) for name in ("initial_guess", "complex_template")),
    ],
)
def test_steered_cases_from_their_own_files(name, ranks, full_data, tmp_path):
    folder, expected = REFERENCE / name, recorded(name)
    files = ["--alignments", folder / "msas", f"--{name.replace('_', '-')}", folder / "structure.pdb"]
    flags = ["--max-msa", json.loads((folder / "case.json").read_text())["max_msa"], "--no-msa-noise", "--gpus", ranks]
    flags += NO_PLOTS
    assert run("fold", folder / "input.fasta", tmp_path, "--data", full_data, *files, *flags, *QUICK) == 0
    model = best(tmp_path)
    print(f"{name} on {ranks}: {rms(model.positions(), expected['atom_positions']):.6f} Å")
    assert rms(model.positions(), expected["atom_positions"]) <= 0.001
    assert np.abs(model.pae() - expected["pae"]).mean() <= 1e-3
    assert model.iptm == pytest.approx(expected["iptm"], abs=1e-4)


def test_scores_of_a_trained_model_follow_from_its_logits():
    trained = np.load(external("real/6a5j_prediction.npz"))
    probabilities = torch.from_numpy(trained["aligned_confidence_probs"])
    plddt = expected_lddt(torch.from_numpy(trained["predicted_lddt.logits"]))
    scores = alignment_scores(probabilities, torch.zeros(13, dtype=torch.long), torch.ones(1, 13))
    np.testing.assert_allclose(plddt, trained["plddt"], atol=1e-4)
    np.testing.assert_allclose(expected_error(probabilities), trained["predicted_aligned_error"], atol=1e-5)
    assert float(scores[:, 0].max()) == pytest.approx(trained["ptm"], abs=1e-6)


def test_scores_of_chain_pairs_are_those_of_the_pair_alone():
    asym_id = np.repeat([0, 1, 2], [25, 40, 9])
    probabilities = (4 * torch.randn(74, 74, 64, generator=torch.Generator().manual_seed(0))).softmax(-1)

    def scores(*chains):
        kept = np.flatnonzero(np.isin(asym_id, chains))
        ids = torch.from_numpy(np.unique(asym_id[kept], return_inverse=True)[1])
        membership = torch.nn.functional.one_hot(ids).T.float()
        return alignment_scores(probabilities[kept][:, kept], ids, membership).numpy()

    pairs = best_of_each_pair(scores(0, 1, 2)[:, 2:], asym_id)
    assert pairs[0, 2] == pairs[2, 0] == pytest.approx(scores(0, 2)[:, 1].max(), abs=1e-6)
    assert pairs[1, 1] == pytest.approx(scores(1)[:, 0].max(), abs=1e-6)
