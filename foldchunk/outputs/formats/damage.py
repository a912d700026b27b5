"""Detect a file that was cut short, as an interrupted copy or a full quota leaves it.

A file is judged by how it ends, which is quick and needs no stored size. One that ends otherwise may only have been
saved again by the user, and is then read in full.
"""

import json
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path

import gemmi

from foldchunk.outputs.archive import extent_of, open_extent, read_bytes
from foldchunk.outputs.arrays import StoredArray
from foldchunk.outputs.structure import written_atoms
from foldchunk.protein.features import Residues

_TAIL_BYTES = 512
_ENDINGS = {
    # A "#" closes each category, and the atoms are the last. A lone atom is written as pairs, not as a row.
    ".cif": re.compile(rb"\n(ATOM|_atom_site.pdbx_PDB_model_num) [^\n]*\n#\s*\Z"),
    ".pdb": re.compile(rb"\nEND *\r?\n\Z"),
    # No other line ends in a brace, but for the indented ones of a readable file.
    ".json": re.compile(rb"[^ ]\}\r?\n\Z"),
    ".png": re.compile(rb"IEND\xaeB`\x82\Z"),
}


def tail(path: Path) -> bytes:
    with open_extent(extent := extent_of(path)) as file:
        file.seek(max(0, extent.size - _TAIL_BYTES))
        return file.read()


def is_whole(path: Path, chains: Sequence[str] = ()) -> bool:
    """Return whether the file exists and is whole. A structure needs `chains` to be judged by more than its end."""
    try:
        if path.suffix == ".npy":
            StoredArray.in_npy(path)
            return True
        if path.suffix == ".npz":
            with open_extent(extent_of(path)) as file, zipfile.ZipFile(file):
                return True
        return bool(_ENDINGS[path.suffix].search(tail(path))) or _reads_in_full(path, chains)
    except (FileNotFoundError, ValueError, RuntimeError, IndexError, zipfile.BadZipFile):
        return False


def _reads_in_full(path: Path, chains: Sequence[str]) -> bool:
    if path.suffix == ".json":
        return bool(json.loads(read_bytes(path)))
    if path.suffix == ".png" or not chains or not (text := read_bytes(path)).endswith(b"\n"):
        return False
    if path.suffix == ".pdb":
        structure = gemmi.read_pdb_string(text)
    else:
        structure = gemmi.make_structure_from_block(gemmi.cif.read_string(text)[0])
    return structure[0].count_atom_sites() >= len(written_atoms(Residues.of(chains))[0])
