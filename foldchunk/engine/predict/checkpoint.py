"""Save and load checkpoints: each rank's pieces, then a manifest of them all, which any number of ranks can load.

Each save goes to a new folder and counts only once the manifest has been replaced. The cards wait only until their
state is in host memory; a thread writes it from there.
"""

import json
import logging
import shutil
import zlib
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import safetensors
import torch
from torch import Tensor

from foldchunk.base.errors import FoldchunkError, WriteError
from foldchunk.base.files import NewerFormatError, as_versioned, from_versioned, matching, write_text
from foldchunk.engine.predict.pieces import PieceWriter, listed_pieces, read_piece
from foldchunk.protein.prediction import PassScores
from foldchunk.runtime.chunks import slices
from foldchunk.runtime.group import Group
from foldchunk.runtime.shards import Shards
from foldchunk.runtime.workspace import attempt

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
# Saving holds at least three pieces in host memory, which on a CPU counts against --memory-limit.
_PIECE_BYTES = {"cuda": 2**27, "cpu": 2**22}
_UNREADABLE = (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError)
_DAMAGED = "The checkpoint in {folder} is damaged ({cause}). Its passes run again; finished models are kept."
_NOT_WRITTEN = "Cannot write a checkpoint ({cause}). Any earlier one is kept; free some disk space."


@dataclass(frozen=True)
class Cursor:
    """A cursor names the next segment to run, and holds the scores of the passes before it."""

    pass_index: int
    segment: int
    history: tuple[PassScores, ...] = ()  # lacks the passes of a checkpoint that recorded no scores


@dataclass
class _Save:
    """A save is a checkpoint that is still being written."""

    cursor: Cursor
    folder: Path
    writer: PieceWriter
    thread: ThreadPoolExecutor
    steps: deque[Future]  # that have not been seen to succeed
    committing: bool = False

    def wait(self) -> None:
        while self.steps:
            self.steps.popleft().result()


def least_room(group: Group) -> int:
    return 2 * _PIECE_BYTES[group.device.type]


