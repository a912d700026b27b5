"""AlphaFold's feature dictionaries, monomer or multimer, as Features."""

from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np

from foldchunk.base.errors import InputError
from foldchunk.msa.alignment import MAX_DELETIONS
from foldchunk.protein.features import MAX_TEMPLATES, Features, Msa, MsaBlock, Residues, Templates
from foldchunk.protein.limits import check_size
from foldchunk.protein.residues import ALPHABET, ATOM_NAMES, GAP, UNKNOWN

# The monomer pipeline numbers residue types alphabetically by letter.
_FROM_HHBLITS = np.array([ALPHABET.index(letter) for letter in [*sorted(ALPHABET[:UNKNOWN]), *"X-"]], np.uint8)
_MAX_INDEX = np.iinfo(np.int32).max
# AlphaFold's pipeline fills these in one way, and the network here does not read them.
_ALWAYS_THE_SAME: dict[str, tuple[Callable[[np.ndarray], object], str]] = {
    "between_segment_residues": (np.any, "Remove it, and mark a break with a jump in 'residue_index'."),
    "seq_mask": (lambda mask: not mask.all(), "Cut the padding off every array."),
    "cluster_bias_mask": (lambda mask: mask.ravel()[1:].any(), "Remove it. Only the first row is always a centre."),
}

Arrays = Mapping[str, np.ndarray]


def features_from_arrays(arrays: Arrays) -> Features:
    """Make features without padding rows or empty template slots at the end, and with ids that count from 0."""
    aatype = _array(arrays, "aatype")
    one_hot = aatype.ndim == 2  # the mark of the monomer pipeline
    if one_hot:
        aatype = _array(arrays, "aatype", (None, UNKNOWN + 1)).argmax(-1)
    else:
        aatype = _array(arrays, "aatype", (None,), (0, UNKNOWN))
    if not len(aatype):
        raise InputError("'aatype' holds no residues.")
    for key, (is_edited, remedy) in _ALWAYS_THE_SAME.items():
        if key in arrays and is_edited(_array(arrays, key)):
            raise InputError(f"{key!r} has been changed from what AlphaFold writes, and cannot be followed. {remedy}")
    return Features(
        _residues(arrays, aatype.astype(np.uint8)),
        _msa(arrays, len(aatype), one_hot),
        _templates(arrays, len(aatype)),
    )


def _array(
    arrays: Arrays,
    key: str,
    shape: tuple[int | None, ...] | None = None,
    bounds: tuple[int, int] | None = None,
) -> np.ndarray:
    if key not in arrays:
        raise InputError(f"there is no numeric array {key!r}, so these are not AlphaFold's input features.")
    array = np.asarray(arrays[key])
    if array.dtype.kind not in "biuf":
        raise InputError(f"{key!r} holds {array.dtype}, not numbers.")
    if shape is not None and (
        array.ndim != len(shape) or any(want not in (None, got) for want, got in zip(shape, array.shape, strict=True))
    ):
        wanted = ", ".join("any" if size is None else str(size) for size in shape)
        raise InputError(f"{key!r} has shape {list(array.shape)}, not [{wanted}].")
    if bounds and array.size and not bounds[0] <= array.min().item() <= array.max().item() <= bounds[1]:
        raise InputError(f"{key!r} holds values outside {bounds[0]} to {bounds[1]}.")
    return array


def _by_first_appearance(ids: np.ndarray) -> np.ndarray:
    _, first, inverse = np.unique(ids, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(first))[inverse]


def _residues(arrays: Arrays, aatype: np.ndarray) -> Residues:
    def integers(key: str) -> np.ndarray:
        return _array(arrays, key, aatype.shape, (-_MAX_INDEX, _MAX_INDEX)).astype(np.int64)

    asym_id = _by_first_appearance(integers("asym_id") if "asym_id" in arrays else np.zeros(len(aatype)))
    if (np.diff(asym_id) < 0).any():
        raise InputError("'asym_id' returns to an earlier chain. Each chain's residues must be together.")
    check_size("'asym_id'", int(asym_id[-1]) + 1, len(aatype))
    residues = Residues.of(Residues(aatype, asym_id, asym_id, asym_id, asym_id).chains)
    residues = replace(residues, residue_index=integers("residue_index"))
    if "entity_id" in arrays and "sym_id" in arrays:
        entity_id, sym_id = _by_first_appearance(integers("entity_id")), integers("sym_id")
        return replace(residues, entity_id=entity_id, sym_id=sym_id - sym_id.min())
    return residues


def _msa(arrays: Arrays, length: int, hhblits_order: bool) -> Msa:
    tokens = _array(arrays, "msa", (None, length), (0, GAP)).astype(np.uint8)
    key = "deletion_matrix_int" if "deletion_matrix_int" in arrays else "deletion_matrix"
    counts = _array(arrays, key, tokens.shape, (0, _MAX_INDEX))
    deletions = np.empty(tokens.shape, np.uint16)
    np.minimum(counts, np.float32(MAX_DELETIONS), out=deletions, casting="unsafe")
    if "msa_mask" in arrays:
        mask = _array(arrays, "msa_mask", tokens.shape)
        real = mask.any(1)
        if (real != mask.all(1)).any():
            raise InputError("'msa_mask' hides part of a row. Only whole padding rows are supported.")
        tokens, deletions = tokens[real], deletions[real]
    if not len(tokens):
        raise InputError("'msa' has no rows.")
    return Msa((MsaBlock(_FROM_HHBLITS[tokens] if hhblits_order else tokens, deletions, np.arange(length)),))


def _templates(arrays: Arrays, length: int) -> Templates:
    if "template_aatype" not in arrays or not _array(arrays, "template_aatype").size:
        return Templates.empty(0, length)
    if _array(arrays, "template_aatype").ndim == 3:
        aatype = _FROM_HHBLITS[_array(arrays, "template_aatype", (None, length, GAP + 1)).argmax(-1)]
    else:
        aatype = _array(arrays, "template_aatype", (None, length), (0, GAP)).astype(np.uint8)
    shape = (*aatype.shape, len(ATOM_NAMES))
    key = "template_all_atom_masks" if "template_all_atom_masks" in arrays else "template_all_atom_mask"
    mask = _array(arrays, key, shape)[:MAX_TEMPLATES] > 0
    positions = _array(arrays, "template_all_atom_positions", (*shape, 3))[:MAX_TEMPLATES]
    positions = np.where(mask[..., None], positions, 0).astype(np.float32)
    if not np.isfinite(positions).all():
        raise InputError("'template_all_atom_positions' holds a coordinate that is not a finite number.")
    filled = np.flatnonzero(mask.any((1, 2)) | aatype[:MAX_TEMPLATES].any(1))
    slots = filled[-1] + 1 if len(filled) else 0
    return Templates(aatype[:slots], positions[:slots], mask[:slots])
