"""Load an author's own kernels from one Python file, whose functions are named like the fields of Kernels.

It may also have a `triangle_multiplicative_update`, which replaces that whole layer.
"""

import importlib.util
import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from foldchunk.base.errors import InputError
from foldchunk.bench.whole_multiplication import UPDATE, KernelsWithUpdate
from foldchunk.kernels import TORCH, Kernels


@dataclass(frozen=True)
class Plugin:
    name: str
    functions: Mapping[str, Callable[..., Any]]

    @property
    def kernels(self) -> dict[str, Callable[..., Any]]:
        return {name: function for name, function in self.functions.items() if name != UPDATE}

    def backed_by(self, ours: Kernels) -> Kernels:
        """Return the author's kernels, with ours taking the cases that they decline."""
        backed = replace(
            ours, **{name: _with_fallback(first, getattr(ours, name)) for name, first in self.kernels.items()}
        )
        return KernelsWithUpdate(**vars(backed), update=self.functions[UPDATE]) if UPDATE in self.functions else backed


def _with_fallback(first: Callable[..., Any], second: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any, **keywords: Any) -> Any:
        try:
            return first(*args, **keywords)
        except NotImplementedError:
            return second(*args, **keywords)

    return call


def load_plugin(path: Path) -> Plugin:
    spec = importlib.util.spec_from_file_location(f"foldchunk_plugin_{path.stem}", path)
    if not path.is_file() or spec is None or spec.loader is None:
        raise InputError(f"--plugin needs a Python file, and {path} is not one.")
    # Triton and dataclasses look a function's module up by name.
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except Exception as error:  # The author's file may raise anything.
        raise InputError(f"Importing {path} failed ({type(error).__name__}: {error}). --debug shows where.") from error
    names = [*vars(TORCH), UPDATE]
    functions = {name: getattr(module, name) for name in names if callable(getattr(module, name, None))}
    if not functions:
        raise InputError(f"{path} defines no kernel. Name a function one of {', '.join(names)}.")
    plugin = Plugin(f"{path.stem}.py", functions)
    for name, function in plugin.kernels.items():
        _require_whole_signature(path, name, function)
    return plugin


def _require_whole_signature(path: Path, name: str, function: Callable[..., Any]) -> None:
    twin = inspect.signature(getattr(TORCH, name)).parameters
    try:
        inspect.signature(function).bind(*twin)
    except TypeError as error:
        wanted = ", ".join(str(each.replace(annotation=each.empty)) for each in twin.values())
        raise InputError(
            f"{name} in {path} must take all its twin's arguments. Write `def {name}({wanted}):`."
        ) from error
    except ValueError:  # A function from a C++ extension has no signature to read.
        pass
