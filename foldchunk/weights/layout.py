"""Recognise a parameter file by its keys and shapes, without reading its values."""

import json
import math
import zipfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from importlib.resources import files
from pathlib import Path

import numpy as np
from numpy.lib.format import read_array_header_1_0, read_array_header_2_0, read_magic

from foldchunk.base.errors import InputError
from foldchunk.base.files import version_of

LAYOUTS = ("multimer_v3", "multimer_v2", "monomer_ptm_templates", "monomer_ptm")
ROOT = "alphafold/alphafold_iteration/"
# Arrays under these scopes have one leading entry for each block.
STACKS = {
    "evoformer_iteration": "evoformer",
    "extra_msa_stack": "extra",
    "template_embedding_iteration": "template",
    "__layer_stack_no_state": "template",
}
# Trained, but no prediction reads them.
_UNUSED_HEADS = ("masked_msa_head", "experimentally_resolved_head")


@cache
def _table(name: str) -> dict[str, list]:
    """Return each key's shape, and the mean and standard deviation of its untrained stand-in."""
    return json.loads(files("foldchunk.configs").joinpath("layouts", f"{name}.json").read_text())


def is_used(key: str) -> bool:
    return not any(head in key for head in _UNUSED_HEADS)


def _stack_of(key: str) -> str | None:
    return next((stack for scope, stack in STACKS.items() if f"/{scope}/" in key), None)


@dataclass(frozen=True, eq=False)
class Layout:
    name: str
    shapes: Mapping[str, tuple[int, ...]]

    @classmethod
    @cache
    def official(cls, name: str, blocks: int | None = None) -> "Layout":
        """Return the published layout, with at most `blocks` in each stack if that is given."""
        shapes = {key: tuple(shape) for key, (shape, _, _) in _table(name).items()}
        if blocks:
            shapes.update({key: (min(blocks, shape[0]), *shape[1:]) for key, shape in shapes.items() if _stack_of(key)})
        return cls(name, shapes)

    @property
    def multimer(self) -> bool:
        return self.name.startswith("multimer")

    def blocks(self, stack: str) -> int:
        return self._blocks.get(stack, 0)

    def device_bytes(self, itemsize: int) -> int:
        """Return the weights' size on a device. The stacks take the trunk's precision, and the rest stays fp32."""
        stacked, others = self._elements
        return int((stacked * itemsize + others * 4) * 1.005)  # Folding a norm into a projection gives it a bias.

    @cached_property
    def _blocks(self) -> dict[str | None, int]:
        return {_stack_of(key): shape[0] for key, shape in self.shapes.items() if shape}

    @cached_property
    def _elements(self) -> tuple[int, int]:
        used = {key: math.prod(shape) for key, shape in self.shapes.items() if is_used(key)}
        stacked = sum(size for key, size in used.items() if _stack_of(key))
        return stacked, sum(used.values()) - stacked

    def untrained(self, key: str, seed: int = 0) -> np.ndarray:
        """Return a seeded random array for `key`. No array is constant, so a misplaced one changes the result."""
        _, mean, deviation = _table(self.name)[key]
        noise = np.random.RandomState(zlib.crc32(f"{seed}:{key}".encode())).standard_normal(self.shapes[key])
        return (mean + deviation * noise).astype(np.float32)


def _read_shapes(path: Path) -> dict[str, tuple[int, ...]]:
    shapes = {}
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            with archive.open(name) as member:
                read_header = read_array_header_1_0 if read_magic(member) == (1, 0) else read_array_header_2_0
                shape, _, dtype = read_header(member)
            if dtype.kind != "f":
                raise ValueError(f"{name} holds {dtype}, not floating-point numbers")
            shapes[name.removesuffix(".npy")] = shape
    return shapes


def read_layout(path: Path) -> Layout:
    return _read_layout(path, version_of(path))


@lru_cache(16)  # Each job of a batch asks again.
def _read_layout(path: Path, _version: object) -> Layout:
    try:
        shapes = _read_shapes(path)
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(
            f"{path} is not a readable parameter file ({error}). Delete it and run `foldchunk weights`."
        ) from error

    name = min(LAYOUTS, key=lambda candidate: len(_table(candidate).keys() ^ shapes.keys()))
    found, expected = Layout(name, shapes), Layout.official(name).shapes
    problems = [f"lacks {key}" for key in expected if key not in shapes]
    problems += [f"has the unknown key {key}" for key in shapes if key not in expected]
    for key in [] if problems else expected:
        stack = _stack_of(key)
        wanted = (found.blocks(stack), *expected[key][1:]) if stack and shapes[key] else expected[key]
        if shapes[key] != wanted:
            problems.append(f"has shape {shapes[key]} for {key}, not {wanted}")
    if problems:
        more = f", and {len(problems) - 1} more differences" if len(problems) > 1 else ""
        raise InputError(
            f"{path} is closest to the {name} layout, but {problems[0]}{more}. "
            "foldchunk reads DeepMind's pTM, multimer v2 and multimer v3 files."
        )
    return found
