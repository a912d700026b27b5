"""Keep the pair tensor off the device for a while."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from torch import Tensor

from foldchunk.base.errors import WriteError
from foldchunk.runtime.group import Group
from foldchunk.runtime.workspace import attempt

ReadRows = Callable[[slice], Tensor]


@contextmanager
def parked(z: Tensor, folder: Path | None, group: Group) -> Iterator[ReadRows]:
    """Copy contiguous z away, and yield a function that brings rows of the copy back to its device.

    The copy is in pageable host memory, or in a nameless file in `folder`: pinning this much can fail, and
    a memory map would count as resident.
    """
    if folder is None:
        copy = z if z.is_meta else attempt(lambda: z.to("cpu", copy=True))
        yield lambda rows: copy[rows].to(z.device, copy=True)
        return

    row_bytes = z.stride(0) * z.itemsize
    with tempfile.TemporaryFile(dir=folder) as file:

        def read(rows: slice) -> Tensor:
            chunk = torch.empty(z[rows].shape, dtype=z.dtype)
            with group.excused():
                file.seek(rows.start * row_bytes)
                file.readinto(chunk.view(torch.uint8).numpy().data)
            return chunk.to(z.device)

        try:
            for row in z:
                data = row.cpu().view(torch.uint8).numpy().data
                with group.excused():
                    file.write(data)
                    file.flush()
        except OSError as error:
            message = f"Cannot park the pair tensor in {folder}: {error.strerror}. Free some space there."
            raise WriteError(message, error) from error
        yield read
