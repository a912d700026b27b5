"""Job files of AlphaFold 3 and of AlphaFold Server."""

import json
import logging
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from foldchunk.base.errors import InputError
from foldchunk.base.files import version_of
from foldchunk.base.text import (
    MAX_DOCUMENT_BYTES,
    Embedded,
    EmptyFileError,
    Source,
    error_at,
    quoted,
    read_text,
    split_name,
)
from foldchunk.inputs.columns import COPIES_TITLE, COUNT_TITLE, looks_like_sequence, plain
from foldchunk.msa.a3m import read_alignment, sort_rows
from foldchunk.msa.alignment import Alignment, Evidence, Template, has_relatives
from foldchunk.msa.pairing import species_of
from foldchunk.protein.constructs import Chain
from foldchunk.protein.features import MAX_TEMPLATES
from foldchunk.protein.header_options import apply_options, split_options
from foldchunk.protein.job import Job
from foldchunk.protein.job_names import safe_name
from foldchunk.protein.limits import MAX_CHAINS, check_batch, check_size
from foldchunk.protein.sequences import clean_chains
from foldchunk.protein.titles import check_title, misspelling_of, refuse_nucleic_acids
from foldchunk.structures.reading import read_structure

log = logging.getLogger(__name__)

_PROTEIN_KINDS = ("protein", "proteinChain")
_CHEMISTRY = ("modifications", "glycans", "bondedAtomPairs", "userCCD", "userCCDPath")
_BROUGHT_KEYS = ("unpairedMsa", "unpairedMsaPath", "pairedMsa", "pairedMsaPath", "templates")
_PROTEIN_KEYS = frozenset({"id", "count", "sequence", "description", "useStructureTemplate", "maxTemplateDate"}) | {
    *_BROUGHT_KEYS,
    *_CHEMISTRY,
}
_JOB_KEYS = frozenset({"name", "modelSeeds", "sequences", "dialect", "version", *_CHEMISTRY})
_TEMPLATE_KEYS = frozenset({"mmcif", "mmcifPath", "queryIndices", "templateIndices"})
_MEANINGFUL_KEY = re.compile(
    "msa|a3m|template|ligand|smiles|^ions?$|^[dr]na|modif|bond|straint|range|muta|indices"
    "|(?:sequence|chain|protein|peptide|residue|variant)s?$"
)
_LONGEST_WORD = 15
_TYPE_NAMES = {str: "text", list: "a list", dict: "an object", int: "a whole number", bool: "true or false"}


@dataclass(frozen=True)
class _Object:
    """A JSON object that knows where it is, for messages and for relative paths."""

    fields: dict[str, Any]
    path: Path
    place: str

    def error(self, cause: str) -> InputError:
        return InputError(f"{self.place}: {cause}")

    def child(self, value: Any, label: str) -> "_Object":
        if not isinstance(value, dict):
            raise self.error(f"{label} must be an object.")
        return _Object(value, self.path, f"{self.place}, {label}")

    def get(self, key: str, *types: type) -> Any:
        value = self.fields.get(key)
        if value is not None and type(value) not in types:
            wanted = " or ".join(_TYPE_NAMES[kind] for kind in types)
            raise self.error(f"{key!r} must be {wanted}, not {quoted(json.dumps(value))}.")
        return value

    def check_other_keys(self, known: Collection[str], remedy: str, only_text: bool = False) -> None:
        """Refuse a key that is not known, unless it is plainly a note."""
        for key, value in self.fields.items():
            if not value or key in known:
                continue
            if meant := misspelling_of(key, known):
                raise self.error(f"unknown key {quoted(key)}. Write {meant!r}, or remove it.")
            name, text = plain(key), value if isinstance(value, str) and not value.isdigit() else ""
            is_meant = _MEANINGFUL_KEY.search(name) or COPIES_TITLE.search(name) or COUNT_TITLE.fullmatch(name)
            if is_meant or (len(text) > _LONGEST_WORD and looks_like_sequence(text)) or (only_text and not text):
                raise self.error(f"unknown key {quoted(key)}, which would change nothing. {remedy}")
            log.info("%s: the key %s is not used.", self.place, quoted(key))

    def file(self, key: str) -> Source | None:
        """Return what is given in `key` itself, or named by `keyPath`."""
        text, name = self.get(key, str), self.get(f"{key}Path", str)
        if text and name:
            raise self.error(f"give {key!r} or '{key}Path', not both.")
        if name:
            return self.path.parent / name
        return None if text is None else Embedded(f"{self.place}, {key}", text.encode(errors="replace"))


