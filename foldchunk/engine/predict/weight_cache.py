"""Hold converted weights, so that a batch reads each model's file once, and before the card needs it."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import is_dataclass, replace
from typing import Any

import torch

from foldchunk.base.errors import FoldchunkError
from foldchunk.model.parameters import Parameters
from foldchunk.runtime.group import Group
from foldchunk.runtime.workspace import attempt
from foldchunk.weights.source import WeightSource

_Identity = tuple[WeightSource, torch.dtype]
_HOST = torch.device("cpu")


class WeightCache:
    """The cache keeps the model in use on the device. The others wait there or in host memory, if there is room."""

    def __init__(self) -> None:
        self._on_device: dict[_Identity, Parameters] = {}
        self._on_host: dict[_Identity, Parameters] = {}

    @property
    def device_bytes(self) -> int:
        return sum(map(_size, self._on_device))

    @property
    def host_bytes(self) -> int:
        return sum(map(_size, self._on_host))

    @property
    def held_bytes(self) -> int:
        return self.device_bytes + self.host_bytes

    def get(
        self, source: WeightSource, device: torch.device, dtype: torch.dtype, host_room: int, device_room: int = 0
    ) -> Parameters:
        """Return the weights on `device`. Afterwards the other models take at most so many bytes in each place."""
        wanted = source, dtype
        held = self._on_host.pop(wanted, None)
        # Models come round in turn, so letting the oldest go would lose each one just before its use.
        while self.host_bytes > max(0, host_room):
            self._on_host.popitem()
        others = [identity for identity in self._on_device if identity != wanted]
        while sum(map(_size, others)) > device_room:
            leaving = others.pop()
            if self.host_bytes + _size(leaving) <= host_room:
                self._on_host[leaving] = _moved(self._on_device[leaving], _HOST)
            del self._on_device[leaving]
        if wanted not in self._on_device:
            self._on_device[wanted] = source.load(device, dtype) if held is None else _moved(held, device)
        return self._on_device[wanted]

    @contextmanager
    def loading_ahead(self, source: WeightSource | None, dtype: torch.dtype, room: int, group: Group) -> Iterator[None]:
        """During the block, read another model into host memory, if `room` holds it and its file's arrays."""
        if source is None or (wanted := (source, dtype)) in self._on_device | self._on_host:
            yield
            return

        def load() -> None:
            with suppress(FoldchunkError, MemoryError):  # Its own prediction will report that.
                self._on_host[wanted] = source.load(_HOST, dtype)

        thread = ThreadPoolExecutor(1)
        if self.host_bytes + _size(wanted) + _size((source, torch.float32)) <= room:
            thread.submit(load)
        try:
            yield
        finally:
            with group.excused():
                thread.shutdown()


def _size(identity: _Identity) -> int:
    source, dtype = identity
    return source.layout.device_bytes(dtype.itemsize)


def _moved(value: Any, device: torch.device) -> Any:
    """Return the same nested weights on `device`. Tensors that are already there are shared."""
    if isinstance(value, torch.Tensor):
        return attempt(lambda: value.to(device))
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(_moved(part, device) for part in value)
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{name: _moved(part, device) for name, part in vars(value).items()})
    return value
