"""The recorded cases, seeded weights, and running the network on them in this process."""

import json
from dataclasses import dataclass
from functools import cache, lru_cache, partial

import numpy as np
import torch

from foldchunk.engine.predict.assembly import make_network
from foldchunk.engine.predict.recycling import run_passes
from foldchunk.inputs.arrays import features_from_arrays
from foldchunk.model import readout
from foldchunk.protein.prediction import PAE
from foldchunk.runtime.context import make_context
from foldchunk.runtime.execution import Execution
from foldchunk.runtime.group import Group
from foldchunk.runtime.precision import PRECISIONS, full_precision_products
from foldchunk.settings.models import model_config
from foldchunk.weights.convert import convert
from foldchunk.weights.layout import Layout
from tests.paths import REFERENCE, external

CPU = torch.device("cpu")
ALPHAFOLD_BF16_ERROR = 0.275  # in Å, between its own bf16 and fp32 results for `heteromer`
MODEL_TYPES = {
    "multimer_v3": "alphafold2_multimer_v3",
    "multimer_v2": "alphafold2_multimer_v2",
    "ptm": "alphafold2_ptm",
}
CASES = ("layers", "heteromer", "templates", "single_sequence", "multimer_v2", "monomer", "monomer_templates")


def case_folder(name):
    return external("reference/cases/3g5o") if name == "3g5o" else REFERENCE / name


def case_features(name):
    return features_from_arrays(dict(np.load(case_folder(name) / "features.npz")))


def case_config(name, recycles=0, **changes):
    case = json.loads((case_folder(name) / "case.json").read_text())
    _, number, family = case["model"].split("_", 2)
    settings = {
        "max_msa": tuple(map(int, case["max_msa"].split(":"))),
        "early_stop_tolerance": 0.0,
        "msa_noise": False,
    }
    return model_config(MODEL_TYPES[family], int(number), recycles=recycles, **{**settings, **changes})


def recorded(name, recycles=0):
    return np.load(case_folder(name) / f"recycles_{recycles}.npz")


@cache
def _seeded(key, shape, layout_name):
    return Layout(layout_name, {key: shape}).untrained(key)


def seeded_arrays(layout_name, blocks=None):
    shapes = Layout.official(layout_name, blocks).shapes
    shared = Layout.official("multimer_v3", blocks).shapes  # Most keys are common to all layouts.
    return {
        key: _seeded(key, shape, "multimer_v3" if shared.get(key) == shape else layout_name)
        for key, shape in shapes.items()
    }


def _converted(arrays, layout_name, blocks, precision, device):
    layout = Layout.official(layout_name, blocks)
    return convert(lambda key: torch.from_numpy(arrays[key]), layout, device, PRECISIONS[precision].dtype)


@lru_cache(3)
def seeded_weights(layout_name, blocks=None, precision="fp32", device=CPU):
    return _converted(seeded_arrays(layout_name, blocks), layout_name, blocks, precision, device)


def write_params(data_dir, name, layout_name, blocks=None):
    path = data_dir / "params" / f"params_{name}.npz"
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, **seeded_arrays(layout_name, blocks))
    return path


def fill_new_memory_with_nans(on):
    """`torch.use_deterministic_algorithms` does the same, but takes seconds to import the compiler."""
    torch.set_deterministic_debug_mode("error" if on else "default")
    assert not on or torch.empty(9).isnan().all()


@dataclass
class Folded:
    positions: np.ndarray
    plddt: np.ndarray
    pae: np.ndarray
    ptm: float
    iptm: float | None
    single: np.ndarray
    pair: np.ndarray
    passes: int


def build_network(
    features,
    config,
    *,
    blocks=None,
    precision="fp32",
    schedule="whole",
    rows=None,
    fused=False,
    group=None,
    workspace=2**30,
    params=None,
    **options,
):
    """`params`, a file from `write_params`, spares a new process the seconds that it takes to draw the weights."""
    group = group or Group(CPU)
    execution = Execution(schedule, workspace, precision, fused, group.device.type == "cuda", rows)
    kind = config.layout, blocks, precision, group.device
    weights = _converted(np.load(params), *kind) if params else seeded_weights(*kind)
    return make_network(features, weights, config, partial(make_context, execution=execution, group=group, **options))


def finish(network, features, seed=0):
    pae = np.full([len(features.residues)] * 2, np.nan, np.float32)

    def sink(first, rows):
        pae[first : first + len(rows)] = rows

    with torch.no_grad(), full_precision_products():
        outcome = run_passes(network, features.msa, seed)
        readout.export(network, PAE, sink)
    return pae, outcome.confidence.plddt, outcome.confidence, outcome.cursor.pass_index


def fold(features, config, seed=0, **options):
    network = build_network(features, config, **options)
    pae, plddt, scores, passes = finish(network, features, seed)
    positions, single, pair = (
        x.float().cpu().numpy() for x in (network.positions, network.single_representation(), network.pair)
    )
    return Folded(positions, plddt, pae, scores.ptm, scores.iptm, single, pair, passes)


def fold_case(name, recycles=0, **options):
    return fold(case_features(name), case_config(name, recycles), **options)


def rms(positions, expected):
    """Over the atoms that exist, with no superposition."""
    present = np.any(expected != 0, axis=-1)
    return float(np.sqrt(np.square(positions - expected).sum(-1)[present].mean()))


def relative(values, expected):
    return float(np.linalg.norm(values - expected) / np.linalg.norm(expected))


def assert_matches_record(folded, name, recycles=0, whole=True):
    """`whole` is False when `folded` holds only one rank's rows of the representations."""
    expected = recorded(name, recycles)
    # Recycling bins distances. Only before the third pass of `heteromer` is one so near an edge that it may flip.
    may_flip = recycles == 2
    error = rms(folded.positions, expected["atom_positions"])
    print(f"{name} with {recycles} recycles: {error:.6f} Å")
    assert error <= (0.05 if may_flip else 2e-4 if recycles else 0.001)
    assert np.abs(folded.pae - expected["pae"]).mean() <= (0.03 if may_flip else 1e-3)
    assert np.abs(folded.plddt - expected["plddt"]).mean() <= (0.1 if may_flip else 1e-3)
    assert abs(folded.ptm - expected["ptm"]) <= (1e-3 if may_flip else 1e-5)
    if "iptm" in expected:
        assert abs(folded.iptm - expected["iptm"]) <= (1e-3 if may_flip else 1e-5)
    if not recycles:
        own = slice(None if whole else len(folded.single))
        assert relative(folded.single, expected["single"][own]) <= 1e-5
        assert relative(folded.pair[::16], expected["pair_rows"][: len(folded.pair[::16])]) <= 1e-5
