"""A3M files: plain, ColabFold's complex form, and MMseqs2's blocks for several queries.

As in ColabFold, repeated rows are kept. Only the complex form drops a row, if it repeats the header as well.
"""

import hashlib
import logging
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain as concatenate
from pathlib import Path
from string import ascii_letters, ascii_uppercase

import numpy as np

from foldchunk.base.errors import InputError
from foldchunk.base.text import MAX_DATA_BYTES, EmptyFileError, Source, error_at, open_bytes, quoted, read_lines
from foldchunk.base.units import MIB
from foldchunk.msa.alignment import INSERTED, Alignment, Evidence, has_residues
from foldchunk.msa.joined import JOINED, check_for_second_query, is_query, refuse_second_query
from foldchunk.msa.records import COMMENT_MARKS, Record, read_records
from foldchunk.protein.chain_names import describe
from foldchunk.protein.constructs import REMEDY, Chain
from foldchunk.protein.header_options import HeaderOptions, split_options
from foldchunk.protein.limits import check_size
from foldchunk.protein.sequences import describe_difference, same_sequence

log = logging.getLogger(__name__)

_NUMBERS = r"[0-9]{1,9}(?: *, *[0-9]{1,9})*"
_COMPLEX_HEADER = re.compile(rf"# *({_NUMBERS})\s+({_NUMBERS})")
_BROKEN_HEADER = re.compile(r"#[0-9]+[,\t][0-9,\s]*")
_ANNOTATIONS = frozenset({"ss_pred", "ss_conf", "ss_dssp", "sa_dssp", "aa_dssp", "aa_pred"})  # HH-suite's
_LONG_FILE = 65_536  # bytes
_ROW_LETTERS = (ascii_letters + "-").encode()
_COLUMN_MARKS = bytes.maketrans(ascii_uppercase.encode(), b"-" * len(ascii_uppercase))


@dataclass(frozen=True)
class A3m:
    input_chains: list[Chain]
    description: str
    evidence: Evidence
    has_complex_header: bool

    @property
    def chains(self) -> tuple[str, ...]:
        return tuple(chain.sequence for chain in self.input_chains for _ in range(chain.copies))

    def title_and_options(self, place: str) -> tuple[str, HeaderOptions]:
        # A hard space of Windows-1252 must not hide an option.
        return split_options(place, self.description.replace("\ufffd", " "))


def read_a3m(source: Source, *, enough: int | None = None) -> A3m:
    """Read and check a file. With `enough`, rows past that many letters are left out."""
    lines = read_lines(source, MAX_DATA_BYTES)
    layout, lines = _complex_header(source, lines)
    records = (r for r in read_records(source, lines) if r.header.partition(" ")[0] not in _ANNOTATIONS)
    first = next(records, None)
    if first is None:
        raise EmptyFileError(f"{source} holds no sequences.")
    if layout is None:
        rest = () if enough == 0 and _is_one_long_block(source) else records
        blocks = _read_blocks(source, concatenate([first], rest), enough)
        chains, evidence = [Chain(query) for query in blocks], Evidence(blocks)
    else:
        queries, evidence = _read_complex(source, concatenate([first], records), layout[0], enough)
        chains = [Chain(query, copies=count) for query, count in zip(queries, layout[1], strict=True)]
    if len(chains) == 1 and isinstance(source, Path):
        check_for_second_query(source, *evidence.unpaired.values())
    return A3m(chains, first.header, evidence, has_complex_header=layout is not None)


def read_alignment(source: Source, chain: str) -> Alignment:
    """Read the unpaired rows that an A3M file has for this chain."""
    return alignment_for(chain, source, read_a3m(source).evidence.unpaired.values())


def alignment_for(chain: str, source: Source, blocks: Iterable[Alignment]) -> Alignment:
    """Return the block whose query is `chain`."""
    blocks = list(blocks)
    matching = [block for block in blocks if same_sequence(chain, block.query)]
    if matching:
        return next((block for block in matching if block.query == chain), matching[0])
    detail = f"its query differs: {describe_difference(chain, blocks[0].query)}" if len(blocks) == 1 else ""
    raise InputError(f"{source} has no alignment for chain {describe(chain)}: {detail or 'no query matches'}. {REMEDY}")


