"""Sizes and durations, as people write and read them."""

import re
from contextlib import suppress

from foldchunk.base.errors import InputError

MIB, GIB = 2**20, 2**30
_SIZE = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*(?:([kmgt])(i?b?)|b?)\s*", re.IGNORECASE)
_DURATION = re.compile(r"(?:([\d.]+)d)?(?:([\d.]+)h)?(?:([\d.]+)m(?:in)?)?(?:([\d.]+)s)?")
# Slurm's forms: days-hours[:minutes[:seconds]], and minutes, minutes:seconds or hours:minutes:seconds.
_SLURM_DAYS = re.compile(r"(\d+)-(\d+)(?::(\d+))?(?::(\d+))?")
_SLURM_CLOCK = re.compile(r"()(?:(\d+):(?=.*:))?(\d+)(?::(\d+))?")


def parse_size(text: str) -> int:
    """Read a size. GiB is binary and GB decimal. A bare G is binary, as in Slurm, and a bare number is bytes."""
    match = _SIZE.fullmatch(text)
    if match is None:
        raise InputError(f"{text!r} is not a size. Write it like 20GiB or 1000MiB.")
    number, prefix, suffix = match.groups()
    base = 1000 if (suffix or "").lower() == "b" else 1024
    return int(float(number) * base ** ("kmgt".index(prefix.lower()) + 1 if prefix else 0))


def parse_duration(text: str) -> int:
    """Read a number of seconds from 12h, 1.5d or 1h30m, or from what Slurm's --time takes."""
    compact = "".join(text.lower().split())
    for form in _DURATION, _SLURM_DAYS, _SLURM_CLOCK:
        if match := form.fullmatch(compact):
            with suppress(ValueError, OverflowError):
                parts = zip(match.groups(), (86400, 3600, 60, 1), strict=True)
                if seconds := round(sum(float(number or 0) * unit for number, unit in parts)):
                    return seconds
    raise InputError(f"{text!r} is not a length of time. Write it like 12h, 90m, 2d or 1-12:00:00.")


def format_size(size: float) -> str:
    for unit, scale in ("TiB", 2**40), ("GiB", GIB), ("MiB", MIB), ("KiB", 2**10):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size:.0f} B"


def format_duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.{1 if seconds < 10 else 0}f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:,.1f} h"


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"
