"""Find what a model says of itself: its rank, its PAE, and the ipSAE and the clashes of its chains."""

import json
import logging
import re
import zipfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from foldchunk.comparing.assembly import Assembly
from foldchunk.outputs.archive import read_bytes
from foldchunk.outputs.arrays import LoadedArray, StoredArray
from foldchunk.outputs.file_names import Kind, parse
from foldchunk.outputs.formats.scores import pair_ipsae
from foldchunk.outputs.scoring.contacts import CLASH_DISTANCE

log = logging.getLogger(__name__)

DAMAGE = OSError, ValueError, LookupError, TypeError, zipfile.BadZipFile


class OwnScores(NamedTuple):
    ipsae: float | None  # None if no PAE lies beside the model
    clashes: int


def rank_of(path: Path) -> int | None:
    """Return the rank in the file's name. AlphaFold counts from 0."""
    if found := re.match(r"ranked_(\d+)\.", path.name):
        return int(found[1]) + 1
    return ((file := parse(path.parent, path.name)) and file.rank) or None


def file_beside(path: Path, kind: Kind) -> Path:
    """Return another file of the same model, by our names and ColabFold's."""
    if (file := parse(path.parent, path.name)) is None or file.recycle is not None:
        raise FileNotFoundError(path)
    return replace(file, kind=kind).ranked(file.rank).path


def json_beside(path: Path, kind: Kind) -> dict[str, Any]:
    """Return a model's scores or its record, which is empty if it is missing or damaged."""
    try:
        return dict(json.loads(read_bytes(file_beside(path, kind))))
    except FileNotFoundError:
        return {}
    except DAMAGE as error:
        log.warning("The %s file of %s is damaged, and is not used: %s", kind.word, path, error)
        return {}


def pae_of(model: Assembly) -> StoredArray | LoadedArray | None:
    """Return the model's PAE, if it has one with a row for each residue of the file."""
    pae: StoredArray | LoadedArray | None = None
    with suppress(*DAMAGE):
        pae = StoredArray.in_npz(file_beside(model.path, Kind.ARRAYS), "pae")
    with suppress(*DAMAGE):
        pae = pae or LoadedArray(np.array(json_beside(model.path, Kind.SCORES)["pae"], np.float32))
    return pae if pae is not None and pae.shape == (len(model.alphas),) * 2 else None


def own_scores(model: Assembly) -> dict[frozenset[str], OwnScores]:
    """Return the scores of each two chains, by their labels. The ipSAE is that of JOB_interfaces.csv."""
    subunits, pae = model.subunits, pae_of(model) if len(model.subunits) > 1 else None
    ipsae = None if pae is None else pair_ipsae(pae, ["X" * len(subunit) for subunit in subunits])
    return {
        frozenset((subunits[a].label, subunits[b].label)): OwnScores(
            None if ipsae is None else round(float(ipsae[a, b]), 4),
            int(subunits[a].tree.count_neighbors(subunits[b].tree, CLASH_DISTANCE)) if (a, b) in model.contacts else 0,
        )
        for b in range(len(subunits))
        for a in range(b)
    }
