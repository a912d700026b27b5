"""Measure the Triton kernels' errors. On a CPU these run in a process of their own, under Triton's interpreter."""

import mmap
import sys
from contextlib import nullcontext
from dataclasses import replace
from unittest.mock import patch

import torch

from foldchunk.kernels import TORCH, TRITON, attention, language, outer_product
from foldchunk.kernels.launch import using_tiles
from foldchunk.kernels.samples import make_sample, relative_error
from foldchunk.kernels.tiles import shipped_table
from tests.kernels.oracle import exact

FAR_STRIDE = 2**30  # Still a 32-bit argument, but index 2 times it is not.


def error_of(sample, kernels=TRITON, expected=None):
    """Return the error of a run on the sample's own tensors, since a copy would lose their strides."""
    expected = exact(sample) if expected is None else expected
    result = sample.function(kernels)(*sample.args)
    if sample.written is not None:
        result = sample.args[sample.written]
    return relative_error(torch.cat(result, -1) if isinstance(result, tuple) else result, expected)


def with_activations(sample, convert):
    """Return the sample with each tensor of rows and positions passed through `convert`."""
    return replace(
        sample, args=tuple(convert(x) if isinstance(x, torch.Tensor) and x.dim() >= 3 else x for x in sample.args)
    )


def transposed(x):
    """Return the same values with the first two dimensions swapped in memory, as the ending node sees z."""
    return x.transpose(0, 1).contiguous().transpose(0, 1) if x.stride(-1) == 1 else x


def ragged_error(name, dtype, rows, length, strided, device="cpu"):
    sample = make_sample(name, rows, length, dtype, torch.device(device))
    with using_tiles(shipped_table("sm_80")) if device == "cpu" else nullcontext():
        return error_of(with_activations(sample, transposed) if strided else sample)


def error_across_rows(name, dtype, length, device="cpu"):
    """Return the error on rows that tiles run across, and whether all around a result's view was left as it was."""
    sample = make_sample(name, 3, length, dtype, torch.device(device))
    expected, args, index = exact(sample), list(sample.args), sample.written or 0
    inner = args[index]
    order = sorted(range(3), key=inner.stride, reverse=True)
    outer = torch.empty_permuted((5, inner.shape[1] + 32, inner.shape[2]), order, dtype=dtype, device=device).fill_(7)
    args[index] = outer[1:4, 16:-16].copy_(inner)
    with using_tiles(shipped_table("sm_80")) if device == "cpu" else nullcontext():
        error = error_of(replace(sample, args=tuple(args)), expected=expected)
    args[index].fill_(7)
    return error, bool(outer.eq(7).all())


def error_on_activations(name, dtype, activations):
    """Return the errors of the kernel and of its twin, on real activations of the pair tensor or the MSA.

    What a kernel adds in place would vanish beside them, so each position is also taken at a unit deviation.
    """
    x = torch.from_numpy(activations)
    sample, errors = make_sample(name, *x.shape[:2], dtype, torch.device("cpu")), []
    for values in x, x / x.std(-1, keepdim=True):
        for kernels in TRITON, TORCH:
            with using_tiles(shipped_table("sm_80")):
                errors.append(error_of(replace(sample, args=(values.to(dtype), *sample.args[1:])), kernels))
    return max(errors[::2]), max(errors[1::2])


def far(x, axis):
    """Return x with a stride of 2**30 along `axis`, in memory that is reserved but never touched in between."""
    if x.shape[axis] != 3 or x.stride(axis) == 1:
        return x
    strides = list(torch.empty_like(x, device="meta").stride())
    strides[axis] = FAR_STRIDE
    guard = 2**31  # Offsets that wrap round land here, so a faulty kernel is wrong but does not crash.
    size = guard + 2 * FAR_STRIDE + x.numel()
    if x.is_cuda:
        flat = torch.empty(size, dtype=x.dtype, device=x.device)
    else:
        flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | getattr(mmap, "MAP_NORESERVE", 0x4000)
        flat = torch.frombuffer(mmap.mmap(-1, size * x.itemsize, flags=flags), dtype=x.dtype)
    return flat.as_strided(x.shape, strides, guard).copy_(x)


def far_errors(name, argument, axis, narrow=False, device="cpu"):
    """Return the error when one argument reaches past 2**31 elements. `narrow` gives the kernel 32-bit offsets."""
    sample = make_sample(name, 3, 3, torch.float16, torch.device(device))
    args = list(sample.args)
    args[argument] = far(args[argument], axis)
    assert args[argument].stride(axis) == FAR_STRIDE
    modules = [
        module
        for key, module in sys.modules.items()
        if key.startswith("foldchunk.kernels.") and hasattr(module, "wide")
    ]
    patches = [patch.object(module, "wide", lambda index: index.to(language.tl.int32)) for module in modules if narrow]
    for each in patches:
        each.start()
    try:
        return error_of(replace(sample, args=tuple(args)), expected=exact(sample))
    finally:
        patch.stopall()


def with_planted_logits(name, logit, keys, length=101, device="cpu"):
    """Return a sample in which `logit` is added at those keys, for every third query of the last row alone."""
    sample = make_sample(name, 3, length, torch.bfloat16, torch.device(device))
    query, key = sample.args[:2]
    query[..., 0], key[..., 0] = 0, 0
    query[-1, ::3, :, 0], key[-1, keys, :, 0] = 1, logit
    return sample


def planted_error(name, logit, keys):
    """Return the error against the twin, and how many rows of programs took the redo."""
    sample = with_planted_logits(name, logit, keys)
    with (
        using_tiles(shipped_table("sm_80")),
        patch.object(attention, "running_start", wraps=attention.running_start) as redo,
    ):
        return error_of(sample, expected=sample.exact()), redo.call_count


def error_in_parts(name, rows, columns):
    with patch.multiple(outer_product, STORED_PAIRS=rows * columns, STORED_COLUMNS=columns):
        return ragged_error(name, torch.float32, 3, 19, False)


def error_with_tile(name, entry, changes):
    table = shipped_table("sm_80")
    with using_tiles(table.updated({entry: {**table.entries[entry], **changes}})):
        return error_of(make_sample(name, 1, 5, torch.float32, torch.device("cpu")))


def hidden_nan_survives():
    sample = make_sample("pair_transition", 1, 3, torch.float32, torch.device("cpu"))
    sample.args[1].bias[5] = torch.nan
    return bool(sample.run(TRITON.feed_forward_).isnan().all())


def first_use_fault(names):
    from foldchunk.device.setup import kernel_fault

    return kernel_fault(torch.device("cpu"), torch.bfloat16, names=names)


def authors_kernel():
    from tests.kernels.authors_kernel import result_and_expected  # It needs Triton.

    return result_and_expected()
