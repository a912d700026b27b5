"""Measure tiles on the user's card, moving from each entry of the table to a faster neighbour while there is one."""

import logging
import math
import statistics
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch
import yaml

from foldchunk.base.errors import FoldchunkError, InputError
from foldchunk.base.files import write_text
from foldchunk.bench.kernel_trials import KernelTrials
from foldchunk.bench.measuring import repeated_seconds
from foldchunk.bench.trial import Implementation
from foldchunk.device.setup import kernel_fault
from foldchunk.device.tile_choice import LEAST_GAIN
from foldchunk.kernels import TRITON
from foldchunk.kernels.launch import using_tiles
from foldchunk.kernels.samples import Case, cases_by_entry
from foldchunk.kernels.tiles import Tile, table_for, tuned_path
from foldchunk.planning.hardware import Card
from foldchunk.runtime.precision import full_precision_products

log = logging.getLogger(__name__)

# Long enough that the attention bias overflows L2, and ragged like most jobs.
TUNING_LENGTH, TUNING_ROWS = 2056, 255
# A pass spends far less on these samples than on those of the pair tensor, so they are timed on fewer rows.
_MINOR_SAMPLES, _MINOR_SHARE = ("msa_", "extra_", "template_", "single_", "shallow_", "first_", "masked_"), 8
# The values that each parameter of a tile may take. BLOCK stands for every name that starts with it.
_CHOICES = {
    "BLOCK": (16, 32, 64, 128, 256),
    "ROWS": (1, 2, 4),
    "GROUP": (1, 4, 8, 16, 32),
    "ONES": (0, 8, 16),
    "IN_REGISTERS": (0, 1),
    "ELEMENTS": (1024, 2048, 4096, 8192, 16384),
    "num_warps": (2, 4, 8, 16),
    "num_stages": (1, 2, 3, 4, 5),
    "maxnreg": (96, 128, 168, 255),
}


def neighbours(tile: Tile) -> Iterator[Tile]:
    """Yield the tiles one step away. A block also steps together with the warps, which keeps each thread's share."""

    def stepped(direction: int, *parameters: str) -> Iterator[Tile]:
        changes = {}
        for name in parameters:
            choices = _CHOICES.get("BLOCK" if name.startswith("BLOCK") else name, ())
            further = [value for value in choices[::direction] if (value - tile[name]) * direction > 0]
            if not further:
                return
            changes[name] = further[0]
        yield {**tile, **changes}

    for name in tile:
        for direction in 1, -1:
            yield from stepped(direction, name)
            if name in ("BLOCK", "BLOCK_Q") and "num_warps" in tile:
                yield from stepped(direction, name, "num_warps")


def climb(start: Tile, seconds_with: Callable[[Tile], float]) -> tuple[Tile, float, float]:
    """Return the best tile found, its time, and the time of `start`. An unusable tile takes infinite time."""
    best, best_seconds, tried = start, seconds_with(start), [start]
    start_seconds = best_seconds
    while (candidate := next((tile for tile in neighbours(best) if tile not in tried), None)) is not None:
        tried.append(candidate)
        if (seconds := seconds_with(candidate)) < best_seconds * (1 - LEAST_GAIN):
            best, best_seconds = candidate, seconds
    return best, best_seconds, start_seconds


@dataclass(frozen=True)
class Tuned:
    entry: str
    tile: Tile
    seconds: float
    seconds_before: float | None  # None if the tile in the table could not be used


def tune(card: Card, device: torch.device, cases: Sequence[Case], length: int, rows: int) -> list[Tuned]:
    """Tune each entry that the cases read. The table is saved after each, so an interruption loses one."""
    try:
        table = table_for(card.capability)
    except ValueError as error:
        raise InputError(f"{str(error).removesuffix(' or tune again')}, then tune again.") from error
    trials, results = KernelTrials(device), []

    def seconds_with(entry: str, users: list[Case], tile: Tile) -> float:
        total = 0.0
        try:
            with using_tiles(table.updated({entry: tile})):
                for name, dtype in users:
                    count = math.ceil(rows / _MINOR_SHARE) if name.startswith(_MINOR_SAMPLES) else rows
                    trial = trials.trial(name, count, length, dtype, Implementation("candidate", TRITON))
                    if not trial.error <= trial.error_limit:
                        return math.inf
                    total += statistics.median(repeated_seconds(trial.work.run, device, budget=0.1))
        except Exception as error:  # noqa: BLE001  The compiler rejects a tile with an error of any type.
            log.debug("%s: skipping %s (%s)", entry, tile, error)
            return math.inf
        return total

    with torch.no_grad(), full_precision_products():
        for entry, users in cases_by_entry(table, cases).items():
            log.info("Tuning %s.", entry)
            tile, seconds, before = climb(table.entries[entry], partial(seconds_with, entry, users))
            # A fold checks its kernels on a short sample, and gives all of them up if one fails.
            with using_tiles(table.updated({entry: tile})):
                faults = (kernel_fault(device, dtype, TRITON, [name]) for name, dtype in users)
                fault = (
                    next(filter(None, faults), "") if seconds < math.inf else "no candidate compiled and matched fp64"
                )
            if fault:
                log.warning("%s stays as it was: %s.", entry, fault)
                continue
            table = table.updated({entry: tile})
            _save_tile(card, entry, tile)
            results.append(Tuned(entry, dict(tile), seconds, before if before < math.inf else None))
    if not results:
        raise FoldchunkError("No tile could be measured. `foldchunk doctor` checks that Triton can compile here.")
    return results


def _save_tile(card: Card, entry: str, tile: Tile) -> None:
    """Add a tile to those that earlier runs measured on this architecture."""
    path = tuned_path(card.capability)
    earlier = yaml.safe_load(path.read_text())["tiles"] if path.exists() else {}
    document = {"version": 1, "measured": True, "card": card.name, "tiles": {**earlier, entry: dict(tile)}}
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FoldchunkError(f"Cannot create {path.parent}: {error.strerror}. Set XDG_CONFIG_HOME.") from error
    write_text(path, yaml.safe_dump(document, sort_keys=False, default_flow_style=None, width=120))
    table_for.cache_clear()
