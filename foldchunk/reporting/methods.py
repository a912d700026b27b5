"""Write a job's methods for a paper, from what was recorded when it was folded."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from foldchunk.base.text import listed
from foldchunk.base.units import counted
from foldchunk.base.version import __version__
from foldchunk.comparing.dockq import ACCEPTABLE_DOCKQ
from foldchunk.comparing.own_scores import DAMAGE
from foldchunk.comparing.results import Comparison
from foldchunk.outputs.file_names import JobFile
from foldchunk.outputs.folder.edits import read_summary
from foldchunk.outputs.formats.citations import papers_for, short_citation
from foldchunk.outputs.scoring.pair_scores import IPSAE_PAE_CUTOFF
from foldchunk.protein.features import Origin

_NETWORKS = {
    "alphafold2_multimer_v3": "AlphaFold-Multimer v3",
    "alphafold2_multimer_v2": "AlphaFold-Multimer v2",
    "alphafold2_ptm": "AlphaFold2 (pTM)",
}
_RANKINGS = {"multimer": "0.8 ipTM + 0.2 pTM", "iptm": "ipTM", "ptm": "pTM", "plddt": "mean pLDDT"}


class Methods(NamedTuple):
    paragraph: str
    command: str | None
    papers: list[str]  # their keys


def methods_of(comparison: Comparison, models: Sequence[Path], record: Mapping[str, Any]) -> Methods:
    """`record` is that of the best of the `models`, and is empty if another program made them."""
    sentences, papers = ["How the models were made is not recorded in their files."], list[str]()
    with suppress(*DAMAGE):
        config = json.loads((models[0].parent / "config.json").read_bytes())
        papers = ["Mirdita2022", "Jumper2021", *(["Evans2021"] if "multimer" in config["model_type"] else [])]
        sentences = list(_by_colabfold(config, len(models)))
    with suppress(*DAMAGE):
        run, model_type = record["run"], record["model"]["model_type"]
        origins = [Origin(**each) for each in run.get("searches", ())]
        papers = papers_for(run["settings"], model_type, len(record["chains"]), origins)
        sentences = list(_by_foldchunk(run, model_type, origins, comparison, models))
    if any(kind.ipsae is not None for kind in comparison.kinds):
        papers.append("Dunbrack2025")
        sentences.append(
            f"Interfaces were scored by ipSAE {_cited('Dunbrack2025')}, with a PAE cutoff of {IPSAE_PAE_CUTOFF:g} Å."
        )
    if comparison.models and comparison.kinds:
        papers.append("Basu2016")
        sentences.append(
            f"Models were compared with foldchunk {__version__}, and one was taken to repeat an interface if its DockQ "
            f"{_cited('Basu2016')} was at least {ACCEPTABLE_DOCKQ}."
        )
    if comparison.crosslinks and (limits := {link.limit for link in comparison.crosslinks.links}):
        limit = f"{limits.pop():g} Å" if len(limits) == 1 else "its own limit"
        sentences.append(
            f"A crosslink counted as satisfied if its Cα atoms, in the nearest copies, were within {limit}."
        )
    return Methods(" ".join(sentences), record.get("run", {}).get("command"), list(dict.fromkeys(papers)))


def _by_foldchunk(
    run: Mapping[str, Any], model_type: str, origins: Sequence[Origin], comparison: Comparison, files: Sequence[Path]
) -> Iterator[str]:
    settings, config = run["settings"], run["model"]
    weights = ", with untrained random weights" if comparison.untrained else ""
    yield f"Structures were predicted with {_network(model_type)} in foldchunk {run['versions']['foldchunk']}{weights}."
    yield from _alignments(settings["search"], origins, len(comparison.ranges) > 1)
    if settings["max_msa"]:
        yield f"The network read at most {config['centres']:,} sequences in detail, and {config['extra_rows']:,} more."
    if settings["search"].get("custom_template_path"):
        yield "Structures that we supplied served as templates."
    if settings.get("complex_template"):
        yield f"A structure that we supplied served as a template for the complex {_cited('Mirabello2024')}."
    if settings.get("initial_guess"):
        yield "Each prediction started from a structure that we supplied."
    metric = read_summary(JobFile.SUMMARY.path(files[0].parent, comparison.name)).get("rank_by")
    models, recycles = counted(len(files), "model"), counted(config["recycles"], "recycle")
    dropout = " and with dropout" if settings.get("use_dropout") else ""
    ranked = f", and ranked them by {_RANKINGS[metric]}" if metric and len(files) > 1 else ""
    yield f"We made {models} with up to {recycles}{dropout}{ranked}."
    if settings.get("num_relax"):
        relaxed = counted(settings["num_relax"], "model")
        yield f"We relaxed the best {relaxed} with OpenMM {_cited('Eastman2017')}. The scores are from before that."


def _alignments(options: Mapping[str, Any], origins: Sequence[Origin], is_complex: bool) -> Iterator[str]:
    found: dict[tuple[bool, str], list[Origin]] = {}
    for origin in origins:
        tool = (
            f"ColabFold's MMseqs2 server {_cited('Mirdita2022')}"
            if origin.server
            else f"{origin.tool} {origin.version}"
        )
        found.setdefault((origin.of_templates, tool), []).append(origin)
    for (of_templates, tool), own in sorted(found.items()):
        databases = listed(list(dict.fromkeys(name for each in own for name in each.databases)))
        dates = " to ".join(dict.fromkeys([min(each.date for each in own), max(each.date for each in own)]))
        yield f"{'Templates' if of_templates else 'Related sequences'} were found with {tool} in {databases} ({dates})."
    if options["msa_mode"] == "single_sequence":
        yield "No alignment was used."
        return
    if all(origin.of_templates for origin in origins):
        source = f"the search mode {options['msa_mode']}" if options["msa_mode"] else "files that we supplied"
        yield f"The alignments came from {source}."
    if is_complex and options["pair_mode"] == "unpaired":
        yield "The chains' alignments were not paired."


def _by_colabfold(config: Mapping[str, Any], count: int) -> Iterator[str]:
    program = f"ColabFold {config['version']} {_cited('Mirdita2022')}"
    yield f"Structures were predicted with {_network(config['model_type'])} in {program}."
    templates = "with" if config["use_templates"] else "without"
    yield f"We made {counted(count, 'model')}, with the search mode {config['msa_mode']} and {templates} templates."


def _network(model_type: str) -> str:
    papers = ["Jumper2021", "Evans2021"] if "multimer" in model_type else ["Jumper2021"]
    return f"{_NETWORKS.get(model_type, model_type)} {_cited(*papers)}"


def _cited(*papers: str) -> str:
    return f"({'; '.join(map(short_citation, papers))})"