class Checkpoints:
    """This class keeps one prediction's checkpoints. Every rank calls each method, and all get the same answer."""

    def __init__(self, folder: Path, key: str, shards: Shards) -> None:
        self._folder, self._key, self._shards, self._group = folder, key, shards, shards.group
        self._manifest = folder / "manifest.json"
        self._save: _Save | None = None
        self.cursors: list[Cursor] = []  # any of which the manifest may hold

    @property
    def under_way(self) -> bool:
        return self._save is not None

    def save(self, cursor: Cursor, state: Mapping[str, Tensor], room: int, companions: Sequence[Path] = ()) -> None:
        """Begin a checkpoint, and return once `state` may change. Its first dimension is this rank's residues.

        At most `room` bytes wait in host memory. The `companions` will be on disk before the checkpoint counts.
        """
        self.abandon()
        group, own = self._group, self._shards.own
        with group.excused():
            taken = [int(path.name) for path in matching(self._folder, "*") if path.name.isdecimal()]
        folder = self._folder / str(group.maximum(max(taken, default=0)) + 1)
        save = self._save = _Save(cursor, folder, PieceWriter(folder, group.rank), ThreadPoolExecutor(1), deque())
        self.cursors.append(cursor)

        residue_bytes = max(1, sum(tensor[:1].nbytes for tensor in state.values()))
        height = max(1, _PIECE_BYTES[group.device.type] // residue_bytes)
        for rows in slices(0, self._shards.count, height):
            if len(save.steps) * height * residue_bytes > room:
                with group.excused():
                    if save.steps[0].exception():
                        return  # `finish` reports it.
                save.steps.popleft()
            piece = {name: _on_host(tensor[rows]) for name, tensor in state.items()}
            save.steps.append(
                save.thread.submit(save.writer.add, piece, (own.start + rows.start, own.start + rows.stop))
            )
            group.steps += 1
        save.steps.append(save.thread.submit(save.writer.finish, companions))

    def finish(self, wait: bool) -> bool | None:
        """Return whether the checkpoint that was begun could be written. Without `wait`, None until that is known."""
        save, group = self._save, self._group
        assert save is not None
        while group.minimum(wait or save.steps[-1].done()):
            if not self._on_every_rank(save.wait, _NOT_WRITTEN):
                self.abandon()
                return False
            if save.committing:
                save.thread.shutdown()
                self._save, self.cursors = None, [save.cursor]
                return True
            save.committing = True
            save.steps.append(save.thread.submit(self._commit, save))
        return None

    def abandon(self) -> None:
        """Give up a checkpoint that is under way. This needs no other rank."""
        save, self._save = self._save, None
        if save is not None:
            with self._group.excused(), suppress(OSError):
                save.thread.shutdown(cancel_futures=not save.committing)
                if not save.committing:
                    save.writer.discard()

    def cursor(self) -> Cursor | None:
        """Return where the checkpoint stands, or None if there is no usable one."""
        found: list[Cursor] = []
        exists = self._group.minimum(self._manifest.exists())
        if exists and self._on_every_rank(lambda: found.append(_cursor_in(self._read_manifest())), _DAMAGED):
            return found[0]
        return None

    def load(self, state: Mapping[str, Tensor]) -> bool:
        """Fill the tensors from the checkpoint. If it is damaged, leave them zero and return False."""
        if self._on_every_rank(lambda: self._read_pieces(self._read_manifest(), state), _DAMAGED):
            return True
        for tensor in state.values():
            tensor.zero_()
        return False

    def _commit(self, save: _Save) -> None:
        if self._group.rank > 0:
            return
        cursor, folder = save.cursor, save.folder
        content = {
            "key": self._key,
            "generation": int(folder.name),
            "history": [asdict(scores) for scores in cursor.history],
            "cursor": {"pass_index": cursor.pass_index, "stage": cursor.segment},
            "pieces": listed_pieces(folder, self._group.size),
        }
        try:
            write_text(self._manifest, as_versioned(FORMAT_VERSION, {"crc32": _checksum(content), **content}))
        except WriteError:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        self._remove_all_but(folder)

    def _remove_all_but(self, generation: Path) -> None:
        for other in self._folder.iterdir():
            if other.is_dir() and other != generation:
                shutil.rmtree(other, ignore_errors=True)

    def _read_manifest(self) -> dict[str, Any]:
        try:
            manifest = from_versioned(self._manifest.read_bytes(), FORMAT_VERSION)
        except NewerFormatError as error:
            message = f"{self._folder} was written by a newer foldchunk. Upgrade, or delete that folder."
            raise FoldchunkError(message) from error
        if manifest.pop("crc32") != _checksum(manifest) or manifest["key"] != self._key:
            raise ValueError("its manifest fails its checksum")
        return manifest

    def _on_every_rank(self, work: Callable[[], None], warning: str) -> bool:
        succeeded = False
        try:
            with self._group.excused():
                work()
            succeeded = True
        except (WriteError, *_UNREADABLE) as error:
            cause = error.reason if isinstance(error, WriteError) else error
            log.warning(warning.format(folder=self._folder, cause=cause))
        return bool(self._group.minimum(succeeded))

    def _read_pieces(self, manifest: dict[str, Any], state: Mapping[str, Tensor]) -> None:
        own, filled, folder = self._shards.own, 0, self._folder / str(int(manifest["generation"]))
        for piece in manifest["pieces"]:
            first, last = piece["residues"]
            start, stop = max(first, own.start), min(last, own.stop)
            if start >= stop:
                continue
            tensors = read_piece(folder, piece)
            for name, target in state.items():
                rows = tensors[name][start - first : stop - first]
                attempt(partial(target[start - own.start : stop - own.start].copy_, rows))
            filled += stop - start
        if filled != self._shards.count:
            raise ValueError("some residues are missing")
        if self._group.rank == 0:
            self._remove_all_but(folder)  # A kill may have left a whole state's worth.


def _cursor_in(manifest: dict[str, Any]) -> Cursor:
    place, history = manifest["cursor"], tuple(PassScores(**scores) for scores in manifest.get("history", ()))
    return Cursor(place["pass_index"], place["stage"], history)


def _checksum(content: dict) -> int:
    return zlib.crc32(json.dumps(content, sort_keys=True).encode())


def _on_host(tensor: Tensor) -> Tensor:
    return attempt(lambda: torch.empty(tensor.shape, dtype=tensor.dtype).copy_(tensor))
