"""Define `bench`. Each subcommand does its own imports, so that the other commands start without PyTorch."""

import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

import typer

from foldchunk.base.errors import FoldchunkError, InputError
from foldchunk.base.files import write_text
from foldchunk.bench import tables
from foldchunk.bench.results import FORMAT_VERSION, Run, read_run
from foldchunk.bench.results import compare as compare_runs
from foldchunk.cli.display import display, stdout
from foldchunk.cli.options import settings_from, with_flags
from foldchunk.cli.planning import AsJson
from foldchunk.planning.hardware import Card, Hardware, card_named, gpu_card, uses_gpu
from foldchunk.runtime.precision import PRECISIONS
from foldchunk.settings.fold import Settings

HELP = "Benchmark the GPU code, for programmers. It times kernels beside their peers, and inspects or tunes them."
_PLOT_FORMATS = (".png", ".svg", ".pdf")
_PLUGIN_LENGTH, _PLUGIN_CARD = 2048, "a100-80gb"  # for a compiler report, unless they are given
_FOLD_FLAGS = (
    "model_type",
    "max_msa",
    "templates",
    "device",
    "gpus",
    "memory_limit",
    "kernels",
    "schedule",
    "block_rows",
)


def _option(text: str, metavar: str) -> Any:
    return typer.Option(help=text, metavar=metavar, show_default=False)


Subjects = Annotated[
    list[str] | None,
    typer.Argument(metavar="[SUBJECT]...", help="A kernel, a layer, `block` or `pass`. `bench list` names them."),
]
Lengths = Annotated[str | None, _option("Residues.", "512,1024")]
Length = Annotated[int | None, _option("One length.", "N")]
FoldLength = Annotated[int, _option("The length of the fold.", "N")]
Precisions = Annotated[str | None, _option("Default: as for a fold.", "bf16,fp32")]
RowsOption = Annotated[int | None, _option("Rows for a kernel. Default: as many as the length.", "N")]
Plot = Annotated[Path | None, _option("Plot time and memory as PNG, SVG or PDF.", "FILE")]
Gpu = Annotated[str | None, _option("A type of GPU, such as a100-80gb. Default: this one.", "NAME")]


def with_subcommand(words: list[str]) -> list[str]:
    """Return the command line with `time` after a `bench` that has no subcommand."""
    start = next((index + 1 for index, word in enumerate(words) if not word.startswith("-")), 0)
    if words[start - 1 : start] != ["bench"] or {*words[start : start + 1]} & {*COMMANDS, "-h", "--help"}:
        return words
    return [*words[:start], "time", *words[start:]]


@contextmanager
def _printing_to_stderr() -> Iterator[None]:
    """Send what compilers, peers and plug-ins print to stderr, since stdout is for the answer alone."""
    with display(bar=False), redirect_stdout(sys.stderr):
        yield


def _print_result(as_json: bool, document: Any, shown: Sequence[tables.Table], notes: Sequence[str] = ()) -> None:
    if as_json:
        print(json.dumps(document, indent=2))
        return
    for table in shown:
        table.show(stdout())
    for note in notes:
        stdout().print(note)


@with_flags(*_FOLD_FLAGS)
def time(
    subjects: Subjects = None,
    lengths: Lengths = None,
    residues: Length = None,
    precision: Precisions = None,
    implementations: Annotated[str | None, _option("Ours and peers. Default: all.", "triton,torch,sdpa")] = None,
    plugin: Annotated[Path | None, _option("Your kernels: checked, then timed.", "FILE")] = None,
    rows: RowsOption = None,
    blocks: Annotated[int | None, _option("Blocks in each stack of a pass. Default: all.", "N")] = None,
    seconds: Annotated[float | None, _option("How long to repeat each timing. Default: 0.5.", "NUMBER")] = None,
    output: Annotated[Path | None, _option("Save the run as JSON, after each row.", "FILE")] = None,
    plot: Plot = None,
    as_json: AsJson = False,
    **flags: Any,
) -> None:
    """Check and time subjects on this device. `bench` alone does this."""
    _require_writable(output, plot)
    settings, names = settings_from(flags), tuple(dict.fromkeys(subjects or ()))

    def save(run: Run) -> None:
        if output:
            write_text(output, run.to_json())

    with _printing_to_stderr():
        from foldchunk.bench.sweep import Sweep, own_failures, run_sweep

        chosen = _words(implementations) or ((settings.kernels,) if settings.kernels != "auto" else ())
        sizes = _lengths(lengths, residues)
        sweep = Sweep(names, sizes, _words(precision), chosen, plugin, rows, blocks, settings=settings)
        run = run_sweep(sweep if seconds is None else replace(sweep, seconds=seconds), save)
        failed = [f"{row.implementation} on {row.subject} at {row.length:,}: {row.note}" for row in own_failures(run)]
        if not failed:
            _plot(plot, {"": run})
    _print_result(as_json, json.loads(run.to_json()), tables.run_tables(run), tables.run_notes(run))
    if failed:
        raise FoldchunkError("\n  ".join(["Some rows were wrong or failed:", *failed]))


