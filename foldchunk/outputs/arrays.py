"""The binary file of a model's arrays, and reading its PAE a few rows at a time."""

import struct
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import numpy as np

_BLOCK_ELEMENTS = 1 << 20  # keeps each temporary to a few MiB at any length


@dataclass(frozen=True)
class PaeMatrix:
    """An [N, N] matrix stored row after row somewhere in a file."""

    path: Path
    offset: int
    size: int
    dtype: np.dtype

    @classmethod
    def in_npy(cls, path: Path) -> "PaeMatrix":
        with path.open("rb") as file:
            return cls._from_header(path, file)

    @classmethod
    def in_npz(cls, path: Path) -> "PaeMatrix":
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:
            # The data follows a 30-byte header that ends with the lengths of two more fields.
            file.seek(archive.getinfo("pae.npy").header_offset + 26)
            file.seek(sum(struct.unpack("<HH", file.read(4))), 1)
            return cls._from_header(path, file)

    @classmethod
    def _from_header(cls, path: Path, file: BinaryIO) -> "PaeMatrix":
        np.lib.format.read_magic(file)
        shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
        if fortran_order or len(shape) != 2 or shape[0] != shape[1]:
            raise ValueError(f"{path} does not hold a square C-ordered matrix")
        return cls(path, file.tell(), shape[0], dtype)

    def blocks(self, multiple_of: int = 1) -> Iterator[tuple[int, np.ndarray]]:
        """The first row and the values of each block. Mapped pages would count as the process's memory."""
        step = multiple_of * max(1, _BLOCK_ELEMENTS // (self.size * multiple_of))
        with self.path.open("rb") as file:
            file.seek(self.offset)
            for first in range(0, self.size, step):
                rows = min(step, self.size - first)
                yield first, np.fromfile(file, self.dtype, rows * self.size).reshape(rows, self.size)

    def mapped(self) -> np.ndarray:
        return np.memmap(self.path, self.dtype, "r", self.offset, (self.size, self.size))


def write_arrays(path: Path, pae: PaeMatrix | None, arrays: Mapping[str, np.ndarray]) -> None:
    """An .npz, which ChimeraX and ipsae both open. It is not compressed, so the PAE can be mapped."""
    with zipfile.ZipFile(path, "w") as archive:
        if pae:
            with archive.open("pae.npy", "w", force_zip64=True) as member:
                header = {"descr": pae.dtype.str, "fortran_order": False, "shape": (pae.size, pae.size)}
                np.lib.format.write_array_header_1_0(member, header)
                for _, block in pae.blocks():
                    member.write(block.tobytes())
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read_array(path: Path, name: str) -> np.ndarray:
    with np.load(path) as arrays:
        return arrays[name]