def evidence_for(chains: Sequence[str], source: Source, evidence: Evidence) -> Evidence:
    """Key a file's evidence by a job's distinct chains."""
    unpaired = {chain: alignment_for(chain, source, evidence.unpaired.values()) for chain in chains}
    blocks = list(evidence.pairing.values())
    pairing = {chain: alignment_for(chain, source, blocks) for chain in chains} if blocks else {}
    return Evidence(unpaired, pairing)


def sort_rows(queries: Sequence[str], rows: Iterable[tuple[str, Sequence[bytes]]]) -> Evidence:
    """Sort rows that have a piece for each chain: one with residues in two or more is paired."""
    paired, unpaired = [Alignment() for _ in queries], [Alignment() for _ in queries]
    for name, pieces in rows:
        filled = [index for index, piece in enumerate(pieces) if has_residues(piece)]
        if len(filled) > 1:
            for alignment, piece in zip(paired, pieces, strict=True):
                alignment.append(name, piece)
        elif filled:
            unpaired[filled[0]].append(name, pieces[filled[0]])
    own_rows = [Alignment.of_query(query) for query in queries]
    if any(alignment.rows[:1] != own.rows for alignment, own in zip(paired, own_rows, strict=True)):
        paired = [Alignment.joined(parts) for parts in zip(own_rows, paired, strict=True)]
    unpaired = [
        alignment if alignment.rows[:1] == own.rows else Alignment.joined([own, alignment])
        for alignment, own in zip(unpaired, own_rows, strict=True)
    ]
    return Evidence(dict(zip(queries, unpaired, strict=True)), dict(zip(queries, paired, strict=True)))


def _complex_header(
    source: Source, lines: Iterator[tuple[int, str]]
) -> tuple[tuple[list[int], list[int]] | None, Iterator[tuple[int, str]]]:
    """Return the lengths and copy numbers from the comments at the top, and the lines that follow them."""
    layout = None
    for number, line in lines:
        text = line.replace("\0", "").strip()
        if text and not text.startswith(COMMENT_MARKS):
            return layout, concatenate([(number, line)], lines)
        if found := _COMPLEX_HEADER.fullmatch(text):
            lengths, copies = ([int(value) for value in group.split(",")] for group in found.groups())
            if len(lengths) != len(copies) or 0 in lengths + copies:
                raise error_at(source, number, "give one length and one copy number, above 0, for each chain.")
            residues = sum(length * count for length, count in zip(lengths, copies, strict=True))
            check_size(f"{source}, line {number}", sum(copies), residues)
            layout = lengths, copies
        elif _BROKEN_HEADER.fullmatch(text):
            raise error_at(source, number, "a complex needs lengths, a tab and copy numbers: '#93,87\t2,1'.")
    return layout, lines


def _row_of(source: Source, record: Record) -> bytes:
    text = "".join([line for _, line in record.body])
    row = text.encode()
    if row.translate(None, _ROW_LETTERS):
        # In A2M, a dot pads another row's insertion.
        text = "".join(text.split()).replace(".", "").removesuffix("*")
        if found := re.search(r"[^A-Za-z-]", text):
            number = next(number for number, line in record.body if found[0] in line)
            hint = f" {JOINED}" if found[0] in ">#" else ""
            raise error_at(source, number, f"{found[0]!r} is neither an amino acid nor a gap.{hint}")
        row = text.encode()
    return row


def _check_width(source: Source, record: Record, row: bytes, width: int) -> None:
    columns = len(row.translate(None, INSERTED))
    if columns != width:
        hint = f" {JOINED}" if is_query(row) else ""
        raise error_at(
            source,
            record.line,
            f"row {quoted(record.header)} has {columns} aligned columns, not {width}. Capitals and '-' "
            f"are columns; lower case is an insertion. Is the file cut off?{hint}",
        )


