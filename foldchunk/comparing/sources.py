"""Find the models of each job in the folders and files that were given, without changing them."""

import logging
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import gemmi

from foldchunk.base.errors import InputError
from foldchunk.base.text import MAX_DOCUMENT_BYTES, Embedded, Source, read_text, split_name, visible_files
from foldchunk.base.units import counted
from foldchunk.comparing.assembly import Assembly, read_assembly
from foldchunk.outputs.archive import members, read_bytes
from foldchunk.outputs.file_names import JobFile, Kind, ModelFile, parse
from foldchunk.outputs.folder.index import read_results
from foldchunk.outputs.folder.transaction import retry_on_change
from foldchunk.outputs.results import JobResult
from foldchunk.protein.chain_names import chain_names
from foldchunk.protein.prediction import ModelId
from foldchunk.structures.reading import STRUCTURE_SUFFIXES, read_structure

log = logging.getLogger(__name__)

FILES_JOB = "models"
_PREFERRED = (Kind.CIF, Kind.PDB, Kind.RELAXED_CIF, Kind.RELAXED_PDB)
_PREVIEW = re.compile(r".+_preview_alphafold2\w*_model_\d+_seed_-?\d+\.cif")


@dataclass(frozen=True)
class GivenFile:
    path: Path  # may lie inside a job's zip file

    def read(self) -> Assembly:
        return read_assembly(self.path, _source(self.path))

    def proteins(self) -> dict[str, str]:
        """Return the user's name for each chain, or "". A fold writes them in its mmCIF file, not in its PDB file."""
        names = dict.fromkeys(read_structure(_source(self.path)).labels.values(), "")
        cif = self.path.with_suffix(".cif") if self.path.suffix == ".pdb" else self.path
        with suppress(InputError, RuntimeError, ValueError):  # There may be no such file.
            block = gemmi.cif.read_string(read_text(_source(cif), MAX_DOCUMENT_BYTES)).sole_block()
            if block.find_value("_software.name") == "foldchunk":
                names |= {row.str(0): row.str(1) for row in block.find("_struct_asym.", ["id", "details"])}
        return names


