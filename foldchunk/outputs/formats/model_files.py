"""Produce the content of each file of one model."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from foldchunk.base.errors import FoldchunkError
from foldchunk.base.version import __version__
from foldchunk.outputs.arrays import StoredArray, write_arrays
from foldchunk.outputs.file_names import UNTRAINED_NOTICE, Kind
from foldchunk.outputs.formats.scores import (
    colabfold_pair_scores,
    fits_in_json,
    model_scores,
    readable_json,
    rounded,
    write_json_with_pae,
)
from foldchunk.outputs.formats.structure_text import as_cif, as_pdb
from foldchunk.outputs.results import FORMAT_VERSION, Part
from foldchunk.outputs.scoring.interfaces import Interface, find_interfaces
from foldchunk.outputs.scoring.pair_scores import DockQ, dockq
from foldchunk.outputs.structure import PredictedStructure
from foldchunk.protein.prediction import ModelId, Prediction
from foldchunk.protein.residues import ATOM_MASK

Writer = Callable[[Path], object]
Writers = dict[Part, Writer]


def untrained_mark(untrained: bool) -> dict[str, str]:
    return {"untrained": UNTRAINED_NOTICE} if untrained else {}


def array_mark(untrained: bool) -> dict[str, np.ndarray]:
    return {name: np.array(text) for name, text in untrained_mark(untrained).items()}


def text_writer(text: str) -> Writer:
    return lambda path: path.write_text(text, encoding="utf-8")


def structure_writers(structure: PredictedStructure, cif: Kind, pdb: Kind) -> Writers:
    writers: Writers = {} if structure.pdb_obstacle else {(pdb, None): lambda path: path.write_text(as_pdb(structure))}
    return {**writers, (cif, None): lambda path: path.write_text(as_cif(structure))}


@dataclass(frozen=True)
class ModelContent:
    """This class holds a model's arrays and record. Its other files follow from these, and can be written again."""

    structure: PredictedStructure
    pae: StoredArray
    record: Mapping[str, Any]

    @classmethod
    def of(
        cls, structure: PredictedStructure, pae: StoredArray, model: ModelId, prediction: Prediction
    ) -> "ModelContent":
        """Score a prediction and build its record. Raise FoldchunkError if any value is not finite."""
        if pae.shape != (len(prediction.residues),) * 2:
            raise ValueError(f"a PAE of shape {pae.shape} for {len(prediction.residues)} residues")
        max_pae = round(float(np.max([_largest(chunk) for _, chunk in pae.chunks()])), 2)
        _refuse_non_finite(structure, prediction, max_pae)
        required = [Kind.ARRAYS, Kind.SCORES, *([] if structure.pdb_obstacle else [Kind.PDB]), Kind.CIF]
        record = {
            **untrained_mark(structure.untrained),
            "format_version": FORMAT_VERSION,
            "foldchunk_version": __version__,
            "job": structure.job,
            "description": structure.description,
            "model": asdict(model),
            "passes": int(prediction.passes),
            "written_recycle": int(prediction.passes - 1 if prediction.recycle is None else prediction.recycle),
            "cut_short": prediction.cut_short,
            "history": [asdict(scores) for scores in prediction.history],
            "files": [kind.name.lower() for kind in required],
            "chains": structure.chains,
            "names": structure.names,
            "max_pae": max_pae,
            "scores": model_scores(prediction, pae),
        }
        return cls(structure, pae, record)

    def with_record(self, **fields: Any) -> "ModelContent":
        return replace(self, record={**self.record, **fields})

    @cached_property
    def interfaces(self) -> list[Interface]:
        return find_interfaces(self.structure, self.record["scores"], self._dockq)

    def write_arrays(self, path: Path) -> None:
        structure = self.structure
        positions = structure.positions * ATOM_MASK[structure.residues.aatype][..., None]
        arrays = {"plddt": structure.plddt, "positions": positions, **array_mark(structure.untrained)}
        write_arrays(path, {"pae": self.pae, **arrays})

    @property
    def full_record(self) -> dict[str, Any]:
        return {**self.record, "interfaces": [asdict(interface) for interface in self.interfaces]}

    def derived_writers(self, pae_name: str, pae_json: bool) -> Writers:
        untrained, small = self.structure.untrained, fits_in_json(len(self.pae))
        writers: Writers = {
            (Kind.SCORES, None): partial(self._write_scores, pae_name=pae_name, with_pae=small or pae_json),
            **structure_writers(self.structure, Kind.CIF, Kind.PDB),
        }
        if not small:
            plddt = {"plddt": rounded(self.structure.plddt, 2), **array_mark(untrained)}
            pairs = {
                row: dict(enumerate(values)) for row, values in enumerate(self.record["scores"]["chain_pair_iptm"])
            }
            confidence = readable_json({**untrained_mark(untrained), "pair_chains_iptm": pairs})
            writers[Kind.IPSAE_PLDDT, None] = partial(write_arrays, arrays=plddt)
            writers[Kind.IPSAE_CONFIDENCE, None] = text_writer(confidence)
        return writers

    @cached_property
    def _dockq(self) -> DockQ:
        return dockq(self.pae, self.structure)

    def _write_scores(self, path: Path, pae_name: str, with_pae: bool) -> None:
        scores, plddt = self.record["scores"], rounded(self.structure.plddt, 2)
        fields = {
            **untrained_mark(self.structure.untrained),
            "ptm": round(scores["ptm"], 4),
            **({} if scores["iptm"] is None else {"iptm": round(scores["iptm"], 4)}),
            "max_pae": self.record["max_pae"],
            "pae_file": pae_name,
            **colabfold_pair_scores(self.structure, self.pae, self._dockq),
            **self.record.get("extra_ptm", {}),
            "plddt": plddt.tolist(),
            # Given an mmCIF, ipsae takes pLDDT from this key alone, and silently uses zeros without it.
            "atom_plddts": plddt[self.structure.atoms[0]].tolist(),
        }
        write_json_with_pae(path, fields, "pae", self.pae if with_pae else None)


def _largest(chunk: np.ndarray) -> float:
    """Return the largest value, or NaN if any value is not finite."""
    values = chunk.astype(np.float32, copy=False)  # reductions in float16 are several times slower
    return float(values.max()) if np.isfinite(values).all() else np.nan


def _refuse_non_finite(structure: PredictedStructure, prediction: Prediction, max_pae: float) -> None:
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
            f"in its {', '.join(broken)}. Check the weights and templates, or try --precision fp32.",
            names_job=True,
        )
