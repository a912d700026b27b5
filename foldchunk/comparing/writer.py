"""Write the files of --output for a job. Their names, and the chains' names in them, are safe in any script."""

import re
from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import gemmi
import numpy as np

from foldchunk.base.errors import InputError, WriteError
from foldchunk.base.files import atomic_path, write_text
from foldchunk.base.text import split_name
from foldchunk.comparing.agreement import Agreement
from foldchunk.comparing.assembly import Assembly
from foldchunk.comparing.chain_map import ChainMap
from foldchunk.comparing.picture import draw
from foldchunk.comparing.results import Comparison, as_json
from foldchunk.comparing.sources import JobModels
from foldchunk.comparing.superposition import Motion
from foldchunk.comparing.viewers import Scene, chimerax_script, pymol_script
from foldchunk.outputs.file_names import UNTRAINED_NOTICE
from foldchunk.outputs.formats.tables import as_csv
from foldchunk.protein.chain_names import chain_names

_LONGEST_NAME = 120
_SAFE_CHAIN_NAME = re.compile(r"[A-Za-z0-9]{1,4}")
_COLUMNS = ("kind", "chain_a", "chain_b", "chain", "residue", "amino_acid", "contacts", "models_in_contact")


class ComparisonWriter:
    def __init__(self, folder: Path, stem: str) -> None:
        self._folder, self._stem = folder, stem
        self.structures = folder / f"{stem}_superposed"
        self._models: list[Path] = []

    def add(self, reference: Assembly, model: Assembly, chain_map: ChainMap, motion: Motion) -> None:
        """Write a superposed model. Each chain is named after the one that it stands for, or else takes a free name."""
        ours = _safe_chain_names(reference)
        given = {theirs: ours[chain] for chain, theirs in chain_map.items()}
        spare = (name for name in chain_names(len(ours) + len(model.subunits)) if name not in ours)
        names = given | {chain: next(spare) for chain in range(len(model.subunits)) if chain not in given}
        path = self.structures / f"model_{len(self._models) + 1}_{_safe_name(split_name(model.path)[0])}.cif"
        self._models.append(self._write_structure(path, model, names, motion))

    def finish(self, agreement: Agreement, comparison: Comparison) -> tuple[Path, ...]:
        reference, chains = agreement.assembly, _safe_chain_names(agreement.assembly)
        path, still = self.structures / "reference.cif", Motion(np.eye(3), np.zeros(3))
        structures = [self._write_structure(path, reference, dict(enumerate(chains)), still), *self._models]
        scene = Scene.of(agreement, chains, [each.relative_to(self._folder) for each in structures])
        mark = {"warning": UNTRAINED_NOTICE} if comparison.untrained else {}
        texts = {
            "_interface_residues.csv": as_csv([*_COLUMNS, *mark], (row | mark for row in _residue_rows(agreement))),
            "_comparison.json": as_json([comparison]) + "\n",
            "_pymol.pml": pymol_script(scene),
            "_chimerax.cxc": chimerax_script(scene),
        }
        files = [self._folder / f"{self._stem}{ending}" for ending in ("_comparison.png", *texts)]
        with atomic_path(files[0], durable=False) as partial:
            draw(partial, agreement, comparison)
        for path, text in zip(files[1:], texts.values(), strict=True):
            write_text(path, text, durable=False)
        return *files, *structures

    def _write_structure(self, path: Path, assembly: Assembly, names: dict[int, str], motion: Motion) -> Path:
        model, structure = gemmi.Model(1), gemmi.Structure()
        for index, name in names.items():
            chain = gemmi.Chain(name)
            chain.append_residues(assembly.subunits[index].residues)
            for number, residue in enumerate(chain, 1):
                residue.subchain, residue.entity_id, residue.label_seq = name, "", number
                residue.entity_type = gemmi.EntityType.Polymer
            model.add_chain(chain)
        model.transform_pos_and_adp(gemmi.Transform(gemmi.Mat33(motion.rotation.tolist()), gemmi.Vec3(*motion.shift)))
        structure.add_model(model)
        structure.name = path.stem[:70]
        if assembly.untrained:
            structure.info["_struct.title"] = UNTRAINED_NOTICE
        for chain in structure[0]:
            for residue in chain:
                for atom in residue:  # gemmi would write nine digits.
                    atom.pos = gemmi.Position(*(round(value, 3) for value in atom.pos.tolist()))
        structure.ensure_entities()
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise WriteError.at(path.parent, error, "make") from error
        groups = gemmi.MmcifOutputGroups(True, cell=False, symmetry=False)
        write_text(path, structure.make_mmcif_document(groups).as_string(), durable=False)
        return path


def writers_for(folder: Path, jobs: Sequence[JobModels], sources: Sequence[Path]) -> list[ComparisonWriter]:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--output needs a folder, and {folder} is a file.")
    stems: dict[str, str] = {}  # by their lower case, which is all that some disks tell apart
    for name in (_safe_name(job.name) for job in jobs):
        choices = (name if number == 1 else f"{name}_{number}" for number in count(1))
        stem = next(each for each in choices if each.lower() not in stems)
        stems[stem.lower()] = stem
    writers = [ComparisonWriter(folder, stem) for stem in stems.values()]
    rewritten = {writer.structures.resolve() for writer in writers}
    for source in sources:
        if not rewritten.isdisjoint([place := source.resolve(), place.parent]) or folder.resolve().is_relative_to(
            place
        ):
            raise InputError(f"--output {folder} would write over or into {source}, which is read. Choose another.")
    return writers


def _residue_rows(agreement: Agreement) -> Iterator[dict[str, Any]]:
    reference, subunits = agreement.reference, agreement.assembly.subunits
    for kind, pairs in enumerate(reference.kinds, 1):
        for pair in pairs:
            for chain, rows, models in zip(
                pair, agreement.assembly.contacts[pair].T, agreement.touching[pair], strict=True
            ):
                for row, contacts in zip(*np.unique(rows, return_counts=True), strict=True):
                    residue = subunits[chain].residues[row]
                    number = str(residue.seqid) if residue.seqid.icode.strip() else residue.seqid.num
                    place = subunits[chain].label, number, residue.name
                    yield dict(
                        zip(_COLUMNS, (kind, *reference.names(pair), *place, contacts, models[row]), strict=True)
                    )


def _safe_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]+", "_", name).strip("-")[:_LONGEST_NAME] or "_"


def _safe_chain_names(reference: Assembly) -> list[str]:
    labels = [subunit.label for subunit in reference.subunits]
    spare = (name for name in chain_names(2 * len(labels)) if name not in labels)
    return [label if _SAFE_CHAIN_NAME.fullmatch(label) else next(spare) for label in labels]
