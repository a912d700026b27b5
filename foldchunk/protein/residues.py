"""Residue alphabets and AlphaFold's ideal geometry, in the order the model uses."""

import json
from importlib.resources import files

import numpy as np

_TABLE = json.loads(files("foldchunk.configs").joinpath("residues.json").read_text())

GEOMETRY: dict[str, dict] = _TABLE["residues"]
RESIDUE_NAMES: tuple[str, ...] = (*GEOMETRY, "UNK")
ALPHABET = "".join(residue["letter"] for residue in GEOMETRY.values()) + "X-"
GLYCINE, UNKNOWN, GAP = (ALPHABET.index(letter) for letter in "GX-")
MASKED = GAP + 1

ATOM_NAMES: tuple[str, ...] = tuple(_TABLE["atom37"])
ATOM_INDEX = {name: index for index, name in enumerate(ATOM_NAMES)}

# [21, 37]. As in AlphaFold, an unknown residue has no atoms.
ATOM_MASK = np.array(
    [[atom in GEOMETRY.get(name, {}).get("atoms", ()) for atom in ATOM_NAMES] for name in RESIDUE_NAMES]
)


def encode_sequence(sequence: str) -> np.ndarray:
    """Return the residue types of an upper-case query. Letters outside the standard 20 are unknown."""
    table = np.full(256, UNKNOWN, np.uint8)
    table[list(ALPHABET[:UNKNOWN].encode())] = np.arange(UNKNOWN)
    return table[np.frombuffer(sequence.encode("ascii"), np.uint8)]


def decode_sequence(aatype: np.ndarray) -> str:
    return "".join(ALPHABET[index] for index in aatype)
