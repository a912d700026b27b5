"""Reading `features.pkl` and AlphaPulldown's pickles without running anything that they name."""

import collections
import logging
import pickle
import pickletools
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np

from foldchunk.base.errors import InputError
from foldchunk.base.text import MAX_DATA_BYTES, MAX_DOCUMENT_BYTES, open_bytes, quoted, split_name
from foldchunk.inputs.arrays import features_from_arrays
from foldchunk.msa.alignment import Alignment, Evidence, Template
from foldchunk.protein.features import Features
from foldchunk.protein.residues import ALPHABET
from foldchunk.protein.sequences import same_sequence

log = logging.getLogger(__name__)

_MALFORMED = (
    pickle.UnpicklingError,
    zipfile.BadZipFile,
    zlib.error,
    OSError,
    EOFError,
    ValueError,
    TypeError,
    LookupError,
    AttributeError,
    OverflowError,
    MemoryError,
)
_EXPORT = "In the program that made it, export the dictionary of features: numpy.savez('features.npz', **features)"
_START_BYTES, _START_OPCODES = 1 << 17, 64  # enough for a protein's class, its name and the longest known sequence
_LETTERS = np.frombuffer(ALPHABET.encode(), np.uint8)
UNDATED = "unknown"  # AlphaPulldown keeps no template's release date.


class _Call:
    """The record of a call that is not made, since NumPy's own constructors accept raw object pointers."""

    arguments: tuple = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _from_buffer(data: Any, dtype: Any, shape: Any, order: str, axes: Any = None) -> _Call:
    if axes is not None:
        raise ValueError("an array has permuted axes; save it with pickle protocol 4")
    call = _Call()
    call.state = (1, shape, dtype, order == "F", data)
    return call


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        # Each file gets its own stand-ins, since a pickle can set attributes on what it names.
        match module.replace("numpy._core", "numpy.core"), name:
            case ("numpy", "ndarray" | "dtype") | ("numpy.core.multiarray", "_reconstruct" | "scalar"):
                return lambda *arguments: _Call(*arguments)
            case "numpy.core.numeric", "_frombuffer":
                return lambda *arguments: _from_buffer(*arguments)
            case "collections", "OrderedDict":
                return collections.OrderedDict
            case "_codecs", "encode":  # how protocol 2 spells bytes
                return lambda text, _: text.encode("latin-1")
            case "__builtin__", "bytes":
                return lambda: b""
        if module.partition(".")[0] in ("alphapulldown", "alphafold"):  # a protein, and the tools that searched for it
            return type("StandIn", (_Call,), {})
        raise pickle.UnpicklingError(
            f"it names {quoted(f'{module}.{name}')}, and only NumPy arrays are loaded. {_EXPORT}"
        )


def _numeric_array(value: Any) -> np.ndarray | None:
    if type(value) is not _Call or value.state is None:
        return None
    _, shape, dtype, fortran_order, data = value.state
    if not re.fullmatch(r"[biuf][1248]", dtype.arguments[0]):
        return None
    flat = np.frombuffer(data, np.dtype(dtype.arguments[0]).newbyteorder(dtype.state[1]))
    return flat.reshape(shape, order="F" if fortran_order else "C")


def _load_pickle(path: Path) -> dict[str, Any]:
    with open_bytes(path, MAX_DATA_BYTES) as stream:
        content = _ArrayUnpickler(stream).load()
    if isinstance(content, _Call) and isinstance(content.state, dict):
        content = content.state.get("feature_dict")  # AlphaPulldown's PROTEIN.pkl
    if not isinstance(content, dict):
        raise ValueError(f"it does not hold a dictionary. {_EXPORT}")
    return content


def _numeric_arrays(content: dict[str, Any]) -> dict[str, np.ndarray]:
    return {key: array for key, value in content.items() if (array := _numeric_array(value)) is not None}


