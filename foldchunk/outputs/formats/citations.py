"""Choose the papers of the methods that a job has used, and write them as BibTeX."""

from collections.abc import Mapping, Sequence
from typing import Any

from foldchunk.protein.features import Origin
from foldchunk.settings.models import load_yaml

_OF_TOOL = {
    "MMseqs2": ("Mirdita2022", "Steinegger2017", "Mirdita2017"),
    "MMseqs2 server": ("Mirdita2022", "Steinegger2017", "Mirdita2019", "Mirdita2017"),
    "jackhmmer": ("Eddy2011",),
    "hmmsearch": ("Eddy2011",),
}


def papers_for(settings: Mapping[str, Any], model_type: str, chains: int, origins: Sequence[Origin]) -> list[str]:
    """Return the papers' keys in configs/citations.yaml. The settings are as a record holds them."""
    used = {
        "Jumper2021": True,
        "Evans2021": "multimer" in model_type,
        **{key: True for origin in origins for key in _OF_TOOL.get(origin.tool, ())},
        "Mitchell2019": any("_env" in origin.mode for origin in origins),
        "Berman2003": settings["search"]["template_mmcif_dir"] or any(origin.of_templates for origin in origins),
        "Mirabello2024": settings.get("complex_template"),
        "Dunbrack2025": chains > 1,
        "Varga2025": chains > 1 and settings.get("calc_extra_ptm"),
        "Eastman2017": settings.get("num_relax"),
    }
    return [key for key, is_used in used.items() if is_used]


def short_citation(key: str) -> str:
    """Return the form for running text, such as `Jumper et al. 2021`."""
    paper = load_yaml("citations.yaml")[key]
    first, *others = (author.partition(",")[0] for author in paper["author"].split(" and "))
    rest = "" if not others else f" and {others[0]}" if others != ["others"] and len(others) == 1 else " et al."
    return f"{first}{rest} {paper['year']}"


def full_citation(key: str) -> str:
    paper = load_yaml("citations.yaml")[key]
    return f"{short_citation(key)}. {paper['title']}. {paper['journal']}. doi:{paper['doi']}"


def bibtex_entry(key: str) -> str:
    paper = load_yaml("citations.yaml")[key]
    fields = {**paper, "title": f"{{{paper['title']}}}"}  # The inner braces keep its capitals.
    return "".join([f"@article{{{key},\n", *(f"  {name} = {{{value}}},\n" for name, value in fields.items()), "}\n"])