def _source(path: Path) -> Source:
    try:
        return Embedded(str(path), read_bytes(path)) if _is_archive(path.parent) else path
    except (OSError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {path}: {getattr(error, 'strerror', error)}.") from error


@dataclass(frozen=True)
class FoldedFile(GivenFile):
    """This file is found again if a running fold renames it when it ranks, or moves it into a zip file."""

    outdir: Path
    job: str
    model: ModelId
    residues: int

    def read(self) -> Assembly:
        def moved() -> tuple[Path, bytes]:
            models = [model for job in read_results(self.outdir) if job.name == self.job for model in job.models]
            path = next((each.cif_path for each in models if each.model == self.model), self.path)
            return path, read_bytes(path)

        try:
            path, content = self.path, read_bytes(self.path)
        except OSError:
            path, content = retry_on_change(moved, self.outdir)
        assembly = read_assembly(path, Embedded(str(path), content))
        if len(assembly.alphas) < self.residues and not content.endswith(b"#\n"):
            raise InputError(f"{path} is cut off after {len(assembly.alphas):,} of {self.residues:,} residues.")
        return assembly


@dataclass(frozen=True)
class DamagedArchive(GivenFile):
    error: InputError

    def read(self) -> Assembly:
        raise self.error


@dataclass(frozen=True)
class JobModels:
    """This lists the files of one job, the best first."""

    name: str
    files: Sequence[GivenFile]
    names: dict[str, str] = field(default_factory=dict)  # the user's, by chain
    supplied: Sequence[frozenset[str]] = ()  # the chains that each of the user's structures showed together
    is_named: bool = False  # The user gave each file by name, so none may be passed over.

    @cached_property
    def proteins(self) -> dict[str, str]:
        """Return `names` or, where the job has no record, those of its first readable file."""
        for file in () if self.names else self.files:
            with suppress(InputError):  # The comparison reports it.
                return file.proteins()
        return self.names


def find_models(sources: Sequence[Path]) -> list[JobModels]:
    jobs, files = [], []
    for source in {source.resolve(): source for source in sources}.values():
        if source.is_dir():
            jobs += _jobs_in_folder(source)
        elif _is_archive(source):
            jobs += _jobs_in_archive(source)
        elif source.exists() or _is_archive(source.parent):
            files.append(GivenFile(source))
        else:
            raise InputError(f"{source} does not exist. Give an output folder, or PDB or mmCIF files.")
    return [*jobs, JobModels(FILES_JOB, files, is_named=True)] if files else jobs


def _jobs_in_folder(folder: Path) -> list[JobModels]:
    results, entries = {result.name: result for result in read_results(folder)}, visible_files(folder)
    structures = [
        path
        for path in entries
        if split_name(path)[1] in STRUCTURE_SUFFIXES and path.is_file() and not _PREVIEW.fullmatch(path.name)
    ]
    jobs = [_models_of(folder, result) for result in results.values()]
    jobs = jobs or _jobs_by_name(folder, (path.name for path in structures))
    unpacked = {job.name for job in jobs}
    for archive in filter(_is_archive, entries):
        if (name := archive.name.removesuffix(JobFile.ARCHIVE.value)) not in unpacked:
            try:
                jobs += _jobs_in_archive(archive)
            except InputError as error:
                jobs.append(JobModels(name, [DamagedArchive(archive, error)]))
    if not jobs and not structures:
        raise InputError(
            f"{folder} holds no finished model, and no PDB or mmCIF file. "
            "If a fold is writing there, `foldchunk status` shows how far it is."
        )
    return jobs or [JobModels(folder.resolve().name or FILES_JOB, _one_per_model(structures))]


def _one_per_model(structures: Sequence[Path]) -> list[GivenFile]:
    """Return one file for each model. Programs write two formats, and AlphaFold a further copy under its rank."""
    by_stem: dict[str, Path] = {}
    for path in structures:
        by_stem.setdefault(split_name(path)[0], path)
    ranked = sorted((int(found[1]), stem) for stem in by_stem if (found := re.fullmatch(r"ranked_(\d+)", stem)))
    return [GivenFile(by_stem[stem]) for stem in [stem for _, stem in ranked] or by_stem]


def _models_of(folder: Path, job: JobResult) -> JobModels:
    if not job.finished:
        log.info("%s is not finished. It has %s so far.", job.name, counted(len(job.models), "model"))
    residues = sum(map(len, job.chains))
    files = [FoldedFile(model.cif_path, folder, job.name, model.model, residues) for model in job.models]
    chains = chain_names(len(job.names))
    groups = (group for model in job.models for groups in model.supplied.values() for group in groups)
    supplied = {frozenset(chains[index] for index in group) for group in groups}
    return JobModels(job.name, files, dict(zip(chains, job.names, strict=True)), list(supplied))


def _jobs_in_archive(archive: Path) -> list[JobModels]:
    try:
        jobs = _jobs_by_name(archive, members(archive))
    except (OSError, zipfile.BadZipFile) as error:
        raise InputError(f"Cannot read {archive}: {error}. Unpack it, and give the folder.") from error
    if not jobs:
        raise InputError(f"{archive} holds no model that is named as a fold names them. Unpack it, and give the files.")
    return jobs


def _jobs_by_name(folder: Path, names: Iterable[str]) -> list[JobModels]:
    """Sort files that are named as ours and ColabFold's are into jobs, with one for each model, by rank."""
    parsed = [file for name in names if (file := parse(folder, name)) and file.kind in _PREFERRED]
    jobs: dict[str, dict[str, ModelFile]] = defaultdict(dict)
    for file in sorted(parsed, key=lambda file: (file.job, file.rank is None, file.rank, _PREFERRED.index(file.kind))):
        if file.recycle is None:
            jobs[file.job].setdefault(file.tag, file)
    return [JobModels(job, [GivenFile(file.path) for file in files.values()]) for job, files in jobs.items()]


def _is_archive(path: Path) -> bool:
    return path.name.endswith(JobFile.ARCHIVE.value) and path.is_file()
