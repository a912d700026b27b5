"""Run the real network on meta tensors: every allocation and launch of a pass at any size, with no arithmetic."""

import weakref
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from foldchunk.kernels import Kernels
from foldchunk.model import readout
from foldchunk.model.network import Network
from foldchunk.model.parameters import Parameters
from foldchunk.model.template_features import TemplateFeatures, TemplateGeometry
from foldchunk.planning.schedule import MemoryPlan
from foldchunk.protein.features import Residues
from foldchunk.runtime.context import make_context
from foldchunk.runtime.group import Group
from foldchunk.runtime.sampling import MsaSample, blank_sample
from foldchunk.runtime.sizes import Shape
from foldchunk.settings.fold import ARRAYS
from foldchunk.settings.models import load_yaml, model_config
from foldchunk.weights.layout import Layout
from foldchunk.weights.source import WeightSource

META = torch.device("meta")
_aten = torch.ops.aten
_MATRIX_PRODUCTS = (_aten.mm, _aten.bmm, _aten.addmm, _aten.baddbmm)


def tensors_in(value: Any) -> Iterator[Tensor]:
    """Yield every tensor in nested tuples, lists, dicts and dataclasses."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from tensors_in(item)
    elif isinstance(value, dict) or hasattr(value, "__dataclass_fields__"):
        yield from tensors_in(list((value if isinstance(value, dict) else vars(value)).values()))


def _blas_takes(matrix: Tensor) -> bool:
    (rows, columns), (row_stride, column_stride) = matrix.shape[-2:], matrix.stride()[-2:]
    by_rows = (column_stride == 1 or columns == 1) and (row_stride >= columns or rows == 1)
    return by_rows or ((row_stride == 1 or rows == 1) and (column_stride >= rows or columns == 1))


def unseen_copies(func: Any, args: tuple, kwargs: dict) -> int:
    """Return the bytes that CUDA would copy inside this operation, where no dispatch mode can see them."""
    if func.overloadpacket in _MATRIX_PRODUCTS:
        operands = [*args[-2:], *tensors_in(kwargs)]
        return sum(matrix.nbytes for matrix in operands if not _blas_takes(matrix))
    if func.overloadpacket in (_aten.native_layer_norm, _aten._softmax):
        return 0 if args[0].is_contiguous() else args[0].nbytes
    if (
        func.overloadpacket is _aten._scaled_dot_product_flash_attention_for_cpu
        and (mask := kwargs.get("attn_mask")) is not None
    ):
        aligned = mask.stride(-1) == 1 and all(stride % 8 == 0 for stride in mask.stride()[:-1])
        return 0 if aligned else mask.nbytes
    if func.overloadpacket is _aten.copy_ and args[0].device != args[1].device:
        return 0 if args[0].is_contiguous() and args[0].dtype == args[1].dtype else args[0].nbytes
    return 0


class MemoryTrace(TorchDispatchMode):
    """This counts live and peak bytes of meta storages. It refuses operations that mix devices, as CUDA would."""

    def __init__(self) -> None:
        super().__init__()
        self._alive: dict[int, weakref.ref] = {}
        self.live = self.peak = 0

    def track(self, tensor: Tensor) -> None:
        storage = tensor.untyped_storage()
        key, size = storage._cdata, storage.nbytes()
        if not tensor.is_meta or key in self._alive:
            return

        def release(_: weakref.ref) -> None:
            self.live -= size
            del self._alive[key]

        self._alive[key] = weakref.ref(storage, release)
        self.live += size
        self.peak = max(self.peak, self.live)

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        kwargs = kwargs or {}
        if func.is_view:
            return func(*args, **kwargs)
        devices = {tensor.device for tensor in tensors_in([args, kwargs]) if tensor.dim()}
        if len(devices) > 1 and func.overloadpacket is not _aten.copy_:
            raise RuntimeError(f"{func} got tensors on {sorted(map(str, devices))}")
        result = func(*args, **kwargs)
        for tensor in tensors_in(result):
            self.track(tensor)
        if META in devices:
            self.peak = max(self.peak, self.live + unseen_copies(func, args, kwargs))
        return result


@lru_cache(8)
def meta_weights(layout: Layout, dtype: torch.dtype) -> Parameters:
    return WeightSource(layout.name, layout, None).load(META, dtype)


def _placeholder_templates(shape: Shape) -> TemplateFeatures:
    def per_residue(*size: int, dtype: torch.dtype = torch.float32) -> Tensor:
        return torch.zeros(shape.residues, *size, dtype=dtype)

    flags = per_residue(dtype=torch.bool)
    template = TemplateGeometry(
        1, per_residue(dtype=torch.long), per_residue(3), flags, per_residue(3, 3), per_residue(3), flags
    )
    rows = torch.zeros(shape.template_rows, shape.residues, 34 if shape.multimer else 57)
    return TemplateFeatures((template,) * shape.template_runs, rows, flags.repeat(shape.template_rows, 1))


def meta_network(
    plan: MemoryPlan, rank: int = 0, abridged: bool = True, kernels: Kernels | None = None
) -> tuple[Network, MsaSample]:
    """Return one rank's network for a plan, and a sample to run it on.

    Abridged, it runs one block of each stack and the first two chunks in each loop.
    """
    shape = plan.shape
    ctx = make_context(shape, plan.execution(), Group(META, rank, plan.hardware.ranks), abridged=abridged)
    ctx = replace(ctx, kernels=kernels or ctx.kernels)
    model_type = next(
        name for name, facts in load_yaml("models.yaml")["types"].items() if facts["multimer"] == shape.multimer
    )
    ids = np.zeros(shape.residues, np.int32)
    residues = Residues(ids, ids, np.arange(shape.residues) * shape.chains // shape.residues, ids, ids)
    config = model_config(model_type, 1, use_dropout=shape.dropout)
    weights = meta_weights(plan.layout, plan.precision.dtype)
    network = Network(ctx, weights, config, residues, _placeholder_templates(shape))
    network.start_pass(seed=0, pass_index=0)
    return network, blank_sample(shape.centres, shape.extra_rows, ctx.shards.count)


def trace_memory(plan: MemoryPlan, rank: int = 0, abridged: bool = True) -> MemoryTrace:
    """Trace a pass and all its results. The trace's `peak` compares with the plan's `tensor_bytes`."""
    trace = MemoryTrace()
    for tensor in tensors_in(meta_weights(plan.layout, plan.precision.dtype)):
        trace.track(tensor)
    with trace:
        network, sample = meta_network(plan, rank, abridged)
        for segment in network.segments():
            network.run(segment, sample)
        readout.confidence(network)
        for array in ARRAYS.values():
            readout.export(network, array, lambda first, rows: None)
        readout.interface_scores(network, by_probability=True)
    return trace