def read_json_jobs(path: Path, settled: Collection[str]) -> Iterator[Job]:
    for index, entry in enumerate(_entries(path)):
        proteins = list(_proteins(entry))
        chains = [Chain(chain, name=_name(protein), copies=_copies(protein)) for chain, protein in proteins]
        entry.check_other_keys(_JOB_KEYS, "Put 'count', alignments and templates in the protein's entry, or remove it.")
        evidence = _evidence(proteins)
        title, options = split_options(entry.place, str(entry.get("name", str, int) or ""))
        chains = list(apply_options(entry.place, chains, options))
        check_title(entry.place, title, chains, {*settled, *options.settled})
        if entry.fields.get("modelSeeds"):
            log.info("%s: 'modelSeeds' is not used. Set --random-seed and --num-seeds.", entry.place)
        if any(protein.fields.get("useStructureTemplate") is True for _, protein in proteins):
            # AlphaFold Server writes this into every job, so it shows no choice of the user's.
            log.info("%s: 'useStructureTemplate' starts no search by itself. Give --templates.", entry.place)
        yield Job.of(
            safe_name(title, split_name(path)[0]),
            chains,
            title,
            path,
            template_slots=max(map(len, evidence.templates.values()), default=0),
            template_dates=tuple((chain, date) for chain, protein in proteins if (date := _template_date(protein))),
            needs_search=any(chain not in evidence.unpaired for chain, _ in proteins),
            json_entry=index if evidence.unpaired or evidence.templates else None,
        )


def read_json_evidence(path: Path, index: int) -> Evidence:
    return _evidence(list(_proteins(_parsed(path, version_of(path))[index])))


@lru_cache(maxsize=2)  # A screen's file and its bait's. Otherwise each job would parse all the others.
def _parsed(path: Path, _version: object) -> list[_Object]:
    return _entries(path)


def _entries(path: Path) -> list[_Object]:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        fields: dict[str, Any] = {}
        for key, value in pairs:
            if key in fields and fields[key] != value:
                raise InputError(f"{path}: the key {quoted(key)} occurs twice in one object. Keep one.")
            fields[key] = value
        return fields

    try:
        document = json.loads(read_text(path, MAX_DOCUMENT_BYTES), object_pairs_hook=without_repeats)
    except json.JSONDecodeError as error:
        rules = "JSON allows no comments, no ``` lines, and no comma before a closing bracket."
        raise error_at(path, error.lineno, f"not valid JSON at column {error.colno}: {error.msg}. {rules}") from error
    except (RecursionError, ValueError) as error:
        raise InputError(f"{path} is not a job file: {error}.") from error
    entries = document if isinstance(document, list) else [document]
    if not entries:
        raise InputError(f"{path} holds no jobs.")
    check_batch(path, len(entries), 0)
    root = _Object({}, path, str(path))
    return [root.child(entry, f"job {number}") for number, entry in enumerate(entries, 1)]


