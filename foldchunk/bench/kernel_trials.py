"""Prepare one kernel on a sample of any size. Its error is that of the last rows of the very result that is timed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor

from foldchunk.base.units import counted
from foldchunk.bench.traffic import real_bytes
from foldchunk.bench.trial import GROSS_ERROR, Implementation, Trial, Work
from foldchunk.kernels.samples import SAMPLES, Sample, make_sample, relative_error, tolerance

# For each kernel, the arguments whose first dimension is the rows.
ROW_ARGUMENTS: Mapping[str, tuple[int, ...]] = {
    "layer_norm": (0,),
    "project": (0, 2),
    "attention": (0, 1, 2, 4),
    "feed_forward_": (0, 3),
    "triangle_output_": (0, 1),
    "outer_product_": (0, 1, 4),
    "point_attention": (0, 3, 6),
    "project_heads": (0,),
}
_CHECKED_ROWS = 2


@cache
def kernel_of(name: str) -> str:
    """Return the field of Kernels that a sample is for."""
    return make_sample(name, 1, 1, torch.float32, torch.device("cpu")).kernel


def samples_of(kernel: str) -> list[str]:
    return [name for name in SAMPLES if kernel_of(name) == kernel]


def with_rows(sample: Sample, convert: Callable[[Tensor], Tensor]) -> Sample:
    """Return the sample with `convert` applied to each argument that has rows."""
    chosen = ROW_ARGUMENTS[sample.kernel]
    args = (convert(arg) if index in chosen and arg is not None else arg for index, arg in enumerate(sample.args))
    return replace(sample, args=tuple(args))


def work_on(sample: Sample, function: Callable[..., Any]) -> Work:
    """Bind the function to the sample. Unlike `Sample.run`, this copies nothing, so the strides stay as they are."""

    def result(returned: Any) -> Tensor:
        if sample.written is not None:
            return sample.args[sample.written]
        return torch.cat(returned, -1) if isinstance(returned, tuple) else returned

    return Work(partial(function, *sample.args), sample.args, result)


@dataclass
class KernelTrials:
    """This makes trials of kernels. Samples are seeded, so one fp64 result serves every implementation."""

    device: torch.device
    _exact: dict[tuple, Tensor] = field(default_factory=dict)

    def trial(self, name: str, rows: int, length: int, dtype: torch.dtype, implementation: Implementation) -> Trial:
        sample = make_sample(name, rows, length, dtype, self.device)
        if implementation.attention:
            work, limit = implementation.attention(*sample.args), GROSS_ERROR
        else:
            work, limit = work_on(sample, sample.function(implementation.kernels)), tolerance(dtype)
        if (key := (name, rows, length, dtype)) not in self._exact:
            self._exact[key] = with_rows(sample, lambda x: x[-_CHECKED_ROWS:]).exact()
        flops, least_bytes = sample.flops, real_bytes(sample.args)
        overwritten = sample.kernel == "project"  # Its result is an argument that is not read.
        del sample  # A peer has made its own copies.

        result = work.result(work.run())
        return Trial(
            work,
            size=counted(rows, "row"),
            flops=flops,
            least_bytes=least_bytes + (0 if overwritten else real_bytes(result)),
            error=relative_error(result[-_CHECKED_ROWS:], self._exact[key]),
            error_basis=f"the last {_CHECKED_ROWS} rows at full length",
            error_limit=limit,
        )
