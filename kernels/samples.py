"""Make seeded arguments for each kernel, laid out as the model lays them out.

They serve the first-use check, the tests and the benchmarks. A sample covers `rows` rows of a pair tensor
or MSA whose rows have `length` positions.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from . import TORCH, TRITON, Kernels
from .launch import using_tiles
from .linear import EPSILON, Linear, Norm, round_up
from .tiles import TileTable

Case = tuple[str, torch.dtype]  # a sample's name, and its type


@dataclass(frozen=True)
class Sample:
    kernel: str  # a field of Kernels
    args: tuple[Any, ...]
    flops: int
    written: int | None = None  # the argument that receives the result, if it is not returned

    def run(self, function: Callable[..., Any]) -> Tensor:
        """Call `function` on a copy of whatever it overwrites, and return the result."""
        args = list(self.args)
        if self.written is not None:
            args[self.written] = args[self.written].clone()
        result = function(*args)
        if self.written is not None:
            return args[self.written]
        return torch.cat(result, -1) if isinstance(result, tuple) else result

    def function(self, kernels: Kernels) -> Callable[..., Any]:
        return getattr(kernels, self.kernel)

    def mapped(self, convert: Callable[[Tensor], Tensor]) -> "Sample":
        def visit(arg: Any) -> Any:
            if isinstance(arg, Linear | Norm):
                return type(arg)(*map(convert, arg))
            return convert(arg) if isinstance(arg, Tensor) else arg

        return Sample(self.kernel, tuple(map(visit, self.args)), self.flops, self.written)

    def exact(self) -> Tensor:
        """Return the twin's result in fp64, on the CPU."""
        wide = self.mapped(lambda x: x.cpu().double() if x.is_floating_point() else x.cpu())
        return wide.run(wide.function(TORCH))


def relative_error(result: Tensor, exact: Tensor) -> float:
    """Return the largest error, as a share of the largest exact value, or NaN where the result holds one."""
    return float((result.cpu().double() - exact).abs().max() / exact.abs().max())


def tolerance(dtype: torch.dtype) -> float:
    """Return the error of a few roundings of the result. Anything structurally wrong is orders of magnitude above."""
    return 1e-5 if dtype == torch.float32 else 3 * torch.finfo(dtype).eps


class _Draw:
    def __init__(self, rows: int, length: int, dtype: torch.dtype, device: torch.device) -> None:
        self.rows, self.length, self.dtype, self.device = rows, length, dtype, device
        self.generator = None if device.type == "meta" else torch.Generator(device).manual_seed(0)

    def normal(self, *shape: int, std: float = 1.0, dtype: torch.dtype | None = None) -> Tensor:
        empty = torch.empty(shape, dtype=dtype or self.dtype, device=self.device)
        return empty.normal_(0, std, generator=self.generator)

    def linear(self, inputs: int, outputs: int, dtype: torch.dtype | None = None) -> Linear:
        return Linear(self.normal(inputs, outputs, std=inputs**-0.5, dtype=dtype), self.normal(outputs, dtype=dtype))

    def activations(self, channels: int) -> Tensor:
        return self.normal(self.rows, self.length, channels)

    def channel_first(self, channels: int) -> Tensor:
        return self.normal(channels, self.rows, round_up(self.length, 16)).permute(1, 2, 0)

    def flops(self, per_position: int) -> int:
        return self.rows * self.length * per_position


def _layer_norm(draw: _Draw, channels: int, dtype: torch.dtype | None = None) -> Sample:
    norm = Norm(*(draw.normal(channels, dtype=torch.float32) for _ in range(2)))
    return Sample(
        "layer_norm", (draw.normal(draw.rows, draw.length, channels, dtype=dtype), norm), draw.flops(8 * channels)
    )


def _project(draw: _Draw, channels: int, width: int, channel_first: bool = False, gated: bool = False) -> Sample:
    out = draw.channel_first(width) if channel_first else draw.activations(width)
    gate = (draw.linear(channels, width), 0.5) if gated else ()
    args = draw.activations(channels), draw.linear(channels, width), out, *gate
    return Sample("project", args, draw.flops(2 * channels * width * (2 if gated else 1)), written=2)


