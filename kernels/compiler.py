"""Compile a launch for a GPU that need not be present, and read what the compiler made of it."""

import re
import subprocess
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

from .language import triton
from .launch import Launch
from .linear import round_up

# The most that one thread block may ask for, from NVIDIA's CUDA programming guide.
SHARED_MEMORY_LIMITS = {80: 166_912, 86: 101_376, 87: 166_912, 89: 101_376, 90: 232_448, 100: 232_448, 120: 101_376}
_RESERVED_SHARED_BYTES = 1024  # for each block, beyond what it asks for
_REGISTERS_A_LANE, _SCHEDULERS = 512, 4  # A scheduler's 32 lanes have so many each, given out in eights.
# An address, a predicate, the opcode with its modifiers, and the rest.
_INSTRUCTION = re.compile(r"/\*([0-9a-f]{4,})\*/\s+(?:@\S+\s+)?([\w.]+)([^;]*);")


@dataclass(frozen=True)
class Compiled:
    kernel: str
    registers: int
    spill_bytes: int
    shared_bytes: int
    warps: int  # in each program
    resident_programs: int  # as many as one multiprocessor has the registers and the shared memory for
    tensor_cores: bool
    assembly: str
    cubin: Path  # in Triton's cache
    loop: Counter[str]  # how often each opcode stands in the main loop; empty if there is no loop
    outside: Counter[str]  # the same for the code in no loop

    @property
    def loop_instructions(self) -> int:
        return self.loop.total()


@contextmanager
def intercepting(observer: Callable[[Launch], None]) -> Iterator[None]:
    """Report each `kernel[grid](...)` of other people's code, and run none. Its programs and steps are given as 0."""

    def report(kernel: Any, *args: Any, grid: Any, warmup: bool, **constants: Any) -> None:
        observer(Launch(kernel, 0, args, constants, None, 0))

    def report_each_config(tuner: Any, *args: Any, **keywords: Any) -> None:
        tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
        for config in tuner.prune_configs(keywords):
            tuner.fn.run(*args, **keywords, **config.all_kwargs())

    runtime = triton.runtime
    with patch.object(runtime.JITFunction, "run", report), patch.object(runtime.Autotuner, "run", report_each_config):
        yield


def specialize(launch: Launch, capability: int) -> tuple[Any, Any]:
    """Return Triton's source and options for a launch, with the hints that its JIT would infer from the arguments."""
    from triton.backends.compiler import GPUTarget
    from triton.compiler import ASTSource, make_backend
    from triton.runtime.jit import create_function_from_signature

    kernel, backend = launch.kernel, make_backend(GPUTarget("cuda", capability, 32))
    bind = create_function_from_signature(kernel.signature, kernel.params, backend)
    bound, specialization, options = bind(*launch.args, **launch.constants)
    options, signature, constants, hints = kernel._pack_args(backend, launch.constants, bound, specialization, options)
    return ASTSource(kernel, signature, constants, hints), options


def variant_key(launch: Launch, capability: int) -> str:
    """Return a key that is the same for launches that share one compiled kernel."""
    source, options = specialize(launch, capability)
    return f"{source.hash()}-{options.hash()}"


def compile_launch(launch: Launch, capability: int) -> Compiled:
    from triton.backends.compiler import GPUTarget

    source, options = specialize(launch, capability)
    compiled = triton.compile(source, target=GPUTarget("cuda", capability, 32), options=vars(options))
    cubin = Path(compiled.metadata_group[f"{compiled.name}.cubin"]).absolute()
    dump = [triton.knobs.nvidia.cuobjdump.path, "-res-usage", "-sass", str(cubin)]
    assembly = subprocess.run(dump, capture_output=True, text=True, check=True).stdout
    usage = dict(re.findall(r"\b(REG|STACK):(\d+)", assembly))
    loop, outside = count_opcodes(assembly)
    registers, shared, warps = int(usage["REG"]), compiled.metadata.shared, compiled.metadata.num_warps
    return Compiled(
        kernel=launch.kernel.__name__,
        registers=registers,
        spill_bytes=int(usage["STACK"]),  # These kernels use the stack for nothing else.
        shared_bytes=shared,
        warps=warps,
        resident_programs=resident_programs(registers, shared, warps, capability),
        tensor_cores=re.search(r"\bHG?MMA\b", assembly) is not None,
        assembly=assembly,
        cubin=cubin,
        loop=loop,
        outside=outside,
    )


def resident_programs(registers: int, shared_bytes: int, warps: int, capability: int) -> int:
    """Return how many programs fit on a multiprocessor. The limit on its warps is left out, as it is 48 or more."""
    limit = SHARED_MEMORY_LIMITS.get(capability, min(SHARED_MEMORY_LIMITS.values()))
    by_memory = (limit + _RESERVED_SHARED_BYTES) // (shared_bytes + _RESERVED_SHARED_BYTES)
    return min(by_memory, _REGISTERS_A_LANE // round_up(registers, 8) * _SCHEDULERS // warps)


def count_opcodes(assembly: str) -> tuple[Counter[str], Counter[str]]:
    """Count the opcodes of the main loop (the innermost with the most tensor-core products), and those in no loop."""
    code = [(int(address, 16), opcode, operands) for address, opcode, operands in _INSTRUCTION.findall(assembly)]
    branches = [(re.search(r"0x([0-9a-f]+)", operands), end) for end, opcode, operands in code if opcode[:3] == "BRA"]
    spans = [(int(target[1], 16), end) for target, end in branches if target and int(target[1], 16) < end]
    loops = [
        Counter(opcode for address, opcode, _ in code if start <= address <= end)
        for start, end in spans
        if sum(start <= first and last <= end for first, last in spans) == 1
    ]
    outside = Counter(opcode for address, opcode, _ in code if not any(start <= address <= end for start, end in spans))
    return max(loops, key=lambda loop: sum("MMA" in opcode for opcode in loop.elements()), default=Counter()), outside
