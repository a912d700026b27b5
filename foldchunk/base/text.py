"""Opening files as people save them, within our size limits."""

import io
import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import compress
from pathlib import Path
from typing import Any, BinaryIO

import charset_normalizer
from xopen import xopen

from foldchunk.base.errors import InputError

MIB, GIB = 1 << 20, 1 << 30
MAX_LIST_BYTES = 64 * MIB  # FASTA, CSV and TSV
MAX_DOCUMENT_BYTES = GIB  # JSON, structures and server replies, which are held whole
MAX_DATA_BYTES = 64 * GIB  # alignments and features
MAX_LINE_CHARACTERS = 16 * MIB
MAX_EXPANSION = 500
ALWAYS_EXPANDED_BYTES = 32 * MIB
_PIECE = 1 << 17

COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252", "latin_1"]
_NOT_TEXT = {
    b"PK\x03\x04": "a zip archive or an Office document",
    b"\xd0\xcf\x11\xe0": "an Office document",
    b"{\\rtf": "rich text (RTF)",
    b"%PDF": "a PDF",
}


@dataclass(frozen=True)
class Embedded:
    """The content of a file that sits inside something else, such as a JSON string or an archive."""

    label: str
    content: bytes

    def __str__(self) -> str:
        return self.label


Source = Path | Embedded


class EmptyFileError(InputError):
    """The file holds no sequences."""


class _Capped(io.RawIOBase):
    def __init__(self, source: Source, stream: Any, limit: int, refusal: str) -> None:
        self._source, self._stream, self._left, self._refusal = source, stream, limit, refusal

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            count: int = self._stream.readinto(buffer)
        except InputError:
            raise
        except Exception as error:  # Each decompressor has its own, and xopen chooses among them.
            cause = getattr(error, "strerror", None) or f"it is damaged or cut off ({error})"
            raise InputError(f"Cannot read {self._source}: {cause}.") from error
        self._left -= count
        if self._left < 0:
            raise InputError(self._refusal)
        return count


def error_at(source: Source, line: int, cause: str) -> InputError:
    return InputError(f"{source}, line {line}: {cause}")


def quoted(text: str) -> str:
    """Users' text, short and printable, for a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(items: Sequence[str], most: int = 6) -> str:
    """The first few, for a message."""
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")


def split_name(path: Path) -> tuple[str, str]:
    """Stem and lower-case suffix, compression aside: `a.FASTA.gz` gives `a` and `.fasta`."""
    if path.suffix.lower() in COMPRESSION_SUFFIXES:
        path = path.with_suffix("")
    if path.suffix.lower() == ".txt" and path.with_suffix("").suffix:
        path = path.with_suffix("")  # added by an editor
    return path.stem, path.suffix.lower()


def visible_files(folder: Path) -> list[Path]:
    """Entries by name, without hidden ones and the lock files of office programs."""
    try:
        return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "~$")))
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}.") from error


def path_named(source: Path, line: int, text: str) -> Path:
    """The file that `source` names, beside it or in the working folder."""
    for spelling in (text, text.replace("\\", "/")):
        for candidate in (source.parent / spelling, Path(spelling)):
            try:
                if candidate.exists():
                    return candidate
            except OSError as error:
                raise error_at(source, line, f"cannot open {quoted(text)}: {error.strerror}.") from error
    remedy = "Download it, and give its path." if "://" in text else "Correct the path."
    raise error_at(source, line, f"{quoted(text)} is neither beside this file nor in the working folder. {remedy}")


@contextmanager
def open_bytes(source: Source, limit: int) -> Iterator[io.BufferedReader]:
    """The decompressed content. Compression is recognised by content, whatever the name."""
    try:
        if isinstance(source, Path):
            size, file = source.stat().st_size, source.open("rb")
        else:
            size, file = len(source.content), io.BufferedReader(io.BytesIO(source.content))
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror}.") from error
    with file:
        if file.seekable():
            # Parsing is slow, so what expands too far is found first. An ordinary file soon shows that it does not.
            trial, expanded = _expanded(source, file, size, limit), 0
            while (file.tell() < MIB or expanded > MAX_EXPANSION * file.tell()) and (piece := trial.read(MIB)):
                expanded += len(piece)
            file.seek(0)
        yield _expanded(source, file, size, limit)


def _expanded(source: Source, file: BinaryIO, size: int, limit: int) -> io.BufferedReader:
    too_large = f"{source} holds more than {limit // MIB:,} MiB, the limit for this kind of file."
    if size > limit:
        raise InputError(too_large)
    stored = io.BufferedReader(_Capped(source, file, limit, too_large))
    stream = xopen(stored, "rb", threads=0)
    expansion = max(ALWAYS_EXPANDED_BYTES, MAX_EXPANSION * size)
    if stream is not stored and expansion < limit:
        limit = expansion
        too_large = (
            f"{source} expands to more than {MAX_EXPANSION} times its size, the limit for "
            "compressed files. Decompress it first."
        )
    return io.BufferedReader(_Capped(source, stream, limit, too_large), _PIECE)


@contextmanager
def _open_text(source: Source, limit: int) -> Iterator[io.TextIOWrapper]:
    with open_bytes(source, limit) as stream:
        start = stream.peek()
        for magic, kind in _NOT_TEXT.items():
            if start.startswith(magic):
                raise InputError(f"{source} is {kind}, not plain text. Save it as plain text or CSV.")
        whole_characters = next((end for end in range(_PIECE, 0, -4) if start[end - 1 : end] < b"\x80"), _PIECE)
        # Sequences are no language: by its own measures of prose, the library can take plain ASCII for Chinese.
        readings = charset_normalizer.from_bytes(start[:whole_characters], cp_isolation=_ENCODINGS, threshold=math.inf)
        # Only names can hold other than ASCII, so an undecodable byte elsewhere is refused by the parser.
        yield io.TextIOWrapper(stream, max(readings, key=_ascii_share).encoding, errors="replace")


def _ascii_share(reading: charset_normalizer.CharsetMatch) -> float:
    text = str(reading)
    return len(text.encode("ascii", "ignore").replace(b"\0", b"")) / (len(text) or 1)


def read_lines(source: Source, limit: int) -> Iterator[tuple[int, str]]:
    """Numbered lines without their endings, streamed. Empty ones are left out."""
    with _open_text(source, limit) as text:
        number = 1
        while piece := text.read(_PIECE):
            lines = lines_of(piece + text.readline(MAX_LINE_CHARACTERS))
            if len(lines[-1]) >= MAX_LINE_CHARACTERS:
                cause = f"the line passes the limit of {MAX_LINE_CHARACTERS:,} characters."
                raise error_at(source, number + len(lines) - 1, cause)
            yield from compress(enumerate(lines, number), lines)
            number += len(lines)


def lines_of(text: str) -> list[str]:
    """Joined files have byte-order marks in the middle, and DOS files end in Ctrl-Z."""
    return text.replace("\ufeff", "").replace("\x1a", "").splitlines() or [""]


def read_text(source: Source, limit: int) -> str:
    with _open_text(source, limit) as text:
        return text.read().strip("\ufeff\x1a")
