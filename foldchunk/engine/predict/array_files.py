"""Write a prediction's arrays on rank 0, to files that the output side takes over."""

import logging
import math
import shutil
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from foldchunk.base.errors import WriteError
from foldchunk.base.files import atomic_path
from foldchunk.engine.workdir import IDENTITY_NOTE
from foldchunk.protein.prediction import Array
from foldchunk.runtime.streaming import Sink

log = logging.getLogger(__name__)


@contextmanager
def array_file(
    path: Path, array: Array, residues: int, waiting: Callable[[], AbstractContextManager] = nullcontext
) -> Iterator[Sink]:
    """Yield a sink that writes rows straight to a .npy file, in any order. Mapped pages would count as resident.

    The file is closed within `waiting`, which on a network file system may take long.
    """
    shape, dtype = array.shape(residues), array.dtype(residues)
    with ExitStack() as at_the_end, atomic_path(path, durable=False) as partial, partial.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": shape})
        start, row_bytes = file.tell(), math.prod(shape[1:]) * dtype.itemsize

        def write(first_row: int, rows: np.ndarray) -> None:
            file.seek(start + first_row * row_bytes)
            file.write(np.ascontiguousarray(rows, dtype).data)

        yield write
        at_the_end.enter_context(waiting())


@dataclass(frozen=True)
class Snapshots:
    """Snapshots hold the structure after each pass. Those of earlier runs lie beside the checkpoint or kept state."""

    folder: Path
    kept_folder: Path | None

    def write(self, recycle: int, positions: np.ndarray, plddt: np.ndarray) -> None:
        with _written_if_possible(self.folder / _snapshot_name(recycle)) as partial, partial.open("wb") as file:
            np.savez(file, positions=positions, plddt=plddt)

    def found(self, passes: int) -> dict[int, Path]:
        paths = (
            (recycle, folder / _snapshot_name(recycle))
            for recycle in range(passes)
            for folder in filter(None, (self.kept_folder, self.folder))
        )
        return {recycle: path for recycle, path in paths if path.exists()}

    def keep(self, passes: int) -> None:
        """Copy the snapshots to the kept state's folder, with the note of what the prediction depends on."""
        for path in (*self.found(passes).values(), self.folder / IDENTITY_NOTE):
            if self.kept_folder and path.parent != self.kept_folder and path.exists():
                with _written_if_possible(self.kept_folder / path.name) as partial:
                    self.kept_folder.mkdir(parents=True, exist_ok=True)
                    shutil.copyfile(path, partial)


@contextmanager
def _written_if_possible(path: Path) -> Iterator[Path]:
    """Yield a path to write to, and only warn if that fails. As with a checkpoint, the disk may have room later."""
    try:
        with atomic_path(path) as partial:
            yield partial
    except WriteError as error:
        log.warning("The structure of a pass was not saved in %s: %s", path.parent, error.reason)


def _snapshot_name(recycle: int) -> str:
    return f"recycle_{recycle}.npz"
