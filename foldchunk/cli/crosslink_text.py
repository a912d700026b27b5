"""These are the options for crosslinks, and what the terminal says of them."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

from foldchunk.base.units import counted
from foldchunk.comparing.results import Crosslinks

_MOST_VIOLATED = 5
CrosslinksFile = Annotated[Path | None, typer.Option(metavar="FILE", help="Links from xiVIEW, AlphaLink2 or CombFold.")]
CrosslinkDistance = Annotated[float, typer.Option("--crosslink-distance", metavar="Å", help="The limit, Cα to Cα.")]


def crosslink_lines(found: Crosslinks, labels: Sequence[str]) -> Iterator[str]:
    """Yield each structure's share of satisfied links, and then the longest that the reference violates."""
    if count := len(found.links):
        shares = (f"{own:,} ({own / count:.0%}) in {place}" for own, place in zip(found.satisfied, labels, strict=True))
        yield f"Satisfied, of {counted(count, 'crosslink')}: {', '.join(shares)}."
    if found.not_modelled:
        yield f"Left out: {counted(found.not_modelled, 'crosslink')} with a protein or residue that the models lack."
    if lacking := sum(link.distances[0] is None for link in found.links):
        yield f"The reference lacks a residue of {counted(lacking, 'crosslink')}, which it cannot satisfy."
    violated = [(length, link) for link in found.links if (length := link.distances[0] or 0) > link.limit]
    for length, link in sorted(violated, key=lambda each: -each[0])[:_MOST_VIOLATED]:
        sites = f"{link.protein_a!r} {link.residue_a} to {link.protein_b!r} {link.residue_b}"
        yield f"  Too long in {labels[0]}: {length:.1f} Å for a limit of {link.limit:g}, from {sites}."
