"""Define the commands `fold` and `msa`."""

import logging
import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from foldchunk.base.errors import InputError, each_in_turn
from foldchunk.base.files import can_write, nearest_existing
from foldchunk.cli.display import display, display_for_ranks
from foldchunk.cli.options import reading_from, settings_from, with_flags
from foldchunk.engine.account import account_of, command_line
from foldchunk.inputs.reading import list_jobs
from foldchunk.settings.alignments import ALIGNMENTS

log = logging.getLogger(__name__)

INPUT_HELP = "A FASTA, CSV, A3M, AlphaFold 3 JSON, PDB, mmCIF or features.pkl file, or a folder of them."
Input = Annotated[Path, typer.Argument(metavar="INPUT", help=INPUT_HELP, show_default=False)]
Outdir = Annotated[
    Path,
    typer.Argument(metavar="OUTDIR", help="The folder to write into. It is created if need be.", show_default=False),
]


@with_flags(brief=True)
def fold(
    context: typer.Context,
    source: Input,
    outdir: Outdir,
    msa_only: Annotated[
        bool, typer.Option("--msa-only", help="Do what `foldchunk msa` does.", rich_help_panel=ALIGNMENTS, hidden=True)
    ] = False,
    **flags: Any,
) -> None:
    """Predict structures. Run the same command again to resume."""
    if msa_only:
        msa(context, source, outdir, **flags)
        return
    from foldchunk.engine.launch import run_fold  # The other commands start sooner without the engine.

    settings = settings_from(flags)
    line = command_line(context.obj, settings.search.host_url)
    run_fold(source, outdir, settings, display=display_for_ranks(), line=line, **reading_from(flags))


@with_flags("Input", ALIGNMENTS, brief=True)
def msa(context: typer.Context, source: Input, outdir: Outdir, **flags: Any) -> None:
    """Find alignments and templates, with no GPU. `fold --alignments OUTDIR` then runs offline."""
    from foldchunk.search.checks import check_options
    from foldchunk.search.modes import search_batch
    from foldchunk.search.pipeline import save_alignments

    options = settings_from(flags).search
    with display(bar=options.uses_mmseqs) as progress:
        if not sys.stderr.isatty():  # The messages are then this command's only log.
            log.info("\n".join(account_of(command_line(context.obj, options.host_url))))
        listing = list_jobs(source, **reading_from(flags))
        check_options(listing.jobs, options)
        if options.searches and not can_write(existing := nearest_existing(outdir)):
            raise InputError(f"The alignments could not be saved, since {existing} is not a folder that takes files.")
        search_batch(listing.jobs, options, progress)
        each_in_turn(listing.jobs, lambda job: save_alignments(job, options, outdir))
        log.info("Saved. Fold offline with --alignments %s", shlex.quote(str(outdir)))
        listing.raise_unread()
