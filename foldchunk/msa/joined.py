"""Noticing that the A3M files of two chains were joined into one."""

import logging

import numpy as np

from foldchunk.base.errors import InputError
from foldchunk.base.text import Source, error_at, quoted
from foldchunk.msa.alignment import INSERTED, Alignment
from foldchunk.msa.records import Record

log = logging.getLogger(__name__)

_MMSEQS_NAMES = [str(number) for number in range(101, 110)]
JOINED = (
    "If two chains' files were joined, as with cat, keep them apart in one folder, and give the sequences "
    "as INPUT with --alignments FOLDER."
)
# Shares of identical residues, not tuned on any data. Unrelated sequences have about 0.06.
_UNRELATED, _RELATED = 0.2, 0.5
_LETTERS_AT_ONCE = 1 << 20
_GAP = ord("-")


def refuse_second_query(source: Source, record: Record, row: bytes, first_name: str, query: bytes) -> None:
    """Refuse a record that looks like a query below a comment, where a second file's `#` header would be."""
    if is_query(row) and row != query and record.name.lower() in (first_name.lower(), "query", *_MMSEQS_NAMES):
        raise error_at(source, record.line, f"another alignment starts here. {JOINED}")


def check_for_second_query(source: Source, alignment: Alignment) -> None:
    """Look for a row that starts a second file. Joined files of equally long chains are a valid alignment.

    An unrelated row with a query's name is refused. One that only the rows after it resemble may be a distant hit.
    """
    rows, names, width = alignment.rows, alignment.names, len(alignment.rows[0])
    query_names = {names[0], "query", *(_MMSEQS_NAMES if names[0] in _MMSEQS_NAMES else ())}
    if len(names) > 2 and query_names.issuperset(names[:3]):
        query_names.clear()  # The hits have such names too.
    whole = [index for index, row in enumerate(rows) if len(row) == width and _GAP not in row]
    step, distant = max(1, _LETTERS_AT_ONCE // width), []
    for batch in (whole[start : start + step] for start in range(0, len(whole), step)):
        letters, indices = _letters([rows[index] for index in batch]), np.array(batch)
        identity = np.count_nonzero(letters == _letters(rows[:1]), axis=1) / width
        if named := [index for index in indices[identity < _RELATED].tolist() if names[index] in query_names]:
            row = f"row {named[0] + 1}, {quoted(names[named[0]])},"
            raise InputError(f"{source}: {row} is named like a query, but is another protein. {JOINED} Or rename it.")
        if (strange := (identity < _UNRELATED) & (indices + 1 < len(rows))).any():
            following = _letters([rows[index + 1] for index in indices[strange].tolist()])
            is_followed = np.count_nonzero(following == letters[strange], axis=1) > _RELATED * width
            distant += indices[strange][is_followed].tolist()
    if distant:
        row = f"row {distant[0] + 1}, {quoted(names[distant[0]])},"
        log.warning("%s: %s is read as a hit but may be the query of another chain. %s", source, row, JOINED)


def _letters(rows: list[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(rows).translate(None, INSERTED), np.uint8).reshape(len(rows), -1)


def is_query(row: bytes) -> bool:
    return row.isalpha() and row.isupper()
