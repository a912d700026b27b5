"""Checkpoints: safetensors pieces that each hold a range of residues, then a manifest that names them.

A piece says nothing of the rank that wrote it, so any number of ranks can load it. Each save goes to a new
folder and counts only once the manifest has been replaced.
"""

import json
import logging
import os
import shutil
import zlib
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from foldchunk.errors import FoldchunkError
from foldchunk.files import matching, write_text
from foldchunk.prediction import PassScores
from foldchunk.runtime.blocks import slices
from foldchunk.runtime.shards import Shards
from foldchunk.runtime.workspace import attempt

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
# Saving holds about three pieces in host memory, which on a CPU counts against --memory-limit.
_PIECE_BYTES = {"cuda": 2**27, "cpu": 2**22}
_UNREADABLE = (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError)


@dataclass(frozen=True)
class Cursor:
    """The next stage to run, and the scores of the passes before it."""

    pass_index: int
    stage: int
    last_pass: bool
    history: tuple[PassScores, ...] = ()  # lacks the passes of a checkpoint that recorded no scores


class Checkpoints:
    """Those of one prediction. Every rank calls each method, and all get the same answer."""

    def __init__(self, folder: Path, key: str, shards: Shards) -> None:
        self._folder, self._key, self._shards = folder, key, shards
        self._manifest = folder / "manifest.json"

    def save(self, cursor: Cursor, state: Mapping[str, Tensor]) -> bool:
        """`state` has this rank's residues on the first dimension. False if it could not be written."""
        group = self._shards.group
        taken = [int(path.name) for path in matching(self._folder, "*") if path.name.isdecimal()]
        generation = group.maximum(max(taken, default=0)) + 1
        folder = self._folder / str(generation)

        def commit() -> None:
            pieces = [
                piece for rank in range(group.size) for piece in json.loads((folder / f"{rank}.json").read_text())
            ]
            place = asdict(cursor)
            content = {
                "key": self._key,
                "generation": generation,
                "history": place.pop("history"),
                "cursor": place,
                "pieces": pieces,
            }
            write_text(
                self._manifest,
                json.dumps({"format_version": FORMAT_VERSION, "crc32": _checksum(content), **content}),
            )
            for other in self._folder.iterdir():
                if other.is_dir() and other != folder:
                    shutil.rmtree(other, ignore_errors=True)

        saved = self._on_every_rank(lambda: self._write_pieces(folder, state), _failed_save)
        saved = saved and self._on_every_rank(commit if group.rank == 0 else lambda: None, _failed_save)
        if not saved and group.rank == 0:
            shutil.rmtree(folder, ignore_errors=True)
        return saved

    def cursor(self) -> Cursor | None:
        """Where the checkpoint stands, if there is one."""
        found: list[Cursor] = []
        exists = self._shards.group.minimum(self._manifest.exists())
        if exists and self._on_every_rank(lambda: found.append(_cursor_in(self._read_manifest())), self._damaged):
            return found[0]
        return None

    def load(self, state: Mapping[str, Tensor]) -> bool:
        """Fill the tensors. If the checkpoint is damaged they are left zero, and the answer is False."""
        if self._on_every_rank(lambda: self._read_pieces(self._read_manifest(), state), self._damaged):
            return True
        for tensor in state.values():
            tensor.zero_()
        return False

    def _read_manifest(self) -> dict[str, Any]:
        manifest = json.loads(self._manifest.read_text())
        if manifest.pop("format_version") > FORMAT_VERSION:
            raise FoldchunkError(f"{self._folder} was written by a newer foldchunk. Upgrade, or delete that folder.")
        if manifest.pop("crc32") != _checksum(manifest) or manifest["key"] != self._key:
            raise ValueError("its manifest fails its checksum")
        return manifest

    def _damaged(self, error: Exception) -> None:
        log.warning(
            "The checkpoint in %s is damaged (%s). Its passes run again; finished models are kept.", self._folder, error
        )

    def _on_every_rank(self, work: Callable[[], None], report: Callable[[Exception], None]) -> bool:
        succeeded = False
        try:
            work()
            succeeded = True
        except _UNREADABLE as error:
            report(error)
        except FoldchunkError as error:
            if not isinstance(error.__cause__, OSError):
                raise
            report(error.__cause__)
        return bool(self._shards.group.minimum(succeeded))

    def _write_pieces(self, folder: Path, state: Mapping[str, Tensor]) -> None:
        """A rank's pieces follow one another in one file: cluster file systems dislike many small ones."""
        shards, name = self._shards, f"{self._shards.group.rank}.pieces"
        residue_bytes = sum(tensor[:1].nbytes for tensor in state.values())
        size = max(1, _PIECE_BYTES[shards.group.device.type] // max(residue_bytes, 1))
        pieces = []
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("wb") as file:
            for rows in slices(0, shards.count, size):
                data = safetensors.torch.save({key: _on_host(tensor[rows]) for key, tensor in state.items()})
                residues = [shards.own.start + rows.start, shards.own.start + rows.stop]
                pieces.append(
                    {
                        "file": name,
                        "offset": file.tell(),
                        "size": len(data),
                        "crc32": zlib.crc32(data),
                        "residues": residues,
                    }
                )
                file.write(data)
            file.flush()
            os.fsync(file.fileno())
        write_text(folder / f"{shards.group.rank}.json", json.dumps(pieces))

    def _read_pieces(self, manifest: dict[str, Any], state: Mapping[str, Tensor]) -> None:
        own, filled, folder = self._shards.own, 0, self._folder / str(int(manifest["generation"]))
        for piece in manifest["pieces"]:
            first, last = piece["residues"]
            start, stop = max(first, own.start), min(last, own.stop)
            if start >= stop:
                continue
            with (folder / Path(piece["file"]).name).open("rb") as file:
                file.seek(piece["offset"])
                data = file.read(piece["size"])
            if zlib.crc32(data) != piece["crc32"]:
                raise ValueError(f"residues {first + 1} to {last} fail their checksum")
            tensors = safetensors.torch.load(data)
            for key, target in state.items():
                attempt(
                    partial(
                        target[start - own.start : stop - own.start].copy_,
                        tensors[key][start - first : stop - first],
                    )
                )
            filled += stop - start
        if filled != self._shards.count:
            raise ValueError("some residues are missing")


def _cursor_in(manifest: dict[str, Any]) -> Cursor:
    return Cursor(**manifest["cursor"], history=tuple(PassScores(**scores) for scores in manifest.get("history", ())))


def _checksum(content: dict) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())


def _on_host(tensor: Tensor) -> Tensor:
    return attempt(lambda: torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor))


def _failed_save(error: Exception) -> None:
    log.warning("Cannot write a checkpoint (%s). Any earlier one is kept; free some disk space.", error)
