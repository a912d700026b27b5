"""These are the commands `compare` and `report`."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from statistics import fmean
from typing import Annotated

import typer
from rich.table import Table

from foldchunk.base.text import listed
from foldchunk.base.units import counted, format_duration, format_size
from foldchunk.cli.crosslink_text import CrosslinkDistance, CrosslinksFile, crosslink_lines
from foldchunk.cli.display import display, stdout
from foldchunk.cli.planning import AsJson
from foldchunk.comparing.results import ALL, CROSSLINK_DISTANCE, ComparedModel, Comparison, Saving, as_json
from foldchunk.outputs.file_names import UNTRAINED_NOTICE
from foldchunk.protein.chain_names import shortened

_MOST_KINDS = 20
_WORTH_SAVING = 0.01


Sources = Annotated[
    list[Path],
    typer.Argument(metavar="SOURCE...", help="An output folder, or PDB and mmCIF files.", show_default=False),
]
KnownStructure = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="A known structure. Default: the job's best model, or the first file."),
]


def report(
    sources: Sources,
    output: Annotated[Path, typer.Option(metavar="FILE", help="The file to write.")] = Path("report.html"),
    reference: KnownStructure = None,
    crosslinks: CrosslinksFile = None,
    crosslink_distance: CrosslinkDistance = CROSSLINK_DISTANCE,
) -> None:
    """Write one HTML file that shows a result. Needs no GPU, weights or internet."""
    from foldchunk.reporting.report import report

    with display(bar=False):
        path = report(
            sources, output=output, reference=reference, crosslinks=crosslinks, crosslink_distance=crosslink_distance
        )
    typer.echo(f"Wrote {path} ({format_size(path.stat().st_size)}). Open it in a browser.")


def compare(
    sources: Sources,
    reference: KnownStructure = None,
    output: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Write the superposed models, a table, a picture and viewers' scripts here."),
    ] = None,
    crosslinks: CrosslinksFile = None,
    distance: CrosslinkDistance = CROSSLINK_DISTANCE,
    json_only: AsJson = False,
) -> None:
    """Compare models with each other or a known structure. Needs no GPU or weights."""
    from foldchunk.comparing import comparison  # Other commands start sooner without SciPy.

    try:
        with display(bar=False):
            comparisons = comparison.compare(
                sources, reference=reference, output=output, crosslinks=crosslinks, crosslink_distance=distance
            )
    except comparison.UnreadableModelsError as error:
        _print(error.comparisons, json_only)
        raise
    _print(comparisons, json_only)


def _print(comparisons: list[Comparison], json_only: bool) -> None:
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
    rank = f"rank {comparison.reference_rank}, " if comparison.reference_rank else ""
    yield f"The reference is {rank}{comparison.reference}, with {size}."
    if comparison.models:
        yield from ("", _models_table(comparison))
        yield from _chain_notes(comparison)
    if comparison.kinds:
        yield from ("", _kinds_table(comparison))
    if (hidden := len(comparison.kinds) - _MOST_KINDS) > 0:
        yield f"and {counted(hidden, 'smaller kind')}, which --json lists."
    if comparison.crosslinks:
        yield from ("", *crosslink_lines(comparison.crosslinks, comparison.labels))
    yield ""
    yield from _loose_ends(comparison)
    if comparison.files:
        picture, *others = comparison.files
        beside = ", ".join(path.name for path in others if path.parent == picture.parent)
        yield f"\nWrote {picture}. Beside it are {beside} and {others[-1].parent.name}/."


def _summary(comparison: Comparison) -> str:
    models, kinds = comparison.models, comparison.kinds
    unread = f" {counted(len(comparison.unreadable), 'model')} could not be read." if comparison.unreadable else ""
    if not models:
        return f"there is only one structure, so nothing is set beside it.{unread}"
    scores = _span(f"{score:.2f}" for score in sorted(_tm_score(model, 2) for model in models))
    summary = f"{counted(len(models), 'model')} beside the reference, with a TM-score of {scores}.{unread}"
    # A model often has tails that a known structure does not resolve, so of its own only whole chains are named.
    left_out = {name: None for model in models for name in _left_out(model.unmatched, comparison.label_of)}
    extra = (chain for model in models for chain, numbers in model.unmatched_in_model.items() if numbers == ALL)
    if left_out := left_out | dict.fromkeys(f"a model's chain {chain}" for chain in extra):
        counts = _span(f"{count:,}" for count in sorted(model.matched_residues for model in models))
        summary += f" Compared: {counts} of the reference's {comparison.residues:,} residues."
        summary += f" Left unmatched: {listed(list(left_out))}."
    everywhere = [kind for kind in kinds if kind.found_in == len(models)]
    if kinds:
        summary += f" Kinds of interface found in every model: {len(everywhere)} of {len(kinds)}."
    if supplied := sum(1 for kind in everywhere if kind.supplied):
        summary += f" You supplied {supplied} of those, in whole or in part, which is no evidence."
    return summary


def _span(rising: Iterable[str]) -> str:
    first, *others = rising
    return " to ".join(dict.fromkeys([first, *others[-1:]]))


def _tm_score(model: ComparedModel, digits: int) -> float:
    """Return the score of the whole reference, which is not rounded up to 1 if some of that is unmatched."""
    return min(model.reference_tm_score, 1 - 0.1**digits) if model.unmatched else model.reference_tm_score


def _left_out(unmatched: dict[str, str], label_of: Callable[[str], str] = str) -> list[str]:
    """Name the whole chains, and then the parts of others."""
    whole = [f"chain {label_of(chain)}" for chain, numbers in unmatched.items() if numbers == ALL]
    return whole + [
        f"residues {numbers} of {label_of(chain)}" for chain, numbers in unmatched.items() if numbers != ALL
    ]


def _table(*headings: str) -> Table:
    """Make a table whose last column is text, and whose others are numbers."""
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, justify="left" if heading == headings[-1] else "right", overflow="fold")
    return table


def _models_table(comparison: Comparison) -> Table:
    table = _table(
        "rank" if comparison.is_ranked else "model", "RMSD (Å)", "TM-score", "mean DockQ", "residues", "file"
    )
    one_folder = len({model.path.parent for model in comparison.models}) == 1
    for label, model in zip(comparison.labels[1:], comparison.models, strict=True):
        dockqs = [each.dockq for each in model.interfaces]
        scores = f"{model.rmsd:.2f}", f"{_tm_score(model, 3):.3f}", f"{fmean(dockqs):.3f}" if dockqs else ""
        file = model.path.name if one_folder else str(model.path)
        table.add_row(label.split()[1], *scores, f"{model.matched_residues:,}", file)
    return table


def _chain_notes(comparison: Comparison) -> Iterator[str]:
    for label, model in zip(comparison.labels[1:], comparison.models, strict=True):
        notes = {
            "chains are lettered differently": [
                f"its {own} is the reference's {comparison.label_of(ours)}"
                for ours, own in model.chain_map.items()
                if own not in (ours, None)
            ],
            "unmatched in the reference": _left_out(model.unmatched, comparison.label_of),
            "unmatched in the model": _left_out(model.unmatched_in_model),
            "chains that touch only there": ["–".join(pair) for pair in model.other_interfaces],
        }
        if said := [f"{subject}: {listed(items, 4)}" for subject, items in notes.items() if items]:
            yield f"In {label}, {'; '.join(said)}."


def _kinds_table(comparison: Comparison) -> Table:
    count, steered = len(comparison.models), any(kind.supplied for kind in comparison.kinds)
    headings = ["kind", "copies", "supplied", "contacts"] if steered else ["kind", "copies", "contacts"]
    if any(kind.ipsae is not None for kind in comparison.kinds):
        headings.append("ipSAE")
    if count:
        headings += "found in", "mean DockQ"
    table = _table(*headings, "chains")
    for kind in comparison.kinds[:_MOST_KINDS]:
        cells: dict[str, object] = {
            "kind": kind.kind,
            "copies": len(kind.pairs),
            "supplied": kind.supplied,
            "contacts": kind.contacts,
        }
        cells["ipSAE"] = "" if kind.ipsae is None else f"{kind.ipsae:.2f}"
        cells["found in"] = f"{kind.found_in} of {count}"
        cells["mean DockQ"] = "" if kind.mean_dockq is None else f"{kind.mean_dockq:.3f}"
        chains = listed(["–".join(pair) for pair in kind.pairs], 3)
        named = f"{' with '.join(map(shortened, kind.names))}: " if all(kind.names) else ""
        table.add_row(*(str(cells[heading]) for heading in headings), named + chains)
    return table


def _loose_ends(comparison: Comparison) -> Iterator[str]:
    if not comparison.predictions:
        yield "No file has pLDDT in its B-factors, so loose ends are not looked for."
    elif not comparison.trims:
        yield "No chain has an end that is loose in every copy and every prediction."
    else:
        is_worthwhile = not comparison.saving or _share(comparison.saving) >= _WORTH_SAVING
        if is_worthwhile:
            yield "To fold without the loose ends, add these words to the chains' FASTA headers:"
        else:
            yield "The loose ends cost next to no time, so they can stay. Without them, these residues are left:"
        width = max(len(trim.range) for trim in comparison.trims)
        for trim in comparison.trims:
            chains = f"{'chains' if len(trim.chains) > 1 else 'chain'} {listed(trim.chains)}"
            chains += f" ({shortened(trim.name)})" if trim.name else ""
            word = f"{'range=' if is_worthwhile else ''}{trim.range:<{width}}"
            yield f"  {word}  for {chains}: {counted(trim.removed, 'residue')} fewer"
        if comparison.saving and is_worthwhile:
            yield _saving(comparison.saving)


def _share(saving: Saving) -> float:
    return 1 - saving.trimmed_seconds_per_pass / saving.estimated_seconds_per_pass


def _saving(saving: Saving) -> str:
    before, after = saving.estimated_seconds_per_pass, saving.trimmed_seconds_per_pass
    return (
        f"That leaves {saving.trimmed_residues:,} of {saving.residues:,} residues, and saves an estimated "
        f"{_share(saving):.0%} of the time: {format_duration(after)} for a pass in place of "
        f"{format_duration(before)}, on {saving.hardware}."
    )
