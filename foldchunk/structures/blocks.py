"""Hand PDB and mmCIF text to gemmi so that no atom is lost or lands in another molecule's residue."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby, islice, pairwise

import gemmi

from foldchunk.base.errors import InputError
from foldchunk.base.text import MAX_DOCUMENT_BYTES, Source, error_at, read_text

# Programs append scores and remarks, and gemmi takes any line for the record that its first four letters spell.
_PDB_RECORD = re.compile(r"(?:ATOM(?=[ \d]{2})|HETATM|SEQRES|REMARK 350|(?:TER|MODEL|ENDMDL|END)(?!\S))", re.IGNORECASE)
# Such models are states of the same molecules, even where they lie apart. GROMACS gives each frame its time.
_ENSEMBLE = re.compile(r"^(?:(?:EXPDTA|_exptl\.method) .*NMR|TITLE .* t= *[0-9])", re.MULTILINE)
_ATOM_RECORDS = ("ATOM", "HETATM")
_SPLIT_MARK = "\t"  # joins a count to a chain's name, which makes gemmi start a new chain

Lines = dict[int, str]  # by their numbers in the file, from 0
Declared = dict[int, str]  # a sequence record: the residues' names, by number


@dataclass(frozen=True)
class StructureBlock:
    """A block is one model of a PDB file, or of a part of an mmCIF file. Its chains may share names."""

    structure: gemmi.Structure
    model: gemmi.Model
    models: int
    by_entity: dict[str, Declared]
    by_chain: dict[str, list[Declared]]
    released: str | None = None

    def declared(self, chain: str, residue: gemmi.Residue) -> list[Declared]:
        """Return the sequences that the file gives for this residue's molecule, or for molecules of its name."""
        return (
            [self.by_entity[residue.entity_id]] if residue.entity_id in self.by_entity else self.by_chain.get(chain, [])
        )


def read_blocks(source: Source) -> list[Iterator[StructureBlock]]:
    """Return the models of each of several joined files. A PDB file's are parsed only when they are asked for."""
    text = read_text(source, MAX_DOCUMENT_BYTES).replace("\xa0", " ").replace("\ufeff", "").rstrip("\0")
    # The PDB parser would pass over such a line, and its atom, without a word.
    if found := re.search(r"[\x00-\x08\x0e-\x1f]", text):
        line = text.count("\n", 0, found.start()) + 1
        raise error_at(source, line, f"the control character {found[0]!r} does not belong in a structure.")
    text = text.encode("ascii", "replace").decode()  # PDB columns count bytes
    if "_atom_site." in text and re.search(r"^\s*_atom_site\.", text, re.MULTILINE):
        with _parsing(source):
            document = gemmi.cif.read_string(text, check_level=0)  # Joined files may repeat a block's name.
            files = [_from_cif(block) for block in document if len(block.find_mmcif_category("_atom_site."))]
    else:
        files = [_pdb_models(source, records, models) for records, models in _pdb_files(text)]
    return [islice(models, 1) for models in files] if _ENSEMBLE.search(text) else files


@contextmanager
def _parsing(source: Source) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, ValueError, IndexError) as error:
        raise InputError(f"Cannot read {source} as a PDB or mmCIF file: {error}") from error


def _restarts(numbers: Sequence[str], residues: Sequence[str], atoms: Sequence[str]) -> list[int]:
    """Return the rows where the numbers go back and atoms then come again. gemmi would merge those residues."""
    if len(set(atoms)) == len(atoms):
        return []
    restarts, seen = [0], set[str]()
    start = went_back = last = 0
    for _, rows in groupby(residues):
        stop, number = start + len(list(rows)), int(found[0]) if (found := re.search(r"-?\d+", numbers[start])) else 0
        went_back = start if number <= last else went_back
        if not seen.isdisjoint(atoms[start:stop]):
            restarts.append(went_back if went_back > restarts[-1] else start)
            seen = set(atoms[restarts[-1] : start])
        seen.update(atoms[start:stop])
        start, last = stop, number
    return restarts[1:]


