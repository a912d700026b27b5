"""Reading `features.pkl` without running anything that the file names."""

import collections
import logging
import pickle
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from foldchunk.base.errors import InputError
from foldchunk.base.text import MAX_DATA_BYTES, open_bytes, quoted, split_name
from foldchunk.inputs.arrays import features_from_arrays
from foldchunk.protein.features import Features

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


def _load_pickle(path: Path) -> dict[str, np.ndarray]:
    with open_bytes(path, MAX_DATA_BYTES) as stream:
        content = _ArrayUnpickler(stream).load()
    if isinstance(content, _Call) and isinstance(content.state, dict):
        content = content.state.get("feature_dict")  # AlphaPulldown's PROTEIN.pkl
    if not isinstance(content, dict):
        raise ValueError(f"it does not hold a dictionary. {_EXPORT}")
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


def read_features(path: Path) -> Features:
    try:
        arrays = _load_npz(path) if split_name(path)[1] == ".npz" else _load_pickle(path)
    except _MALFORMED as error:
        raise InputError(f"Cannot read {path} as AlphaFold's features: {error}.") from error
    try:
        features = features_from_arrays(arrays)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error
    if "msa_all_seq" in arrays and "asym_id" not in arrays:
        log.info("%s is folded alone. For a complex, give its sequences, and their searches as --alignments.", path)
    return features
