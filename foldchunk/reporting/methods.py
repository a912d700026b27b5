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
from foldchunk.comparing.own_scores import DAMAGE, json_beside
from foldchunk.comparing.results import Comparison
from foldchunk.outputs.archive import read_bytes
from foldchunk.outputs.file_names import JobFile, Kind, ModelFile, parse
from foldchunk.outputs.folder.edits import read_summary
from foldchunk.outputs.formats.citations import papers_for, short_citation
from foldchunk.outputs.scoring.pair_scores import IPSAE_PAE_CUTOFF
from foldchunk.protein.chain_names import shortened
from foldchunk.protein.features import Origin
from foldchunk.weights.download import official_sha256

_NETWORKS = {
    "alphafold2_multimer_v3": "AlphaFold-Multimer v3",
    "alphafold2_multimer_v2": "AlphaFold-Multimer v2",
    "alphafold2_ptm": "AlphaFold2 (pTM)",
}
_RANKINGS: dict[str | None, str] = {
    "multimer": "0.8 ipTM + 0.2 pTM",
    "iptm": "ipTM",
    "ptm": "pTM",
    "plddt": "mean pLDDT",
}


class Methods(NamedTuple):
    paragraph: str
    command: str | None
    papers: list[str]  # their keys


def methods_of(comparison: Comparison, models: Sequence[Path], is_named: bool) -> Methods:
    """Files that were given by name may be only some of a job's, or from several programs."""
    sentences, papers = ["How the models were made is not recorded in their files."], list[str]()
    files = [file for path in models if (file := parse(path.parent, path.name))]
    is_one_job = len(files) == len(models) and len({(file.folder, file.job) for file in files}) == 1
    record = json_beside(models[0], Kind.RECORD) if is_one_job else {}
    with suppress(*DAMAGE):
        if "run" in record:
            run, model_type = record["run"], record["model"]["model_type"]
            origins = [Origin(**each) for each in run.get("searches", ())]
            papers = papers_for(run["settings"], model_type, len(record["chains"]), origins)
            ranking = read_summary(JobFile.SUMMARY.path(files[0].folder, files[0].job)).get("rank_by")
            made = _made(files, is_named, run["model"]["recycles"], ranking, run["settings"])
            sentences = [*_by_foldchunk(record, origins, comparison), *made]
        elif is_one_job:
            config = json.loads(read_bytes(files[0].folder / "config.json"))
            papers = ["Mirdita2022", "Jumper2021", *(["Evans2021"] if "multimer" in config["model_type"] else [])]
            made = _made(files, is_named, config.get("num_recycles"), config.get("rank_by"), config)
            sentences = [*_by_colabfold(config), *made]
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


def _by_foldchunk(record: Mapping[str, Any], origins: Sequence[Origin], comparison: Comparison) -> Iterator[str]:
    run, model_type = record["run"], record["model"]["model_type"]
    settings, config = run["settings"], run["model"]
    weights = ", with untrained random weights" if comparison.untrained else ""
    if not weights and official_sha256(config["name"]) not in (None, run["hashes"]["weights"]):
        weights = ", with a file of weights that is not DeepMind's official one"
    yield f"Structures were predicted with {_network(model_type)} in foldchunk {run['versions']['foldchunk']}{weights}."
    changed = zip(map(comparison.chain_names.get, comparison.ranges), record.get("changes", ()), strict=False)
    if constructs := list(dict.fromkeys(shortened(name or change) for name, change in changed if change)):
        yield f"These were folded as fragments or mutants of the whole protein: {listed(constructs, 20)}."
    yield from _alignments(settings["search"], origins, len(comparison.ranges) > 1)
    if settings["max_msa"]:
        yield f"The network read at most {config['centres']:,} sequences in detail, and {config['extra_rows']:,} more."
    if settings["search"].get("custom_template_path"):
        yield "Structures that we supplied served as templates."
    if settings.get("complex_template"):
        yield f"A structure that we supplied served as a template for the complex {_cited('Mirabello2024')}."
    if settings.get("initial_guess"):
        yield "Each prediction started from a structure that we supplied."


def _made(
    files: Sequence[ModelFile], is_named: bool, recycles: int | None, ranking: str | None, settings: Mapping[str, Any]
) -> Iterator[str]:
    networks, seeds = (len(set(each)) for each in zip(*(file.tag.split("_seed_") for file in files), strict=True))
    how = f"{counted(networks, 'set')} of weights and {counted(seeds, 'seed')}"
    if recycles is not None:
        how += f", with up to {counted(recycles, 'recycle')}" if recycles else ", without recycling"
    dropout = " and with dropout" if settings.get("use_dropout") else ""
    ranked = f", and ranked them by {_RANKINGS[ranking]}" if ranking in _RANKINGS and len(files) > 1 else ""
    yield f"We {'used' if is_named else 'made'} {counted(len(files), 'model')} from {how}{dropout}{ranked}."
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


def _by_colabfold(config: Mapping[str, Any]) -> Iterator[str]:
    program = f"ColabFold {config['version']} {_cited('Mirdita2022')}"
    yield f"Structures were predicted with {_network(config['model_type'])} in {program}."
    templates = "with" if config["use_templates"] else "without"
    yield f"It ran with the search mode {config['msa_mode']}, and {templates} templates."


def _network(model_type: str) -> str:
    papers = ["Jumper2021", "Evans2021"] if "multimer" in model_type else ["Jumper2021"]
    return f"{_NETWORKS.get(model_type, model_type)} {_cited(*papers)}"


def _cited(*papers: str) -> str:
    return f"({'; '.join(map(short_citation, papers))})"
