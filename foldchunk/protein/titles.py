"""A record's title names its chains. It is refused if it describes others than would be folded, as `ring x24` does."""

import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from difflib import get_close_matches

from foldchunk.base.errors import InputError
from foldchunk.base.text import quoted
from foldchunk.protein.constructs import Chain, copies_by_sequence
from foldchunk.protein.header_options import DASH, OPTIONS, HeaderOptions, apply_options
from foldchunk.protein.residues import ALPHABET, RESIDUE_NAMES, UNKNOWN

_LONGEST_READ = 1000  # characters
_DATABASE_ID = re.compile(
    r"(?:sp|tr)\|[\w.-]+\|[A-Z0-9]+_[A-Z0-9]+|(?:lcl|gi|pdb|gb|ref|emb|dbj)\|\S+|(?:UniRef[0-9]+_|UPI|MGYP)[A-Z0-9-]+"
    r"|(?:ENS[A-Z]+|[A-Z]{1,3}_?)[0-9]{3,}\.[0-9]+|\w+\|Chains? [^|]*(?:\|.*(?:\([0-9, ]+\)|\|\S*))?|\w+ mol:.*"
)
_DATABASE_FIELDS = re.compile(
    r"\b(?:OS=\S+(?: [a-z.]+| \([^)]*\))*|(?:GN|Tax|RepID)=\S+|(?:OX|PE|SV|TaxID)=[0-9]+"
    r"|(?:description|gene_symbol):[^\[]*)"
)
_LIKE_COPIES = re.compile(
    r"^[^\s:*]+ ?: ?([1-9][0-9]{0,2})$|\s\* ?([0-9]{1,3})$"
    # A capital X is left out, because RefSeq calls its proteins "isoform X2".
    r"|(?:(?<=[\s_(\[|-])x|×) ?([0-9]{1,3})(?![^\s_)\]|,])"
    r"|(?<![^\s_(\[|])([0-9]{1,3}) ?[x×](?![^\s)\]|])(?!\s*(?i:his|flag|ha|myc|strep|v5|nls|g+s|genomics)\b)"
    r"|(?i:(?<![a-z])(?:cop(?:y|ies)(?:[ _]?number)?\s*[=:]|copies|stoich[a-z]*)[\s=:_]*[a-z]?([0-9]+)"
    r"|(?<![a-z])(?:n|count|ncopies|(?:homo)?oligomer|subunits) ?[=:] ?([0-9]{1,3})\b"
    r"|(?<![^\s_(\[|])([0-9]+)[ _]?copies)"
)
_LIKE_RATIO = re.compile(r"(?<![^\s_(])[1-9][0-9]?(?::[1-9][0-9]?)+(?![^\s)])")
_LIKE_OLIGOMER = re.compile(r"(?<![A-Za-z0-9])([0-9]{1,3})-?mer\)?$")
_LIKE_RANGE = re.compile(
    r"(?P<named>(?i:^(?!chr)[^\s:]+[:/]|(?<![a-z])(?:range|region|residues|res|aa)[\s=:_]*)|(?<=[\s_(\[]))"
    rf"(?P<first>[0-9]{{1,6}}) ?{DASH} ?(?P<last>[0-9]{{1,6}})(?![^\s_,)\]])"
)
_SHORTEST_DOMAIN = 20  # Closer numbers, with no word before them, are part of a name.
_LETTER_OF = {name.title(): letter for name, letter in zip(RESIDUE_NAMES[:UNKNOWN], ALPHABET, strict=False)}
_RESIDUE = "|".join([*_LETTER_OF, *_LETTER_OF.values()])
LIKE_MUTATION = re.compile(
    r"(?<![A-Z0-9])(?!M1[A-Z]|[EFHPT]2A)"  # a viral gene, a histone, or a peptide that cleaves itself
    rf"({_RESIDUE})([1-9][0-9]{{0,5}})({_RESIDUE})(?![A-Za-z0-9])"
)
_LONGEST_PEPTIDE = 50
_SHORTEST_UNNAMED_NUCLEIC_ACID = 8  # Shorter peptides have only those letters by chance.


def chains_of_record(
    place: str, sequences: Sequence[str], name: str, options: HeaderOptions, settled: Collection[str], title: str = ""
) -> Sequence[Chain]:
    """Return the chains of one record or row. Its name is a lone chain's, and `a:b` names two.

    `settled` are the options that a flag or a table gives later. The name may be only part of a `title`.
    """
    names = [name] if len(sequences) == 1 else name.split(":", len(sequences))
    if len(names) != len(sequences):
        names = [name if len(set(sequences)) == 1 else ""] * len(sequences)
    unchanged = [Chain(sequence, name=name) for sequence, name in zip(sequences, names, strict=True)]
    chains = apply_options(place, unchanged, options)
    check_title(place, title or name, chains, {*settled, *options.settled})
    return chains


def check_title(place: str, title: str, chains: Sequence[Chain], settled: Collection[str]) -> None:
    """Refuse a title that suggests copies, a range or a mutation which the chains do not have."""
    words = own_words(title)
    for key in re.findall(r"([A-Za-z]{4,})\s*=", words):
        if meant := misspelling_of(key, OPTIONS):
            raise InputError(f"{place}: '{key}=' is not an option. Write {meant}=, or remove it.")
    for option, doubts in ("copies", _copies_in), ("range", ranges_in), ("mutations", mutations_in):
        if option not in settled and (doubt := next(doubts(words, chains), None)):
            raise InputError(f"{place}: {quoted(doubt[0].strip())} is only part of a name, {doubt[1]}.")


