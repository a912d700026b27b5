"""The cards as one process sees them: which are visible, which have a context, what is in flight, and any fault."""

import fcntl
import os
import signal
import threading
import weakref
from collections import Counter
from pathlib import Path

import torch

from tests.stand_in.allocator import MIB, Allocator

CONTEXT_BYTES = 420 * MIB


class Machine:
    def __init__(self, cards):
        self.cards = cards
        self.total_bytes = int(cards.gib * 2**30)
        self.contexts = {}  # the allocator of each card that has one
        self.calls = Counter()  # of the functions of torch.cuda
        self.allocator_settings = os.environ.get("PYTORCH_CUDA_ALLOC_CONF", os.environ.get("PYTORCH_ALLOC_CONF", ""))
        self.waiting_is_an_error = False
        self._faulted = False
        self._thread = threading.local()
        self._pinned = weakref.WeakSet()
        self._downloads = []
        self._with_cublas = set()

    @property
    def visible(self):
        every, named = [str(card) for card in range(self.cards.count)], os.environ.get("CUDA_VISIBLE_DEVICES")
        return every if named is None else [card for card in named.split(",") if card in every]

    @property
    def current(self):
        """As in CUDA, each thread starts on the first card."""
        return getattr(self._thread, "current", 0)

    @current.setter
    def current(self, index):
        self._thread.current = index

    @property
    def expands_segments(self):
        options = dict(each.split(":", 1) for each in self.allocator_settings.replace(" ", "").split(",") if each)
        return options.get("expandable_segments") == "True"

    def index_of(self, device=None):
        index = device if isinstance(device, int | None) else torch.device(device).index
        index = self.current if index is None else index
        if index >= len(self.visible):
            raise torch.AcceleratorError("CUDA error: invalid device ordinal")
        return index

    def use(self, device=None):
        """Every call to a card begins here, and so makes its context or meets an earlier fault. Returns its index."""
        if self._faulted:
            raise torch.AcceleratorError("CUDA error: an illegal memory access was encountered")
        if isinstance(device, int) and device in self.contexts:
            return device
        if (index := self.index_of(device)) not in self.contexts:
            self._claim(self.visible[index])
            self.contexts[index] = Allocator(self.total_bytes - int(self.cards.occupied_gib * 2**30) - CONTEXT_BYTES)
        return index

    def allocator(self, device=None):
        return self.contexts[self.use(device)]

    def start_cublas(self, index):
        """At the first product, PyTorch takes cuBLAS's workspaces from its own allocator, and keeps them."""
        if index not in self._with_cublas:
            self.contexts[index].allocate(33 * MIB if self.cards.capability >= 90 else 9 * MIB + MIB // 8)
            self._with_cublas.add(index)

    def fault(self):
        """An illegal access. The launch returns as usual, and every later call in this process fails."""
        if self.cards.crashes:
            os.kill(os.getpid(), signal.SIGKILL)
        self._faulted = True

    def pin(self, tensor):
        self.use()
        self._pinned.add(tensor.untyped_storage())
        return tensor

    def is_pinned(self, tensor):
        return tensor.untyped_storage() in self._pinned

    def start_download(self, pinned, values):
        """The host sees rubbish there until it has waited."""
        self._downloads.append((pinned, values.clone()))
        pinned.untyped_storage().fill_(0xFF)
        weakref.finalize(pinned.untyped_storage(), self._free_pinned)

    def wait(self, *, for_event=False):
        """The host waits for the card. PyTorch's debugging mode lets a wait for an event pass."""
        if self.waiting_is_an_error and not for_event:
            raise RuntimeError("called a synchronizing CUDA operation")
        if self._faulted:
            self._downloads.clear()
            self.use()
        while self._downloads:
            pinned, values = self._downloads.pop(0)
            pinned.copy_(values)

    def _free_pinned(self):
        """PyTorch records a CUDA event here, inside a destructor, where an error ends the process."""
        if self._faulted:
            os.write(2, b"terminate called after throwing an instance of 'c10::AcceleratorError'\n")
            os.kill(os.getpid(), signal.SIGKILL)  # An abort would leave a core file.

    def _claim(self, card):
        if self.cards.exclusive:
            lock = os.open(Path(self.cards.exclusive, card), os.O_CREAT | os.O_WRONLY)  # It lasts as the process does.
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                os.close(lock)
                raise torch.AcceleratorError("CUDA error: CUDA-capable device(s) is/are busy or unavailable") from None
