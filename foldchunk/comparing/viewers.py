"""Write the scripts that open the superposed models in PyMOL and in ChimeraX."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from foldchunk.comparing.agreement import Agreement
from foldchunk.comparing.picture import chain_colours
from foldchunk.comparing.results import Comparison, LinkEnd

_MOST_KINDS = 20  # A selection for each of hundreds would bury the list of objects.
_LINK_GROUPS = {True: ("crosslinks_satisfied", "blue"), False: ("crosslinks_violated", "red")}


@dataclass(frozen=True)
class Scene:
    """A scene is what both scripts show. Every name in it must be made of letters, digits, "_" and "-"."""

    files: Sequence[Path]  # relative to the script, the reference first
    colours: dict[str, str]  # by chain, as six hexadecimal digits
    selections: dict[str, dict[str, list[str]]]  # by name and by chain, the reference's numbers with insertion codes
    links: dict[tuple[LinkEnd, ...], tuple[str, str]]  # by their residues in the reference, their group and its colour

    @classmethod
    def of(cls, agreement: Agreement, chains: Sequence[str], files: Sequence[Path], comparison: Comparison) -> "Scene":
        reference, selections = agreement.assembly, {}

        def numbers(chain: int, rows: Iterable[int]) -> list[str]:
            seqids = (reference.subunits[chain].residues[row].seqid for row in sorted(rows))
            return [f"{seqid.num or 0}{seqid.icode if seqid.icode.isalpha() else ''}" for seqid in seqids]

        for kind, pairs in enumerate(agreement.reference.kinds[:_MOST_KINDS], 1):
            found = defaultdict(set)
            for pair in pairs:
                for chain, rows in zip(pair, reference.contacts[pair].T, strict=True):
                    found[chain].update(rows.tolist())
            selections[f"kind_{kind}"] = {chains[chain]: numbers(chain, rows) for chain, rows in found.items()}
        ends = (
            np.delete(range(len(each)), kept) for each, kept in zip(reference.subunits, agreement.kept, strict=True)
        )
        if loose := {chains[chain]: numbers(chain, rows) for chain, rows in enumerate(ends) if len(rows)}:
            selections["loose_ends"] = loose
        colours = [colour.removeprefix("#") for colour in chain_colours(len(chains))]
        chain_of, links = dict(zip(agreement.reference.labels, chains, strict=True)), {}
        for link in comparison.crosslinks.links if comparison.crosslinks else ():
            if both := sorted(((chain_of[label], number) for label, number in link.ends[0] or ()), key=str):
                links[tuple(both)] = _LINK_GROUPS[link.is_satisfied(0)]
        return cls(files, dict(zip(chains, colours, strict=True)), selections, links)


def pymol_script(scene: Scene) -> str:
    # The folder's own name is the user's text, so it is found when the script runs, and goes to Python alone.
    lines = [
        "# Open this file in PyMOL. The models are already superposed, and have the chain names of the reference.",
        "python",
        "import os",
        "from pymol import cmd",
        "folder = os.path.dirname(os.path.abspath(__script__))",
        *(f"cmd.load(os.path.join(folder, {file.as_posix()!r}), {file.stem!r}, zoom=0)" for file in scene.files),
        "python end",
        "set ignore_case_chain, off",
        "hide everything",
        "show cartoon, reference",
        *(["show ribbon, model_*"] if len(scene.files) > 1 else []),
        "color grey70",
        *(f'color 0x{colour}, chain "{chain}"' for chain, colour in scene.colours.items()),
    ]
    for name, chains in scene.selections.items():
        lines.append(f"select {name}, none")
        for chain, numbers in chains.items():
            for start in range(0, len(numbers), 100):  # PyMOL limits the length of a word.
                listed = "+".join(number.replace("-", "\\-") for number in numbers[start : start + 100])
                lines.append(f'select {name}, reference and chain "{chain}" and resi {listed}, merge=1')
    if "loose_ends" in scene.selections:
        lines.append("color grey90, loose_ends")
    for ends, (group, _) in scene.links.items():
        atoms = (f'first (reference and chain "{chain}" and resi {number} and name CA)' for chain, number in ends)
        lines.append(f"distance {group}, {', '.join(atoms)}, label=0".replace("resi -", "resi \\-"))
    lines += [f"color {colour}, {group}" for group, colour in dict(scene.links.values()).items()]
    return "\n".join([*lines, "deselect", "orient reference", ""])


def chimerax_script(scene: Scene) -> str:
    # ChimeraX runs a script in the script's own folder.
    lines = [
        "# Open this file in a new ChimeraX session. The models are already superposed, and have the chain names of",
        "# the reference, which is model 1.",
        *(f"open {file.as_posix()} id #{number} name {file.stem}" for number, file in enumerate(scene.files, 1)),
        "hide atoms",
        "cartoon",
        "color gray",
        *(
            f"color /{chain} rgb({','.join(map(str, bytes.fromhex(colour)))})"
            for chain, colour in scene.colours.items()
        ),
    ]
    if len(scene.files) > 1:
        lines.append(f"transparency #2-{len(scene.files)} 60 target c")
    for name, chains in scene.selections.items():
        residues = "".join(f"/{chain}:{','.join(numbers)}" for chain, numbers in chains.items())
        lines.append(f"name frozen {name} #1{residues}")
    if "loose_ends" in scene.selections:
        lines.append("color loose_ends light gray")
    for ends, (group, colour) in scene.links.items():
        lines.append(f"pbond {' '.join(f'#1/{chain}:{at}@CA' for chain, at in ends)} color {colour} name {group}")
    return "\n".join([*lines, "view #1", ""])
