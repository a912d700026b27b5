"""Turn the declared settings into the flags of a command, and what was typed back into Settings."""

import inspect
from collections.abc import Callable
from dataclasses import Field, dataclass, fields
from pathlib import Path
from typing import Annotated, Any, get_args, get_origin

import typer

from foldchunk.cli.display import notice
from foldchunk.settings.alignments import ALIGNMENTS, AlignmentOptions
from foldchunk.settings.flags import Flag, Unchosen, as_path, declared, setting, spellings_of
from foldchunk.settings.fold import (
    DEVICES,
    MODEL,
    RARE,
    RELAXATION,
    RESULTS,
    SAVED_BY,
    SKIPPABLE_OUTPUTS,
    STEERING,
    Settings,
)

_INPUT = "Input"
_COMMON = "Most often needed"
HEADINGS = (_COMMON, _INPUT, MODEL, ALIGNMENTS, STEERING, DEVICES, RESULTS, RELAXATION, RARE)
_MOST_USED = "msa_mode", "databases", "alignments", "num_models", "num_recycle", "patience", "workers", "gpus", "data"
# A brief --help shows only these flags, which are those that the manual's recipes need.
_IN_BRIEF_HELP = frozenset(
    {*_MOST_USED, "each_record", "copies", "range", "mutations", "bait", "all_pairs", "num_seeds", "untrained"}
    | {"pair_mode", "templates", "custom_template_path", "initial_guess", "complex_template", "keep_state"}
    | {"device", "give_up_below", "num_relax"}
)


@dataclass(frozen=True)
class _Reading:
    """How to read INPUT."""

    each_record: bool = setting(False, _INPUT, "Make each FASTA record its own job, not a chain of one complex.")
    copies: str | None = setting(
        None,
        _INPUT,
        "How many copies of each chain to fold, in the order written. 2-6 makes a job for each number.",
        metavar="12:2",
    )
    range: str | None = setting(
        None,
        _INPUT,
        "Which residues of each chain to fold, counted in its full sequence.",
        metavar="41-85:all",
    )
    mutations: str | None = setting(
        None, _INPUT, "The mutations of each chain. A mutant uses the wild type's alignment.", metavar="H50A,K12E:none"
    )
    bait: Path | None = setting(
        None,
        _INPUT,
        "Fold the chains of this file with each record or row of INPUT. With --each-record, each of the file's "
        "records is a bait of its own.",
        metavar="FILE",
    )
    all_pairs: bool = setting(False, _INPUT, "Fold each two chains of one complex as a job of their own.")
    jobname_prefix: str | None = setting(
        None, _INPUT, "Name the jobs PREFIX_0, PREFIX_1 and so on, in input order.", metavar="PREFIX"
    )


@dataclass(frozen=True)
class _Shorthands:
    """These are ColabFold's other ways to give a setting."""

    max_seq: int | None = setting(None, RARE, "The first number of --max-msa.")
    max_extra_seq: int | None = setting(None, RARE, "The second number of --max-msa.")
    save_all: bool = setting(False, RESULTS, "Save every pass, both representations and the distogram.")
    amber: bool = setting(False, RELAXATION, "Relax every model, unless --num-relax says how many.")


_DECLARED = [pair for owner in (_Reading, Settings, AlignmentOptions, _Shorthands) for pair in declared(owner)]


def _shown_under(each: Field, flag: Flag) -> str:
    return _COMMON if each.name in _MOST_USED else flag.heading


def _place_under_heading(pair: tuple[Field, Flag]) -> int:
    return _MOST_USED.index(name) if (name := pair[0].name) in _MOST_USED else 0


def _parameter(each: Field, flag: Flag, hidden: bool) -> inspect.Parameter:
    """Return the parameter that Typer needs. Its value is what was typed: True for a flag that turns a setting off."""
    kind: Any = next(iter(get_args(each.type)), each.type)
    default = False if kind is bool else None if isinstance(each.default, Unchosen) else each.default
    if flag.parse:
        kind, default = str, None
    elif flag.repeated or get_origin(each.type) is tuple:
        kind, default = list[kind], None
    choices = f" Choose from {', '.join(flag.choices)}." if flag.choices else ""
    option = typer.Option(
        *spellings_of(each),
        help=flag.help + choices,
        metavar=flag.metavar or {int: "N", float: "NUMBER", str: "NAME"}.get(kind),
        rich_help_panel=_shown_under(each, flag),
        hidden=hidden,
    )
    annotation: Any = Annotated[kind if default is not None else kind | None, option]
    return inspect.Parameter(each.name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _print_all_help(context: typer.Context, asked: bool) -> None:
    if asked:
        for parameter in context.command.params:
            parameter.hidden = False  # type: ignore[attr-defined]
        typer.echo(context.get_help())
        raise typer.Exit


_HelpAll = Annotated[
    bool,
    typer.Option("--help-all", callback=_print_all_help, is_eager=True, help="Show the rarer flags too, and exit."),
]


def with_flags(*names: str, brief: bool = False) -> Callable:
    """Give a command that takes **flags these headings or single flags; with no names, all of them.

    If its help is `brief`, the rarer flags are left to --help-all.
    """

    def decorate(command: Any) -> Any:
        signature = inspect.signature(command)
        parameters = [
            parameter for parameter in signature.parameters.values() if parameter.kind != parameter.VAR_KEYWORD
        ]
        for each, flag in sorted(_DECLARED, key=_place_under_heading):
            if not names or flag.heading in names or each.name in names:
                parameters.append(_parameter(each, flag, hidden=brief and each.name not in _IN_BRIEF_HELP))
        if brief:
            parameters.append(
                inspect.Parameter("help_all", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=_HelpAll)
            )
        command.__signature__ = signature.replace(parameters=parameters)
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return decorate


def reading_from(flags: dict[str, Any]) -> dict[str, Any]:
    """The keywords that say how to read INPUT."""
    reading = {each.name: flags[each.name] for each in fields(_Reading)}
    return reading | {"bait": reading["bait"] and as_path("--bait", reading["bait"])}


def settings_from(flags: dict[str, Any]) -> Settings:
    values = _given(Settings, flags)
    if (halves := (flags.get("max_seq"), flags.get("max_extra_seq"))) != (None, None):
        if "max_msa" in values:
            notice("--max-msa is given, so --max-seq and --max-extra-seq are ignored, as in ColabFold.")
        values.setdefault("max_msa", halves)
    values["skip_output"] = _skipped_outputs(values.get("skip_output", ""))
    if flags.get("save_all"):
        notice("--save-all: files of every pass, both representations and the distogram replace ColabFold's pickle.")
        values |= dict.fromkeys(SAVED_BY, True)
    if flags.get("amber") and not flags.get("num_relax"):
        values["num_relax"] = flags["num_models"] * flags["num_seeds"]
    return Settings(search=AlignmentOptions(**_given(AlignmentOptions, flags)), **values)


def _given(owner: type, flags: dict[str, Any]) -> dict[str, Any]:
    return {
        each.name: flag.parse(typed) if flag.parse else not typed if each.default is True else typed
        for each, flag in declared(owner)
        if (typed := flags.get(each.name)) is not None
    }


def _skipped_outputs(text: str) -> tuple[str, ...]:
    names = text.replace(",", " ").split()
    if unknown := [name for name in names if name not in SKIPPABLE_OUTPUTS]:
        notice(f"--skip-output knows {', '.join(SKIPPABLE_OUTPUTS)}; {unknown[0]!r} is ignored, as in ColabFold.")
    return tuple(name for name in names if name in SKIPPABLE_OUTPUTS)
