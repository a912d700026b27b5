"""Stockholm alignments, as HMMER writes them. Files reach many gigabytes, so they are streamed."""

from collections.abc import Iterator
from string import ascii_letters, ascii_uppercase

import numpy as np

from foldchunk.base.errors import InputError
from foldchunk.base.text import MAX_DATA_BYTES, EmptyFileError, Source, error_at, quoted, read_lines
from foldchunk.msa.alignment import INSERTED, Alignment

_ROW_LETTERS = (ascii_letters + "-.").encode()
_UPPER_CASE = bytes.maketrans(INSERTED + b".", ascii_uppercase.encode() + b"-")

# The top bit marks letters in columns that the query lacks, so that one translation finishes a row.
_MARK = 0x80
_MARKED_TO_LOWER_CASE = bytes.maketrans(bytes(ord(letter) | _MARK for letter in ascii_uppercase), INSERTED)
_MARKED_GAP = bytes([ord("-") | _MARK])


def read_pieces(source: Source) -> Iterator[tuple[int, str, bytes]]:
    """Yield the number, name and letters of each sequence line. A row has one such line in each block."""
    unfinished = None
    lines = read_lines(source, MAX_DATA_BYTES)
    for number, line in lines:
        fields = line.split()
        if not fields or fields[0][0] == "#":
            continue
        if fields[0] == "//":
            if any(line.strip(" \t\0").startswith(("//", "# STOCKHOLM")) for _, line in lines):
                raise error_at(source, number, "another alignment follows this '//'. Give each its own file.")
            return
        letters = fields[-1].encode()
        if len(fields) != 2 or letters.translate(None, _ROW_LETTERS):
            raise error_at(source, number, f"{quoted(line)} is not a name followed by aligned letters.")
        unfinished = number
        yield number, fields[0], letters
    if unfinished:
        raise error_at(source, unfinished, "the file ends without '//', so it is cut off.")


def read_stockholm(source: Source, max_rows: int | None = None) -> Alignment:
    """Read the first `max_rows` rows. Residues in columns where the first row has a gap become insertions."""
    rows: dict[str, bytearray] = {}
    first, marks = None, np.zeros(0, np.uint8)
    for number, name, letters in read_pieces(source):
        if name not in rows:
            if len(rows) == max_rows:
                continue
            rows[name], first = bytearray(), first or name
        codes = np.frombuffer(letters.translate(_UPPER_CASE), np.uint8)
        if name == first:
            marks = np.where(codes == ord("-"), _MARK, 0).astype(np.uint8)
        if len(codes) != len(marks):
            raise error_at(source, number, f"row {quoted(name)} has {len(codes)} columns, not {len(marks)}.")
        rows[name] += (codes | marks).tobytes().translate(_MARKED_TO_LOWER_CASE, _MARKED_GAP)
    if first is None or not rows[first]:
        raise EmptyFileError(f"{source} holds no sequences.")
    for name, row in rows.items():
        if len(row.translate(None, INSERTED)) != len(rows[first]):
            raise InputError(f"{source}: row {quoted(name)} is missing from a block, or repeated in one.")
    return Alignment(list(rows), [bytes(row) for row in rows.values()])
