"""Repair Triton's CPU interpreter, only under TRITON_INTERPRET=1.

It stores bf16 as integers and computes on the bits, and truncates where a GPU rounds. In Triton 3.6 it also
fails on a loop with a run-time bound under NumPy 2.4. And it patches the whole language anew for each call of a
device function, which takes most of its time. An autotuner cannot time anything without a GPU, so it takes its
first configuration.
"""

import operator
from functools import cache
from typing import Any

import numpy as np
import torch


@cache
def repair_interpreter() -> None:
    import triton.language as tl
    from triton.runtime import Autotuner, interpreter

    builder: Any = interpreter.InterpreterBuilder
    cast, dot, patch_tensor = builder.cast_impl, builder.create_dot, interpreter._patch_lang_tensor

    def widened(handle: Any) -> Any:
        if handle.dtype.scalar != tl.bfloat16:
            return handle
        return interpreter.TensorHandle((handle.data.astype(np.uint32) << 16).view(np.float32), tl.float32)

    def rounded(values: Any) -> Any:
        bits = torch.from_numpy(np.array(values, dtype=np.float32)).bfloat16().view(torch.uint16)
        return interpreter.TensorHandle(bits.numpy(), tl.bfloat16)

    def repaired_cast(self: Any, source: Any, target: Any) -> Any:
        return rounded(widened(source).data) if target.scalar == tl.bfloat16 else cast(self, widened(source), target)

    def in_fp32(operation: Any) -> Any:
        """Wrap an operation to compute bf16 in fp32 and round it back. A comparison's result is bool, and stays so."""

        def repaired(self: Any, *args: Any) -> Any:
            wide = [widened(arg) if isinstance(arg, interpreter.TensorHandle) else arg for arg in args]
            result = operation(self, *wide)
            return result if all(map(operator.is_, wide, args)) or result.data.dtype == bool else rounded(result.data)

        return repaired

    def accumulated_in_fp32(operation: Any) -> Any:
        def repaired(self: Any, values: Any) -> Any:
            if values.dtype != tl.bfloat16:
                return operation(self, values)
            result = operation(self, values.to(tl.float32))
            return [each.to(tl.bfloat16) for each in result] if isinstance(result, list) else result.to(tl.bfloat16)

        return repaired

    def repaired_patch(tensor: Any, scope: Any) -> None:
        patch_tensor(tensor, scope)
        scope.set_attr(tensor, "__index__", lambda self: int(self.handle.data.item()))

    patch_language, run_grid = interpreter._patch_lang, interpreter.GridExecutor.__call__
    patched_modules: set[str] = set()

    def patch_once(function: Any) -> Any:
        """Patch the language once for each module. A kernel comes first, and only that caller reads the result."""
        if function.__module__ in patched_modules:
            return None
        patched_modules.add(function.__module__)
        return patch_language(function)

    def run_afresh(self: Any, *args: Any, **kwargs: Any) -> Any:
        patched_modules.clear()
        return run_grid(self, *args, **kwargs)

    interpreter._patch_lang, interpreter.GridExecutor.__call__ = patch_once, run_afresh
    builder.cast_impl = repaired_cast
    builder.create_dot = lambda self, a, b, *rest: dot(self, widened(a), widened(b), *rest)
    for name in "unary_op", "binary_op", "ternary_op", "create_fma":
        setattr(builder, name, in_fp32(getattr(builder, name)))
    for owner, name in (interpreter.ReduceOps, "sum"), (interpreter.ScanOps, "cumsum"):
        setattr(owner, name, accumulated_in_fp32(getattr(owner, name)))
    Autotuner._bench = lambda self, *args, **keywords: [0.0]  # type: ignore[method-assign]
    builder.get_bf16 = lambda self, value: rounded([value])
    interpreter._patch_lang_tensor = repaired_patch