def _proteins(entry: _Object) -> Iterator[tuple[str, _Object]]:
    items = entry.get("sequences", list)
    if not items:
        raise entry.error("there is no 'sequences' list, so this is not an AlphaFold 3 or AlphaFold Server job.")
    if len(items) > MAX_CHAINS:
        check_size(entry.place, len(items), len(items))
    molecules = []
    for number, value in enumerate(items, 1):
        item = entry.child(value, f"sequence {number}")
        kinds = [
            kind for kind, body in item.fields.items() if body and (isinstance(body, dict) or kind in _PROTEIN_KINDS)
        ]
        item.check_other_keys([*kinds, *_PROTEIN_KINDS], "Put it in the protein's entry, or remove it.", only_text=True)
        if not kinds:
            raise item.error("the entry is empty.")
        molecules += [(number, kind, item.child(item.fields[kind], kind)) for kind in kinds]
    refused = [key for key in _CHEMISTRY if entry.fields.get(key)]
    for number, kind, molecule in molecules:
        found = [key for key in _CHEMISTRY if molecule.fields.get(key)] if kind in _PROTEIN_KINDS else [kind]
        refused += [f"{name} (sequence {number})" for name in found]
    if refused:
        raise entry.error(f"AlphaFold2 folds only unmodified proteins. Remove: {', '.join(refused)}.")
    for _, _, protein in molecules:
        protein.check_other_keys(_PROTEIN_KEYS, "Correct or remove it. Copies are given as 'count'.", only_text=True)
        chains = clean_chains([(protein.place, protein.get("sequence", str) or "")])
        if len(chains) > 1:
            raise protein.error("':' cannot join chains here. Give each chain its own entry.")
        refuse_nucleic_acids(protein.place, _name(protein), chains)
        yield chains[0], protein


def _name(protein: _Object) -> str:
    ids = protein.get("id", str, int, list)
    return str(protein.fields.get("description") or (ids[0] if ids and isinstance(ids, list) else ids) or "")


def _template_date(protein: _Object) -> str | None:
    text = protein.get("maxTemplateDate", str)
    try:
        return datetime.fromisoformat(text).date().isoformat() if text else None
    except ValueError as error:
        raise protein.error(f"'maxTemplateDate' must be like 2021-09-30, not {quoted(text or '')}.") from error


def _copies(protein: _Object) -> int:
    ids, count = protein.get("id", str, int, list), protein.fields.get("count")
    if count is None and isinstance(ids, str) and re.fullmatch(r"\[?\w{1,2}(?:[,;:/ ]+\w{1,2})+\]?", ids):
        raise protein.error(f"""the id {quoted(ids)} names one chain. For copies, write a list: ["A", "B"].""")
    if count is None and (ids or "count" not in protein.fields):
        count = len(ids) if isinstance(ids, list) else 1
    digits = str(count).strip().removesuffix(".0")
    if not (digits.isdecimal() and len(digits) < 10 and int(digits) > 0):
        raise protein.error(f"the number of copies must be a whole number above 0, not {quoted(str(count))}.")
    if isinstance(ids, list) and len(ids) != int(digits):
        raise protein.error(f"'count' is {digits}, but 'id' lists {len(ids)} copies.")
    return int(digits)


def _evidence(proteins: list[tuple[str, _Object]]) -> Evidence:
    firsts: dict[str, _Object] = {}
    for chain, protein in proteins:
        first = firsts.setdefault(chain, protein)
        if any(first.fields.get(key) != protein.fields.get(key) for key in _BROUGHT_KEYS):
            raise protein.error("copies of one sequence must have the same alignments and templates.")
    unpaired, pairing, templates = {}, {}, {}
    for chain, protein in firsts.items():
        files = protein.file("unpairedMsa"), protein.file("pairedMsa")
        if any(files):
            unpaired[chain], pairing[chain] = (_alignment(chain, file) for file in files)
            if files[1] is None and has_relatives(unpaired[chain].rows):
                del pairing[chain]  # Only an empty 'pairedMsa' says that no pairing is wanted.
        given = protein.get("templates", list)
        if given is not None or protein.get("useStructureTemplate", bool) is False:
            if len(given or ()) > MAX_TEMPLATES:
                log.info("%s: as in AlphaFold, the model takes the first %d templates.", protein.place, MAX_TEMPLATES)
            templates[chain] = [
                _template(chain, protein.child(value, f"template {number}"))
                for number, value in enumerate((given or [])[:MAX_TEMPLATES], 1)
            ]
    return replace(_choose_pairing(unpaired, pairing, list(firsts.values())), templates=templates)


