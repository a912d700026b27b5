"""Opening files as people save them: any common compression, encoding and line ending."""

import bz2
import codecs
import gzip
import io
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import zstandard

from foldchunk.errors import InputError

MIB, GIB = 1 << 20, 1 << 30
MAX_LIST_BYTES = 64 * MIB  # FASTA, CSV and TSV
MAX_DOCUMENT_BYTES = GIB  # JSON, structures and server replies, which are held whole
MAX_DATA_BYTES = 64 * GIB  # alignments and features
MAX_LINE_CHARACTERS = 16 * MIB
MAX_EXPANSION = 500
ALWAYS_EXPANDED_BYTES = 32 * MIB

COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
DAMAGED_STREAM = (OSError, EOFError, zlib.error, lzma.LZMAError, zstandard.ZstdError)


class _ZstdFile(io.RawIOBase):
    """The library's own reader takes a cut-off frame for the end of the file."""

    def __init__(self, file: Any) -> None:
        self._file = file
        self._frame = zstandard.ZstdDecompressor().decompressobj()
        self._ready = memoryview(b"")

    def readinto(self, buffer: Any) -> int:
        while not self._ready:
            # Small pieces bound what one call can expand to.
            piece = (self._frame.eof and self._frame.unused_data) or self._file.read(1024)
            if not piece:
                if self._frame.eof:
                    return 0
                raise EOFError("the compressed data ends early")
            if self._frame.eof:
                self._frame = zstandard.ZstdDecompressor().decompressobj()
            self._ready = memoryview(self._frame.decompress(piece))
        count = min(len(buffer), len(self._ready))
        buffer[:count], self._ready = self._ready[:count], self._ready[count:]
        return count


_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\0": lzma.open,
    b"\x28\xb5\x2f\xfd": _ZstdFile,
}
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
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


class _Capped(io.RawIOBase):
    def __init__(self, stream: Any, limit: int, refusal: str) -> None:
        self._stream, self._left, self._refusal = stream, limit, refusal

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count: int = self._stream.readinto(buffer)
        self._left -= count
        if self._left < 0:
            raise InputError(self._refusal)
        return count


def error_at(source: Source, line: int, cause: str) -> InputError:
    return InputError(f"{source}, line {line}: {cause}")


def quoted(text: str) -> str:
    """Users' text, short and printable, for a message."""
    return repr(text if len(text) <= 60 else text[:57] + "...")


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


@contextmanager
def open_bytes(source: Source, limit: int) -> Iterator[io.BufferedReader]:
    """The decompressed content. Compression is recognised by content, whatever the name."""
    try:
        if isinstance(source, Path):
            size, file = source.stat().st_size, source.open("rb")
        else:
            size, file = len(source.content), io.BufferedReader(io.BytesIO(source.content))
        with file:
            too_large = f"{source} holds more than {limit // MIB:,} MiB, the limit for this kind of file."
            if size > limit:
                raise InputError(too_large)
            start = file.peek(8)
            stream = next((op(file) for magic, op in _DECOMPRESSORS.items() if start.startswith(magic)), file)
            expansion = max(ALWAYS_EXPANDED_BYTES, MAX_EXPANSION * size)
            if stream is not file and expansion < limit:
                limit = expansion
                too_large = (
                    f"{source} expands to more than {MAX_EXPANSION} times its size, the limit for "
                    "compressed files. Decompress it first."
                )
            yield io.BufferedReader(_Capped(stream, limit, too_large), 1 << 16)
    except DAMAGED_STREAM as error:
        cause = getattr(error, "strerror", None) or f"it is damaged or cut off ({error})"
        raise InputError(f"Cannot read {source}: {cause}.") from error


def _encoding_of(source: Source, start: bytes) -> str:
    for magic, kind in _NOT_TEXT.items():
        if start.startswith(magic):
            raise InputError(f"{source} is {kind}, not plain text. Save it as plain text or CSV.")
    for mark, encoding in _BYTE_ORDER_MARKS.items():
        if start.startswith(mark):
            return encoding
    even, odd = start[0:64:2], start[1:64:2]
    if len(odd) > 1 and any(even) != any(odd):
        return "utf-16-le" if any(even) else "utf-16-be"
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start)
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8"


@contextmanager
def _open_text(source: Source, limit: int) -> Iterator[io.TextIOWrapper]:
    with open_bytes(source, limit) as stream:
        # Only names can hold other than ASCII, so an undecodable byte elsewhere is refused by the parser.
        yield io.TextIOWrapper(stream, _encoding_of(source, stream.peek()), errors="replace")


def read_lines(source: Source, limit: int) -> Iterator[tuple[int, str]]:
    """Numbered lines without their endings, streamed."""
    with _open_text(source, limit) as text:
        for number, line in enumerate(iter(lambda: text.readline(MAX_LINE_CHARACTERS), ""), 1):
            if len(line) == MAX_LINE_CHARACTERS:
                raise error_at(source, number, f"the line passes the limit of {len(line):,} characters.")
            # Joined files have byte-order marks in the middle, and DOS files end in Ctrl-Z.
            yield number, line.strip("\n\ufeff\x1a")


def read_text(source: Source, limit: int) -> str:
    with _open_text(source, limit) as text:
        return text.read().strip("\ufeff\x1a")
