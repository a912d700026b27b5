"""The command line: arguments in, exit status out."""

import logging
import os
import sys
import traceback
from collections.abc import Sequence
from typing import Annotated

import typer

from foldchunk.cli import bench, checks, folding, planning, weights
from foldchunk.cli.foreign_flags import translate
from foldchunk.errors import FoldchunkError, StoppedError
from foldchunk.version import __version__

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in folding.fold, planning.plan, folding.msa, weights.weights, bench.bench, checks.doctor, checks.selfcheck:
    app.command()(command)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"foldchunk {__version__}")
        raise typer.Exit


@app.callback(
    epilog="Exit status: 0 done, 1 a job failed, 2 bad input, 3 does not fit, 75 stopped and resumable. "
    "--debug adds tracebacks."
)
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """AlphaFold2 and AlphaFold-Multimer for complexes too large for other tools."""


def main(arguments: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if arguments is None else arguments)
    debug = any(word in ("--debug", "--debug-logging") for word in words)
    logging.getLogger("foldchunk").setLevel(logging.DEBUG if debug else logging.INFO)
    if not debug:  # PyTorch's C++ warnings about a lost rank are stack traces; ours say what happened.
        os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    command = typer.main.get_command(app)
    try:
        command.main(translate([word for word in words if word not in ("--debug", "--debug-logging")]), "foldchunk")
    except SystemExit as finished:
        status = int(finished.code or 0)
        if status != 130:  # Typer's answer to Ctrl-C
            return status
        return _report(StoppedError("Interrupted. Run the same command to resume."), debug=False)
    except FoldchunkError as error:
        return _report(error, debug)
    except Exception as error:  # noqa: BLE001  The last resort: a few lines in place of a traceback.
        return _report(
            FoldchunkError(f"{type(error).__name__}: {error}\nRun again with --debug for the traceback."),
            debug,
        )
    return 0


def _report(error: FoldchunkError, debug: bool) -> int:
    if str(error):
        if debug:
            traceback.print_exc()
        print(f"error: {error}", file=sys.stderr)
    return error.exit_status
