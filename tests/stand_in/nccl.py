"""gloo in the place of NCCL, with NCCL's demands on where a buffer lies."""

from functools import partial
from unittest.mock import patch

import torch.distributed as dist

from tests.stand_in.tensors import tensors_in, unwrapped

_COLLECTIVES = "all_reduce", "all_gather_single", "all_gather_into_tensor", "all_to_all_single"


class Nccl:
    def __init__(self, machine):
        self._machine, self._start_group, self._backend = machine, dist.init_process_group, None

    def init_process_group(self, backend, device_id=None, **options):
        self._backend = backend
        if device_id is not None:
            self._machine.use(device_id)
        self._start_group("gloo", **options)

    def get_backend(self):
        return self._backend

    def collective(self, function, *args, **options):
        for buffer in tensors_in(args):
            if not buffer.is_contiguous():
                raise ValueError("Tensors must be contiguous")
            if buffer.is_cpu and "gloo" not in self._backend:
                raise RuntimeError("No backend type associated with device type cpu")
            if buffer.is_cuda and ("nccl" not in self._backend or buffer.card != self._machine.use()):
                raise RuntimeError(f"NCCL error: this rank's communicator is not on {buffer.device}")
        return function(*unwrapped(args), **options)


def install(machine, patches):
    nccl = Nccl(machine)
    collectives = {name: partial(nccl.collective, getattr(dist, name)) for name in _COLLECTIVES if hasattr(dist, name)}
    patches.enter_context(
        patch.multiple(dist, init_process_group=nccl.init_process_group, get_backend=nccl.get_backend, **collectives)
    )
