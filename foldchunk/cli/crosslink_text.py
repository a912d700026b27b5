"""These are the options for crosslinks, and what the terminal says of them."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated

import typer

from foldchunk.base.text import listed
from foldchunk.base.units import counted
from foldchunk.comparing.results import Crosslinks

_MOST_VIOLATED, _MOST_STRUCTURES = 5, 26

CrosslinksFile = Annotated[
    Path | None,
    typer.Option("--crosslinks", metavar="FILE", help="Measure the links of a xiVIEW, AlphaLink2 or CombFold file."),
]
CrosslinkDistance = Annotated[
    float, typer.Option("--crosslink-distance", metavar="Å", help="The longest satisfied link, between Cα atoms.")
]


def crosslink_lines(found: Crosslinks, labels: Sequence[str]) -> Iterator[str]:
    """Yield each structure's share of satisfied links, and then the longest that the reference violates."""
    count, lacking = len(found.links), f"{counted(found.not_modelled, 'link')} that the models lack"
    if not count:
        yield f"No crosslink can be measured: the file has only {lacking}."
        return
    shares = [f"{own:,} ({own / count:.0%}) in {place}" for own, place in zip(found.satisfied, labels, strict=True)]
    left_out = f" Left out: {lacking}." if found.not_modelled else ""
    yield f"Satisfied, of {counted(count, 'crosslink')}: {listed(shares, _MOST_STRUCTURES)}.{left_out}"
    measured = [(link.distances[0], link) for link in found.links if link.distances[0] is not None]
    if len(measured) < count:
        yield f"The reference lacks a residue of {count - len(measured):,} of them, so does not satisfy those."
    if violated := sorted((each for each in measured if not each[1].is_satisfied(0)), key=lambda each: -each[0]):
        yield "The longest that the reference violates:"
    for length, link in violated[:_MOST_VIOLATED]:
        sites = f"{link.protein_a} {link.residue_a} to {link.protein_b} {link.residue_b}"
        yield f"  {length:5.1f} Å  {sites if sites.isprintable() else ascii(sites)} (limit {link.limit:g} Å)"
