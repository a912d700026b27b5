"""`bench`. Each mode imports what it needs when it runs, so that the other commands start without PyTorch."""

import json
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from foldchunk.bench import tables
from foldchunk.bench.results import FORMAT_VERSION, Run, compare, read_run
from foldchunk.cli.display import display, stdout
from foldchunk.cli.options import settings_from, with_flags
from foldchunk.cli.planning import AsJson
from foldchunk.errors import FoldchunkError, InputError
from foldchunk.files import write_text
from foldchunk.planning.hardware import Card, Hardware, card_named, gpu_card, uses_gpu
from foldchunk.runtime.precision import PRECISIONS
from foldchunk.settings import Settings

if TYPE_CHECKING:
    from foldchunk.bench.sweep import Sweep

_SWEEP, _OFFLINE = "Sweeps", "Without a GPU"
_PLOT_FORMATS = (".png", ".svg", ".pdf")


def _option(panel: str, text: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, help=text, metavar=metavar, rich_help_panel=panel, show_default=False)


@dataclass(frozen=True)
class _Answer:
    document: Any
    tables: Sequence[tables.Table]
    notes: Sequence[str] = ()
    failure: str = ""


@with_flags("model_type", "max_msa", "templates", "device", "gpus", "memory_limit", "kernels", "schedule", "block_rows")
def bench(
    subjects: Annotated[
        list[str] | None,
        typer.Argument(metavar="[SUBJECT]...", help="A kernel, a layer, `block` or `pass`. --list names them."),
    ] = None,
    lengths: Annotated[str | None, _option(_SWEEP, "Residues.", metavar="512,1024")] = None,
    precision: Annotated[str | None, _option(_SWEEP, "Default: as for a fold.", metavar="bf16,fp32")] = None,
    implementations: Annotated[
        str | None, _option(_SWEEP, "Ours and peers. Default: all.", metavar="triton,torch,sdpa")
    ] = None,
    plugin: Annotated[Path | None, _option(_SWEEP, "Your kernels: checked, then timed.", metavar="FILE")] = None,
    rows: Annotated[int | None, _option(_SWEEP, "Rows for a kernel. Default: as many as the length.")] = None,
    blocks: Annotated[int | None, _option(_SWEEP, "Blocks in each stack of a pass. Default: all.")] = None,
    seconds: Annotated[float | None, _option(_SWEEP, "How long to repeat each timing. Default: 0.5.")] = None,
    output: Annotated[Path | None, _option(_SWEEP, "Save the run as JSON, after each row.", metavar="FILE")] = None,
    plot: Annotated[Path | None, _option(_SWEEP, "Plot time and memory as PNG, SVG or PDF.", metavar="FILE")] = None,
    compared: Annotated[
        tuple[Path, Path] | None, _option(_SWEEP, "Compare two saved runs.", "--compare", metavar="BEFORE AFTER")
    ] = None,
    tune: Annotated[bool, _option(_SWEEP, "Measure tiles on this GPU, and keep them for folds.", "--tune")] = False,
    listing: Annotated[bool, _option(_SWEEP, "Name the subjects and implementations.", "--list")] = False,
    compile_only: Annotated[
        bool, _option(_OFFLINE, "Compile each kernel variant of a fold; report its resources.", "--compile-only")
    ] = False,
    traffic: Annotated[bool, _option(_OFFLINE, "Count the bytes that one Evoformer block moves.", "--traffic")] = False,
    gpu: Annotated[
        str | None, _option(_OFFLINE, "A card, such as a100-80gb. Default: this one.", metavar="NAME")
    ] = None,
    residues: Annotated[int | None, _option(_OFFLINE, "The length of the fold. For a sweep, one length.")] = None,
    as_json: AsJson = False,
    **flags: Any,
) -> None:
    """Time kernels, layers, a block or a pass beside their peers; inspect or tune the Triton kernels."""
    modes = {
        "--compile-only": compile_only,
        "--traffic": traffic,
        "--tune": tune,
        "--compare": compared,
        "--list": listing,
    }
    mode, *others = [name for name, chosen in modes.items() if chosen] or ["A sweep"]
    if others:
        raise InputError(f"{mode} and {others[0]} are separate jobs. Give one of them.")
    given: dict[str, object] = {"SUBJECT": subjects or None, "--lengths": lengths, "--implementations": implementations}
    given |= {"--plugin": plugin, "--blocks": blocks, "--seconds": seconds, "--output": output, "--plot": plot}
    _refuse_unused(mode, {**given, "--rows": rows, "--gpu": gpu, "--residues": residues, "--precision": precision})
    _require_writable(output, plot)
    settings, names, precisions = settings_from(flags), tuple(dict.fromkeys(subjects or ())), _words(precision)

    # Compilers, peers and plug-ins may print, and stdout is for the answer alone.
    with display(bar=False), redirect_stdout(sys.stderr):
        if listing:
            answer = _listing()
        elif compared:
            answer = _comparison(*compared, plot)
        elif compile_only or traffic:
            if residues is None:
                raise InputError(f"{mode} needs the length of the fold, such as --residues 5128.")
            settings = replace(settings, precision=precision)
            answer = (_variants if compile_only else _traffic)(residues, _card(gpu, settings), settings)
        elif tune:
            answer = _tuning(names, _lengths(lengths, residues), precisions, rows, settings)
        else:
            from foldchunk.bench.sweep import Sweep

            chosen = _words(implementations) or ((settings.kernels,) if settings.kernels != "auto" else ())
            sweep = Sweep(
                names, _lengths(lengths, residues), precisions, chosen, plugin, rows, blocks, settings=settings
            )
            answer = _sweep(sweep if seconds is None else replace(sweep, seconds=seconds), output, plot)

    if as_json:
        print(json.dumps(answer.document, indent=2))
    else:
        for table in answer.tables:
            table.show(stdout())
        for note in answer.notes:
            stdout().print(note)
    if answer.failure:
        raise FoldchunkError(answer.failure)


