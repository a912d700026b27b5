"""Opening files as people save them, within our size limits."""

import io
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, compress
from pathlib import Path
from typing import Any, BinaryIO

import webencodings
from xopen import xopen

from foldchunk.base.errors import InputError
from foldchunk.base.units import GIB, MIB

logging.getLogger("bs4.dammit").setLevel(logging.ERROR)  # It warns that an empty file could not be decoded.

MAX_LIST_BYTES = 64 * MIB  # FASTA, CSV and TSV
MAX_DOCUMENT_BYTES = GIB  # JSON, structures and server replies, which are held whole
MAX_DATA_BYTES = 64 * GIB  # alignments and features
MAX_LINE_CHARACTERS = 16 * MIB
MAX_EXPANSION = 500
ALWAYS_EXPANDED_BYTES = 32 * MIB
_PIECE = 1 << 17

COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
_ENCODINGS = ["utf-8", "windows-1252", "latin-1"]  # The last takes any bytes, so no installed detector is asked.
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
    """Quote a user's text for a message, short and printable."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(items: Sequence[str], most: int = 6) -> str:
    """List the first few items for a message, and count the rest."""
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")


def split_name(path: Path) -> tuple[str, str]:
    """Return the stem and lower-case suffix, compression aside: `a.FASTA.gz` gives `a` and `.fasta`."""
    if path.suffix.lower() in COMPRESSION_SUFFIXES:
        path = path.with_suffix("")
    if path.suffix.lower() == ".txt" and path.with_suffix("").suffix:
        path = path.with_suffix("")  # added by an editor
    return path.stem, path.suffix.lower()


def visible_files(folder: Path) -> list[Path]:
    """List a folder's entries by name, without hidden ones and the lock files of office programs."""
    try:
        return sorted(path for path in folder.iterdir() if not path.name.startswith((".", "~$")))
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {error.strerror}.") from error


def path_named(source: Path, line: int, text: str) -> Path:
    """Find the file that `source` names, beside it or in the working folder."""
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
def open_bytes(source: Source, limit: int, *, only_start: bool = False) -> Iterator[io.BufferedReader]:
    """Open the decompressed content. Compression is recognised by content, whatever the name."""
    try:
        if isinstance(source, Path):
            size, file = source.stat().st_size, source.open("rb")
        else:
            size, file = len(source.content), io.BufferedReader(io.BytesIO(source.content))
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror}.") from error
    with file:
        if file.seekable() and not only_start:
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
def _open_plain_text(source: Source, limit: int) -> Iterator[io.BufferedReader]:
    with open_bytes(source, limit) as stream:
        start = stream.peek()
        for magic, kind in _NOT_TEXT.items():
            if start.startswith(magic):
                raise InputError(f"{source} is {kind}, not plain text. Save it as plain text or CSV.")
        yield stream


def read_lines(source: Source, limit: int) -> Iterator[tuple[int, str]]:
    """Stream the lines that are not empty, with their numbers and without their endings."""
    with _open_plain_text(source, limit) as stream:
        pieces, _ = webencodings.iter_decode(iter(lambda: stream.read(_PIECE), b""), "utf-8")
        newlines = io.IncrementalNewlineDecoder(None, translate=True)
        number, unfinished = 1, ""
        for piece in chain(pieces, ["\n"]):
            lines = lines_of(newlines.decode(piece) + "\n")
            lines[0] = unfinished + lines[0]
            if len(lines[0]) >= MAX_LINE_CHARACTERS:
                raise error_at(source, number, f"the line passes the limit of {MAX_LINE_CHARACTERS:,} characters.")
            unfinished = lines.pop()
            yield from compress(enumerate(lines, number), lines)
            number += len(lines)


def lines_of(text: str) -> list[str]:
    """Split text into lines, without the byte-order marks of joined files or the Ctrl-Z that ends a DOS file."""
    return text.replace("\ufeff", "").replace("\x1a", "").splitlines()


def read_text(source: Source, limit: int) -> str:
    """Return the whole text, with every line ending as a line feed."""
    from bs4 import UnicodeDammit  # It is slow to import, and many processes read no text.

    with _open_plain_text(source, limit) as stream:
        text = UnicodeDammit(stream.read(), user_encodings=_ENCODINGS).unicode_markup or ""
    return text.replace("\r\n", "\n").replace("\r", "\n").strip("\ufeff\x1a")
