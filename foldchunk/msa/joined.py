"""Noticing that the A3M files of two chains were joined into one."""

import logging
import re

import numpy as np

from foldchunk.base.text import Source, error_at, quoted
from foldchunk.msa.alignment import INSERTED, Alignment
from foldchunk.msa.records import Record

log = logging.getLogger(__name__)

_QUERY_NAME = re.compile(r"query|10[1-9]", re.IGNORECASE)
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
    if is_query(row) and row != query and (record.name == first_name or _QUERY_NAME.fullmatch(record.name)):
        raise error_at(source, record.line, f"another alignment starts here. {JOINED}")


def warn_of_second_query(source: Source, alignment: Alignment) -> None:
    """Warn of a row that may start a second file. Joined files of equally long chains are a valid alignment."""
    rows, names, width = alignment.rows, alignment.names, len(alignment.rows[0])
    whole = [index for index, row in enumerate(rows) if len(row) == width and _GAP not in row]
    step = max(1, _LETTERS_AT_ONCE // width)
    for batch in (whole[start : start + step] for start in range(0, len(whole), step)):
        letters, indices = _letters([rows[index] for index in batch]), np.array(batch)
        identity = np.count_nonzero(letters == _letters(rows[:1]), axis=1) / width
        named = np.array([names[index] in (names[0], "query") for index in batch])
        suspect = named & (identity < _RELATED)
        strange = (identity < _UNRELATED) & (indices + 1 < len(rows))
        if strange.any():
            following = _letters([rows[index + 1] for index in indices[strange].tolist()])
            suspect[strange] |= np.count_nonzero(following == letters[strange], axis=1) > _RELATED * width
        if suspect.any():
            index = indices[suspect][0]
            cause = f"row {index + 1}, {quoted(names[index])}, is read as a hit but may be the query of another chain"
            log.warning("%s: %s. %s", source, cause, JOINED)
            return


def _letters(rows: list[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(rows).translate(None, INSERTED), np.uint8).reshape(len(rows), -1)


def is_query(row: bytes) -> bool:
    return row.isalpha() and row.isupper()