def _as_query(source: Source, record: Record, row: bytes) -> str:
    if not is_query(row):
        raise error_at(
            source,
            record.line,
            f"row {quoted(record.header)} comes first for its chain, so it must be the query: "
            "capital letters, with no gaps or insertions.",
        )
    return row.decode()


def _is_one_long_block(source: Source) -> bool:
    """Return whether a large file has nothing after a NUL. A screen asks this of every file, and parsing is slow."""
    if not isinstance(source, Path) or source.stat().st_size < _LONG_FILE:
        return False
    with open_bytes(source, MAX_DATA_BYTES) as stream:
        piece = next((piece for piece in iter(lambda: stream.read(MIB), b"") if b"\0" in piece), b"")
        return b">" not in piece.partition(b"\0")[2] and not stream.read(1)


def _read_blocks(source: Source, records: Iterable[Record], enough: int | None) -> dict[str, Alignment]:
    """Return one alignment for each query. A NUL starts a block only if a query follows it."""
    blocks: dict[str, Alignment] = {}
    block, columns, letters, residues = Alignment(), b"", 0, 0
    for record in records:
        if blocks and enough is not None and letters > enough and not record.after_nul:
            continue
        row = record.body[0][1].encode() if len(record.body) == 1 else b""
        # Most rows are one clean line, which a single translation proves.
        if not blocks or record.after_nul or row.translate(_COLUMN_MARKS, INSERTED) != columns:
            row = _row_of(source, record)
            if not blocks or (
                record.after_nul and is_query(row) and (record.name.isdigit() or len(row) != len(columns))
            ):
                block, columns = blocks.setdefault(_as_query(source, record, row), Alignment()), b"-" * len(row)
                residues += 0 if block else len(row)
                check_size(f"{source}, line {record.line}", len(blocks), residues)
            _check_width(source, record, row, len(columns))
        if record.after_comment and block:
            refuse_second_query(source, record, row, block.names[0], block.rows[0])
        block.append(record.name, row)
        letters += len(columns)
    return blocks


def _cut(row: bytes, ends: np.ndarray) -> list[bytes]:
    """Cut a row into one piece for each chain. An insertion on a boundary goes to the next chain."""
    if len(ends) == 1:
        return [row]
    if len(row) > ends[-1]:
        ends = np.flatnonzero(np.frombuffer(row, np.uint8) < ord("a"))[ends - 1] + 1
    stops = ends.tolist()
    return [row[start:stop] for start, stop in zip([0, *stops], stops, strict=False)]


def _read_complex(
    source: Source, records: Iterable[Record], lengths: list[int], enough: int | None
) -> tuple[list[str], Evidence]:
    ends, width = np.cumsum(lengths), sum(lengths)
    queries = [""] * len(lengths)
    blanks = [b"-" * length for length in lengths]
    rows: list[tuple[str, list[bytes]]] = []
    seen, letters = set(), 0
    for record in records:
        row = _row_of(source, record)
        _check_width(source, record, row, width)
        if record.after_comment and rows:
            refuse_second_query(source, record, row, rows[0][0], b"".join(rows[0][1]))
        key = hashlib.blake2b(b"%b\n%b" % (record.header.encode(), row), digest_size=16).digest()
        if key in seen:
            continue
        seen.add(key)
        # Most pieces are blank; sharing them keeps memory proportional to the residues.
        pieces = [blank if piece == blank else piece for piece, blank in zip(_cut(row, ends), blanks, strict=True)]
        rows.append((record.name, pieces))
        letters += len(row)
        if not all(queries):
            queries = [
                query or (_as_query(source, record, piece) if has_residues(piece) else "")
                for query, piece in zip(queries, pieces, strict=True)
            ]
        elif enough is not None and letters > enough:
            break
    if not all(queries):
        raise InputError(f"{source}: no row holds the sequence of chain {queries.index('') + 1}.")
    firsts = [queries.index(query) for query in dict.fromkeys(queries)]
    if len(firsts) < len(queries):
        log.warning("%s lists one sequence twice. All its copies use the columns of the first.", source)
        rows = [(name, [pieces[index] for index in firsts]) for name, pieces in rows]
    return queries, sort_rows([queries[index] for index in firsts], rows)
