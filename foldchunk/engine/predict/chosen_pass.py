"""Save the pass whose results are written. They go to disk as it ends, since the next pass overwrites the network."""

from collections.abc import Iterable
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from foldchunk.base.errors import WriteError
from foldchunk.base.files import atomic_path, link_or_copy, matching
from foldchunk.engine.predict.array_files import array_file
from foldchunk.engine.predict.checkpoint import Cursor
from foldchunk.engine.predict.patience import Patience
from foldchunk.engine.predict.task import Task
from foldchunk.model import readout
from foldchunk.model.network import Network
from foldchunk.protein.prediction import Array, InterfaceScores
from foldchunk.runtime.context import download
from foldchunk.settings.fold import Settings, arrays_for

_EXTRA_PTM = "actifptm", "pairwise_actifptm", "pairwise_iptm"


class ChosenPass:
    """This class keeps the chosen pass in rank 0's files, beside the checkpoint. Every rank calls each method."""

    def __init__(self, task: Task, settings: Settings, network: Network) -> None:
        self.patience = Patience(settings.patience, settings.rank)
        self._task, self._settings, self._network, self._group = task, settings, network, network.group
        self._arrays, self._is_rank_0 = arrays_for(settings), network.group.rank == 0
        residues = network.residues
        self._extra_ptm = settings.calc_extra_ptm and len(residues.chains) > 1

    def recycle(self, cursor: Cursor) -> int:
        patience = self.patience
        return patience.chosen(cursor.history).recycle if patience.passes and cursor.history else cursor.pass_index - 1

    def is_latest(self, cursor: Cursor) -> bool:
        return self.recycle(cursor) == cursor.pass_index - 1

    def save(self, cursor: Cursor, scores: readout.Confidence) -> None:
        """Save the results of the pass that has just ended."""
        network, group, recycle = self._network, self._group, cursor.pass_index - 1
        for array in self._arrays:
            destination = array_file(self._array_path(recycle, array), array, len(network.residues), group.excused)
            with destination if self._is_rank_0 else nullcontext(lambda *_: None) as sink:
                readout.export(network, array, sink)
        small: dict[str, Any] = {name: value for name, value in vars(scores).items() if value is not None}
        small["positions"] = download(network.positions)
        if self._extra_ptm:
            small |= vars(readout.interface_scores(network, self._settings.use_probs_extra))
            small["by_probability"] = self._settings.use_probs_extra
        if self._is_rank_0:
            path = self._scores_path(recycle)
            with group.excused(), atomic_path(path, durable=False) as partial, partial.open("wb") as file:
                np.savez(file, **small)

    def load(self, cursor: Cursor) -> dict[str, Any]:
        """Return the fields of a Prediction that belong to the pass. Only rank 0 calls this."""
        recycle = self.recycle(cursor)
        with np.load(self._scores_path(recycle)) as small:
            extra = [small[name] for name in _EXTRA_PTM] if self._extra_ptm else None
            return {
                "recycle": recycle,
                "positions": small["positions"],
                "plddt": small["plddt"],
                "ptm": float(small["ptm"]),
                "iptm": float(small["iptm"]) if "iptm" in small else None,
                "chain_pair_tm": small["chain_pairs"],
                "interface_scores": extra and InterfaceScores(float(extra[0]), *extra[1:]),
                "arrays": {array: self._array_path(recycle, array) for array in self._arrays},
            }

    def files(self, cursor: Cursor) -> list[Path]:
        """Return the files that a checkpoint at this place relies on."""
        if not (self._is_rank_0 and self.patience.passes and cursor.history):
            return []
        recycle = self.recycle(cursor)
        return [*(self._array_path(recycle, array) for array in self._arrays), self._scores_path(recycle)]

    def can_resume(self, cursor: Cursor, *, kept: bool) -> bool:
        """Return whether a prediction can go on from a saved state. A kept one can give its latest pass again."""
        if not self.patience.passes or not cursor.history:
            return not self.patience.passes or cursor.pass_index == 0
        if self.patience.has_run_out(cursor.history[:-1]) or len(cursor.history) < cursor.pass_index:
            return False
        if kept and self.is_latest(cursor):
            return True
        with self._group.excused():
            found = not self._is_rank_0 or self._has_pass(cursor, self._task.state_folder if kept else None)
        return bool(self._group.minimum(found))

    def keep(self, cursor: Cursor) -> list[Path]:
        """Put an earlier pass beside the kept state, and return its files there."""
        folder = self._task.state_folder
        if folder is None or self.is_latest(cursor):
            return []
        return [link_or_copy(path, folder / path.name) for path in self.files(cursor)]

    def discard_all_but(self, cursors: Iterable[Cursor], folder: Path) -> None:
        wanted = {path.name for cursor in cursors for path in self.files(cursor)}
        with self._group.excused():
            for path in matching(folder, "pass_*") if self._is_rank_0 else ():
                if path.name not in wanted:
                    path.unlink(missing_ok=True)

    def _has_pass(self, cursor: Cursor, elsewhere: Path | None) -> bool:
        """Return whether the pass is on disk with all that is asked for now. Fetch it from `elsewhere`, if given."""
        with suppress(OSError, WriteError, ValueError, KeyError, EOFError, BadZipFile):
            for path in self.files(cursor):
                link_or_copy(elsewhere / path.name, path) if elsewhere else path.stat()
            with np.load(self._scores_path(self.recycle(cursor))) as small:
                return not self._extra_ptm or small["by_probability"] == self._settings.use_probs_extra
        return False

    def _array_path(self, recycle: int, array: Array) -> Path:
        return self._task.folder / f"pass_{recycle}.{array.word}.npy"

    def _scores_path(self, recycle: int) -> Path:
        return self._task.folder / f"pass_{recycle}.npz"
