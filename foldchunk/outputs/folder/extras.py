"""Handle what is saved only on request. None of it changes a prediction, but all of it needs one to run."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from foldchunk.base.files import duplicate
from foldchunk.outputs.arrays import StoredArray, write_arrays
from foldchunk.outputs.file_names import Kind
from foldchunk.outputs.formats.damage import is_whole
from foldchunk.outputs.formats.model_files import Writers, array_mark
from foldchunk.outputs.formats.scores import extra_ptm_scores
from foldchunk.outputs.formats.structure_text import as_cif, as_pdb
from foldchunk.outputs.results import Part, StoredModel, extra_parts
from foldchunk.outputs.structure import PredictedStructure
from foldchunk.protein.prediction import Prediction
from foldchunk.settings.fold import FLAG_OF, SAVED_BY, Settings

# Records name the extras by these flags.
RECYCLES, EXTRA_PTM = FLAG_OF["save_recycles"], FLAG_OF["calc_extra_ptm"]
EXTRA_PTM_BY_CONTACTS = f"{EXTRA_PTM} {FLAG_OF['use_probs_extra']}"


def asked_for(settings: Settings) -> list[str]:
    flags = [FLAG_OF[name] for name in SAVED_BY if getattr(settings, name)]
    if settings.calc_extra_ptm:
        flags.append(EXTRA_PTM if settings.use_probs_extra else EXTRA_PTM_BY_CONTACTS)
    return flags


def held_by(stored: StoredModel) -> dict[str, list[Part]]:
    """Return the extras whose files are all there and whole."""
    return {
        flag: parts
        for flag, parts in extra_parts(stored.record).items()
        if all(part in stored.files and is_whole(stored.files[part].path) for part in parts)
    }


@dataclass
class Extras:
    parts: dict[str, list[Part]]  # by flag
    writers: Writers = field(default_factory=dict)
    kept: list[Part] = field(default_factory=list)  # from an earlier run of the same prediction
    scores: Mapping[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, prediction: Prediction, structure: PredictedStructure, settings: Settings) -> "Extras":
        extras = cls({flag: [] for flag in asked_for(settings)})
        for name, arrays in SAVED_BY.items():
            for array in arrays if getattr(settings, name) else ():
                extras.parts[FLAG_OF[name]].append((array, None))
                if array.member:
                    values = StoredArray.in_npy(prediction.arrays[array])
                    members: dict[str, Any] = {array.member: values, **array.beside, **array_mark(structure.untrained)}
                    extras.writers[array, None] = partial(write_arrays, arrays=members)
                else:  # The source stays, since a write that is killed is repeated.
                    extras.writers[array, None] = partial(duplicate, prediction.arrays[array])
        for recycle, snapshot in prediction.snapshots.items() if settings.save_recycles else ():
            kind = Kind.CIF if _after_pass(structure, recycle, snapshot).pdb_obstacle else Kind.PDB
            extras.parts[RECYCLES].append((kind, recycle))
            extras.writers[kind, recycle] = partial(
                _write_pass, structure=structure, recycle=recycle, snapshot=snapshot
            )
        if settings.calc_extra_ptm:
            extras.scores = extra_ptm_scores(prediction)
        return extras

    def keep_those_of(self, earlier: StoredModel) -> None:
        for flag, parts in held_by(earlier).items():
            if flag in (EXTRA_PTM, EXTRA_PTM_BY_CONTACTS) and not self.scores:
                self.parts[flag], self.scores = parts, earlier.record["extra_ptm"]
            elif parts and flag not in self.parts:
                self.parts[flag] = parts
                self.kept += parts

    def record_fields(self) -> dict[str, Any]:
        parts = {flag: [(kind.name.lower(), recycle) for kind, recycle in each] for flag, each in self.parts.items()}
        return {"extras": parts, "extra_ptm": self.scores}


def _after_pass(final: PredictedStructure, recycle: int, snapshot: Path) -> PredictedStructure:
    with np.load(snapshot) as arrays:
        name = f"{final.model_name}, recycle {recycle}"
        return replace(final, model_name=name, positions=arrays["positions"], plddt=arrays["plddt"])


def _write_pass(path: Path, structure: PredictedStructure, recycle: int, snapshot: Path) -> None:
    path.write_text((as_pdb if path.suffix == ".pdb" else as_cif)(_after_pass(structure, recycle, snapshot)))
