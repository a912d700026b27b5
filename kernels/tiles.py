"""Look up tile sizes by architecture, kernel and variant."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from importlib.resources import files
from pathlib import Path
from typing import Any

import platformdirs
import yaml

Tile = Mapping[str, Any]


@dataclass(frozen=True)
class TileTable:
    """A table names its tiles `kernel/BITS/WIDTH`, for a padded width; `kernel/BITS` serves widths that have none."""

    measured: bool
    entries: Mapping[str, Tile]
    # For the heaviest entries: changes to the tile that are worth timing on the card at hand.
    candidates: Mapping[str, Sequence[Tile]] = field(default_factory=dict)

    @cached_property
    def found(self) -> dict[tuple, Tile]:
        """Return where launches keep the tiles that they have looked up."""
        return {}

    def name_for(self, kernel: str, bits: int, width: int) -> str:
        specific = f"{kernel}/{bits}/{width}"
        return specific if specific in self.entries else f"{kernel}/{bits}"

    def updated(self, entries: Mapping[str, Tile], measured: bool = False) -> "TileTable":
        """Return the table with these entries. An entry that is given here is settled, so its candidates go."""
        candidates = {name: tiles for name, tiles in self.candidates.items() if name not in entries}
        return TileTable(measured, {**self.entries, **entries}, candidates)

    def choices(self, name: str) -> list[Tile]:
        """Return the entry's own tile, then each candidate."""
        return [{**self.entries[name], **changes} for changes in ({}, *self.candidates.get(name, ()))]


def tuned_path(capability: int) -> Path:
    """Return the path at which `foldchunk bench tune` keeps what it measured."""
    return platformdirs.user_config_path("foldchunk") / "tiles" / f"sm_{capability}.yaml"


@cache
def shipped_table(name: str) -> TileTable:
    document = yaml.safe_load(files("foldchunk.configs").joinpath("tiles", f"{name}.yaml").read_text())
    base = shipped_table(document["extends"]) if "extends" in document else TileTable(False, {})
    table = base.updated(document["tiles"], document["measured"])
    return replace(table, candidates={**table.candidates, **document.get("candidates", {})})


@cache
def table_for(capability: int) -> TileTable:
    # Cards without a table of their own get the one that needs the least shared memory.
    table = shipped_table({80: "sm_80", 90: "sm_90"}.get(capability, "sm_86"))
    path = tuned_path(capability)
    if not path.exists():
        return table
    try:
        tuned: Any = yaml.safe_load(path.read_text())
        if tuned["version"] != 1:
            raise ValueError(f"format version {tuned['version']} is not known to this release")
        return table.updated(dict(tuned["tiles"]), measured=True)
    except (yaml.YAMLError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a tile table ({error}); delete it or tune again") from error
