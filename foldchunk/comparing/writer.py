"""Write the files of --output for a job. Their names, and the chains' names in them, are safe in any script."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any

import gemmi
import numpy as np

from foldchunk.base.errors import InputError, WriteError
from foldchunk.base.text import split_name
from foldchunk.comparing.agreement import Agreement
from foldchunk.comparing.assembly import Assembly
from foldchunk.comparing.picture import draw
from foldchunk.comparing.residue_map import ResidueMap
from foldchunk.comparing.results import Comparison, as_json
from foldchunk.comparing.sources import JobModels
from foldchunk.comparing.superposition import Motion
from foldchunk.comparing.viewers import Scene, chimerax_script, pymol_script
from foldchunk.outputs.file_names import UNTRAINED_NOTICE
from foldchunk.outputs.folder.edits import checksum_of, checksums_in, keep_copy, sealed
from foldchunk.outputs.folder.transaction import Transaction, job_transaction
from foldchunk.outputs.formats.model_files import text_writer
from foldchunk.outputs.formats.tables import as_csv
from foldchunk.protein.chain_names import chain_names

_LONGEST_NAME = 120
_SAFE_CHAIN_NAME = re.compile(r"[A-Za-z0-9]{1,4}")
_COLUMNS = ("kind", "chain_a", "chain_b", "chain", "residue", "amino_acid", "contacts", "models_in_contact")


class ComparisonWriter:
    """A writer prepares a job's files in a hidden folder, and replaces the earlier set only when all are ready."""

    _own: Transaction

    def __init__(self, folder: Path, stem: str) -> None:
        self._folder, self._stem = folder, stem
        self.structures = folder / f"{stem}_superposed"
        self._models: list[Path] = []

    @contextmanager
    def opened(self) -> Iterator[None]:
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with job_transaction(self._folder, f"compare.{self._stem}") as self._own:
                yield
        except OSError as error:
            raise WriteError.at(self._folder, error, "write in") from error

    def add(self, agreement: Agreement, model: Assembly, residue_map: ResidueMap, motion: Motion) -> None:
        """Write a superposed model. Each chain is named after the one that it stands for, or else takes a free name."""
        ours, model = _safe_chain_names(agreement.assembly), residue_map.regrouped.assembly
        given = {theirs: ours[chain] for chain, theirs in residue_map.chain_map.items()}
        spare = (name for name in chain_names(len(ours) + len(model.subunits)) if name not in ours)
        names = given | {chain: next(spare) for chain in range(len(model.subunits)) if chain not in given}
        path = self.structures / f"model_{len(self._models) + 1}_{_safe_name(split_name(model.path)[0])}.cif"
        self._models.append(self._write_structure(path, model, names, motion))

    def finish(self, agreement: Agreement, comparison: Comparison) -> tuple[Path, ...]:
        reference, chains = agreement.assembly, _safe_chain_names(agreement.assembly)
        path, still = self.structures / "reference.cif", Motion(np.eye(3), np.zeros(3))
        structures = [self._write_structure(path, reference, dict(enumerate(chains)), still), *self._models]
        scene = Scene.of(agreement, chains, [each.relative_to(self._folder) for each in structures], comparison)
        mark = {"warning": UNTRAINED_NOTICE} if comparison.untrained else {}
        table = as_csv([*_COLUMNS, *mark], (row | mark for row in _residue_rows(agreement)))
        writers = {
            "comparison.png": lambda path: draw(path, agreement, comparison),
            "interface_residues.csv": text_writer(table),
            "pymol.pml": text_writer(pymol_script(scene)),
            "chimerax.cxc": text_writer(chimerax_script(scene)),
        }
        files = [self._folder / self._own.write(f"{self._stem}_{name}", each).name for name, each in writers.items()]
        record = self._folder / f"{self._stem}_comparison.json"
        self._replace_earlier_set([*files, *structures], record, json.loads(as_json([comparison]))[0])
        return *files, record, *structures

    def _replace_earlier_set(self, files: list[Path], record: Path, scores: dict[str, Any]) -> None:
        """Publish the files, and last the record of their checksums. Keep any earlier file that has been changed."""
        own, checksums = self._own, {path.name: checksum_of(self._own.folder / path.name) for path in files}
        earlier = dict[str, str]()
        with suppress(FileNotFoundError):
            text = record.read_text("utf-8", "replace")
            with suppress(ValueError, LookupError, AttributeError, TypeError):
                earlier = checksums_in(document := json.loads(text)[0])
            if not earlier or text != f"[{sealed(document, earlier)}]\n":
                keep_copy(record, own)
        # With no checksums, only its name shows that a model may lie on an earlier reference.
        stale = [path for path in self.structures.glob("model_[0-9]*_*.cif") if not earlier or path.name in earlier]
        for path in dict.fromkeys([*stale, *files]):
            if path.exists() and checksum_of(path) not in (earlier.get(path.name), checksums.get(path.name)):
                keep_copy(path, own)
            own.discard(path)
        self.structures.mkdir(exist_ok=True)
        for path in files:
            own.move(own.folder / path.name, path)
        own.put(record.name, text_writer(f"[{sealed(scores, checksums)}]\n"))

    def _write_structure(self, path: Path, assembly: Assembly, names: dict[int, str], motion: Motion) -> Path:
        model, structure = gemmi.Model(1), gemmi.Structure()
        for index, name in names.items():
            chain = gemmi.Chain(name)
            chain.append_residues(assembly.subunits[index].residues)
            has_repeats = len({str(residue.seqid) for residue in chain}) < len(chain)  # Joined parts may.
            for number, residue in enumerate(chain, 1):
                if has_repeats:
                    residue.seqid = gemmi.SeqId(number, " ")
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
        groups = gemmi.MmcifOutputGroups(True, cell=False, symmetry=False)
        self._own.write(path.name, text_writer(structure.make_mmcif_document(groups).as_string()))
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
    """Return the chains' labels where a script can hold them. Of molecules that share a name, A#2 becomes A2."""
    labels = [subunit.label for subunit in reference.subunits]
    short = [label.replace("#", "") for label in labels]
    labels = [own if short.count(own) == 1 else label for own, label in zip(short, labels, strict=True)]
    spare = (name for name in chain_names(2 * len(labels)) if name not in labels)
    return [label if _SAFE_CHAIN_NAME.fullmatch(label) else next(spare) for label in labels]
