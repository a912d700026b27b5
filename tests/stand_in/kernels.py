"""Triton's own JIT binds and specializes each launch, but nothing runs. The kernel's twin then supplies the values.

Under TRITON_INTERPRET=1 the real kernels run, in Triton's interpreter and with its large tiles.
"""

from functools import partial
from types import SimpleNamespace
from unittest.mock import patch

import triton
import triton.testing
from triton.backends.compiler import GPUTarget
from triton.runtime.interpreter import InterpretedFunction

from foldchunk.kernels import TORCH, TRITON, launch
from foldchunk.kernels.language import interpreting
from foldchunk.kernels.tiles import shipped_table
from tests.stand_in.tensors import tensors_in, unwrapped


def _checked_launch(machine, run, runs_for_real):
    def checked(kernel, *args, grid, warmup, **constants):
        card = machine.use()
        for pointer in tensors_in([args, list(constants.values())]):
            if getattr(pointer, "card", None) != card:
                raise ValueError(f"Pointer argument on {pointer.device} cannot be accessed from Triton on cuda:{card}")
        return run(kernel, *unwrapped(args), grid=grid, warmup=not runs_for_real, **constants)

    return checked


def _with_values_of_twin(machine, kernel, twin, *args, **options):
    result = kernel(*args, **options)
    if args[0].is_cuda:
        values = twin(*unwrapped(args), **{name: unwrapped(value) for name, value in options.items()})
        for target, source in zip(tensors_in(unwrapped(result)), tensors_in(values), strict=True):
            target.copy_(source)
        if args[0].shape[1] == machine.cards.faulty_length:
            machine.fault()
    return result


def _time_nothing(work, return_mode="mean", **_):
    return [1.0] if return_mode == "all" else 1.0


def install(machine, patches):
    target = GPUTarget("cuda", machine.cards.capability, 32)
    driver = SimpleNamespace(
        # The JIT keeps a cache for each device, so this name keeps ours apart from a real card's and an earlier test's.
        get_current_device=lambda: (machine, machine.current),
        get_current_stream=lambda device: 0,
        get_current_target=lambda: target,
    )
    patches.enter_context(patch.object(triton.runtime.driver, "_active", driver))
    patches.enter_context(patch.object(triton.testing, "do_bench", _time_nothing))
    if interpreting():
        run = _checked_launch(machine, InterpretedFunction.run, runs_for_real=True)
        patches.enter_context(patch.object(InterpretedFunction, "run", run))
        patches.enter_context(patch.object(launch, "current_table", lambda operand: shipped_table("interpreter")))
        return
    run = _checked_launch(machine, triton.JITFunction.run, runs_for_real=False)
    patches.enter_context(patch.object(triton.JITFunction, "run", run))
    if not machine.cards.compiles:
        for module in triton, triton.compiler:
            patches.enter_context(patch.object(module, "compile", lambda *_, **__: object()))
    kernels = {
        name: partial(_with_values_of_twin, machine, kernel, getattr(TORCH, name))
        for name, kernel in vars(TRITON).items()
    }
    patches.enter_context(patch.dict(vars(TRITON), kernels))
