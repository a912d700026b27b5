"""Declare a setting once, with its default, its limits and its help beside its field."""

import math
import os
from collections.abc import Callable, Collection, Iterator
from dataclasses import Field, dataclass, field, fields
from numbers import Real
from pathlib import Path
from typing import Any

from foldchunk.base.errors import InputError


@dataclass(frozen=True)
class Flag:
    """A flag describes a setting as the command line offers it."""

    heading: str  # in --help
    help: str
    metavar: str | None = None
    spellings: tuple[str, ...] = ()  # where they are not the field's name; messages use the first
    repeated: bool = False  # though the field may also hold a single value
    choices: Collection[str] = ()
    within: tuple[int, float] | None = None  # the least and the most. A count's bounds catch a slip at once.
    beyond: str = ""  # advice for a number above the most
    parse: Callable[[str], Any] | None = None  # from what was typed, where the field's type does not say how


class Unchosen(float):
    """This float marks a default, so that it can be told from the same number given by the user."""


def setting(default: Any, heading: str, text: str, **details: Any) -> Any:
    """Return a dataclass field that is also a flag. `details` are those of Flag."""
    return field(default=default, metadata={Flag: Flag(heading, text, **details)})


def declared(settings: Any) -> Iterator[tuple[Field, Flag]]:
    return ((each, each.metadata[Flag]) for each in fields(settings) if Flag in each.metadata)


def spellings_of(each: Field) -> tuple[str, ...]:
    """Return the flags that set a field. A setting that is on by default has a flag that turns it off."""
    chosen = each.metadata[Flag].spellings if Flag in each.metadata else ()
    prefix = "--no-" if each.default is True else "--"
    return chosen or (f"{prefix}{each.name.replace('_', '-')}",)


def checked_number(each: Field, value: Any) -> float:
    flag, name, whole = each.metadata[Flag], spellings_of(each)[0], each.type in (int, int | None)
    least, most = flag.within
    number: Any = value if isinstance(value, Real) else math.nan
    whole = whole and flag.parse is None  # A size may be worked out, as in 0.5 * 2**30.
    if not least <= number < math.inf or (whole and number % 1):
        raise InputError(f"{name} must be a {'whole number' if whole else 'number'}, at least {least}; got {value!r}.")
    if number > most:
        raise InputError(f"{name} can be at most {most:,}. {flag.beyond}".strip())
    return int(number) if whole else number


def normalize(settings: Any) -> None:
    """Give a frozen dataclass its default where it was given None, and a Path where it was given a path's text."""
    for each in fields(settings):
        value, name = getattr(settings, each.name), spellings_of(each)[0]
        if value is None and not (Flag in each.metadata and each.metadata[Flag].within):
            value = each.default_factory() if callable(each.default_factory) else each.default
        elif each.type is bool:
            if value not in (True, False):
                raise InputError(f"{each.name} must be True or False; got {value!r}.")
            value = bool(value)
        elif each.type == Path | None:
            value = as_path(name, value)
        object.__setattr__(settings, each.name, value)


def as_path(flag: str, value: Any) -> Path:
    """Return the value as a Path with its ~ expanded, since a shell leaves that of --flag=~/x as it is."""
    if not isinstance(value, str | os.PathLike):
        raise InputError(f"{flag} must be a path; got {value!r}.")
    return Path(os.path.expanduser(value))  # noqa: PTH111  Path.expanduser raises for a name such as ~old.
