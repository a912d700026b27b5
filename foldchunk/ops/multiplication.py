"""Run triangle multiplication by giving a caller's weights and tensors to the layer that a fold runs."""

import inspect
from collections.abc import Mapping
from itertools import product
from typing import Any

import torch
from torch import Tensor

from foldchunk.base.units import GIB
from foldchunk.kernels import TORCH, TRITON, Linear, Norm
from foldchunk.model.parameters import TriangleMultiplication
from foldchunk.model.triangle import triangle_multiplication_
from foldchunk.ops.arguments import ArgumentError, finite_number, product_dtype, require_tensors, shaped
from foldchunk.ops.hosting import hosted, triton_runs_on, uncompiled, workspace_on
from foldchunk.runtime.chunks import ceil_div, padded
from foldchunk.runtime.context import Context
from foldchunk.runtime.costs import Costs
from foldchunk.runtime.precision import PRECISIONS, Precision
from foldchunk.runtime.shards import Shards
from foldchunk.runtime.sizes import SCHEDULES, Shape

# What a call allocates beside its result: with the mask and the weights, under half a pair tensor.
_WORKING_SHARE = 0.47
_LEAST_WORKING_BYTES = GIB  # A short input is not slowed to save less than this.
_PANEL_SHARE = 0.6  # of that, for right factors; the rest is for a chunk's left factors and sums
_WIDEST_PAIR_BYTES = 512  # A wider pair leaves no room in a program's registers.
FP64 = Precision("fp64", "float64", 8)  # for checks on a CPU
_PRECISIONS = {precision.dtype: precision for precision in (*PRECISIONS.values(), FP64)}
_PROJECTIONS = ("p_in_weight", "g_in_weight", "p_out_weight", "g_out_weight")


def triangle_multiplicative_update(
    x: Tensor,
    direction: str = "outgoing",
    mask: Tensor | None = None,
    norm_in_weight: Tensor | None = None,
    norm_in_bias: Tensor | None = None,
    p_in_weight: Tensor | None = None,
    p_in_bias: Tensor | None = None,
    g_in_weight: Tensor | None = None,
    g_in_bias: Tensor | None = None,
    norm_out_weight: Tensor | None = None,
    norm_out_bias: Tensor | None = None,
    p_out_weight: Tensor | None = None,
    p_out_bias: Tensor | None = None,
    g_out_weight: Tensor | None = None,
    g_out_bias: Tensor | None = None,
    eps: float = 1e-5,
    precision: None = None,
) -> Tensor:
    """Return the update of x, [B, N, N, C], as a new tensor of that shape. B may be several axes, or none.

        n = norm_in(x)
        a, b = the two halves of mask * p_in(n) * sigmoid(g_in(n))
        sums[i, j] = sum over k of a[i, k] * b[j, k] if outgoing, or of a[k, i] * b[k, j] if incoming
        update = p_out(norm_out(sums)) * sigmoid(g_out(n))

    mask is [B, N, N]. The four projections' weights are required: p_in and g_in [2D, C], p_out [C, D] and
    g_out [C, C]. A norm's weight is by default one, and a bias zero.
    """
    return _multiply(locals(), in_place=False)


