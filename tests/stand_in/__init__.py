"""A stand-in for CUDA cards, on which the GPU path runs unchanged. docs/dev/verification.md says what it proves.

    python -m tests.stand_in foldchunk fold examples/zipper.fasta out --untrained --msa-mode single_sequence

| Module | Stands in for |
|---|---|
| machine.py | The cards: their contexts, waits and faults |
| allocator.py | PyTorch's caching allocator |
| tensors.py | Tensors on a card |
| cuda.py | `torch.cuda`, and the driver |
| nccl.py | NCCL |
| kernels.py | Triton's launches |

This module imports no PyTorch, so a process that does without it on a real card does so here too.
"""

import json
import os
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

STARTUP = Path(__file__).parent / "startup"
VARIABLE = "STAND_IN_CARDS"


@dataclass(frozen=True)
class Cards:
    """What the machine is to be like."""

    count: int = 1
    name: str = "NVIDIA A100-SXM4-40GB (stand-in)"
    capability: int = 80
    gib: float = 39.5
    occupied_gib: float = 0  # by other people's processes
    exclusive: str | None = None  # a folder for locks, with which each card admits one process
    refuses_expandable_segments: bool = False
    compiles: bool = False  # Triton really compiles each kernel, which takes seconds
    faulty_length: int | None = None  # A kernel that gets rows of this length makes an illegal access.
    crashes: bool = False  # That access kills the process at once.

    def environment(self):
        """The variables that give these cards to a new process, and to all that it starts."""
        search_path = filter(None, [str(STARTUP), os.environ.get("PYTHONPATH")])
        return {VARIABLE: json.dumps(asdict(self)), "PYTHONPATH": os.pathsep.join(search_path)}

    @classmethod
    def from_environment(cls):
        return cls(**json.loads(os.environ[VARIABLE])) if VARIABLE in os.environ else None


def install_for_torch(cards, patches):
    """Closing the ExitStack `patches` takes the cards away again."""
    from tests.stand_in import cuda, nccl, tensors
    from tests.stand_in.machine import Machine

    machine = Machine(cards)
    for part in tensors, cuda, nccl:
        part.install(machine, patches)
    return machine


def install_for_triton(machine, patches):
    from tests.stand_in import kernels

    kernels.install(machine, patches)


@contextmanager
def installed(cards):
    """This process has the cards during the block, which gets their Machine."""
    with ExitStack() as patches:
        machine = install_for_torch(cards, patches)
        install_for_triton(machine, patches)
        yield machine