def _pdb_files(text: str) -> Iterator[tuple[Lines, list[Lines]]]:
    """Yield the lines that describe each file, and those of each of its models."""
    records: Lines = {}
    models: list[Lines] = []
    model_open, first_model = False, list[str]()
    text = re.sub(r"\nEND *(?=ATOM|HETATM|HEADER|MODEL|SEQRES)", "\nEND\n", text)  # a file with no last line ending
    for number, line in enumerate(text.split("\n")):
        record = found[0].upper() if (found := _PDB_RECORD.match(line)) else ""
        if models and (record in ("END", "SEQRES") or (record == "MODEL" and line.split()[1:] == first_model)):
            yield records, models
            records, models, model_open = {}, [], False
        if record in _ATOM_RECORDS and not model_open:
            models.append({})
            model_open = True
        if record in ("MODEL", "ENDMDL", "END"):
            first_model = line.split()[1:] if record == "MODEL" and not models else first_model
            model_open = False
        elif record:
            (models[-1] if model_open else records)[number] = line
    if models:
        yield records, models


def _pdb_models(source: Source, records: Lines, models: list[Lines]) -> Iterator[StructureBlock]:
    for model in models:
        lines = [""] * (max(model) + 1)  # Other lines stay blank, so that errors have the file's line numbers.
        for number, line in (records | model).items():
            lines[number : number + 1] = [line]
        with _parsing(source):
            block = _from_pdb(lines, len(models))
        yield block


def _from_pdb(lines: list[str], models: int) -> StructureBlock:
    rows = [row for row, line in enumerate(lines) if line[:1] in ("A", "a", "H", "h")]
    for restart in _restarts(*([lines[row][start:27] for row in rows] for start in (22, 17, 12))):
        lines[rows[restart]] = f"TER\n{lines[rows[restart]]}"
    structure = gemmi.read_pdb_string("\n".join(lines) + "\n", split_chain_on_ter=True)
    records: dict[str, list[list[str]]] = {}  # gemmi would join those of one name, as an assembly repeats them.
    for line in (line for line in lines if line[:6].upper() == "SEQRES"):
        own = records.setdefault(line[10:12].strip(), [])
        own += [[]] if not own or line[7:10].strip() == "1" else []
        own[-1] += line[19:70].split()
    by_chain = {
        name: [dict(enumerate(names, 1)) for names in dict.fromkeys(map(tuple, own))] for name, own in records.items()
    }
    return StructureBlock(structure, structure[0], models, {}, by_chain)


def _from_cif(block: gemmi.cif.Block) -> Iterator[StructureBlock]:
    def column(*tags: str) -> gemmi.cif.Column:
        columns = [block.find_values(f"_atom_site.{tag}") for tag in tags]
        return next((values for values in columns if len(values)), columns[0])

    def rows(*columns: Iterable[str]) -> list[str]:
        return list(map(" ".join, zip(*filter(None, map(list, columns)), strict=True)))

    chains, numbers = column("auth_asym_id", "label_asym_id"), column("auth_seq_id", "label_seq_id")
    names, models = column("label_comp_id", "auth_comp_id"), column("pdbx_PDB_model_num")
    subchains = column("label_asym_id", "auth_asym_id")
    residues = rows(models, chains, numbers, column("pdbx_PDB_ins_code"), names)
    restarts = _restarts(
        list(numbers), residues, rows(residues, column("label_atom_id", "auth_atom_id"), column("label_alt_id"))
    )
    for start, stop in pairwise([*restarts, len(chains)]):
        for row in range(start, stop):
            name = subchains.str(row) if gemmi.cif.is_null(chains[row]) else chains.str(row)
            chains[row] = gemmi.cif.quote(f"{name}{_SPLIT_MARK}{start}")
    structure = gemmi.make_structure_from_block(block)
    if not len(structure):
        raise ValueError(f"the atoms of data_{block.name} lack a column that is required.")

    numbered: dict[str, Declared] = {}
    for row_ in block.find("_entity_poly_seq.", ["entity_id", "num", "mon_id"]):
        if row_[1].lstrip("-").isdigit():
            numbered.setdefault(row_.str(0), {}).setdefault(int(row_[1]), row_.str(2))
    by_entity = {entity: dict(sorted(names.items())) for entity, names in numbered.items()}
    by_chain = {
        name.strip(): [by_entity[strands.str(0)]]
        for strands in block.find("_entity_poly.", ["entity_id", "pdbx_strand_id"])
        for name in strands.str(1).split(",")
        if strands.str(0) in by_entity
    }
    structure.add_entity_ids(overwrite=False)
    for chain in (chain for model in structure for chain in model):
        chain.name = chain.name.partition(_SPLIT_MARK)[0]
    dates = block.find_values("_pdbx_audit_revision_history.revision_date")
    released = min(filter(None, map(gemmi.cif.as_string, dates)), default=None)
    return (StructureBlock(structure, model, len(structure), by_entity, by_chain, released) for model in structure)