def _project_heads(draw: _Draw, channels: int, dim: int) -> Sample:
    args = draw.activations(channels), draw.linear(channels, 3 * channels), dim
    return Sample("project_heads", args, draw.flops(6 * channels**2))


def _attention(
    draw: _Draw, heads: int, dim: int, biased: bool = True, masked: bool = False, head_major: bool = True
) -> Sample:
    if head_major:
        query, key, value = draw.normal(draw.rows, 3 * heads, draw.length, dim).transpose(1, 2).chunk(3, 2)
    else:
        query, key, value = draw.activations(3 * heads * dim).unflatten(2, (3, heads, dim)).unbind(2)
    query.mul_(dim**-0.5)
    bias = draw.normal(heads, draw.length, round_up(draw.length, 64)) if biased else None
    mask = None
    if masked:
        mask = draw.normal(draw.rows, draw.length) > -0.5
        mask[0] = False
    return Sample("attention", (query, key, value, bias, mask), draw.flops(4 * heads * dim * draw.length))


def _global_attention(draw: _Draw) -> Sample:
    _, key, value = (part[:, :, None] for part in draw.activations(80).split([64, 8, 8], -1))
    return Sample("attention", (draw.normal(draw.rows, 8, 1, 8, std=8**-0.5), key, value, None, None), draw.flops(256))


def _feed_forward(draw: _Draw, channels: int, hidden: int, gated: bool = False) -> Sample:
    layers = draw.linear(channels, hidden), draw.linear(hidden, channels)
    args = draw.activations(channels), *layers, draw.activations(hidden) if gated else None
    return Sample("feed_forward_", args, draw.flops(4 * channels * hidden), written=0)


def _triangle_output(draw: _Draw, channels: int) -> Sample:
    layers = draw.linear(channels, channels), draw.linear(channels, channels)
    args = draw.activations(channels), draw.channel_first(channels), *layers, EPSILON
    return Sample("triangle_output_", args, draw.flops(4 * channels**2), written=0)


def _outer_product(draw: _Draw, depth: int) -> Sample:
    left, right = (draw.normal(rows, 32, depth).mT for rows in (draw.rows, draw.length))
    count = draw.normal(draw.rows, draw.length, dtype=torch.float32).abs_().add_(depth**0.5)
    args = draw.activations(128), left, right, draw.linear(1024, 128), count, 2.0
    return Sample("outer_product_", args, draw.flops(2 * 1024 * (depth + 128)), written=0)


def _point_attention(draw: _Draw) -> Sample:
    ours, theirs = (
        draw.normal(count, 12, 96, dtype=torch.float32).split([16, 16, 40, 12, 12], -1)
        for count in (draw.rows, draw.length)
    )
    point_weight = draw.normal(12, std=0.1, dtype=torch.float32).abs_()
    vectors = ours[0].mul_(0.25), theirs[1], theirs[2], ours[3], theirs[4]
    args = *vectors, point_weight, draw.activations(128), draw.linear(128, 12, torch.float32)
    return Sample("point_attention", args, draw.flops(2 * 12 * (16 + 18 + 40 + 2 * 128)))


