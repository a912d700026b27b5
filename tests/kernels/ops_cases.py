"""Make seeded calls of foldchunk.ops, and measure them against dense equations in fp64 that share no code with it."""

from contextlib import nullcontext
from functools import partial
from unittest.mock import patch

import torch
import torch.nn.functional as F

from foldchunk import ops
from foldchunk.kernels.launch import observing
from foldchunk.kernels.samples import relative_error
from foldchunk.ops import attention, multiplication
from tests.kernels.measures import far


def _normal(device, dtype):
    generator = torch.Generator().manual_seed(0)
    if device == "meta":
        return lambda *shape, std=1: torch.empty(shape, dtype=dtype, device=device)
    return lambda *shape, std=1: (std * torch.randn(shape, generator=generator)).to(device, dtype)


def attention_arguments(
    dtype=torch.float32, batch=(2,), rows=3, queries=7, keys=11, heads=2, dim=16,
    masked=True, strided=False, bias_dtype=None, device="cpu",
):  # fmt: skip
    """Return seeded arguments. Strided operands lie as a linear layer leaves them, with heads innermost."""
    normal = _normal(device, dtype)
    q, k, v = (normal(*batch, rows, length, heads, dim).transpose(-2, -3) for length in (queries, keys, keys))
    bias = _normal(device, bias_dtype or dtype)(*batch, 1, queries, keys, heads).movedim(-1, -3)
    arguments = {"q": q, "k": k, "v": v, "bias": bias}
    if masked:
        arguments["mask"] = mask = normal(*batch, keys, 1, 1, rows).transpose(-1, -4) > -0.5
        mask[..., 0, :, :, :] = False
    return arguments if strided else {name: x.contiguous() for name, x in arguments.items()}


def update_arguments(
    dtype=torch.float32, batch=(2,), length=7, channels=32, hidden=None, direction="outgoing",
    mask=torch.float32, strided=False, eps=1e-5, device="cpu",
):  # fmt: skip
    normal, hidden = _normal(device, dtype), hidden or channels
    x = normal(*batch, length, length, channels)
    if strided:
        x = normal(*batch, length + 1, length, channels + 16)[..., 1:, :, 16:].transpose(-2, -3)
    arguments = {"x": x, "direction": direction, "eps": eps}
    if mask:
        arguments["mask"] = (normal(*batch, length, length) + 1).clamp(0, 1).to(mask).mT
        arguments["mask"][..., length // 2 + 1 :: length, :] = 0
    shapes = {"p_in": (2 * hidden, channels), "g_in": (2 * hidden, channels), "p_out": (channels, hidden)}
    for name, shape in {**shapes, "g_out": (channels, channels)}.items():
        arguments[f"{name}_weight"] = normal(*shape, std=shape[1] ** -0.5)
        arguments[f"{name}_bias"] = normal(shape[0], std=0.3)
    for name, width in ("norm_in", channels), ("norm_out", hidden):
        arguments[f"{name}_weight"], arguments[f"{name}_bias"] = 1 + normal(width, std=0.3), normal(width, std=0.3)
    return arguments


def exact_attention(q, k, v, bias, mask=None, scale=None):
    logits = q.double() @ k.double().mT * (q.shape[-1] ** -0.5 if scale is None else scale) + bias.double()
    return ((logits if mask is None else logits.where(mask.bool(), -1e9)).softmax(-1) @ v.double()).cpu()


def exact_update(x, direction="outgoing", mask=None, eps=1e-5, **weights):
    def apply(name, value):
        weight, bias = (weights.get(f"{name}_{part}") for part in ("weight", "bias"))
        weight, bias = (None if part is None else part.double() for part in (weight, bias))
        return (
            F.layer_norm(value, value.shape[-1:], weight, bias, eps)
            if "norm" in name
            else F.linear(value, weight, bias)
        )

    x = apply("norm_in", x.double())
    a, b = (apply("p_in", x) * apply("g_in", x).sigmoid() * (1 if mask is None else mask[..., None])).chunk(2, -1)
    sums = torch.einsum("...ikc,...jkc->...ijc" if direction == "outgoing" else "...kic,...kjc->...ijc", a, b)
    return (apply("p_out", apply("norm_out", sums)) * apply("g_out", x).sigmoid()).cpu()


def launches_of(function, arguments):
    launches = []
    with observing(launches.append):
        return function(**arguments), launches


def _error(function, arguments, exact, autocast, written=None):
    """Return the error and the Triton kernels that ran. Also check the result's form, and what must not change."""
    tensors = {name: x for name, x in arguments.items() if isinstance(x, torch.Tensor)}
    before, first = {name: x.clone() for name, x in tensors.items() if name != written}, next(iter(tensors.values()))
    with torch.autocast(first.device.type, autocast) if autocast else nullcontext():
        result, launches = launches_of(function, arguments)
    assert all(torch.equal(tensors[name], x) for name, x in before.items())
    assert result is first if written else result.is_contiguous() and result.dtype == (autocast or first.dtype)
    assert result.shape == exact.shape
    return relative_error(result, exact), {launch.kernel.__name__ for launch in launches}


def attention_error(autocast=None, scale=None, hidden_by_bias=None, by_rows=False, spread=None, **sizes):
    arguments = {**attention_arguments(**sizes), "scale": scale}
    if hidden_by_bias:
        arguments["bias"][..., :-2] = hidden_by_bias
    if spread:
        arguments[spread] = far(arguments[spread], 1)
    with patch.object(attention, "_CPU_CHUNK_BYTES", 0) if by_rows else nullcontext():
        return _error(ops.triangle_attention, arguments, exact_attention(**arguments), autocast)


def update_error(in_place=False, autocast=None, tight=False, spread=None, **sizes):
    """Measure an update. `tight` gives a short input a long one's panels or shells; `spread` passes 2**31 elements."""
    arguments = update_arguments(**sizes)
    if spread:
        arguments[spread] = far(arguments[spread], 2 if spread == "mask" else 1)
    exact = exact_update(**arguments)
    measure = partial(_error, ops.triangle_multiplicative_update, arguments, exact, autocast)
    if in_place:
        exact += arguments["x"].cpu()
        measure = partial(_error, ops.triangle_multiplicative_update_, arguments, exact, autocast, "x")
    with patch.object(multiplication, "_LEAST_WORKING_BYTES", 0) if tight else nullcontext():
        return measure()
