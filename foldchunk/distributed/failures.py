"""Record the first failure that ends all ranks, and put it into words."""

import json
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Any

from foldchunk.base.errors import FoldchunkError, error_with_status

_IN_HAND_KEY, _FAILURE_KEY = "in hand", "failure"

STALL_ADVICE = "If it was only slow, raise --rank-timeout; `foldchunk doctor` checks the links."
INTERFACE_ADVICE = (
    "Name the network that joins the nodes, as in NCCL_SOCKET_IFNAME=ib0 (GLOO_SOCKET_IFNAME on CPUs); "
    "`ip -brief address` lists them."
)
# Words of NCCL's own warnings (src/init.cc, misc/shmutils.cc, bootstrap.cc, misc/socket.cc), in lower case.
_SET_UP_ADVICE = (
    (
        ("duplicate gpu", "same gpu"),
        "Two tasks were given one GPU. Ask for a whole GPU for each task; MIG slices cannot share a prediction.",
    ),
    (
        ("/dev/shm", "shared memory"),
        "/dev/shm is too small or not shared. Give a container more (--shm-size=1g), or set NCCL_SHM_DISABLE=1.",
    ),
    (("socket", "interface", "bootstrap", "connect", "resolve"), INTERFACE_ADVICE),
    (
        ("invalid device ordinal", "peer access"),
        "Each task must see the node's other GPUs (srun --gpu-bind=none). NCCL_P2P_DISABLE=1 avoids direct links.",
    ),
)
_SIGNAL_CAUSES = {
    signal.SIGKILL: " The system does that when host memory runs out.",
    signal.SIGBUS: " A full /dev/shm does that.",
}


@dataclass(frozen=True)
class Failure:
    message: str
    status: int = 1
    in_hand: Any = None  # what rank 0 had said that the ranks were working on

    def as_error(self) -> FoldchunkError:
        return error_with_status(self.message, self.status)


class RanksEndedError(FoldchunkError):
    """The ranks' processes were ended, so none of them could report or clean up."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure, self.exit_status = failure, failure.status


class CardError(Exception):
    """A lone rank's GPU has failed. After a CUDA error a process can use no card again, so the rank has to end.

    It is no FoldchunkError, since those fail one job and let the process go on.
    """

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


@contextmanager
def holding(store: Any, work: Any) -> Iterator[None]:
    """Have any failure during the block name this work. Only rank 0 calls this."""
    store.set(_IN_HAND_KEY, json.dumps(work))
    try:
        yield
    finally:
        store.set(_IN_HAND_KEY, json.dumps(None))


def record_failure(store: Any, message: str, status: int = 1) -> Failure:
    """Record a failure, and return the first that any rank recorded. The later ones only follow from it."""
    in_hand = json.loads(store.get(_IN_HAND_KEY)) if store.check([_IN_HAND_KEY]) else None
    mine = json.dumps(asdict(Failure(message, status, in_hand)))
    return Failure(**json.loads(store.compare_set(_FAILURE_KEY, "", mine)))


def has_failed(store: Any) -> bool:
    return store.check([_FAILURE_KEY])


def describe_exit(process: str, status: int) -> str:
    if status >= 0:
        return f"{process} ended with status {status}."
    number = signal.Signals(-status)
    return f"{process} was killed by {number.name}.{_SIGNAL_CAUSES.get(number, '')}"


def describe_error(error: Exception, connected: bool) -> str:
    """Put a rank's error into words. `connected` says that the ranks had already exchanged data."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()] or [type(error).__name__]
    heading = f"{type(error).__name__} {lines[0]}".lower()
    if not any(word in heading for word in ("nccl", "gloo", "distbackend", "distnetwork", "diststore", "disterror")):
        return f"failed: {lines[0][:300]}"
    if connected:
        return f"lost the other GPUs: one has died or stalled. {STALL_ADVICE} ({lines[0][:300]})"
    cause = lines[-1] if lines[-1] != "Last error:" else lines[0]  # NCCL gives the cause on the last line, if at all.
    advice = next(
        (advice for words, advice in _SET_UP_ADVICE if any(word in cause.lower() for word in words)),
        "The usual causes are a wrong network interface, a small /dev/shm, and two tasks on one GPU.",
    )
    return f"could not connect to the others ({cause[:300]}). {advice} NCCL_DEBUG=WARN says more."
