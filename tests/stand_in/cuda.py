"""The functions of torch.cuda that foldchunk and its tests call, and the one that it asks of the driver."""

import ctypes
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import torch

_CUDA_VERSION = 13, 0


class Cuda:
    """Each method takes the place of the function of its name."""

    def __init__(self, machine):
        self._machine, self._cards = machine, machine.cards

    def is_available(self):
        return bool(self._machine.visible)

    def device_count(self):
        return len(self._machine.visible)

    def is_initialized(self):
        return bool(self._machine.contexts)

    def get_arch_list(self):
        return ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]

    def get_device_properties(self, device=None):
        self._machine.index_of(device)
        major, minor = divmod(self._cards.capability, 10)
        return SimpleNamespace(name=self._cards.name, major=major, minor=minor, total_memory=self._machine.total_bytes)

    def get_device_name(self, device=None):
        return self.get_device_properties(device).name

    def get_device_capability(self, device=None):
        properties = self.get_device_properties(device)
        return properties.major, properties.minor

    def is_bf16_supported(self, including_emulation=True):
        return including_emulation or self._cards.capability >= 80

    def current_device(self):
        return self._machine.current

    def set_device(self, device):
        self._machine.current = self._machine.use(device)

    @contextmanager
    def device_of(self, tensor):
        before = self._machine.current
        self._machine.current = getattr(tensor, "card", before)
        try:
            yield
        finally:
            self._machine.current = before

    def mem_get_info(self, device=None):
        allocator = self._machine.allocator(device)
        return allocator.available - allocator.reserved, self._machine.total_bytes

    def memory_allocated(self, device=None):
        return self._statistic("allocated", device)

    def memory_reserved(self, device=None):
        return self._statistic("reserved", device)

    def max_memory_allocated(self, device=None):
        return self._statistic("peak", device)

    def reset_peak_memory_stats(self, device=None):
        allocator = self._machine.allocator(device)
        allocator.peak = allocator.allocated

    def memory_snapshot(self):
        return [{"is_expandable": self._machine.expands_segments} for _ in self._machine.contexts]

    def set_per_process_memory_fraction(self, fraction, device=None):
        if not isinstance(fraction, float) or not 0 <= fraction <= 1:
            raise ValueError(f"Invalid fraction value: {fraction}. Allowed range: 0~1")
        self._machine.allocator(device).cap = int(fraction * self._machine.total_bytes)

    def empty_cache(self):
        for index in self._machine.contexts:
            self._machine.allocator(index).empty_cache()

    def synchronize(self, device=None):
        self._machine.use(device)
        self._machine.wait()

    def current_stream(self, device=None):
        self._machine.use(device)
        event = SimpleNamespace(synchronize=partial(self._machine.wait, for_event=True))
        return SimpleNamespace(record_event=lambda: event)

    def is_current_stream_capturing(self):
        return False

    def set_sync_debug_mode(self, mode):
        self._machine.waiting_is_an_error = mode == "error"

    def _statistic(self, name, device):
        """Reading one makes no context."""
        return getattr(self._machine.contexts.get(self._machine.index_of(device)), name, 0)


def _driver_version(pointer):
    major, minor = _CUDA_VERSION
    pointer._obj.value = 1000 * major + 10 * minor


def install(machine, patches):
    cuda, load_library = Cuda(machine), ctypes.CDLL

    def counted(name, *args, **kwargs):
        machine.calls[name] += 1
        return getattr(cuda, name)(*args, **kwargs)

    def load_with_driver(name, *args, **kwargs):
        if name == "libcuda.so.1":
            return SimpleNamespace(cuDriverGetVersion=_driver_version)
        return load_library(name, *args, **kwargs)

    functions = {name: partial(counted, name) for name in vars(Cuda) if not name.startswith("_")}
    configure_allocator = partial(setattr, machine, "allocator_settings")
    patches.enter_context(patch.multiple(torch.cuda, **functions))
    patches.enter_context(patch.object(torch._C, "_accelerator_setAllocatorSettings", configure_allocator))
    patches.enter_context(patch.object(torch.version, "cuda", "{}.{}".format(*_CUDA_VERSION)))
    patches.enter_context(patch.object(ctypes, "CDLL", load_with_driver))
