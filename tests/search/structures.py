"""Made-up structures whose coordinates tell which residue they belong to."""

import gemmi

from foldchunk.protein.residues import ALPHABET, ATOM_INDEX, RESIDUE_NAMES

SPACING = 3.8


def pdb_text(chains, numbers=None, absent=()):
    """Backbones along x, with no SEQRES and no header. Residue i has its CA at x = i * SPACING."""
    lines = []
    for row, (name, sequence) in enumerate(chains.items()):
        for index, letter in enumerate(sequence):
            label = str(numbers[index] if numbers else index + 1)
            number, insertion = (label[:-1], label[-1]) if label[-1].isalpha() else (label, " ")
            for atom, shift in () if index in absent else (("N", -1.2), ("CA", 0), ("C", 1.2)):
                lines.append(
                    f"ATOM  {len(lines) + 1:5d}  {atom:<3} {RESIDUE_NAMES[ALPHABET.index(letter)]} {name}"
                    f"{number:>4}{insertion}   {index * SPACING + shift:8.3f}{row * 10:8.3f}{0:8.3f}"
                    f"  1.00 20.00           {atom[0]}"
                )
    return "\n".join(lines) + "\n"


def cif_text(sequence, released="2001-01-01", absent=(), chain="A"):
    """An entry as the archive writes it, with the full sequence and a release date."""
    structure = gemmi.read_pdb_string(pdb_text({chain: sequence}, absent=absent))
    structure.setup_entities()
    structure.entities[0].full_sequence = [RESIDUE_NAMES[ALPHABET.index(letter)] for letter in sequence]
    for residue in structure[0][0]:
        residue.label_seq = residue.seqid.num
    document = structure.make_mmcif_document()
    document[0].set_pair("_pdbx_audit_revision_history.revision_date", released)
    return document.as_string()


def placed(templates, slot=0):
    """For each residue of the job, the index of the structure's residue that it got, or None."""
    has_ca, x = templates.mask[slot, :, ATOM_INDEX["CA"]], templates.positions[slot, :, ATOM_INDEX["CA"], 0]
    return [round(float(value) / SPACING) if present else None for present, value in zip(has_ca, x, strict=True)]