def triangle_multiplicative_update_(x: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """Add `triangle_multiplicative_update` of the same arguments to x in place, and return x."""
    bound = inspect.signature(triangle_multiplicative_update).bind(x, *args, **kwargs)
    bound.apply_defaults()
    return _multiply(bound.arguments, in_place=True)


@uncompiled
def _multiply(arguments: Mapping[str, Any], in_place: bool) -> Tensor:
    x, direction, mask = arguments["x"], arguments["direction"], arguments["mask"]
    if direction not in ("outgoing", "incoming"):
        raise ArgumentError(f"direction must be 'outgoing' or 'incoming'; got {direction!r}.")
    if arguments["precision"] is not None:
        raise ArgumentError(
            "precision is not supported. Leave it as None: products follow the dtype of x, or autocast."
        )
    if (eps := finite_number("eps", arguments["eps"])) < 0:
        raise ArgumentError(f"eps must be at least 0; got {eps}.")
    parameters = {name: value for name, value in arguments.items() if name.endswith(("_weight", "_bias"))}
    require_tensors({"x": x, **{name: parameters[name] for name in _PROJECTIONS}}, {**parameters, "mask": mask})
    dtype = product_dtype("x", x)
    if x.dim() < 3 or x.shape[-3] != x.shape[-2]:
        raise ArgumentError(f"x must have the shape [B, N, N, C]; got {list(x.shape)}.")
    if mask is not None:
        mask = shaped("mask", mask, "[B, N, N]", x.shape[:-1], x.dim() - 3)
    if in_place and _overlaps_itself(x):
        raise ArgumentError("x cannot be updated in place, because its elements share memory. Pass x.clone().")

    with hosted(x):
        weights = _layer(parameters, x.shape[-1], dtype, direction == "incoming")
        result = x if in_place else x.new_empty(x.shape, dtype=dtype)
        if not x.numel():
            return result
        ctx = _context(x, len(weights.left.bias), dtype, in_place)

        def member(tensor: Tensor | None, index: tuple[int, ...]) -> Any:
            return None if tensor is None else tensor[index].transpose(0, 1 if direction == "incoming" else 0)

        for index in product(*map(range, x.shape[:-3])):
            out = member(None if in_place else result, index)
            triangle_multiplication_(ctx, member(x, index), weights, mask=member(mask, index), eps=eps, out=out)
    if in_place:
        torch.autograd.graph.increment_version(x)  # Autograd does not see what a Triton kernel writes.
    return result


def _overlaps_itself(x: Tensor) -> bool:
    reach = 0
    for stride, size in sorted(zip(x.stride(), x.shape, strict=True)):
        if size > 1 and stride <= reach:
            return x.numel() > 0
        reach += stride * (size - 1)
    return False


def _layer(parameters: Mapping[str, Any], channels: int, dtype: torch.dtype, incoming: bool) -> TriangleMultiplication:
    """Build the layer's weights from the caller's. The norms are folded in before anything is rounded to `dtype`."""
    factors = parameters["p_in_weight"]
    if factors.dim() != 2 or len(factors) < 2 or len(factors) % 2:
        raise ArgumentError(f"p_in_weight must have the shape [2D, C]; got {list(factors.shape)}.")
    sizes = {"C": channels, "D": len(factors) // 2, "2D": len(factors)}
    wide = torch.promote_types(dtype, torch.float32)

    def read(name: str, *axes: str, default: float = 0.0) -> Tensor:
        shape, given = [sizes[axis] for axis in axes], parameters[name]
        if given is None:
            return factors.new_full(shape, default, dtype=wide)
        if not given.is_floating_point():
            raise ArgumentError(f"{name} must have a floating-point dtype; got {given.dtype}.")
        return shaped(name, given, f"[{', '.join(axes)}]", shape).to(wide)

    def linears(name: str, outputs: str, inputs: str, norm: Norm) -> list[Linear]:
        folded = Linear(read(f"{name}_weight", outputs, inputs).T, read(f"{name}_bias", outputs)).after(norm)
        parts = [part.chunk(2 if outputs == "2D" else 1, -1) for part in folded]
        return [
            Linear(*(part.new_empty(part.shape, dtype=dtype).copy_(part) for part in layer))
            for layer in zip(*parts, strict=True)
        ]

    norm_in = Norm(read("norm_in_weight", "C", default=1.0), read("norm_in_bias", "C"))
    norm_out = Norm(read("norm_out_weight", "D", default=1.0), read("norm_out_bias", "D"))
    sides = list(zip(linears("p_in", "2D", "C", norm_in), linears("g_in", "2D", "C", norm_in), strict=True))
    # Incoming edges are the outgoing ones of the transposed tensors, where the two factors change places.
    left, right = reversed(sides) if incoming else sides
    (gate,), (output,) = linears("g_out", "C", "C", norm_in), linears("p_out", "C", "D", norm_out)
    return TriangleMultiplication(*left, *right, gate, output)


def _context(x: Tensor, hidden: int, dtype: torch.dtype, in_place: bool) -> Context:
    """Return a context of one rank, for this layer alone.

    Right factors that do not fit whole go in panels or, for an update in place, in shells.
    """
    length, channels = x.shape[-2:]
    widths = range(16, _WIDEST_PAIR_BYTES // dtype.itemsize + 1, 16)
    fused = triton_runs_on(x) and x.stride(-1) == 1 and channels in widths and hidden in widths
    row_bytes = padded(length) * hidden * dtype.itemsize
    allowed = max(_LEAST_WORKING_BYTES, int(_WORKING_SHARE * length * row_bytes))
    panels = ceil_div(length * row_bytes, int(_PANEL_SHARE * allowed))
    schedule = SCHEDULES["shells" if in_place and panels > 1 else "whole"]
    shape = Shape(length, chains=1, centres=0, extra_rows=0, template_rows=0, template_runs=0, multimer=False)
    costs = Costs(shape, schedule, 1, dtype.itemsize, fused, gpu=not x.is_cpu)
    if schedule.shells:
        scratch_bytes = costs.pending_capacity(hidden) * dtype.itemsize
    else:
        scratch_bytes = padded(ceil_div(length, panels)) * row_bytes
    workspace = workspace_on(x.device, allowed - scratch_bytes)
    scratch = x.new_empty(scratch_bytes, dtype=torch.uint8)
    shards = Shards(workspace.group, length)
    return Context(TRITON if fused else TORCH, _PRECISIONS[dtype], shards, costs, workspace, scratch)
