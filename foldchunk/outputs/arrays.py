"""Read and copy the arrays in .npy and .npz files, a few rows at a time."""

import math
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from foldchunk.outputs.archive import Extent, extent_of, members_of, open_extent

_CHUNK_ELEMENTS = 1 << 20  # keeps each temporary to a few MiB at any length


@dataclass(frozen=True)
class StoredArray:
    """A stored array lies row after row somewhere in a file."""

    extent: Extent
    shape: tuple[int, ...]
    dtype: np.dtype

    @classmethod
    def in_npy(cls, path: Path) -> "StoredArray":
        return cls._at(extent_of(path))

    @classmethod
    def in_npz(cls, path: Path, name: str) -> "StoredArray":
        with open_extent(whole := extent_of(path)) as file:
            return cls._at(members_of(file, whole)[f"{name}.npy"])

    @classmethod
    def _at(cls, extent: Extent) -> "StoredArray":
        """Read the header of the .npy data at `extent`. Raise ValueError if the file was cut short."""
        with open_extent(extent) as file:
            np.lib.format.read_magic(file)
            shape, fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
            header, size = file.tell(), math.prod(shape) * dtype.itemsize
        if fortran_order or header + size > extent.size:
            raise ValueError(f"{extent.path} does not hold a whole C-ordered array")
        return cls(Extent(extent.path, extent.offset + header, size), shape, dtype)

    def __len__(self) -> int:
        return self.shape[0]

    def chunks(self, multiple_of: int = 1) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each chunk's first row and values. They are read, as mapped pages count as the process's memory."""
        row = self.shape[1:]
        step = _rows_in_a_chunk(row, multiple_of)
        with self.extent.path.open("rb") as file:
            file.seek(self.extent.offset)
            for first in range(0, len(self), step):
                rows = min(step, len(self) - first)
                yield first, np.fromfile(file, self.dtype, rows * math.prod(row)).reshape(rows, *row)

    def mapped(self) -> np.ndarray:
        return np.memmap(self.extent.path, self.dtype, "r", self.extent.offset, self.shape)


class LoadedArray:
    """A loaded array offers the same chunks from memory, as for a PAE that came as JSON."""

    def __init__(self, values: np.ndarray) -> None:
        self._values, self.shape = values, values.shape

    def __len__(self) -> int:
        return self.shape[0]

    def chunks(self, multiple_of: int = 1) -> Iterator[tuple[int, np.ndarray]]:
        step = _rows_in_a_chunk(self.shape[1:], multiple_of)
        return ((first, self._values[first : first + step]) for first in range(0, len(self), step))


def _rows_in_a_chunk(row: tuple[int, ...], multiple_of: int) -> int:
    return multiple_of * max(1, _CHUNK_ELEMENTS // (math.prod(row) * multiple_of))


def write_arrays(path: Path, arrays: Mapping[str, StoredArray | np.ndarray]) -> None:
    """Write an .npz file, which ChimeraX and ipsae both open. It is not compressed, so its arrays can be mapped."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=isinstance(array, StoredArray)) as member:
                if isinstance(array, StoredArray):
                    header = {"descr": array.dtype.str, "fortran_order": False, "shape": array.shape}
                    np.lib.format.write_array_header_1_0(member, header)
                    for _, chunk in array.chunks():
                        member.write(chunk.tobytes())
                else:
                    np.lib.format.write_array(member, array, allow_pickle=False)


def read_array(path: Path, name: str) -> np.ndarray:
    with open_extent(extent_of(path)) as file, np.load(file) as arrays:
        return arrays[name]