SAMPLES: dict[str, Callable[[_Draw], Sample]] = {
    "layer_norm": lambda draw: _layer_norm(draw, 128),
    "template_layer_norm": lambda draw: _layer_norm(draw, 64),
    "first_row_layer_norm": lambda draw: _layer_norm(draw, 256, torch.float32),
    "single_layer_norm": lambda draw: _layer_norm(draw, 384, torch.float32),
    "pair_qkv": lambda draw: _project(draw, 128, 384),
    "pair_bias": lambda draw: _project(draw, 128, 4, channel_first=True),
    "template_bias": lambda draw: _project(draw, 64, 4, channel_first=True),
    "msa_bias": lambda draw: _project(draw, 128, 8, channel_first=True),
    "msa_outer_factor": lambda draw: _project(draw, 256, 32, channel_first=True),
    "extra_outer_factor": lambda draw: _project(draw, 64, 32, channel_first=True),
    "template_input": lambda draw: _project(draw, 128, 64),
    "msa_query": lambda draw: _project(draw, 256, 256),
    "msa_key_value": lambda draw: _project(draw, 256, 512),
    "extra_query": lambda draw: _project(draw, 64, 64),
    "extra_key_value": lambda draw: _project(draw, 64, 128),
    "extra_global_qkv": lambda draw: _project(draw, 64, 80),
    "template_qkv": lambda draw: _project(draw, 64, 192),
    "msa_qkv": lambda draw: _project(draw, 256, 768),
    "pair_heads": lambda draw: _project_heads(draw, 128, 32),
    "template_heads": lambda draw: _project_heads(draw, 64, 16),
    "msa_heads": lambda draw: _project_heads(draw, 256, 32),
    "extra_heads": lambda draw: _project_heads(draw, 64, 8),
    "triangle_projection": lambda draw: _project(draw, 128, 128, channel_first=True, gated=True),
    "template_projection": lambda draw: _project(draw, 64, 64, channel_first=True, gated=True),
    "triangle_attention": lambda draw: _attention(draw, 4, 32),
    "template_attention": lambda draw: _attention(draw, 4, 16),
    "msa_row_attention": lambda draw: _attention(draw, 8, 32),
    "masked_row_attention": lambda draw: _attention(draw, 8, 32, masked=True),
    "extra_row_attention": lambda draw: _attention(draw, 8, 8),
    "msa_gathered_attention": lambda draw: _attention(draw, 8, 32, head_major=False),
    "masked_gathered_attention": lambda draw: _attention(draw, 8, 32, masked=True, head_major=False),
    "extra_gathered_attention": lambda draw: _attention(draw, 8, 8, head_major=False),
    "msa_column_attention": lambda draw: _attention(draw, 8, 32, biased=False),
    "masked_column_attention": lambda draw: _attention(draw, 8, 32, biased=False, masked=True),
    "extra_global_attention": _global_attention,
    "pair_attention_output": lambda draw: _feed_forward(draw, 128, 128, gated=True),
    "msa_attention_output": lambda draw: _feed_forward(draw, 256, 256, gated=True),
    "template_attention_output": lambda draw: _feed_forward(draw, 64, 64, gated=True),
    "pair_transition": lambda draw: _feed_forward(draw, 128, 512),
    "msa_transition": lambda draw: _feed_forward(draw, 256, 1024),
    "extra_transition": lambda draw: _feed_forward(draw, 64, 256),
    "template_transition": lambda draw: _feed_forward(draw, 64, 128),
    "triangle_output": lambda draw: _triangle_output(draw, 128),
    "template_triangle_output": lambda draw: _triangle_output(draw, 64),
    "outer_product": lambda draw: _outer_product(draw, 512),
    "shallow_outer_product": lambda draw: _outer_product(draw, 48),
    "point_attention": _point_attention,
}


def _with_dropout(name: str, draw: _Draw) -> Sample:
    sample = SAMPLES[name](draw)
    x = sample.args[0]
    keep = (draw.normal(1, *x.shape[1:]) > -0.7).to(x.dtype).mul_(1.25)
    return replace(sample, args=(*sample.args, keep.expand_as(x)))


# Apart from the rest, since a plug-in need not take a dropout mask.
DROPOUT_SAMPLES: dict[str, Callable[[_Draw], Sample]] = {
    f"{name}_dropout": partial(_with_dropout, name) for name in SAMPLES if name.endswith("_output")
}


def make_sample(name: str, rows: int, length: int, dtype: torch.dtype, device: torch.device) -> Sample:
    return (SAMPLES | DROPOUT_SAMPLES)[name](_Draw(rows, length, dtype, device))


@dataclass(frozen=True)
class _RecordingTable(TileTable):
    asked: list[str] = field(default_factory=list)

    def name_for(self, kernel: str, bits: int, width: int) -> str:
        self.asked.append(super().name_for(kernel, bits, width))
        return self.asked[-1]


def cases_by_entry(table: TileTable, cases: Iterable[Case]) -> dict[str, list[Case]]:
    """Return the cases that read each of the table's entries, found by running each on meta tensors."""
    found: dict[str, list[Case]] = {}
    for name, dtype in cases:
        recording = _RecordingTable(table.measured, table.entries)
        sample = make_sample(name, 1, 16, dtype, torch.device("meta"))
        with using_tiles(recording):
            sample.function(TRITON)(*sample.args)
        for entry in dict.fromkeys(recording.asked):
            found.setdefault(entry, []).append((name, dtype))
    return found