def _load_npz(path: Path) -> dict[str, np.ndarray]:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_DATA_BYTES:
            raise ValueError(f"it expands past the limit of {MAX_DATA_BYTES >> 30} GiB")
        arrays = {}
        for member in archive.namelist():
            with archive.open(member) as stream:
                # Names and sequences are object arrays, and the model does not read them.
                if b"'|O'" not in stream.peek(128)[:128]:  # type: ignore[attr-defined]
                    arrays[member.removesuffix(".npy")] = np.lib.format.read_array(stream, allow_pickle=False)
        return arrays


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except _MALFORMED as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise InputError(f"Cannot read {path} as AlphaFold's features: {cause}.") from error


def _features(path: Path, arrays: dict[str, np.ndarray]) -> Features:
    try:
        return features_from_arrays(arrays)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def read_features(path: Path) -> Features:
    with _reading(path):
        arrays = _load_npz(path) if split_name(path)[1] == ".npz" else _numeric_arrays(_load_pickle(path))
    features = _features(path, arrays)
    if "msa_all_seq" in arrays and "asym_id" not in arrays:
        log.info("%s is folded alone. For a complex, give its sequences, and their pickles as --alignments DIR.", path)
    return features


def pickled_sequences(path: Path) -> tuple[str, ...]:
    """Return the sequence of an AlphaPulldown protein, which comes before its arrays, or none for another pickle."""
    with _reading(path), open_bytes(path, MAX_DATA_BYTES, only_start=True) as stream:
        opcodes = islice(pickletools.genops(stream.read(_START_BYTES)), _START_OPCODES)
        texts = (argument for _, argument, _ in opcodes if isinstance(argument, str))
        if not " ".join(islice(texts, 2)).startswith("alphapulldown.objects MonomericObject"):
            return ()
        return tuple(islice((value for key, value in pairwise(texts) if key == "sequence"), 1))


def read_protein(path: Path, chain: str) -> Evidence:
    """Return the rows, the candidates for pairing and the templates in a chain's AlphaPulldown pickle."""
    with _reading(path):
        arrays = _numeric_arrays(content := _load_pickle(path))
        own = _features(path, arrays)
        for_pairing = {key: arrays[f"{key}_all_seq"] for key in ("msa", "deletion_matrix_int")}
        rows, candidates = _rows(own, chain), _rows(_features(path, arrays | for_pairing), chain)
        species = _texts(content["msa_species_identifiers_all_seq"])
        if len(species) != len(candidates):
            raise ValueError(f"it has {len(candidates)} rows for pairing, but {len(species)} species")
        unpaired, pairing = Alignment(["row"] * len(rows), rows), Alignment(list(map(_row_name, species)), candidates)
        found, names = own.templates, _texts(content["template_domain_names"]) if len(own.templates) else []
        templates = [
            Template(names[slot].decode(), found.aatype[slot], found.positions[slot], found.mask[slot], UNDATED)
            for slot in range(len(found))
        ]
    return Evidence({chain: unpaired}, {chain: pairing}, prepaired=False, templates={chain: templates})


def _texts(value: Any) -> list[bytes]:
    return value if isinstance(value, list) else value.state[-1]


def _rows(features: Features, chain: str) -> list[bytes]:
    """Return the rows in A3M form. Only the number of inserted residues is known, so each is an x."""
    (block,), rows = features.msa.blocks, []
    if not same_sequence(chain, _LETTERS[block.tokens[0]].tobytes().decode()) or block.deletions[0].any():
        raise ValueError("an alignment does not start with its sequence")
    if block.deletions.sum() > MAX_DOCUMENT_BYTES:
        raise ValueError(f"its insertions pass the limit of {MAX_DOCUMENT_BYTES >> 30} GiB")
    for tokens, deletions in zip(block.tokens, block.deletions, strict=True):
        places = deletions.cumsum(dtype=np.int64) + np.arange(len(chain))
        row = np.full(places[-1] + 1, ord("x"), np.uint8)
        row[places] = _LETTERS[tokens]
        rows.append(row.tobytes())
    return rows


def _row_name(species: bytes) -> str:
    """Return a name in UniProt's form, which has five characters for the species."""
    if re.fullmatch(rb"[0-9]{1,7}", species):  # NCBI's number, for a row from MMseqs2
        species = np.base_repr(int(species), 36).lower().encode()
    return f"tr|PICKLE|ROW_{species.decode()}" if re.fullmatch(rb"\w{1,5}", species) else "row"
