"""This is the command `compare`."""

from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Annotated

import typer
from rich.table import Table

from foldchunk.base.text import listed
from foldchunk.base.units import counted, format_duration
from foldchunk.cli.display import display, stdout
from foldchunk.cli.planning import AsJson
from foldchunk.comparing.results import Comparison, Saving, as_json
from foldchunk.outputs.file_names import UNTRAINED_NOTICE

_MOST_KINDS = 20


def compare(
    sources: Annotated[
        list[Path],
        typer.Argument(metavar="SOURCE...", help="An output folder, or PDB and mmCIF files.", show_default=False),
    ],
    reference: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A known structure. Default: the job's best model, or the first file."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write the superposed models, a table, a picture and viewers' scripts here."),
    ] = None,
    json_only: AsJson = False,
) -> None:
    """Say whether models agree with each other, or with a known structure. Needs no GPU or weights."""
    from foldchunk.comparing import comparison  # Other commands start sooner without SciPy.

    with display(bar=False):
        comparisons = comparison.compare(sources, reference=reference, output=output)
    if json_only:
        typer.echo(as_json(comparisons))
        return
    for index, each in enumerate(comparisons):
        if index:
            stdout().print()
        for part in _report(each):
            stdout().print(part, soft_wrap=isinstance(part, str))


def _report(comparison: Comparison) -> Iterator[str | Table]:
    yield f"{comparison.name}: {_summary(comparison)}"
    if comparison.untrained:
        yield UNTRAINED_NOTICE
    size = f"{counted(comparison.residues, 'residue')} in {counted(len(comparison.ranges), 'chain')}"
    yield f"The reference is {comparison.reference}, with {size}."
    if comparison.models:
        yield from ("", _models_table(comparison))
        yield from _chain_notes(comparison)
    if comparison.kinds:
        yield from ("", _kinds_table(comparison))
    if (hidden := len(comparison.kinds) - _MOST_KINDS) > 0:
        yield f"and {counted(hidden, 'smaller kind')}, which --json lists."
    yield ""
    yield from _loose_ends(comparison)
    if comparison.files:
        picture, *others = comparison.files
        beside = ", ".join(path.name for path in others if path.parent == picture.parent)
        yield f"\nWrote {picture}. Beside it are {beside} and {others[-1].parent.name}/."


def _summary(comparison: Comparison) -> str:
    models, kinds = comparison.models, comparison.kinds
    if not models:
        return "there is only one structure, so nothing is set beside it."
    scores = sorted(f"{model.tm_score:.2f}" for model in models)
    span = " to ".join(dict.fromkeys((scores[0], scores[-1])))
    summary = f"{counted(len(models), 'model')} beside the reference, with a TM-score of {span}."
    everywhere = [kind for kind in kinds if kind.found_in == len(models)]
    if kinds:
        summary += f" Kinds of interface found in every model: {len(everywhere)} of {len(kinds)}."
    if supplied := sum(1 for kind in everywhere if kind.supplied):
        summary += f" You supplied {supplied} of those, in whole or in part, which is no evidence."
    return summary


def _table(*headings: str) -> Table:
    """Make a table whose last column is text, and whose others are numbers."""
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, justify="left" if heading == headings[-1] else "right", overflow="fold")
    return table


def _models_table(comparison: Comparison) -> Table:
    table = _table("model", "RMSD (Å)", "TM-score", "mean DockQ", "residues", "file")
    one_folder = len({model.path.parent for model in comparison.models}) == 1
    for number, model in enumerate(comparison.models, 1):
        held = [each.dockq for each in model.interfaces if all(map(model.chain_map.get, (each.chain_a, each.chain_b)))]
        scores = f"{model.rmsd:.2f}", f"{model.tm_score:.3f}", f"{fmean(held):.2f}" if held else ""
        file = model.path.name if one_folder else str(model.path)
        table.add_row(str(number), *scores, f"{model.matched_residues:,}", file)
    return table


def _chain_notes(comparison: Comparison) -> Iterator[str]:
    for number, model in enumerate(comparison.models, 1):
        notes = {
            "its chains stand for others": [
                f"{own} for {ours}" for ours, own in model.chain_map.items() if own not in (ours, None)
            ],
            "it lacks": [ours for ours, own in model.chain_map.items() if own is None],
            "chains that touch only there": ["–".join(pair) for pair in model.other_interfaces],
        }
        if said := [f"{subject}: {listed(items, 4)}" for subject, items in notes.items() if items]:
            yield f"In model {number}, {'; '.join(said)}."


def _kinds_table(comparison: Comparison) -> Table:
    count, steered = len(comparison.models), any(kind.supplied for kind in comparison.kinds)
    headings = ["kind", "copies", "supplied", "contacts"] if steered else ["kind", "copies", "contacts"]
    if count:
        headings += "found in", "mean DockQ"
    table = _table(*headings, "chains")
    for kind in comparison.kinds[:_MOST_KINDS]:
        scores = [score for score in kind.dockq if score is not None]
        cells = {"kind": kind.kind, "copies": len(kind.pairs), "supplied": kind.supplied, "contacts": kind.contacts}
        found = {"found in": f"{kind.found_in} of {count}", "mean DockQ": f"{fmean(scores):.2f}" if scores else ""}
        chains = listed(["–".join(pair) for pair in kind.pairs], 3)
        named = f"{' with '.join(kind.names)}: " if all(kind.names) else ""
        table.add_row(*(str((cells | found)[heading]) for heading in headings), named + chains)
    return table


def _loose_ends(comparison: Comparison) -> Iterator[str]:
    if not comparison.predictions:
        yield "No file has pLDDT in its B-factors, so loose ends are not looked for."
    elif not comparison.trims:
        yield "No chain has an end that is loose in every copy and every prediction."
    else:
        yield "To fold without the loose ends, add these words to the chains' FASTA headers:"
        width = max(len(trim.range) for trim in comparison.trims)
        for trim in comparison.trims:
            chains = f"{'chains' if len(trim.chains) > 1 else 'chain'} {listed(trim.chains)}"
            chains += f" ({trim.name})" if trim.name else ""
            yield f"  range={trim.range:<{width}}  for {chains}: {counted(trim.removed, 'residue')} fewer"
        if comparison.saving:
            yield _saving(comparison.saving)


def _saving(saving: Saving) -> str:
    before, after = saving.estimated_seconds_per_pass, saving.trimmed_seconds_per_pass
    return (
        f"That leaves {saving.trimmed_residues:,} of {saving.residues:,} residues, and saves an estimated "
        f"{1 - after / before:.0%} of the time: {format_duration(after)} for a pass in place of "
        f"{format_duration(before)}, on {saving.hardware}."
    )
