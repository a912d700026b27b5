"""What a FASTA header says besides a name: our own options, and the conventions of Boltz, Chai and the PDB."""

import logging
import re
from dataclasses import dataclass

from foldchunk.base.errors import InputError
from foldchunk.base.text import quoted
from foldchunk.protein.header_options import HeaderOptions, split_options

log = logging.getLogger(__name__)

_LONGEST_READ = 10_000  # characters; the PDB lists every chain of a capsid
_BOLTZ_TYPES = ("protein", "dna", "rna", "smiles", "ccd")
_CHAI_TYPES = (*_BOLTZ_TYPES, "ligand", "glycan")
_PDB_CHAINS = re.compile(r"Chains? (.+)", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Header:
    text: str
    title: str  # the text without our options
    name: str  # of the chain
    options: HeaderOptions
    listed: int  # the chains that the PDB has of this sequence


def read_header(place: str, text: str) -> Header:
    title, options = split_options(place, text)
    fields = [field.strip() for field in title[:_LONGEST_READ].split("|")]
    name, listed, kind = title, 1, "nucleic acid" if " mol:na " in title else "protein"
    if len(fields) > 1 and fields[1].lower() in _BOLTZ_TYPES:  # Boltz: ID|TYPE|ALIGNMENT
        name, kind = fields[0], fields[1].lower()
        if kind == "protein" and any(fields[2:3]):
            remedy = "--msa-mode single_sequence" if fields[2] == "empty" else "--alignments with a folder of A3M files"
            log.warning("%s: the header's alignment, %s, is not used. Give %s.", place, quoted(fields[2]), remedy)
    elif len(fields) > 1 and fields[0].lower() in _CHAI_TYPES:  # Chai: TYPE|name=NAME
        name, kind = fields[1].removeprefix("name="), fields[0].lower()
    elif len(fields) > 1 and (found := _PDB_CHAINS.fullmatch(fields[1])):  # ENTRY|Chains A, B|NAME|ORGANISM
        name, listed = fields[2] if len(fields) > 2 else fields[0], found[1].count(",") + 1
    if kind != "protein":
        raise InputError(
            f"{place}: record {quoted(text)} has the type {kind}. AlphaFold2 folds only proteins. "
            "Remove the record or, if it is a protein, that word."
        )
    return Header(text, title, name, options, listed)
