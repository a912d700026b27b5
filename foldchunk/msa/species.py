"""The species of an alignment row, which is what AlphaFold pairs rows by."""

import re

_UNIPROT_NAME = re.compile(
    r"(?:sp|tr)\|[^\W_]{6,10}(?:_\d)?\|[^\W_]+_(?P<species>[^\W_]{1,5})(?:_\d+)?(?:/|$)", re.ASCII
)


def species_of(name: str) -> str:
    """`HUMAN` for `sp|P69905|HBA_HUMAN/2-142`, and empty for a name that is not UniProt's."""
    found = _UNIPROT_NAME.match(name)
    return found["species"] if found else ""
