"""The bookkeeping of PyTorch's caching allocator with expandable segments. It holds no data.

Small and large blocks each have an address range, which is backed by the card's memory a page at a time. A page stays
mapped after its blocks are freed, until the cache is emptied. The cap applies to the mapped pages.
"""

import math
import weakref
from collections import Counter, deque
from threading import Lock

import torch

MIB = 2**20
_ALIGNMENT, _LARGEST_SMALL_BLOCK = 512, MIB


def _rounded_up(size, multiple):
    return -(-size // multiple) * multiple


def _room_asked_for(size):
    """Before it maps any page, PyTorch checks that a whole new segment for the block would fit under the cap."""
    return 20 * MIB if _LARGEST_SMALL_BLOCK < size < 10 * MIB else _rounded_up(size, 2 * MIB)


class _Pool:
    def __init__(self, page_bytes):
        self.page_bytes = page_bytes
        self.blocks_on_page = Counter()  # It has an entry for each mapped page.
        self._gaps = {0: math.inf}  # from start to end

    def best_fit(self, size):
        return min((end - start, start) for start, end in self._gaps.items() if end - start >= size)[1]

    def pages(self, start, size):
        return range(start // self.page_bytes, (start + size - 1) // self.page_bytes + 1)

    def take(self, start, size):
        if (end := self._gaps.pop(start)) > start + size:
            self._gaps[start + size] = end
        self.blocks_on_page.update(self.pages(start, size))

    def give_back(self, start, size):
        self.blocks_on_page.subtract(self.pages(start, size))
        end = self._gaps.pop(start + size, start + size)
        start = next((first for first, last in self._gaps.items() if last == start), start)
        self._gaps[start] = end


class Allocator:
    def __init__(self, available):
        self.available = self.cap = available
        self.peak = self._allocated = 0
        self._small, self._large = _Pool(2 * MIB), _Pool(20 * MIB)
        self._storages = {}
        self._freed = deque()  # A storage may die in the middle of an allocation, so its block is given back later.
        self._lock = Lock()

    @property
    def allocated(self):
        with self._lock:
            self._give_back_freed()
            return self._allocated

    @property
    def reserved(self):
        return sum(len(pool.blocks_on_page) * pool.page_bytes for pool in (self._small, self._large))

    def hold(self, storage):
        """Charge for a storage for as long as it lives, unless that has been done."""
        key = storage._cdata
        if key in self._storages or not storage.nbytes():
            return
        block = self.allocate(storage.nbytes())

        def free(_):
            del self._storages[key]
            self._freed.append(block)

        self._storages[key] = weakref.ref(storage, free)

    def allocate(self, nbytes):
        size = _rounded_up(nbytes, _ALIGNMENT)
        pool = self._small if size <= _LARGEST_SMALL_BLOCK else self._large
        with self._lock:
            self._give_back_freed()
            start = pool.best_fit(size)
            if not all(page in pool.blocks_on_page for page in pool.pages(start, size)):
                self._make_room(_room_asked_for(size))
            pool.take(start, size)
            self._allocated += size
            self.peak = max(self.peak, self._allocated)
        return pool, start, size

    def empty_cache(self):
        with self._lock:
            self._give_back_freed()
            self._unmap_unused_pages()

    def _make_room(self, size):
        limit = min(self.cap, self.available)
        if self.reserved + size > limit:
            self._unmap_unused_pages()
        if self.reserved + size > limit:
            raise torch.OutOfMemoryError(f"CUDA out of memory. Tried to allocate {size / MIB:.2f} MiB.")

    def _give_back_freed(self):
        while self._freed:
            pool, start, size = self._freed.popleft()
            pool.give_back(start, size)
            self._allocated -= size

    def _unmap_unused_pages(self):
        for pool in self._small, self._large:
            pool.blocks_on_page = +pool.blocks_on_page
