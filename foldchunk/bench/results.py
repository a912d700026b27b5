"""Hold the results of a sweep, save and read them as JSON, and compare two runs."""

from dataclasses import asdict, dataclass, field
from enum import StrEnum
from pathlib import Path

from foldchunk.base.errors import InputError
from foldchunk.base.files import NewerFormatError, as_versioned, from_versioned

FORMAT_VERSION = 1


class Status(StrEnum):
    OK = "ok"
    UNAVAILABLE = "unavailable"  # not installed, or not made for this case
    OUT_OF_MEMORY = "out of memory"
    WRONG = "wrong"  # too far from fp64 to be worth timing
    FAILED = "failed"


@dataclass(frozen=True)
class Ceilings:
    """These are the best rates that were measured on the device, in one precision."""

    flops_per_second: float
    bytes_per_second: float


@dataclass(frozen=True)
class Row:
    subject: str
    precision: str
    length: int
    implementation: str
    status: Status
    note: str = ""
    size: str = ""  # what else sets the amount of work: rows, MSA depth, blocks
    seconds: float | None = None  # the median
    spread: float | None = None  # between the quartiles, as a share of the median; None for one repeat
    repeats: int = 0
    peak_bytes: int | None = None  # operands included
    peak_z: float | None = None
    error: float | None = None  # the largest, as a share of the largest fp64 value
    error_basis: str = ""
    flops: float | None = None
    least_bytes: int | None = None
    compute_share: float | None = None
    bandwidth_share: float | None = None

    @property
    def case(self) -> tuple[str, str, int]:
        return self.subject, self.precision, self.length


@dataclass
class Run:
    card: str
    versions: dict[str, str]
    date: str
    interpreted: bool = False  # Triton kernels ran in the interpreter, so their times mean nothing
    ceilings: dict[str, Ceilings] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)

    def to_json(self) -> str:
        return as_versioned(FORMAT_VERSION, asdict(self), indent=2, allow_nan=False)


def read_run(path: Path) -> Run:
    try:
        document = from_versioned(path.read_bytes(), FORMAT_VERSION)
        rows = [Row(**{**row, "status": Status(row["status"])}) for row in document["rows"]]
        if any(row.status == Status.OK and not float(row.seconds or 0) > 0 for row in rows):
            raise ValueError("a row that was timed has no time")
        ceilings = {name: Ceilings(**rates) for name, rates in document["ceilings"].items()}
        return Run(**{**document, "rows": rows, "ceilings": ceilings})
    except NewerFormatError as error:
        message = f"{path} has format version {error.version}, and this release reads {FORMAT_VERSION}."
        raise InputError(message) from error
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is not a run saved by `foldchunk bench --output` ({type(error).__name__}: {error})."
        ) from error


@dataclass(frozen=True)
class Change:
    before: Row | None
    after: Row | None
    speedup: float | None = None  # above 1 when the second run is faster
    within_noise: bool | None = None  # the difference is less than the two spreads; None if one is unknown


def compare(before: Run, after: Run) -> list[Change]:
    """Match rows by subject, precision, length and implementation, and compare those of the same size."""
    old, new = ({(row.case, row.implementation): row for row in run.rows} for run in (before, after))
    return [_change(old.get(key), new.get(key)) for key in {**old, **new}]


def _change(before: Row | None, after: Row | None) -> Change:
    if not (before and after and before.seconds and after.seconds and before.size == after.size):
        return Change(before, after)
    speedup = before.seconds / after.seconds
    if before.spread is None or after.spread is None:
        return Change(before, after, speedup)
    return Change(before, after, speedup, abs(speedup - 1) <= before.spread + after.spread)