def _alignment(chain: str, file: Source | None) -> Alignment:
    if file is not None:
        try:
            return read_alignment(file, chain)
        except EmptyFileError as error:
            if isinstance(file, Path):
                remedy = 'Run it again or, for no rows, give "" as the alignment in place of the path.'
                raise InputError(f"{file} is empty, so its search failed. {remedy}") from error
    return Alignment.of_query(chain)


def _choose_pairing(unpaired: dict[str, Alignment], pairing: dict[str, Alignment], proteins: list[_Object]) -> Evidence:
    """Judge from the rows how they pair. The format does not say, and the programs that write it disagree."""
    place = proteins[0].path
    depths = {len(alignment) for alignment in pairing.values()} - {1}
    if len(proteins) < 2:
        return Evidence(unpaired, pairing, prepaired=False)  # A screen may give the chain a partner.
    if any(species_of(name) for alignment in pairing.values() for name in alignment.names[1:]):
        log.info("%s: 'pairedMsa' is paired by species.", place)
    elif len(depths) == 1:  # as ColabFold exports it
        log.info("%s: 'pairedMsa' names no species, so it is paired row by row.", place)
        return Evidence(unpaired, {chain: rows for chain, rows in pairing.items() if len(rows) > 1})
    elif depths:
        log.info("%s: 'pairedMsa' names no species and differs in depth, so it cannot be paired.", place)
    elif all(protein.file("pairedMsa") for protein in proteins):
        shapes = {len(alignment) for alignment in unpaired.values()}
        if len(shapes) == 1 and shapes != {1}:
            log.info("%s: 'pairedMsa' has no hits and 'unpairedMsa' has equal depths: paired row by row.", place)
            rows = zip(*(alignment.rows for alignment in unpaired.values()), strict=True)
            return sort_rows(list(unpaired), (("", pieces) for pieces in rows))
    return Evidence(unpaired, pairing, prepaired=False)


def _template(chain: str, entry: _Object) -> Template:
    file = entry.file("mmcif")
    entry.check_other_keys(_TEMPLATE_KEYS, "Give a file of one chain, and the residues as indices.")
    if file is None:
        raise entry.error("give 'mmcif' or 'mmcifPath'.")
    structure = read_structure(file)
    structure.warn_of_doubts(file)
    parts = [part for part in structure.chains if not part.is_unknown] or structure.chains
    if len(parts) != 1:
        raise entry.error(f"a template must hold one protein chain, not {len(parts)}.")
    # As in AlphaFold 3, indices count the file's sequence table or, where it has none, its resolved residues.
    counted = np.array(range(len(parts[0].sequence)) if parts[0].is_declared else list(parts[0].residues))
    columns = []
    for key, size in (("queryIndices", len(chain)), ("templateIndices", len(counted))):
        indices = entry.get(key, list)
        if not indices or any(type(index) is not int or not 0 <= index < size for index in indices):
            raise entry.error(f"{key!r} must list whole numbers from 0 to {size - 1}.")
        columns.append(indices)
    if len(columns[0]) != len(columns[1]) or len(set(columns[0])) != len(columns[0]):
        raise entry.error("each of 'queryIndices' must occur once and have one of 'templateIndices'.")
    name = file.name if isinstance(file, Path) else entry.place.rpartition(", ")[2]
    template = parts[0].as_template(name, len(chain), np.stack([columns[0], counted[columns[1]]], 1))
    if not template.mask.any():
        raise entry.error("'templateIndices' covers only unresolved residues.")
    return template