def own_words(title: str) -> str:
    """Return the title without what a sequence database wrote, whose words are never meant for us."""
    words, found = title[:_LONGEST_READ], _DATABASE_ID.match(title[:_LONGEST_READ])
    if found:
        words = re.sub(r"\s.*\[.*\]", " ", "name" + words[found.end() :])
    last_field = max((field.end() for field in _DATABASE_FIELDS.finditer(words)), default=0)
    return f"{words.split()[0]} {words[last_field:].strip()}".strip() if last_field else words


def misspelling_of(word: str, known: Iterable[str]) -> str | None:
    """Return the known word that this one differs from by a letter or two."""
    similar = {each.lower(): each for each in known if each[0].lower() == word[:1].lower() and each != word}
    close = get_close_matches(word[:100].lower(), similar, 1, 0.8)
    return next((similar[found] for found in close if abs(len(found) - len(word)) <= 2), None)


def _copies_in(words: str, chains: Sequence[Chain]) -> Iterator[tuple[str, str]]:
    counts = copies_by_sequence(chains)
    remedy = "and adds no copy. Write copies={} after the name, or copies=1 to fold what is written"
    for found in _LIKE_RATIO.finditer(words):
        numbers = list(map(int, found[0].split(":")))
        if len(numbers) == len(chains) and numbers != [chain.copies for chain in chains] and found[0] != words:
            yield found[0], remedy.format(found[0])
    said, numbers = "", []
    for name in words.split(":") if words.count(":") == len(chains) - 1 else [words]:
        # A 12-mer can be a peptide of that length.
        oligomer = None if "peptide" in name.lower() else _LIKE_OLIGOMER.search(name)
        count = _LIKE_COPIES.search(name) or oligomer
        numbers.append(int(next(filter(None, count.groups()))[:9]) if count else 1)
        if count and numbers[-1] not in (0, 1, *counts.values(), *(map(len, counts) if oligomer else ())):
            said = count[0]
    if said:
        yield said, remedy.format(":".join(map(str, [*numbers, *[1] * min(len(chains) - len(numbers), 9)])))


def ranges_in(words: str, chains: Sequence[Chain]) -> Iterator[tuple[str, str]]:
    """Yield the ranges in a text that could be cut from a chain but are not, each with what to do about it."""
    lengths = {len(chain.whole) for chain in chains}
    for found in _LIKE_RANGE.finditer(words):
        first, last = int(found["first"]), int(found["last"])
        # Peptides are named like "amyloid beta 1-42". A range as long as a chain says where that came from.
        is_meant = found["named"] or last - first >= (_SHORTEST_DOMAIN if first > 1 else _LONGEST_PEPTIDE)
        fits = 1 <= first < last <= max(lengths) and last - first + 1 not in lengths
        if is_meant and fits and not any((first, last) in chain.ranges for chain in chains):
            yield found[0], f"and cuts nothing. Write range={first}-{last}, or range=all to fold the whole chain"


def mutations_in(words: str, chains: Sequence[Chain]) -> Iterator[tuple[str, str]]:
    """Yield the mutations in a text that fit a chain but are not made, each with what to do about it."""
    for found in LIKE_MUTATION.finditer(words):
        old, at, new = _LETTER_OF.get(found[1], found[1]), int(found[2]), _LETTER_OF.get(found[3], found[3])
        chain = next((each for each in chains if each.whole[at - 1 : at] == old), None)
        if chain and all(each.mutant[at - 1 : at] != new for each in chains):
            wanted = ",".join([*(each for each in chain.mutations if int(each[1:-1]) != at), f"{old}{at}{new}"])
            now = f"still {old}" if chain.mutant[at - 1] == old else chain.mutant[at - 1]
            yield (
                found[0],
                f"and residue {at} is {now}. Write mutations={wanted}, or mutations=none to fold it unchanged",
            )


def refuse_nucleic_acids(place: str, title: str, sequences: Iterable[str]) -> None:
    for sequence in filter(_could_be_nucleic_acid, sequences):
        is_named = re.search(r"[DR]NA\b|5'", title[:_LONGEST_READ])
        words = own_words(title).lower()
        is_peptide = re.search(r"\|protein\b|^protein\|", words) or (
            "peptide" in words and len(sequence) <= _LONGEST_PEPTIDE
        )
        if is_named or not (is_peptide or len(sequence) < _SHORTEST_UNNAMED_NUCLEIC_ACID):
            raise InputError(
                f"{place}: {quoted(title or sequence)} looks like DNA or RNA, and AlphaFold2 folds only proteins. "
                "Remove it. If it is a peptide, put the word 'peptide' in its name."
            )


def _could_be_nucleic_acid(sequence: str) -> bool:
    bases = {base for base in "ACGTU" if base in sequence}
    if others := len(sequence) - sum(map(sequence.count, "ACGTUN")):
        return len(bases) > 3 and others <= len(sequence) // 20  # A few letters may stand for either of two bases.
    return len(bases) > 2 or bool(bases & set("TU"))