def _refuse_unused(mode: str, given: dict[str, object]) -> None:
    offline = ["--gpu", "--residues", "--precision"]
    taken = {
        "--compile-only": offline,
        "--traffic": offline,
        "--tune": ["SUBJECT", "--lengths", "--residues", "--precision", "--rows"],
        "--compare": ["--plot"],
        "--list": [],
    }.get(mode, [flag for flag in given if flag != "--gpu"])
    for flag, value in given.items():
        if value is not None and flag not in taken:
            advice = "It names a card for --compile-only or --traffic." if flag == "--gpu" else "Leave it out."
            raise InputError(f"{mode} does not take {flag}. {advice}")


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
        raise InputError("There is no GPU here to ask. Name a card, such as --gpu a100-80gb.")
    return gpu_card(0) if gpu is None else card_named(gpu)


def _listing() -> _Answer:
    from foldchunk.bench.kernel_trials import ROW_ARGUMENTS, samples_of
    from foldchunk.bench.network_trials import NETWORK_SUBJECTS
    from foldchunk.bench.sweep import IMPLEMENTATIONS

    groups = {**{kernel: samples_of(kernel) for kernel in ROW_ARGUMENTS}, "the network": list(NETWORK_SUBJECTS)}
    table = tables.Table("Subjects", ("Of", "Subjects"), [[name, " ".join(group)] for name, group in groups.items()])
    document = {"subjects": groups, "implementations": IMPLEMENTATIONS}
    return _Answer(document, [table], [f"Implementations: {', '.join(IMPLEMENTATIONS)}"])


def _plot(path: Path | None, runs: dict[str, Run]) -> None:
    if path:
        from foldchunk.bench.plots import plot_runs

        plot_runs(path, runs)


def _comparison(first: Path, second: Path, plot: Path | None) -> _Answer:
    before, after = read_run(first), read_run(second)
    changes = compare(before, after)
    _plot(plot, {"before": before, "after": after})
    document = {"format_version": FORMAT_VERSION, "cards": [before.card, after.card]}
    table = tables.comparison_table(before, after, changes)
    return _Answer({**document, "changes": [asdict(change) for change in changes]}, [table])


def _variants(residues: int, card: Card, settings: Settings) -> _Answer:
    from foldchunk.bench.variants import compile_variants

    variants = compile_variants(residues, card, settings)
    faulty = [variant.kernel for variant in variants if variant.faulty]
    title = f"Kernel variants of {residues:,} residues on {card.name}, compiled for sm_{card.capability}"
    failure = (
        f"{len(faulty)} of {len(variants)} variants spill or need too much shared memory, in "
        f"{', '.join(dict.fromkeys(faulty))}. Smaller tiles or more warps would help."
    )
    document = [asdict(variant) for variant in variants]
    return _Answer(document, [tables.variant_table(title, variants)], failure=failure if faulty else "")


def _traffic(residues: int, card: Card, settings: Settings) -> _Answer:
    from foldchunk.bench.plans import traceable_plan
    from foldchunk.bench.traffic import block_traffic

    traffic = block_traffic(traceable_plan(residues, settings, card), settings.block_rows)
    return _Answer(asdict(traffic), [tables.traffic_table(traffic)])


def _tuning(
    names: tuple[str, ...], lengths: tuple[int, ...], precisions: tuple[str, ...], rows: int | None, settings: Settings
) -> _Answer:
    from foldchunk.bench import tuning
    from foldchunk.bench.sweep import Sweep, require_known
    from foldchunk.engine.devices import choose_device, writable_kernel_cache
    from foldchunk.kernels.language import interpreting, triton
    from foldchunk.kernels.samples import SAMPLES
    from foldchunk.kernels.tiles import tuned_path

    require_known("kernel to tune", names, tuple(SAMPLES))
    Sweep(names, lengths, precisions, rows=rows, settings=settings)  # It refuses what is out of range.
    if len(lengths) > 1:
        raise InputError("One table serves every length, so --tune takes a single one.")
    if not uses_gpu(settings) or triton is None or interpreting():
        raise InputError(
            "--tune times Triton kernels, so it needs a GPU and Triton, with TRITON_INTERPRET unset. "
            "--compile-only needs no GPU."
        )
    device = choose_device(settings)
    card = Hardware.of(gpu_card(device.index), replace(settings, kernels="triton")).card
    writable_kernel_cache()
    cases = [(name, PRECISIONS[each].dtype) for each in precisions or ("bf16", "fp32") for name in names or SAMPLES]
    (length,) = lengths or (tuning.TUNING_LENGTH,)
    results = tuning.tune(card, device, cases, length=length, rows=rows or tuning.TUNING_ROWS)
    path = tuned_path(card.capability)
    document = {"card": card.name, "path": str(path), "entries": [asdict(result) for result in results]}
    return _Answer(document, [tables.tuning_table(card.name, results)], [f"Saved in {path}. Folds now use them."])


def _sweep(sweep: "Sweep", output: Path | None, plot: Path | None) -> _Answer:
    from foldchunk.bench.sweep import own_failures, run_sweep

    def save(run: Run) -> None:
        if output:
            write_text(output, run.to_json())

    run = run_sweep(sweep, save)
    failures = [f"{row.implementation} on {row.subject} at {row.length:,}: {row.note}" for row in own_failures(run)]
    if not failures:
        _plot(plot, {"": run})
    failure = "\n  ".join(["Some rows were wrong or failed:", *failures]) if failures else ""
    return _Answer(json.loads(run.to_json()), tables.run_tables(run), tables.run_notes(run), failure)