@with_flags(*_FOLD_FLAGS, "precision")
def compile_kernels(
    residues: Annotated[int | None, _option(f"The length of the fold. With --plugin: {_PLUGIN_LENGTH}.", "N")] = None,
    gpu: Gpu = None,
    plugin: Annotated[Path | None, _option("Your Triton kernels, beside those that they replace.", "FILE")] = None,
    as_json: AsJson = False,
    **flags: Any,
) -> None:
    """Compile each kernel variant of a fold, and estimate its time. Needs no GPU."""
    settings = settings_from(flags)
    if residues is None and plugin is None:
        raise InputError("Give the length of the fold with --residues.")
    residues = _PLUGIN_LENGTH if residues is None else residues
    with _printing_to_stderr():
        from foldchunk.bench.variants import compile_variants

        card = _card(_PLUGIN_CARD if plugin and gpu is None and not uses_gpu(settings) else gpu, settings)
        variants = compile_variants(residues, card, settings, plugin)
    title = f"Kernel variants of {residues:,} residues on {card.name}, compiled for sm_{card.capability}"
    _print_result(as_json, [asdict(variant) for variant in variants], [tables.variant_table(title, variants)])
    if faulty := [variant.kernel for variant in variants if variant.faulty]:
        raise FoldchunkError(
            f"{len(faulty)} of {len(variants)} variants spill or need too much shared memory, in "
            f"{', '.join(dict.fromkeys(faulty))}. Smaller tiles or more warps would help."
        )


@with_flags(*_FOLD_FLAGS, "precision")
def traffic(residues: FoldLength, gpu: Gpu = None, as_json: AsJson = False, **flags: Any) -> None:
    """Count the bytes that one Evoformer block moves. Needs no GPU."""
    settings = settings_from(flags)
    with _printing_to_stderr():
        from foldchunk.bench.plans import traceable_plan
        from foldchunk.bench.traffic import block_traffic

        counted = block_traffic(traceable_plan(residues, settings, _card(gpu, settings)))
    _print_result(as_json, asdict(counted), [tables.traffic_table(counted)])


