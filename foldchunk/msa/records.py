"""The `>` records that FASTA and A3M files are made of."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from foldchunk.base.text import EmptyFileError, Source, error_at, quoted
from foldchunk.protein.limits import MAX_RESIDUES

COMMENT_MARKS = ("#", ";")


@dataclass(slots=True)
class Record:
    header: str
    line: int
    after_nul: bool  # MMseqs2 ends each query's block with a NUL
    after_comment: bool
    body: list[tuple[int, str]]

    @property
    def name(self) -> str:
        return self.header.split(maxsplit=1)[0] if self.header else ""


def read_records(source: Source, lines: Iterable[tuple[int, str]]) -> Iterator[Record]:
    record, after_nul, after_comment = None, False, False
    for number, line in lines:
        if "\0" in line:
            if "\0" in line.strip("\0 \t"):
                raise error_at(source, number, "there is a NUL character within the line. Save the file as UTF-8.")
            after_nul, line = True, line.replace("\0", "")
        text = line.strip()
        if not text:
            continue
        if text[0] == ">":
            if record:
                yield record
            record = Record(text[1:].strip(), number, after_nul, after_comment, [])
            after_nul = after_comment = False
        elif text[0] in COMMENT_MARKS:
            after_comment = True
        elif record:
            record.body.append((number, line))
            if number - record.line > MAX_RESIDUES:
                raise error_at(source, record.line, f"the record passes the limit of {MAX_RESIDUES:,} lines.")
        else:
            raise error_at(
                source,
                number,
                f"{quoted(text)} comes before any header. Put a line such as '>name' above each "
                "sequence, and start comments with '#'.",
            )
    if record is None:
        raise EmptyFileError(f"{source} holds no sequences.")
    yield record
