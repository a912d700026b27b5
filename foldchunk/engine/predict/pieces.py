"""Write and read one rank's share of a checkpoint: safetensors pieces that follow one another in one file.

Cluster file systems dislike many small files. A piece holds a range of residues, and says nothing of the rank that
wrote it.
"""

import json
import struct
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from foldchunk.base.files import sync, write_text
from foldchunk.base.units import GIB

_DTYPES = {torch.float32: "F32", torch.bfloat16: "BF16", torch.float16: "F16"}
_MOST_UNSYNCED_BYTES = GIB  # Beyond this, giving a checkpoint up would wait long for the disk.


class PieceWriter:
    """This class writes pieces from a thread. safetensors' writer copies each twice, and holds Python's lock."""

    def __init__(self, folder: Path, rank: int) -> None:
        self._folder, self._path, self._listing = folder, folder / f"{rank}.pieces", folder / f"{rank}.json"
        self._pieces: list[dict[str, Any]] = []
        self._size = self._synced = 0

    def add(self, tensors: Mapping[str, Tensor], residues: tuple[int, int]) -> None:
        """Append one piece. Its `tensors` must be dense, and in host memory."""
        parts: list[Any] = []
        entries, end = {}, 0
        for name, tensor in tensors.items():
            place = [end, end := end + tensor.nbytes]
            entries[name] = {"dtype": _DTYPES[tensor.dtype], "shape": tensor.shape, "data_offsets": place}
            parts += [tensor.view(-1).view(torch.uint8).numpy().data] if tensor.numel() else []
        header, checksum, offset = json.dumps(entries).encode(), 0, self._size
        self._folder.mkdir(parents=True, exist_ok=True)
        with self._path.open("ab" if self._pieces else "wb") as file:
            for part in struct.pack("<Q", len(header)) + header, *parts:
                checksum = zlib.crc32(part, checksum)
                self._size += file.write(part)
        if self._size - self._synced > _MOST_UNSYNCED_BYTES:
            self._sync()
        size = self._size - offset
        self._pieces.append(
            {"file": self._path.name, "offset": offset, "size": size, "crc32": checksum, "residues": residues}
        )

    def finish(self, companions: Sequence[Path]) -> None:
        for path in companions:
            sync(path)
        self._folder.mkdir(parents=True, exist_ok=True)
        if self._pieces:
            self._sync()
        write_text(self._listing, json.dumps(self._pieces))

    def discard(self) -> None:
        self._path.unlink(missing_ok=True)

    def _sync(self) -> None:
        sync(self._path)
        self._synced = self._size


def listed_pieces(folder: Path, ranks: int) -> list[dict[str, Any]]:
    return [piece for rank in range(ranks) for piece in json.loads((folder / f"{rank}.json").read_text())]


def read_piece(folder: Path, piece: Mapping[str, Any]) -> dict[str, Tensor]:
    with (folder / Path(piece["file"]).name).open("rb") as file:
        file.seek(piece["offset"])
        data = file.read(piece["size"])
    if zlib.crc32(data) != piece["crc32"]:
        raise ValueError(f"residues {piece['residues'][0] + 1} to {piece['residues'][1]} fail their checksum")
    return safetensors.torch.load(data)
