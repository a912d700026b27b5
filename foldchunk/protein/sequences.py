"""Turning typed sequences into chains."""

import logging
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from string import ascii_letters

from foldchunk.base.errors import InputError
from foldchunk.base.text import quoted
from foldchunk.protein.header_options import split_options
from foldchunk.protein.job import Job
from foldchunk.protein.job_names import safe_name
from foldchunk.protein.limits import check_size
from foldchunk.protein.residues import ALPHABET, RESIDUE_NAMES, UNKNOWN
from foldchunk.protein.titles import chains_of_record, check_title, refuse_nucleic_acids

log = logging.getLogger(__name__)

STANDARD_LETTERS = frozenset(ALPHABET[:UNKNOWN])
LETTER = f"[{ALPHABET[:UNKNOWN]}]"  # for patterns
_WITHOUT_STANDARD_LETTERS = dict.fromkeys(map(ord, STANDARD_LETTERS))
_INVISIBLE = r"\s\u200b-\u200f\u2060\ufeff\xad"
_LAYOUT = re.compile(rf"[{_INVISIBLE}0-9]+")
_FOREIGN = re.compile(rf"[^A-Za-z0-9:*{_INVISIBLE}]")
_AFTER_STOP = re.compile(rf"\*[{_INVISIBLE}]*[^:{_INVISIBLE}]")
_OTHER_MOLECULE = re.compile(r"(?:^|:)\s*(dna|rna|ccd|smiles)\|", re.IGNORECASE)
_NOT_LETTERS = bytes(range(256)).translate(None, ascii_letters.encode())
_THREE_LETTER_NAMES = re.compile(f"(?:{'|'.join(RESIDUE_NAMES[:UNKNOWN])}){{4,}}")
_ONE_NAME_REPEATED = re.compile(r"([A-Z]{3})\1+")  # ALAALAALAALA is a peptide too.
_NUMBER = re.compile("[0-9*]+")
_BREAK = re.compile(r"[A-Za-z][ \t]*[\n\v\x85\u2028\u2029]\s*[A-Za-z]|[A-Za-z]{11}\s+[A-Za-z]{8}")
_USUAL_WIDTHS = (10, 50, 60, 70, 80)
_LOWER_CASE_WORD = re.compile(r"\b(?=[a-z]*[aeiouy]|[A-Z][a-z]*[aeiouy])[A-Za-z][a-z]{2,19}\b")
_WORD_WITH_ODD_LETTER = re.compile(r"(?i)(?<!\S)(?![a-z]{10}\s)(?=[a-z]{0,15}[bjoz])[a-z]{1,16}(?=\s+[a-z]{11})")
_LOST_HEADER = "A header starts with '>'."
_REMEDIES = {
    **dict.fromkeys("-.", "Remove the gaps, or give an alignment as .a3m."),
    **dict.fromkeys("/,;+|", "Separate chains with ':'."),
    **dict.fromkeys("([", "AlphaFold2 has no modified residues: write the unmodified letter."),
    ">": "Start each header on a line of its own.",
}
COPIES_REMEDY = "For copies, write copies=N in a FASTA header, fill a table's 'copies' column, or give --copies."


def clean_chains(pieces: Iterable[tuple[str, str]]) -> tuple[str, ...]:
    """Return the chains in one sequence, given as (place, text) for each line of it.

    Case, spaces and numbers mean nothing, `:` separates chains, and a chain may end in one `*`.
    """
    pieces = list(pieces)
    text = "".join(line for _, line in pieces)

    def refuse(offset: int, cause: str) -> InputError:
        for place, line in pieces:
            if offset < len(line):
                return InputError(f"{place}, position {offset + 1}: {cause}")
            offset -= len(line)
        return InputError(f"{pieces[-1][0]}: {cause}")

    check_size(pieces[0][0], text.count(":") + 1, count_letters(text))
    if "|" in text and (found := _OTHER_MOLECULE.search(text)):
        raise refuse(found.start(1), f"AlphaFold2 folds only proteins, not a {found[1]} entry. Remove it.")
    if found := _FOREIGN.search(text):
        remedy = COPIES_REMEDY if found[0] in "×=" else _REMEDIES.get(found[0], "Remove it.")
        raise refuse(found.start(), f"{found[0]!r} is not an amino acid. {remedy}")
    if found := _AFTER_STOP.search(text):
        remedy = COPIES_REMEDY if found[0][-1].isdigit() else "Remove it, or separate chains with ':'."
        raise refuse(found.start(), f"'*' may only end a chain. {remedy}")

    chains, offset = [], 0
    for part in text.split(":"):
        chain = _LAYOUT.sub("", part).removesuffix("*").upper()
        if not chain and ":" in text:
            remedy = COPIES_REMEDY if part.strip().isdigit() else "Remove it, or add the chain."
            raise refuse(max(offset - 1, 0), f"this ':' leaves an empty chain. {remedy}")
        if not chain:
            raise InputError(f"{pieces[0][0]}: the sequence is empty.")
        chains.append(chain)
        offset += len(part) + 1
    if any(map(_THREE_LETTER_NAMES.fullmatch, chains)) and not _ONE_NAME_REPEATED.fullmatch(text):
        raise InputError(f"{pieces[0][0]} has three-letter names, but each letter is a residue. Use one-letter codes.")
    if not all(line.replace(":", "").isalpha() for _, line in pieces) or not text.isupper():
        _refuse_stray_numbers(pieces)
        _refuse_breaks(pieces)
    unknown = set("".join(chains).translate(_WITHOUT_STANDARD_LETTERS))
    if unknown or not text.isupper():
        _refuse_words(pieces)
    if unknown:
        log.warning("%s: %s read as unknown residues, which get no atoms.", pieces[0][0], ", ".join(sorted(unknown)))
    return tuple(chains)