@with_flags("device")
def tune(
    subjects: Subjects = None,
    lengths: Lengths = None,
    residues: Length = None,
    precision: Precisions = None,
    rows: Annotated[int | None, _option("Rows for a kernel. Default: 255, of 2,056 positions.", "N")] = None,
    as_json: AsJson = False,
    **flags: Any,
) -> None:
    """Measure tiles on this GPU, and keep them for folds."""
    settings, names = settings_from(flags), tuple(dict.fromkeys(subjects or ()))
    sizes, precisions = _lengths(lengths, residues), _words(precision)
    with _printing_to_stderr():
        from foldchunk.bench import tuning
        from foldchunk.bench.sweep import Sweep, require_known
        from foldchunk.device.kernel_cache import writable_kernel_cache
        from foldchunk.device.setup import choose_device
        from foldchunk.kernels.language import interpreting, triton
        from foldchunk.kernels.samples import SAMPLES
        from foldchunk.kernels.tiles import tuned_path

        require_known("kernel to tune", names, tuple(SAMPLES))
        Sweep(names, sizes, precisions, rows=rows)  # It refuses what is out of range.
        if len(sizes) > 1:
            raise InputError("One table serves every length, so tuning takes a single one.")
        if not uses_gpu(settings) or triton is None or interpreting():
            raise InputError(
                "Tuning times Triton kernels, so it needs a GPU and Triton, with TRITON_INTERPRET unset. "
                "`bench compile` needs no GPU."
            )
        device = choose_device(settings)
        card = Hardware.of(gpu_card(device.index), Settings(kernels="triton")).card  # It refuses an old card.
        writable_kernel_cache()
        cases = [(name, PRECISIONS[each].dtype) for each in precisions or ("bf16", "fp32") for name in names or SAMPLES]
        (length,) = sizes or (tuning.TUNING_LENGTH,)
        results = tuning.tune(card, device, cases, length, rows or tuning.TUNING_ROWS)
    path = tuned_path(card.capability)
    document = {"card": card.name, "path": str(path), "entries": [asdict(result) for result in results]}
    _print_result(
        as_json, document, [tables.tuning_table(card.name, results)], [f"Saved in {path}. Folds now use them."]
    )


def compare(before: Path, after: Path, plot: Plot = None, as_json: AsJson = False) -> None:
    """Compare two saved runs."""
    _require_writable(None, plot)
    first, second = read_run(before), read_run(after)
    changes = compare_runs(first, second)
    _plot(plot, {"before": first, "after": second})
    document = {
        "format_version": FORMAT_VERSION,
        "cards": [first.card, second.card],
        "changes": [*map(asdict, changes)],
    }
    _print_result(as_json, document, [tables.comparison_table(first, second, changes)])


def list_subjects(as_json: AsJson = False) -> None:
    """Name the subjects and implementations."""
    from foldchunk.bench.kernel_trials import ROW_ARGUMENTS, samples_of
    from foldchunk.bench.network_trials import NETWORK_SUBJECTS
    from foldchunk.bench.sweep import IMPLEMENTATIONS

    groups = {**{kernel: samples_of(kernel) for kernel in ROW_ARGUMENTS}, "the network": list(NETWORK_SUBJECTS)}
    table = tables.Table("Subjects", ("Of", "Subjects"), [[name, " ".join(group)] for name, group in groups.items()])
    document = {"subjects": groups, "implementations": IMPLEMENTATIONS}
    _print_result(as_json, document, [table], [f"Implementations: {', '.join(IMPLEMENTATIONS)}"])


COMMANDS = {
    "time": time,
    "compile": compile_kernels,
    "traffic": traffic,
    "tune": tune,
    "compare": compare,
    "list": list_subjects,
}


def _require_writable(output: Path | None, plot: Path | None) -> None:
    for path in filter(None, [output, plot]):
        if path.is_dir() or not path.parent.is_dir():
            raise InputError(f"Cannot write {path}: name a file in a folder that exists.")
    if plot and plot.suffix.lower() not in _PLOT_FORMATS:
        raise InputError(f"--plot needs a name that ends in {', '.join(_PLOT_FORMATS)}; got {plot}.")


def _words(text: str | None) -> tuple[str, ...]:
    return () if text is None else tuple(dict.fromkeys(word.strip() for word in text.split(",")))


def _lengths(text: str | None, residues: int | None) -> tuple[int, ...]:
    if text is not None and residues is not None:
        raise InputError("Give either --lengths or --residues.")
    if not all(word.isdecimal() and len(word) < 10 for word in _words(text)):
        raise InputError(f"--lengths takes numbers like 512,1024; got {text!r}.")
    return tuple(map(int, _words(text))) if residues is None else (residues,)


def _card(gpu: str | None, settings: Settings) -> Card:
    if gpu is None and not uses_gpu(settings):
        raise InputError("There is no GPU here to ask. Name a type of GPU, such as --gpu a100-80gb.")
    return gpu_card(0) if gpu is None else card_named(gpu)


def _plot(path: Path | None, runs: dict[str, Run]) -> None:
    if path:
        from foldchunk.bench.plots import plot_runs

        plot_runs(path, runs)
