"""Lay the user's structures on the chains of a job, for --initial-guess and --complex-template."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate, groupby
from pathlib import Path

import numpy as np
from ml_collections import FrozenConfigDict

from foldchunk.base.errors import InputError
from foldchunk.base.text import listed, split_name, visible_files
from foldchunk.protein.chain_names import chain_labels, describe
from foldchunk.protein.constructs import Construct
from foldchunk.protein.features import Steering, TemplateFiles, Templates, residue_indices
from foldchunk.protein.job import Job
from foldchunk.protein.job_names import safe_name
from foldchunk.protein.residues import GAP
from foldchunk.search.catalogue import catalogue_for
from foldchunk.search.templates import read_coordinates
from foldchunk.structures.chain import StructureChain
from foldchunk.structures.copies import Copy, match_chains
from foldchunk.structures.pieces import Neighbourhood, Piece
from foldchunk.structures.reading import STRUCTURE_SUFFIXES, Structure
from foldchunk.structures.stretches import SHORTEST_FRAGMENT

log = logging.getLogger(__name__)

_SHORTEST_PARTNER = 20  # A shorter end that matches nothing is a tag or a linker.


def read_steering(
    job: str,
    chains: Sequence[str],
    configs: Sequence[FrozenConfigDict],
    *,
    initial_guess: Path | None,
    complex_template: Path | Sequence[Path] | None,
    names: Sequence[str] = (),
    constructs: Sequence[Construct] = (),
) -> Steering:
    """Read a job's structures and log which chain matched which. `configs` are its models'."""
    labels, constructs = chain_labels(names or [""] * len(chains)), constructs or list(map(Construct, chains))
    files = [complex_template] if isinstance(complex_template, Path) else list(complex_template or ())
    if files:
        _require_template_stack(job, configs)
    guess = template = numbers = None
    if initial_guess:
        guess, _ = _lay_files(job, constructs, "--initial-guess", [initial_guess], labels)
    if files:
        template, numbers = _lay_files(job, constructs, "--complex-template", files, labels)
    return Steering(guess, template, numbers if len(files) > 1 else None)


def _require_template_stack(job: str, configs: Sequence[FrozenConfigDict]) -> None:
    blind = [config.name for config in configs if config.layout == "monomer_ptm"]
    names = ", ".join(dict.fromkeys(blind))
    if len(blind) == len(configs):
        raise InputError(
            f"--complex-template would go unused: {names} cannot read templates. "
            "Choose --model-order 1,2, or a multimer --model-type."
        )
    if blind:
        log.warning("%s: %s cannot read templates, and will not see --complex-template.", job, names)


def guess_for(job: Job, path: Path) -> Path:
    """Return the path itself or, of a folder, the structure that the job was read from or that has its name."""
    if not path.is_dir():
        return path
    if split_name(job.source)[1] in STRUCTURE_SUFFIXES and job.source.parent.resolve() == path.resolve():
        return job.source
    structures = catalogue_for(job.batch).read(path, _structures_by_name)
    named = structures.get(job.name) or structures.get(job.plain_name, [])
    if len(named) != 1:
        raise InputError(
            f"--initial-guess {path} is not a file, and as a folder it needs one structure named for each job, such "
            f"as {job.name}.pdb. It has {listed([each.name for each in named]) or 'none'} for {job.name}."
        )
    return named[0]


def _structures_by_name(folder: Path) -> dict[str, list[Path]]:
    structures = defaultdict(list)
    for path in visible_files(folder):
        if split_name(path)[1] in STRUCTURE_SUFFIXES:
            structures[safe_name(split_name(path)[0])].append(path)
    return structures


def _lay_files(
    job: str, constructs: Sequence[Construct], flag: str, files: list[Path], labels: Sequence[str]
) -> tuple[Templates, TemplateFiles]:
    """Lay the files on the job. As in AlphaFold, an unmatched chain has type 0, and the rest of a matched one gaps."""
    starts = list(accumulate((len(each.fragment) for each in constructs), initial=0))
    laid, file_of = Templates.empty(1, starts[-1]), dict[int, int]()
    for number, path in enumerate(files):
        structure, matched = _match_file(job, constructs, flag, path, file_of)
        for index, pieces in enumerate(matched):
            if pieces:
                file_of[index] = number
                _lay(path, pieces, *(array[0, starts[index] : starts[index + 1]] for array in vars(laid).values()))
        title = f"{job}: {flag} {path.name}"
        _report_matches(title, structure, matched, constructs, labels)
        absent = [labels[index] for index in range(len(constructs)) if index not in file_of]
        if absent and number == len(files) - 1:
            has = "it has" if len(files) == 1 else "it and the files before it have"
            log.info("%s: %s nothing for the job's chain %s.", title, has, ", ".join(absent))
        if absent and structure.other_assembly:
            log.warning("%s: only the chains that it has are read, but %s.", title, structure.other_assembly)
        _report_unused(
            title, structure, [piece for pieces in matched for piece in pieces], constructs if number else ()
        )
    return laid, TemplateFiles(np.repeat([file_of.get(index, -1) for index in range(len(constructs))], np.diff(starts)))


def _match_file(
    job: str, constructs: Sequence[Construct], flag: str, path: Path, taken: dict[int, int]
) -> tuple[Structure, list[Copy]]:
    if not path.is_file():
        raise InputError(f"{flag} needs a PDB or mmCIF file, and {path} is not a file.")
    structure = read_coordinates(path)
    matched = match_chains(constructs, structure.chains, taken)
    if any(matched):
        return structure, matched
    if taken and any(match_chains(constructs, structure.chains)):
        raise InputError(
            f"{flag} {path} would go unused: the files before it have taken every copy of its chains in {job}. "
            "Each chain takes its coordinates from one file. Leave this one out, or add copies to the job."
        )
    found = listed([f"{label} {describe(part.letters)}" for part, label in structure.labels.items()])
    raise InputError(
        f"{flag} {path} matches no chain of {job}. Chains are matched by sequence, or by length for a backbone "
        f"without one, and the file has {found}. Check the file and the input."
    )


def _lay(path: Path, pieces: list[Piece], aatype: np.ndarray, positions: np.ndarray, mask: np.ndarray) -> None:
    aatype[:] = GAP
    for piece in pieces:
        own = piece.part.as_template(f"{path.name}:{piece.part.name}", len(aatype), piece.pairs)
        free = ~mask.any(1) & (own.aatype != GAP)
        aatype[free], positions[free], mask[free] = own.aatype[free], own.positions[free], own.mask[free]


def _report_matches(
    title: str, structure: Structure, matched: list[Copy], constructs: Sequence[Construct], labels: Sequence[str]
) -> None:
    for pieces, construct, own_label in zip(matched, constructs, labels, strict=True):
        for piece in pieces:
            covered = residue_indices(len(piece.chain), construct.numbering)[piece.resolved[:, 0]] + 1
            label = structure.labels[piece.part]
            log.info(
                "%s: its chain %s gives %d of the %d residues of the job's chain %s, from %d to %d, %s.",
                *(title, label, len(covered), len(piece.chain), own_label, covered[0], covered[-1]),
                "by position, since it is a backbone without a sequence of its own"
                if piece.by_position
                else f"{np.floor(100 * piece.identity):.0f}% identical",
            )
            for span in piece.doubtful:
                log.warning(
                    "%s: the place of %s is in doubt, since the job's chain %s has that sequence more than once. "
                    "To settle it, number the residues as in the job.",
                    *(title, _describe_residues(structure, piece.part, span), own_label),
                )


def _report_unused(title: str, structure: Structure, pieces: list[Piece], contested: Sequence[Construct]) -> None:
    """Warn of what the job does not take from a file. Earlier files may have filled the `contested` chains."""
    used: dict[StructureChain, set[int]] = defaultdict(set)
    for piece in pieces:
        used[piece.part].update(piece.resolved[:, 1].tolist(), piece.cut_off)
    for part in structure.chains:
        if len(part.residues) < SHORTEST_FRAGMENT:
            used.setdefault(part, set())  # It may well be of the job, but is too short to tell.
    unused = {part: label for part, label in structure.labels.items() if part not in used and part.has_atoms.any()}
    alone = match_chains(contested, structure.chains) if unused and contested else []
    fitting = {piece.part for copy in alone for piece in copy}
    if shared := [label for part, label in unused.items() if part in fitting]:
        log.warning(
            "%s: its chain %s is not used, since an earlier file gives that chain of the job. The model is not shown "
            "how it lies to this file's other chains. To show that, lay the files on each other and save them as one.",
            *(title, ", ".join(shared)),
        )
    if others := [label for part, label in unused.items() if part not in fitting]:
        log.warning(
            "%s: its chain %s is not used: the job has no such chain, or fewer copies.", title, ", ".join(others)
        )
    if left := [_describe_residues(structure, part, run) for part, own in used.items() for run in _left_out(part, own)]:
        log.warning("%s: not used, with no sure place in the job's free chains: %s.", title, listed(left, 12))
    if len(groups := Neighbourhood(pieces).groups(pieces)) > 1:
        names = ["+".join(dict.fromkeys(structure.labels[piece.part] for piece in group)) for group in groups]
        log.warning(
            "%s: the parts taken from it do not touch: %s. The model is shown that they lie apart. If they are "
            "not one complex, keep only the chains that belong together.",
            *(title, listed(names)),
        )


def _left_out(part: StructureChain, used: set[int]) -> Iterator[Sequence[int]]:
    for stretch in part.stretches:
        for is_used, indices in groupby(stretch, used.__contains__):
            if not is_used and len(run := list(indices)) >= min(len(stretch), _SHORTEST_PARTNER):
                yield run


def _describe_residues(structure: Structure, part: StructureChain, indices: Sequence[int]) -> str:
    numbers = [part.number(index) for index in indices if index in part.residues] or ["?"]
    which = f"residues {numbers[0]} to {numbers[-1]}" if len(numbers) > 1 else f"residue {numbers[0]}"
    return f"{which} of its chain {structure.labels[part]}"
