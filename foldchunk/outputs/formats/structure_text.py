"""Write a structure as ModelCIF text, and as PDB text derived from that.

Coordinates are the network's own, and are not centred. The user's names for the chains are in
`_entity.pdbx_description` and `_struct_asym.details`, with Python's escapes for all that is not ASCII.
"""

import re
import textwrap
from datetime import UTC, datetime
from typing import Any

import gemmi
import numpy as np

from foldchunk.base.version import __version__
from foldchunk.outputs.file_names import UNTRAINED_NOTICE
from foldchunk.outputs.formats.scores import rounded
from foldchunk.outputs.structure import PredictedStructure
from foldchunk.protein.chain_names import chain_names
from foldchunk.protein.residues import ATOM_NAMES, RESIDUE_NAMES, UNKNOWN

_MAX_TEXT = 1000  # a CIF line may have 2,048 characters

Category = dict[str, list[Any]]  # by column. gemmi quotes each value, and writes None as "?" and False as "."


def as_cif(structure: PredictedStructure) -> str:
    options = gemmi.cif.WriteOptions()
    options.prefer_pairs = options.misuse_hash = True
    return _document(structure).as_string(options)


def as_pdb(structure: PredictedStructure) -> str:
    """Return the structure as PDB text. It must have no `pdb_obstacle`."""
    model = gemmi.make_structure_from_block(_document(structure).sole_block())
    del model.info["_entry.id"]  # it would be cut to four characters and pass for a PDB code
    remarks = [UNTRAINED_NOTICE] if structure.untrained else []
    remarks += [
        f"foldchunk {__version__}",
        *textwrap.wrap(structure.model_name, 69, break_on_hyphens=False),
        "B-factors are pLDDT, from 0 to 100.",
    ]
    model.raw_remarks = [f"REMARK  99 {remark}" for remark in remarks]
    # mkdssp tells the format by a first line that starts so. gemmi writes one only with a PDB code or a date.
    header = "HEADER    PREDICTED MODEL".ljust(80)
    return f"{header}\n{model.make_pdb_string(gemmi.PdbWriteOptions(cryst1_record=False))}"


def _document(structure: PredictedStructure) -> gemmi.cif.Document:
    entry = re.sub(r"[^A-Za-z0-9_.-]", "_", structure.job)[-70:]
    residues = _residue_columns(structure)
    tables = {
        **_provenance(structure, entry),
        **_sequences(structure, residues),
        **_confidence(structure, residues),
        **_atoms(structure, residues),
    }
    document = gemmi.cif.Document()
    block = document.add_new_block(entry)
    for name, table in tables.items():
        block.set_mmcif_category(f"_{name}", table)
    return document


def _residue_columns(structure: PredictedStructure) -> Category:
    residues = structure.residues
    return {
        "chain": np.array(chain_names(len(structure.chains)))[residues.asym_id].tolist(),
        "entity": (residues.entity_id + 1).tolist(),
        # As in the PDB, labels count through the construct, and the author's numbers are those of the whole chain.
        "number": [number for chain in structure.chains for number in range(1, len(chain) + 1)],
        "own_number": (residues.residue_index + 1).tolist(),
        "name": [RESIDUE_NAMES[aatype] for aatype in residues.aatype],
        "occupancy": ["0.00" if aatype == UNKNOWN else "1.00" for aatype in residues.aatype],
        "plddt": [f"{value:.2f}" for value in rounded(structure.plddt, 2)],
    }


def _provenance(structure: PredictedStructure, entry: str) -> dict[str, Category]:
    opening = UNTRAINED_NOTICE if structure.untrained else "Prediction of"
    title = _ascii_line(f"{opening} {structure.description or structure.job}")
    return {
        "entry": _table(id=entry),
        "struct": _table(entry_id=entry, title=title, pdbx_structure_determination_methodology="computational"),
        "audit_conform": _table(dict_name="mmcif_ma.dic", dict_version="1.4.5"),
        # ColabFold wants a revision date in a template.
        "pdbx_audit_revision_history": _table(
            ordinal=1,
            data_content_type="Structure model",
            major_revision=1,
            minor_revision=0,
            revision_date=datetime.now(UTC).date().isoformat(),
        ),
        "software": _table(
            pdbx_ordinal=1,
            name="foldchunk",
            version=__version__,
            type="program",
            classification="model building",
        ),
        "ma_software_group": _table(ordinal_id=1, group_id=1, software_id=1),
        "ma_protocol_step": _table(ordinal_id=1, protocol_id=1, step_id=1, method_type="modeling", software_group_id=1),
        "ma_model_list": _table(
            ordinal_id=1,
            model_id=1,
            model_group_id=1,
            model_name=structure.model_name,
            model_group_name=entry,
            data_id=1,
            model_type="Ab initio model",
        ),
    }


