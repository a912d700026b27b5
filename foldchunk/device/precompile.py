"""Compile kernels side by side, ahead of Triton's JIT, which would compile them one after another.

The JIT itself says what it would compile, so the keys are its own. Child processes then fill the cache. They are not
threads because Triton parses each kernel, and Python 3.11's parser is not safe across threads.
"""

import hashlib
import json
import logging
import os
import random
import signal
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

import torch

from foldchunk.base.errors import StoppedError
from foldchunk.base.units import GIB
from foldchunk.device.kernel_cache import use_own_kernel_cache
from foldchunk.distributed.processes import Child, run_children
from foldchunk.distributed.signals import handling
from foldchunk.kernels import TRITON
from foldchunk.kernels.language import interpreting, triton
from foldchunk.kernels.samples import make_sample
from foldchunk.runtime.memory import host_free_bytes
from foldchunk.runtime.processors import cpu_cores

log = logging.getLogger(__name__)

# Rows and length of the samples in the first-use check. Other sizes may launch other variants.
CHECKED_SIZE = 3, 150
_CHILD_BYTES = GIB  # an allowance, with room for CUDA's build of PyTorch
_LEAST_EACH = 3  # Starting a child takes about as long as compiling this many variants.


@dataclass(frozen=True)
class _Compilation:
    """This holds the arguments of one `triton.compile`, in a form that can be pickled."""

    module: str
    name: str
    source_key: str
    specialization: tuple[dict, dict, dict]  # the arguments' types, the constants and the hints
    target: Any
    options: dict[str, Any]

    def source(self) -> Any:
        kernel = getattr(import_module(self.module), self.name)
        # In Triton 3.6 this key depends on which kernels the process has used before.
        kernel.hash = self.source_key
        return triton.compiler.ASTSource(kernel, *self.specialization)

    def is_cached(self) -> bool:
        """Return whether the look-up with which `triton.compile` starts would find this kernel."""
        from triton._C.libtriton import get_cache_invalidating_env_vars
        from triton.runtime.cache import get_cache_key, get_cache_manager

        backend = triton.compiler.make_backend(self.target)
        options = backend.parse_options(dict(self.options))
        key = get_cache_key(self.source(), backend, options, get_cache_invalidating_env_vars())
        return bool(get_cache_manager(hashlib.sha256(key.encode()).hexdigest()).get_group(f"{self.name}.json"))


def precompile(device: torch.device, dtype: torch.dtype, names: Iterable[str], sharing: int = 1) -> None:
    """Cache the kernels of the named samples, as one of `sharing` ranks on this host. The JIT does whatever is left."""
    # Our launchers give each rank its share of the cores as its threads.
    most = min(torch.get_num_threads(), cpu_cores(), host_free_bytes() // sharing // _CHILD_BYTES)
    if triton is None or interpreting() or most < 2:
        return
    try:
        use_own_kernel_cache()
        missing = [each for each in _compilations(device, dtype, names) if not each.is_cached()]
        if (count := min(most, len(missing) // _LEAST_EACH)) > 1:
            _compile_in_children(missing, count)
    except StoppedError:
        raise
    except Exception:  # A toolchain can fail with any type. If the JIT does too, it is reported then.
        log.debug("The kernels could not be compiled side by side.", exc_info=True)


def _compilations(device: torch.device, dtype: torch.dtype, names: Iterable[str]) -> list[_Compilation]:
    found: dict[tuple[str, str], _Compilation] = {}

    def note(*, key: str, fn: Any, compile: dict[str, Any], **_: Any) -> bool:
        kernel, target = fn.jit_function, triton.runtime.driver.active.get_current_target()
        # Only the JSON has every option. Their hash tells a list from the tuple that it was.
        options = json.loads(compile["specialization_data"])["options"]
        options = {name: tuple(value) if isinstance(value, list) else value for name, value in options.items()}
        specialization = compile["signature"], compile["constants"], compile["configs"][0]
        found[fn.name, key] = _Compilation(fn.module, fn.name, kernel.cache_key, specialization, target, options)
        return True  # The JIT then neither compiles nor launches.

    knobs = triton.knobs.runtime
    previous, knobs.jit_cache_hook = knobs.jit_cache_hook, note
    try:
        for name in names:
            sample = make_sample(name, *CHECKED_SIZE, dtype, device)
            sample.run(sample.function(TRITON))
    finally:
        knobs.jit_cache_hook = previous
    return list(found.values())


def _compile_in_children(missing: Sequence[_Compilation], count: int) -> None:
    log.info("Compiling %d kernels in %d processes.", len(missing), count)
    # In an order of its own, each rank finds much of its work already done by the others.
    shuffled = random.SystemRandom().sample(missing, len(missing))
    with tempfile.TemporaryDirectory(prefix="foldchunk-", ignore_cleanup_errors=True) as scratch:
        # A child needs no GPU, and one that is ended cannot remove its own files.
        environment = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1", "TMPDIR": scratch}
        children = [Child(partial(_compile, shuffled[first::count]), environment) for first in range(count)]
        endings = run_children(children, give_up=any)
    log.debug("The compiling processes ended with %s.", endings)
    if endings[0].asked_to_stop:
        signal.raise_signal(signal.SIGTERM)  # The caller's own handler has not heard it yet.


def _compile(compilations: Sequence[_Compilation]) -> None:
    with handling(lambda *_: os._exit(1)):
        use_own_kernel_cache()
        for each in compilations:
            triton.compile(each.source(), target=each.target, options=each.options)
