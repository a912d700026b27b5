"""Define the command `plan`."""

import json
import logging
import os
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from foldchunk.api import refuse_without_chains
from foldchunk.base.errors import DoesNotFitError, InputError
from foldchunk.base.units import parse_duration
from foldchunk.cli import plan_text
from foldchunk.cli.display import display
from foldchunk.cli.folding import INPUT_HELP
from foldchunk.cli.options import reading_from, settings_from, with_flags
from foldchunk.inputs.reading import Listing, list_jobs
from foldchunk.planning.hardware import GPUS_IN_A_NODE, Hardware, card_for
from foldchunk.planning.report import Plan, json_fields, plan_jobs, plan_length
from foldchunk.planning.slurm import Queue
from foldchunk.settings.flags import as_path
from foldchunk.settings.fold import Settings

log = logging.getLogger(__name__)

AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON document, and nothing else.")]
_MOST_NAMED = 10


def _slurm_option(text: str, metavar: str, **limits: Any) -> Any:
    return typer.Option(help=text, metavar=metavar, rich_help_panel="Slurm", show_default=False, **limits)


@with_flags(brief=True)
def plan(
    context: typer.Context,
    source: Annotated[Path | None, typer.Argument(metavar="INPUT", help=INPUT_HELP, show_default=False)] = None,
    residues: Annotated[
        int | None, typer.Option(metavar="N", help="Plan for a complex of this length, with no input.")
    ] = None,
    gpu: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The type of GPU, such as a100-40gb, a100-80gb or h100-80gb. Default: this machine's."
        ),
    ] = None,
    as_json: AsJson = False,
    details: Annotated[
        bool, typer.Option("--details", help="Also show every job, each stage's memory and where the time goes.")
    ] = False,
    sbatch: Annotated[
        Path | None,
        _slurm_option(
            "Print a Slurm script that folds INPUT into OUTDIR. Save it, and submit it with sbatch.", "OUTDIR"
        ),
    ] = None,
    time_limit: Annotated[
        str | None,
        _slurm_option(
            "The longest time that the queue allows, such as 12h. A longer fold queues itself again.", "TIME"
        ),
    ] = None,
    gpus_per_node: Annotated[
        int | None, _slurm_option(f"How many GPUs a node has, for the script. Default: {GPUS_IN_A_NODE}.", "N", min=1)
    ] = None,
    **flags: Any,
) -> None:
    """Say whether a fold fits, and how long it takes. Needs no GPU, weights, alignments or internet.

    Besides its own flags, it takes every flag of `fold`. The common ones are below.
    """
    if (source is None) == (residues is None):
        raise InputError("Give either INPUT or --residues N.")
    if source is None:
        refuse_without_chains(flags)
    if sbatch is not None and (source is None or as_json):
        raise InputError("--sbatch prints a script that folds INPUT. Give INPUT, and neither --residues nor --json.")
    if sbatch is None and (time_limit is not None or gpus_per_node):
        raise InputError("--time-limit and --gpus-per-node describe the queue for --sbatch OUTDIR. Give that too.")
    queue = Queue(None if time_limit is None else parse_duration(time_limit), gpus_per_node or GPUS_IN_A_NODE)
    settings, sbatch = settings_from(flags), sbatch and as_path("--sbatch", sbatch)
    with display(bar=False):
        listing = None if source is None else list_jobs(source, **reading_from(flags))
        hardware = Hardware.of(card_for(settings, gpu), settings)
        if gpu is None and settings.device is None and not hardware.card.gpu:
            log.warning(
                "No GPU was found, so this plan is for the CPU. Name a type of GPU with --gpu, such as --gpu a100-80gb."
            )
        plans = (
            plan_jobs(listing.jobs, settings, hardware) if listing else [plan_length(residues or 0, settings, hardware)]
        )
        if source and listing and sbatch:
            plans = _check_batch(source, sbatch, listing, plans, settings)
            if hardware.card.gpu and settings.device is None:
                flags["device"] = "cuda"  # A node whose GPU is not to be had must not fall to its CPU.
            from foldchunk.cli.scripts import script_for  # Other plans start sooner without the searchers.

            script = script_for(context, flags, settings, source, sbatch, listing.jobs, plans, queue)
            sys.stdout.buffer.write(os.fsencode(script))
            return
        if as_json:
            print(json.dumps(plans, indent=2 if len(plans) <= _MOST_NAMED else None, default=json_fields))
        else:
            plan_text.show(plans, settings.workers, details)
    if misfits := [each.name for each in plans if not each.fits]:
        more = f" and {len(misfits) - _MOST_NAMED:,} more" if len(misfits) > _MOST_NAMED else ""
        raise DoesNotFitError(
            f"{', '.join(misfits[:_MOST_NAMED])}{more} would not fit on {plans[0].gpus} x {plans[0].device}. "
            f"{'The JSON' if as_json else 'The plan'} lists alternatives."
        )
    if listing:
        listing.raise_unread()


def _check_batch(source: Path, outdir: Path, listing: Listing, plans: list[Plan], settings: Settings) -> list[Plan]:
    """Return the plans of the work that is left. Refuse a script that is sure to fail."""
    from foldchunk.engine.login_node import check_before_queueing  # This imports PyTorch.

    if outdir.exists() and (not outdir.is_dir() or outdir.samefile(source)):
        raise InputError(f"{outdir} cannot take the results: it is a file, or the input itself. Name another folder.")
    if settings.overwrite_existing_results:
        raise InputError(
            "A requeued job would overwrite its own results, so --sbatch does not take "
            "--overwrite-existing-results. Name a new output folder."
        )
    listing.raise_unread()
    return check_before_queueing(listing.jobs, plans, settings, outdir)