def _sequences(structure: PredictedStructure, residues: Category) -> dict[str, Category]:
    names = chain_names(len(structure.chains))
    copies: dict[str, list[str]] = {}
    for name, sequence in zip(names, structure.chains, strict=True):
        copies.setdefault(sequence, []).append(name)
    entity_of = {sequence: number for number, sequence in enumerate(copies, 1)}
    entities, entity_of_chain = list(entity_of.values()), [entity_of[chain] for chain in structure.chains]
    data_ids = [entity + 1 for entity in entities]  # the model is 1
    first_copies = _select(residues, np.flatnonzero(structure.residues.sym_id == 0))
    given = dict(zip(names, structure.names or [""] * len(names), strict=True))
    descriptions = [
        _ascii_line(", ".join(dict.fromkeys(given[name] for name in chains if given[name]))) or f"Sequence {entity}"
        for entity, chains in enumerate(copies.values(), 1)
    ]
    components = sorted(set(residues["name"]))
    return {
        "chem_comp": _table(
            id=components,
            type=["peptide linking" if name == "GLY" else "L-peptide linking" for name in components],
        ),
        "entity": _table(
            id=entities,
            type="polymer",
            pdbx_description=descriptions,
            pdbx_number_of_molecules=[len(chains) for chains in copies.values()],
        ),
        "entity_poly": _table(
            entity_id=entities,
            type="polypeptide(L)",
            nstd_linkage="no",
            nstd_monomer=["yes" if "X" in sequence else "no" for sequence in copies],
            pdbx_strand_id=[",".join(chains) for chains in copies.values()],
            pdbx_seq_one_letter_code=[textwrap.fill(sequence, 80).replace("X", "(UNK)") for sequence in copies],
            pdbx_seq_one_letter_code_can=[textwrap.fill(sequence, 80) for sequence in copies],
        ),
        "entity_poly_seq": _table(
            entity_id=first_copies["entity"],
            num=first_copies["number"],
            mon_id=first_copies["name"],
            hetero="n",
        ),
        "struct_asym": _table(
            id=names, entity_id=entity_of_chain, details=[_ascii_line(given[name]) or None for name in names]
        ),
        "pdbx_poly_seq_scheme": _table(
            asym_id=residues["chain"],
            entity_id=residues["entity"],
            seq_id=residues["number"],
            mon_id=residues["name"],
            pdb_seq_num=residues["own_number"],
            auth_seq_num=residues["own_number"],
            pdb_mon_id=residues["name"],
            auth_mon_id=residues["name"],
            pdb_strand_id=residues["chain"],
            pdb_ins_code=False,
            hetero="n",
        ),
        "ma_data": _table(
            id=[1, *data_ids],
            name=["Model", *descriptions],
            content_type=["model coordinates", *["target"] * len(entities)],
        ),
        # The origin is mandatory, and its only other value needs a database reference.
        "ma_target_entity": _table(entity_id=entities, data_id=data_ids, origin="designed"),
        "ma_target_entity_instance": _table(asym_id=names, entity_id=entity_of_chain),
    }


def _confidence(structure: PredictedStructure, residues: Category) -> dict[str, Category]:
    return {
        "ma_qa_metric": _table(id=[1, 2], name="pLDDT", type="pLDDT", mode=["global", "local"], software_group_id=1),
        "ma_qa_metric_global": _table(
            ordinal_id=1, model_id=1, metric_id=1, metric_value=f"{structure.plddt.mean():.2f}"
        ),
        "ma_qa_metric_local": _table(
            ordinal_id=list(range(1, len(structure.plddt) + 1)),
            model_id=1,
            label_asym_id=residues["chain"],
            label_seq_id=residues["number"],
            label_comp_id=residues["name"],
            metric_id=2,
            metric_value=residues["plddt"],
        ),
    }


def _atoms(structure: PredictedStructure, residues: Category) -> dict[str, Category]:
    residue_of_atom, atom37 = structure.atoms
    atoms = _select(residues, residue_of_atom)
    names = [ATOM_NAMES[index] for index in atom37]
    elements = [name[0] for name in names]
    x, y, z = ([f"{value:.3f}" for value in axis] for axis in structure.coordinates.T.tolist())
    return {
        "atom_type": _table(symbol=sorted(set(elements))),
        "atom_site": _table(
            group_PDB="ATOM",
            id=list(range(1, len(names) + 1)),
            type_symbol=elements,
            label_atom_id=names,
            label_alt_id=False,
            label_comp_id=atoms["name"],
            label_asym_id=atoms["chain"],
            label_entity_id=atoms["entity"],
            label_seq_id=atoms["number"],
            pdbx_PDB_ins_code=None,
            Cartn_x=x,
            Cartn_y=y,
            Cartn_z=z,
            occupancy=atoms["occupancy"],
            B_iso_or_equiv=atoms["plddt"],
            auth_seq_id=atoms["own_number"],
            auth_asym_id=atoms["chain"],
            pdbx_PDB_model_num=1,
        ),
    }


def _ascii_line(text: str) -> str:
    """Return the text as one line of printable ASCII, whatever the user's header held."""
    text = re.sub(r"[^ -~]", lambda match: ascii(match[0])[1:-1], " ".join(text.split()))[:_MAX_TEXT]
    return f"{text} " if text.lower() == "loop_" else text  # Biopython takes this word for syntax, even in quotes.


def _table(**columns: Any) -> Category:
    """Return a category of these columns. A column that is not a list repeats its one value."""
    rows = max((len(column) for column in columns.values() if isinstance(column, list)), default=1)
    return {name: column if isinstance(column, list) else [column] * rows for name, column in columns.items()}


def _select(table: Category, rows: np.ndarray) -> Category:
    return {name: np.array(column, object)[rows].tolist() for name, column in table.items()}