def count_letters(text: str) -> int:
    return len(text.encode(errors="ignore").translate(None, _NOT_LETTERS))


def _refuse_stray_numbers(pieces: list[tuple[str, str]]) -> None:
    """Refuse the numbers in a sequence, unless they count its residues as databases print them."""
    for part in "\n".join(line for _, line in pieces).split(":"):
        split, numbers, offsets = re.split(r"([0-9]{1,9})", part), [], []
        for letters, number in zip(accumulate(map(count_letters, split[::2])), split[1::2], strict=False):
            numbers.append(int(number))
            offsets.append(int(number) - letters)
        is_ruler = len(numbers) > 1 and all(number == 10 * at for at, number in enumerate(numbers[:-1], 1))
        is_count = offsets in ([], [0]) or numbers == offsets == [1]
        if not (is_ruler or is_count or (len(offsets) > 1 and max(offsets) - min(offsets) <= 1)):
            place = next(place for place, line in reversed(pieces) if split[-2] in line)
            raise InputError(
                f"{place}: the number {split[-2]} is not the place of a residue. If it means copies, write "
                f"copies={split[-2]} after the name instead. Otherwise remove it. {_LOST_HEADER}"
            )


def _refuse_breaks(pieces: list[tuple[str, str]]) -> None:
    for place, line in pieces:
        if _BREAK.search(line) and not _is_wrapped(line) and not all(map(_is_wrapped, line.split(":"))):
            raise InputError(
                f"{place}: a space or a line break parts the sequence. If the parts are two chains, put ':' between "
                "them. If they are one, remove the space or the line break."
            )


def _is_wrapped(text: str) -> bool:
    """Return whether the text is in lines or groups of one width, with a last one that is no longer."""
    *widths, last = list(map(len, _NUMBER.sub("", text).split())) or [0]
    is_even = len(set(widths)) == 1 and last <= widths[0]
    return not widths or (is_even and (len(widths) > 1 or widths[0] in _USUAL_WIDTHS))


def _refuse_words(pieces: list[tuple[str, str]]) -> None:
    """Refuse a word in lower case among capitals, and one with a letter that is no amino acid before more residues."""
    text = "\n".join(line for _, line in pieces)
    # Databases mark repeats in lower case, and such a stretch may fill a line.
    is_in_capitals = re.search("[A-Z]{10}", text) and not re.search("[A-Z]{2}[a-z]|[a-z][A-Z]{2}", text)
    if found := (is_in_capitals and _LOWER_CASE_WORD.search(text)) or _WORD_WITH_ODD_LETTER.search(text):
        place = pieces[min(text.count("\n", 0, found.start()), len(pieces) - 1)][0]
        raise InputError(
            f"{place}: {quoted(found[0])} is a word, but would be folded as residues. {_LOST_HEADER} A remark starts "
            "with '#'. If these are residues, join them to the others in capitals."
        )


def job_from_sequences(
    name: str, chains: str | Iterable[str] | Mapping[str, str], settled: Collection[str] = ()
) -> Job:
    """Make a job from sequences in memory, cleaned and checked like those of a file.

    A mapping names its chains. Those names, and the job's, may hold the options of a FASTA header.
    """
    name = str(name)
    place = f"Job {safe_name(name)}"
    title, options = split_options(place, name)
    if isinstance(chains, str) or not isinstance(chains, Iterable):
        chains = [chains]
    named = list(chains.items()) if isinstance(chains, Mapping) else [("", text) for text in chains]
    if not named:
        raise InputError(f"{place} has no chains.")
    job_name, input_chains = safe_name(title), []
    for number, (header, text) in enumerate(named, 1):
        if not isinstance(text, str):
            raise InputError(
                f"{place}: sequence {number} must be text, not {type(text).__name__}. "
                "Give numbers of copies as copies=(12, 2)."
            )
        sequences, own_place = clean_chains([(f"Sequence {number}", text)]), f"Job {job_name}, sequence {number}"
        label, own = split_options(own_place, str(header))
        refuse_nucleic_acids(own_place, label or title, sequences)
        record = chains_of_record(own_place, sequences, label, own, {*settled, *options.given})
        input_chains += [replace(chain, name=label) for chain in record]
    job = Job.of(job_name, input_chains, name, Path("<memory>")).with_options(options, place)
    check_title(place, title, job.input_chains, {*settled, *options.settled})
    return job


def same_sequence(chain: str, query: str) -> bool:
    """Say whether an alignment's query is this chain. Search programs rewrite non-standard letters."""
    return chain == query or (
        len(chain) == len(query) and all(a == b or a not in STANDARD_LETTERS for a, b in zip(chain, query, strict=True))
    )


def describe_difference(chain: str, query: str) -> str:
    if len(chain) != len(query):
        return f"it has {len(query)} residues and the chain has {len(chain)}"
    at = next(i for i, (a, b) in enumerate(zip(chain, query, strict=True)) if not same_sequence(a, b))
    return f"residue {at + 1} is {query[at]} there and {chain[at]} in the chain"
