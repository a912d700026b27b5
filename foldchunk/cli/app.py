"""Register the commands, and lay out their help."""

import logging
import os
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand

from foldchunk.base.version import __version__
from foldchunk.cli import bench, checks, comparing, folding, planning, status, weights
from foldchunk.cli.foreign_flags import translate
from foldchunk.cli.options import HEADINGS


def _heading(parameter: Any) -> str:
    if parameter.name in ("help", "help_all"):
        return "Help"
    return getattr(parameter, "rich_help_panel", None) or f"{parameter.param_type_name.title()}s"


def _place(parameter: Any) -> int:
    """Return the parameter's place in the help, where a command's own flags come before those that others share."""
    shared = (*HEADINGS, "Help")
    return shared.index(heading) if (heading := _heading(parameter)) in shared else -1


class _Command(TyperCommand):
    """This command shows plain help under headings, since Typer's boxes cut long flags short."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in sorted(self.get_params(ctx), key=_place):
            if record := parameter.get_help_record(ctx):
                # Typer would follow an argument's name with its Python type.
                name = str(parameter.metavar) if parameter.param_type_name == "argument" else record[0]
                sections.setdefault(_heading(parameter), []).append((name, record[1]))
        for heading, records in sections.items():
            with formatter.section(heading):
                formatter.write_dl(records)


app = typer.Typer(
    rich_markup_mode=None,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120},
)
for command in (
    folding.fold,
    planning.plan,
    status.status,
    comparing.report,
    comparing.compare,
    folding.msa,
    weights.weights,
    checks.doctor,
    checks.selfcheck,
):
    app.command(cls=_Command)(command)
_bench = typer.Typer(help=bench.HELP, rich_markup_mode=None)
for name, command in bench.COMMANDS.items():
    _bench.command(name, cls=_Command)(command)
app.add_typer(_bench, name="bench")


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


def command_for(words: list[str]) -> Callable[[], NoReturn]:
    """Return the command that these words ask for. Calling it always ends in SystemExit."""
    command = typer.main.get_command(app)
    typed = words
    words, debug = translate(bench.with_subcommand(words), command)
    if debug:
        logging.getLogger("foldchunk").setLevel(logging.DEBUG)
    else:  # PyTorch's C++ warnings about a lost rank are stack traces; ours say what happened.
        os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    return partial(command.main, words or ["--help"], "foldchunk", obj=typed)
