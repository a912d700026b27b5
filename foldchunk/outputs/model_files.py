"""What goes into each file of one model."""

import logging
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from foldchunk.errors import FoldchunkError
from foldchunk.outputs.arrays import PaeMatrix, write_arrays
from foldchunk.outputs.layout import UNTRAINED_NOTICE, Kind
from foldchunk.outputs.results import FORMAT_VERSION
from foldchunk.outputs.scores import fits_in_json, model_scores, readable_json, rounded, write_json_with_pae
from foldchunk.outputs.structure import Structure
from foldchunk.outputs.structure_text import as_cif, as_pdb
from foldchunk.prediction import MAX_RESIDUES_FOR_PAE_JSON, ModelId, Prediction
from foldchunk.residues import ATOM_MASK
from foldchunk.version import __version__

log = logging.getLogger(__name__)

Writers = dict[Kind, Callable[[Path], object]]  # in the order of writing; the last marks the set as complete


def untrained_mark(untrained: bool) -> dict[str, str]:
    return {"untrained": UNTRAINED_NOTICE} if untrained else {}


def structure_writers(structure: Structure, cif: Kind, pdb: Kind) -> Writers:
    writers: Writers = {}
    if obstacle := structure.pdb_obstacle:
        log.info("%s: writing mmCIF only, since the PDB format cannot hold %s", structure.job, obstacle)
    else:
        writers[pdb] = lambda path: path.write_text(as_pdb(structure))
    writers[cif] = lambda path: path.write_text(as_cif(structure))
    return writers


def model_writers(
    structure: Structure, model: ModelId, key: str, prediction: Prediction, run: dict[str, Any], pae_name: str
) -> Writers:
    """Raises FoldchunkError if any value is not finite."""
    pae = PaeMatrix.in_npy(prediction.pae_file)
    if pae.size != len(prediction.residues):
        raise ValueError(f"a PAE of {pae.size} rows for {len(prediction.residues)} residues")
    max_pae = round(float(np.max([_largest(block) for _, block in pae.blocks()])), 2)
    _refuse_non_finite(structure, prediction, max_pae)

    mark = untrained_mark(structure.untrained)
    array_mark = {name: np.array(text) for name, text in mark.items()}
    scores, plddt = model_scores(prediction, pae), rounded(prediction.plddt, 2)
    positions = prediction.positions * ATOM_MASK[prediction.residues.aatype][..., None]
    fields = {
        **mark,
        "ptm": round(scores["ptm"], 4),
        **({} if scores["iptm"] is None else {"iptm": round(scores["iptm"], 4)}),
        "max_pae": max_pae,
        "pae_file": pae_name,
        "plddt": plddt.tolist(),
        # Given an mmCIF, ipsae takes pLDDT from this key alone, and silently uses zeros without it.
        "atom_plddts": plddt[structure.atoms[0]].tolist(),
    }
    arrays = {"plddt": prediction.plddt, "positions": positions, **array_mark}
    writers: Writers = {
        Kind.ARRAYS: partial(write_arrays, pae=pae, arrays=arrays),
        Kind.SCORES: partial(write_json_with_pae, fields=fields, pae_key="pae", pae=pae),
        **structure_writers(structure, Kind.CIF, Kind.PDB),
    }
    required = [kind.name.lower() for kind in writers]
    if not fits_in_json(pae):
        log.info("Above %d residues the PAE is binary only: %s", MAX_RESIDUES_FOR_PAE_JSON, pae_name)
        pairs = {row: dict(enumerate(values)) for row, values in enumerate(scores["chain_pair_iptm"])}
        writers[Kind.IPSAE_PLDDT] = partial(write_arrays, pae=None, arrays={"plddt": plddt, **array_mark})
        writers[Kind.IPSAE_CONFIDENCE] = partial(_write_json, document={**mark, "pair_chains_iptm": pairs})
    record = {
        **mark,
        "format_version": FORMAT_VERSION,
        "foldchunk_version": __version__,
        "job": structure.job,
        "description": structure.description,
        "model": asdict(model),
        "key": key,
        "passes": int(prediction.passes),
        "run": run,
        "files": required,
        "chains": structure.chains,
        "max_pae": max_pae,
        "scores": scores,
    }
    writers[Kind.RECORD] = partial(_write_json, document=record)
    return writers


def _write_json(path: Path, document: dict[str, Any]) -> None:
    path.write_text(readable_json(document))


def _largest(block: np.ndarray) -> float:
    """NaN if any value is not finite."""
    values = block.astype(np.float32, copy=False)  # reductions in float16 are several times slower
    return float(values.max()) if np.isfinite(values).all() else np.nan


def _refuse_non_finite(structure: Structure, prediction: Prediction, max_pae: float) -> None:
    values: dict[str, Any] = {
        "coordinates": prediction.positions,
        "pLDDT": prediction.plddt,
        "PAE": max_pae,
        "pTM": prediction.ptm,
        "ipTM": prediction.iptm or 0,
        "scores per chain": prediction.chain_pair_tm,
    }
    if broken := [name for name, value in values.items() if not np.isfinite(value).all()]:
        raise FoldchunkError(
            f"{structure.job}, {structure.model_name}: not written, because values are not finite "
            f"in its {', '.join(broken)}. Check the weights and templates, or try --precision fp32."
        )
