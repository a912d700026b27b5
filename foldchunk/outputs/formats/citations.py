"""Choose the papers of the methods that a job has used, and write them as BibTeX."""

from collections.abc import Sequence

from foldchunk.protein.features import Origin
from foldchunk.settings.fold import Settings
from foldchunk.settings.models import load_yaml

_OF_TOOL = {
    "MMseqs2": ("Mirdita2022", "Steinegger2017", "Mirdita2017"),
    "MMseqs2 server": ("Mirdita2022", "Steinegger2017", "Mirdita2019", "Mirdita2017"),
    "jackhmmer": ("Eddy2011",),
    "hmmsearch": ("Eddy2011",),
}


def papers_for(settings: Settings, model_type: str, chains: int, origins: Sequence[Origin]) -> list[str]:
    """Return the papers' keys in configs/citations.yaml."""
    used = {
        "Jumper2021": True,
        "Evans2021": "multimer" in model_type,
        **{key: True for origin in origins for key in _OF_TOOL.get(origin.tool, ())},
        "Mitchell2019": any("_env" in origin.mode for origin in origins),
        "Berman2003": settings.search.wants_template_hits or any(origin.of_templates for origin in origins),
        "Mirabello2024": settings.complex_template,
        "Dunbrack2025": chains > 1,
        "Varga2025": chains > 1 and settings.calc_extra_ptm,
        "Eastman2017": settings.num_relax,
    }
    return [key for key, is_used in used.items() if is_used]


def bibtex_entry(key: str) -> str:
    paper = load_yaml("citations.yaml")[key]
    fields = {**paper, "title": f"{{{paper['title']}}}"}  # The inner braces keep its capitals.
    return "".join([f"@article{{{key},\n", *(f"  {name} = {{{value}}},\n" for name, value in fields.items()), "}\n"])
