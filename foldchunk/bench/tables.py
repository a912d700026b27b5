"""Show results as tables, for a terminal or in Markdown."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table as RichTable

from foldchunk.base.units import format_size
from foldchunk.bench.results import Change, Row, Run, Status

if TYPE_CHECKING:  # These import PyTorch, which a comparison does without.
    from foldchunk.bench.traffic import BlockTraffic
    from foldchunk.bench.tuning import Tuned
    from foldchunk.bench.variants import Variant


@dataclass(frozen=True)
class Table:
    title: str
    headings: Sequence[str]  # One that starts with ">" is of a column aligned to the right.
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()

    def show(self, console: Console) -> None:
        table = RichTable(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for heading in self.headings:
            table.add_column(heading.lstrip(">"), justify="right" if heading[0] == ">" else "left", overflow="fold")
        for row in self.rows:
            table.add_row(*row)
        console.print(self.title, style="bold")
        console.print(table, *self.notes, sep="\n")
        console.print()

    def markdown(self) -> str:
        rule = ["---:" if heading[0] == ">" else "---" for heading in self.headings]
        lines = [[heading.lstrip(">") for heading in self.headings], rule, *self.rows]
        body = "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)
        return "\n\n".join(filter(None, [self.title, body, *self.notes])) + "\n"


def format_seconds(seconds: float | None) -> str:
    if seconds is None:
        return ""
    value, unit = (seconds, "s") if seconds >= 1 else (seconds * 1e3, "ms")
    return f"{value:.{0 if value >= 100 else 1 if value >= 10 else 2 if value >= 1 else 3}f} {unit}"


def _optional(value: float | None, form: str) -> str:
    return "" if value is None else format(value, form)


def _outcome(row: Row | None) -> str:
    return "absent" if row is None else format_seconds(row.seconds) or row.status


def _distinct(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(texts))


def run_tables(run: Run) -> list[Table]:
    """Return one table for each subject."""
    headings = "Precision >Length Kernels >Time >Spread >Peak >Z >Error >Compute >Bandwidth"
    tables = []
    for subject in _distinct(row.subject for row in run.rows):
        rows = [row for row in run.rows if row.subject == subject]
        cells = [
            [
                *(row.precision, f"{row.length:,}", row.implementation, _outcome(row), _optional(row.spread, ".0%")),
                "" if row.peak_bytes is None else format_size(row.peak_bytes),
                *(_optional(row.peak_z, ".2f"), _optional(row.error, ".1e")),
                *(_optional(row.compute_share, ".0%"), _optional(row.bandwidth_share, ".0%")),
            ]
            for row in rows
        ]
        sizes = _distinct(row.size for row in rows if row.size)
        notes = [
            f"Size: {'; '.join(sizes)}." if sizes else "",
            *_distinct(f"Error against fp64: {row.error_basis}." for row in rows if row.error_basis),
            *_distinct(f"{row.implementation}, {row.status}: {row.note}" for row in rows if row.status != Status.OK),
        ]
        tables.append(Table(f"{subject}, measured on {run.card}", headings.split(), cells, list(filter(None, notes))))
    return tables


def run_notes(run: Run) -> list[str]:
    notes = [
        f"Ceilings measured in {precision}: {rates.flops_per_second / 1e12:.3g} TFLOP/s, "
        f"{rates.bytes_per_second / 1e9:,.0f} GB/s."
        for precision, rates in run.ceilings.items()
    ]
    if run.interpreted:
        notes.append("Triton kernels ran in the interpreter: their times say nothing about a GPU.")
    return notes


def comparison_table(before: Run, after: Run, changes: Sequence[Change]) -> Table:
    def cells(change: Change) -> list[str]:
        row, sides = change.after or change.before, (change.before, change.after)
        assert row is not None
        remark = "within noise" if change.within_noise else ""
        if len(sizes := _distinct(side.size for side in sides if side and side.size)) > 1:
            remark = f"not comparable: {' against '.join(sizes)}"
        return [
            *(row.subject, row.precision, f"{row.length:,}", row.implementation, *map(_outcome, sides)),
            _optional(change.speedup, ".2f"),
            " to ".join(format_size(side.peak_bytes) for side in sides if side and side.peak_bytes),
            " to ".join(f"{side.error:.1e}" for side in sides if side and side.error is not None),
            remark,
        ]

    headings = "Subject Precision >Length Kernels >Before >After >Speed-up >Peak >Error Remark"
    title = f"Before: {before.card}, {before.date}. After: {after.card}, {after.date}."
    return Table(title, headings.split(), [cells(change) for change in changes])


def variant_table(title: str, variants: Sequence["Variant"]) -> Table:
    """Return a table of the variants. A plug-in's come first, under the name of its file."""
    theirs = [variant for variant in variants if variant.estimated_seconds is None]
    ours = sorted((each for each in variants if each not in theirs), key=lambda each: -(each.estimated_seconds or 0))
    rows = [
        [
            f"{variant.kernel} ({variant.implementation})" if variant in theirs else variant.kernel,
            *(" ".join(variant.layers), format_seconds(variant.estimated_seconds)),
            *(f"{variant.loop_instructions:,}", str(variant.registers), f"{variant.spill_bytes:,}"),
            *(f"{variant.shared_bytes:,}", str(variant.resident_warps)),
            *("yes" if variant.tensor_cores else "no", variant.variant),
        ]
        for variant in (*theirs, *ours)
    ]
    limit, total = variants[0].shared_limit_bytes, sum(variant.estimated_seconds or 0 for variant in ours)
    notes = [
        "Ours are those that the plug-in replaces, with estimated times for one pass. Compare loops at equal tiles."
        if theirs
        else f"Times are estimates for one pass: {format_seconds(total)} in all, without cuBLAS and the host.",
        f"A program may use {limit:,} bytes of shared memory." if limit else "This card's shared memory is not known.",
    ]
    headings = "Kernel,Layers,>Time,>Loop,>Registers,>Spill bytes,>Shared bytes,>Resident warps,Tensor cores,Variant"
    return Table(title, headings.split(","), rows, notes)


def traffic_table(traffic: "BlockTraffic") -> Table:
    rows = [[part.kernel, f"{part.launches:,}", format_size(part.bytes), f"{part.z:.2f}"] for part in traffic.kernels]
    launches = sum(part.launches for part in traffic.kernels)
    rows.append(["total", f"{launches:,}", format_size(traffic.total_bytes), f"{traffic.total_z:.2f}"])
    title = (
        f"Traffic of one Evoformer block, traced: {traffic.residues:,} residues on {traffic.device}, "
        f"{traffic.precision}, {traffic.schedule} schedule"
    )
    return Table(title, ("Kernel", ">Launches", ">Moved", ">Z"), rows, [f"Z is {format_size(traffic.z_bytes)}."])


def tuning_table(card: str, results: Sequence["Tuned"]) -> Table:
    rows = [
        [
            *(result.entry, format_seconds(result.seconds_before) or "failed", format_seconds(result.seconds)),
            " ".join(f"{name}={value}" for name, value in result.tile.items()),
        ]
        for result in results
    ]
    return Table(f"Tiles, measured on {card}", ("Entry", ">Before", ">After", "Tile"), rows)
