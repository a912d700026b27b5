"""Check that every pair of ranks exchanges data intact, and time the exchange."""

import time
import zlib

import numpy as np
import torch

from foldchunk.base.errors import FoldchunkError
from foldchunk.runtime.group import Group

SHORT_CHECK_BYTES, LONG_CHECK_BYTES = 2**20, 2**26
_TIMED_ROUNDS = 3


def _message(sender: int, receiver: int, size: int) -> np.ndarray:
    return np.frombuffer(np.random.default_rng([sender, receiver]).bytes(size), np.uint8)


def check_links(group: Group, size: int = SHORT_CHECK_BYTES) -> None:
    """Have each rank send every other `size` bytes that the receiver can predict, through both collectives in use.

    A rank reports only what it received itself: a faulty link could not be trusted to carry a verdict.
    """
    ranks = range(group.size)
    outbox = torch.from_numpy(np.stack([_message(group.rank, other, size) for other in ranks])).to(group.device)
    # NCCL connects at the first collective, and only a gather's error would say why that failed.
    shared = outbox.clone()
    group.gather_(shared)
    exchanged, gathered = group.exchange(outbox, torch.zeros_like(outbox)).cpu().numpy(), shared.cpu().numpy()
    for sender in ranks:
        for received, addressee in (exchanged[sender], group.rank), (gathered[sender], sender):
            if zlib.crc32(received.data) != zlib.crc32(_message(sender, addressee, size).data):
                raise FoldchunkError(
                    f"Data from GPU {sender} reached GPU {group.rank} corrupted, so results would be wrong. "
                    "Try NCCL_P2P_DISABLE=1, and have the node's PCIe ACS and IOMMU settings checked."
                )


def time_link(group: Group, size: int = LONG_CHECK_BYTES) -> float:
    """Return the bytes a second that the slowest rank receives in both collectives, with buffers of `size`."""
    outbox, inbox = (torch.zeros(group.size, size // group.size, dtype=torch.uint8, device=group.device) for _ in "io")
    fastest = 0.0
    for _ in range(_TIMED_ROUNDS):  # The first also makes connections.
        started, before = time.perf_counter(), group.received_bytes
        group.gather_(outbox)
        group.exchange(outbox, inbox)[-1, -1].item()  # A GPU has finished only once it gives a value.
        fastest = max(fastest, (group.received_bytes - before) / (time.perf_counter() - started))
    return group.minimum(int(fastest))
