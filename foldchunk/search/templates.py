"""Make templates from the hits of a search, under AlphaFold's rules, and from the user's own structures."""

import logging
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from foldchunk.base.errors import InputError, error_with_status
from foldchunk.base.text import Source, listed, split_name, visible_files
from foldchunk.msa.alignment import Template
from foldchunk.protein.chain_names import describe, label_of
from foldchunk.protein.features import MAX_TEMPLATES
from foldchunk.protein.residues import ATOM_INDEX, GAP, encode_sequence
from foldchunk.search.hits import Hit
from foldchunk.structures.backbones import backbones_of, by_position
from foldchunk.structures.chain import StructureChain
from foldchunk.structures.matching import best_copy
from foldchunk.structures.pairwise import Match, align
from foldchunk.structures.reading import STRUCTURE_SUFFIXES, Structure, read_structure

log = logging.getLogger(__name__)

_MIN_ALIGNED_SHARE = 0.1
_MIN_HIT_LENGTH = 10
_MAX_SHARE_OF_QUERY = 0.95
_MIN_REALIGNED_IDENTITY = 0.9
_IDENTITY_SLACK = 0.1
_MIN_ATOMS = 5
_MAX_CA_STEP = 150.0
_SKIPS_LOGGED = 10


def templates_from_hits(
    chain: str,
    hits: Iterable[Hit],
    structure_of: Callable[[Hit], Source],
    max_date: str | None,
    limit: int = MAX_TEMPLATES,
) -> list[Template]:
    """Return templates for the first usable hits. One that cannot be used is skipped, with the reason in the log.

    If none can even be read, the fault is the folder's or the server's, and that is an error.
    """
    templates: list[Template] = []
    unusable, any_read, first_error = 0, False, None
    for hit in hits:
        if len(templates) == limit:
            break
        if _is_too_short(chain, hit):
            continue
        if hit.sequence and hit.sequence in chain and len(hit.sequence) > _MAX_SHARE_OF_QUERY * len(chain):
            log.info("Passing over template %s, as AlphaFold does: it is the query itself.", hit.name)
            continue
        try:
            if not hit.entry:
                raise InputError("its name is not like 1abc_A.")
            structure, any_read = read_structure(structure_of(hit)), True
            if max_date and (structure.released is None or structure.released > max_date):
                log.info("Passing over template %s: release date %s.", hit.name, structure.released or "unknown")
                continue
            template = _from_hit(chain, hit, structure)
        except InputError as error:
            unusable, first_error = unusable + 1, first_error or error
            level = logging.WARNING if unusable <= _SKIPS_LOGGED else logging.DEBUG
            log.log(level, "Skipping template %s: %s", hit.name, error)
            continue
        if hit.of_batch and not _is_for_chain(chain, hit, template, templates):
            log.debug("Passing over template %s: it is another job's hit.", hit.name)
            continue
        repeated = any(np.array_equal(template.aatype, other.aatype) for other in templates)
        if not (repeated and hit.one_per_sequence):
            templates.append(template)
    if first_error and not any_read:
        raise error_with_status(
            f"Chain {label_of(chain)}: none of its template hits could be read ({unusable} tried). The first: "
            f"{first_error} Give a --template-mmcif-dir that holds their structures, or leave the template flags out.",
            first_error.exit_status,
        )
    if unusable > _SKIPS_LOGGED:
        log.warning("Chain %s: %d more hits were unusable.", label_of(chain), unusable - _SKIPS_LOGGED)
    return templates


def _is_for_chain(chain: str, hit: Hit, template: Template, earlier: list[Template]) -> bool:
    """Return whether a row of a batch's table is new and this chain's: its entry is as like the chain as it says."""
    aligned = template.aatype != GAP
    identity = (template.aatype == encode_sequence(chain))[aligned].mean()
    is_new = all(other.name != template.name or not np.array_equal(other.aatype, template.aatype) for other in earlier)
    return is_new and identity >= hit.identity - _IDENTITY_SLACK


def structure_in(folder: Path, hit: Hit) -> Path:
    """Find a hit's file in a flat folder, or in the PDB's own layout of two-letter subfolders."""
    for place in (folder, *(folder / part / hit.entry[1:3] for part in ("", "divided", "obsolete"))):
        for entry in (hit.entry, hit.entry.upper()):
            for path in (place / f"{entry}.cif", place / f"{entry}.cif.gz"):
                if path.is_file():
                    return path
    raise InputError(f"{folder} has no {hit.entry}.cif.")


def structure_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = [file for file in visible_files(path) if split_name(file)[1] in STRUCTURE_SUFFIXES]
    if not files:
        raise InputError(f"{path} holds no .pdb or .cif file to use as a template.")
    return files


def read_coordinates(path: Path) -> Structure:
    """Read a user's file for its atoms, and log what is in doubt and which chains have nothing to give."""
    structure = read_structure(path)
    structure.warn_of_doubts(path)
    bare = [label for part, label in structure.labels.items() if not part.has_atoms.any()]
    cause = f"{path}: chain {listed(bare)} has no atom with a standard name, such as CA, as in a coarse-grained model"
    if len(bare) == len(structure.chains):
        raise InputError(f"{cause}. Convert it to an all-atom model, or name its backbone beads CA.")
    if bare:
        log.warning("%s, so it is not used.", cause)
    return structure


