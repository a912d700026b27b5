"""Turning typed sequences into chains."""

import logging
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from string import ascii_letters

from foldchunk.base.errors import InputError
from foldchunk.base.text import quoted
from foldchunk.protein.header_options import chains_of_record, split_options
from foldchunk.protein.job import Job
from foldchunk.protein.job_names import safe_name
from foldchunk.protein.limits import check_size
from foldchunk.protein.residues import ALPHABET, RESIDUE_NAMES, UNKNOWN

log = logging.getLogger(__name__)

STANDARD_LETTERS = frozenset(ALPHABET[:UNKNOWN])
_INVISIBLE = r"\s\u200b-\u200f\u2060\ufeff\xad"
_LAYOUT = re.compile(rf"[{_INVISIBLE}0-9]+")
_FOREIGN = re.compile(rf"[^A-Za-z0-9:*{_INVISIBLE}]")
_AFTER_STOP = re.compile(rf"\*[{_INVISIBLE}]*[^:{_INVISIBLE}]")
_OTHER_MOLECULE = re.compile(r"(?:^|:)\s*(dna|rna|ccd|smiles)\|", re.IGNORECASE)
_NOT_LETTERS = bytes(range(256)).translate(None, ascii_letters.encode())
_SHORTEST_NUCLEIC_ACID = 5
_THREE_LETTER_NAMES = re.compile(f"(?:{'|'.join(RESIDUE_NAMES[:UNKNOWN])}){{4,}}")
# Databases print residues in groups of ten.
_BREAK = re.compile(r"[A-Za-z][ \t]*[\n\v\x85\u2028\u2029]\s*[A-Za-z]|[A-Za-z]{11}\s+[A-Za-z]{11}")
_WORDS = re.compile(r"\b[A-Za-z]?[a-z]{2,}\b")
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
    for chain in dict.fromkeys(chains):
        _warn_if_odd(pieces[0][0], chain)
    if not all(line.replace(":", "").isalpha() for _, line in pieces) or not text.isupper():
        _warn_of_layout(pieces)
    return tuple(chains)


def count_letters(text: str) -> int:
    return len(text.encode(errors="ignore").translate(None, _NOT_LETTERS))


def _warn_if_odd(place: str, chain: str) -> None:
    letters = set(chain)
    if len(chain) >= _SHORTEST_NUCLEIC_ACID and letters <= set("ACGTUN") and (len(letters) > 2 or letters & set("TU")):
        log.warning("%s looks like DNA or RNA. It is folded as a protein; remove it if it is not one.", place)
    elif _THREE_LETTER_NAMES.fullmatch(chain):
        log.warning("%s looks like three-letter names, but each letter is a residue. Use one-letter codes.", place)
    elif unknown := letters - STANDARD_LETTERS:
        log.warning("%s: %s read as unknown residues, which get no atoms.", place, ", ".join(sorted(unknown)))


def _warn_of_layout(pieces: list[tuple[str, str]]) -> None:
    """Warn of spaces, numbers and lower case that may have been meant to say something."""
    text = "\n".join(line for _, line in pieces)
    if place := next((place for place, line in pieces if _BREAK.search(line)), None):
        log.warning("%s: the parts are joined into one chain. If they are two chains, put ':' between them.", place)
    if re.search("[A-Z]{10}", text):
        for place, line in pieces:
            if found := _WORDS.search(line):
                word = quoted(found[0])
                log.warning("%s: %s is read as residues. If it is a remark, put it on a '#' line.", place, word)
                break
    for part in text.split(":"):
        if number := _stray_number(part):
            log.warning("%s: the number %s in the sequence is not used. %s", pieces[0][0], number, COPIES_REMEDY)
            break


def _stray_number(text: str) -> str | None:
    """Return the last number in a sequence, unless its numbers count the residues as databases print them."""
    parts = re.split(r"([0-9]{1,9})", text)
    letters, offsets = 0, []
    for before, number in zip(parts[::2], parts[1::2], strict=False):
        letters += count_letters(before)
        offsets.append(int(number) - letters)
    if not offsets or (offsets == [1] and not letters) or (len(offsets) > 1 and max(offsets) - min(offsets) <= 1):
        return None
    return parts[-2]


def job_from_sequences(name: str, chains: str | Iterable[str] | Mapping[str, str]) -> Job:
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
        input_chains += [replace(chain, name=label) for chain in chains_of_record(own_place, sequences, label, own)]
    return Job.of(job_name, input_chains, name, Path("<memory>")).with_options(options, f"Job {job_name}")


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
