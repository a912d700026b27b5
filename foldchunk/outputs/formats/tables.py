"""Write CSV text in which a spreadsheet takes none of a user's words for a formula."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from foldchunk.outputs.scoring.interfaces import Interface, Supplied, supplied_pairs
from foldchunk.protein.chain_names import chain_names
from foldchunk.protein.prediction import ModelId

_FORMULA_STARTS = ("=", "+", "-", "@")
_INTERFACE_COLUMNS = (
    *("rank", "model", "seed", "chain_a", "chain_b", "name_a", "name_b", "contacts", "clashes"),
    *("iptm", "ipsae", "pdockq", "pdockq2", "residues_a", "residues_b", "tag"),
)


def as_csv(columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows({column: _cell(value) for column, value in row.items()} for row in rows)
    return text.getvalue()


def holds_table(text: str, wanted: str) -> bool:
    """Return whether `text` has the rows of `wanted`, with any further columns."""
    ours, theirs = (csv.DictReader(io.StringIO(each)) for each in (wanted, text))
    columns = ours.fieldnames or []
    rows = [{column: row.get(column) for column in columns} for row in theirs]
    return set(columns) <= set(theirs.fieldnames or ()) and rows == list(ours)


def _cell(value: Any) -> Any:
    """Return a cell's value on one line. Before a formula put an apostrophe, or a spreadsheet would run it."""
    if not isinstance(value, str):
        return value
    value = " ".join(value.split())
    return f"'{value}" if value.startswith(_FORMULA_STARTS) else value


def interfaces_csv(
    ranked: Sequence[tuple[ModelId, Sequence[Interface]]],
    names: Sequence[str],
    mark: Mapping[str, str],
    supplied: Supplied,
) -> str:
    """Return the text of JOB_interfaces.csv."""
    chains, given = chain_names(len(names)), supplied_pairs(supplied)
    columns = [*_INTERFACE_COLUMNS, *mark]
    if supplied:
        columns.append("supplied")
    rows = (
        {
            **asdict(interface),
            "rank": rank,
            "model": model.number,
            "seed": model.seed,
            "chain_a": chains[interface.chain_a],
            "chain_b": chains[interface.chain_b],
            "name_a": names[interface.chain_a],
            "name_b": names[interface.chain_b],
            "tag": f"rank_{rank:03d}_{model.tag}",
            **mark,
            **({"supplied": given.get(interface.pair, "")} if supplied else {}),
        }
        for rank, (model, interfaces) in enumerate(ranked, 1)
        for interface in interfaces
    )
    return as_csv(columns, rows)