def own_templates(chains: Sequence[str], path: Path) -> dict[str, list[Template]]:
    """Align every chain of the given structures to every chain of the job, and keep the best."""
    files = structure_files(path)
    candidates: dict[str, list[tuple[int, float, Path, Template]]] = {chain: [] for chain in chains}
    for file in files:
        structure = read_coordinates(file)
        for chain in chains:
            ranked = enumerate(_scored_templates(chain, file, structure))
            candidates[chain] += [(rank, -score, file, template) for rank, (score, template) in ranked]
    # Every file's best chain comes before any file's second, so that one oligomer cannot fill all slots.
    chosen = {chain: sorted(found, key=lambda item: item[:2])[:MAX_TEMPLATES] for chain, found in candidates.items()}
    matched, used = ({item[2] for found in group.values() for item in found} for group in (candidates, chosen))
    if not used:
        raise InputError(
            f"The template {path} would go unused: no resolved part of it aligns to a chain of the job. "
            "Check the file, or give the residue mapping in an AlphaFold 3 JSON."
        )
    for file in files:
        if file not in used:
            reason = f"{MAX_TEMPLATES} others align better" if file in matched else "it aligns to no chain"
            log.warning("The template %s is not used for this job: %s.", file, reason)
    return {chain: [item[3] for item in found] for chain, found in chosen.items()}


def _scored_templates(chain: str, file: Path, structure: Structure) -> list[tuple[float, Template]]:
    """Return scored templates, the best and then the most complete first. Designed backbones are the last resort."""
    designed = {
        part: piece
        for part in structure.chains
        for backbone in reversed(backbones_of(part))
        if (piece := by_position(chain, part, backbone))
    }
    pieces = [
        piece
        for part in structure.chains
        if part not in designed and (piece := best_copy(chain, part, fragments=False))
    ]
    found = []
    for piece in pieces or designed.values():
        part, name = piece.part, f"{file.name}:{piece.part.name}"
        if piece.by_position:
            log.info("%s is a backbone without a sequence, so it is laid by position on %s.", name, describe(chain))
        if piece.doubtful:
            log.warning(
                "%s: a stretch fits more than one place in %s, so its place is in doubt.", name, describe(chain)
            )
        template = part.as_template(name, len(chain), piece.pairs)
        if template.mask.sum() >= _MIN_ATOMS:
            found.append((piece.score, template))
    return sorted(found, key=lambda item: (-item[0], -item[1].mask.sum()))


def _is_too_short(chain: str, hit: Hit) -> bool:
    if hit.sequence is None and not len(hit.pairs):
        return False  # not aligned yet
    length = len(hit.pairs if hit.sequence is None else hit.sequence)
    return length < _MIN_HIT_LENGTH or len(hit.pairs) <= _MIN_ALIGNED_SHARE * len(chain)


def _from_hit(chain: str, hit: Hit, structure: Structure) -> Template:
    if hit.sequence is None:
        part, pairs = _place_by_position(chain, hit, structure)
    else:
        part, pairs = _place_by_sequence(hit, hit.sequence, structure)
    template = part.as_template(f"{hit.entry}_{part.name}", len(chain), pairs)
    if template.mask.sum() < _MIN_ATOMS:
        raise InputError("the aligned residues are not resolved in the structure.")
    aligned_ca = pairs[:, 0], ATOM_INDEX["CA"]
    has_ca, positions = template.mask[aligned_ca], template.positions[aligned_ca]
    neighbours = (np.diff(pairs[:, 1]) == 1) & has_ca[1:] & has_ca[:-1]
    if (np.linalg.norm(np.diff(positions, axis=0), axis=1)[neighbours] > _MAX_CA_STEP).any():
        raise InputError(f"neighbouring residues lie more than {_MAX_CA_STEP:g} Å apart.")
    return replace(template, released=structure.released)


def _named_chain(hit: Hit, structure: Structure) -> StructureChain:
    for part in structure.chains:
        if part.name == hit.chain or len(structure.chains) == 1:
            return part
    raise InputError(f"the entry has no protein chain {hit.chain}.")


def _place_by_sequence(hit: Hit, stretch: str, structure: Structure) -> tuple[StructureChain, np.ndarray]:
    """Find a hit's sequence in its entry, whose chain names and sequences may be newer than the search database."""
    parts = sorted(structure.chains, key=lambda part: part.name != hit.chain)
    with_unknowns = "".join("." if letter == "X" else f"[{letter}X]" for letter in stretch)
    for pattern in map(re.compile, (stretch, with_unknowns)):
        for part in parts:
            if found := pattern.match(part.sequence, hit.start) or pattern.search(part.sequence):
                return part, hit.pairs + np.array([0, found.start()])
    part = _named_chain(hit, structure)
    match = align(stretch, part.sequence)
    if match is None or match.identical < _MIN_REALIGNED_IDENTITY * min(len(stretch), len(part.sequence)):
        raise InputError("the entry's sequence is not the one that the search found.")
    moved = np.full(len(stretch), -1)
    moved[match.pairs[:, 0]] = match.pairs[:, 1]
    pairs = np.stack([hit.pairs[:, 0], moved[hit.pairs[:, 1]]], 1)
    return part, pairs[pairs[:, 1] >= 0]


def _place_by_position(chain: str, hit: Hit, structure: Structure) -> tuple[StructureChain, np.ndarray]:
    """Take MMseqs2's positions, or align afresh if they give far less identity than it reported."""
    part, pairs = _named_chain(hit, structure), hit.pairs + np.array([0, hit.start])
    inside = len(pairs) and pairs[0, 1] >= 0 and pairs[-1, 1] < len(part.sequence)
    if inside and Match.of(chain, part.sequence, pairs).identical >= hit.identity * len(pairs) / 2:
        return part, pairs
    if piece := best_copy(chain, part, fragments=False):
        return part, piece.pairs
    raise InputError("the entry's sequence does not align to the chain.")
