"""The sizes past which an input is refused."""

from pathlib import Path

from foldchunk.base.errors import InputError

MAX_NAME_LENGTH = 64
MAX_CHAINS = 10_000
MAX_RESIDUES = 1_000_000
MAX_JOBS = 1 << 20  # in one file; a spreadsheet may save this many rows, most of them empty
MAX_CHAINS_IN_ALL = 4_000_000


def check_size(place: str, chains: int, residues: int) -> None:
    if chains > MAX_CHAINS or residues > MAX_RESIDUES:
        raise InputError(
            f"{place}: {chains:,} chains with {residues:,} residues; the limits for one job are "
            f"{MAX_CHAINS:,} and {MAX_RESIDUES:,}. If these are separate jobs, add --each-record."
        )


def check_batch(source: Path, jobs: int, chains: int) -> None:
    if jobs > MAX_JOBS or chains > MAX_CHAINS_IN_ALL:
        raise InputError(
            f"{source} passes the limits for one file: {MAX_JOBS:,} jobs or rows, and "
            f"{MAX_CHAINS_IN_ALL:,} chains in all. Split it."
        )
