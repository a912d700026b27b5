"""What is known of a job before any search or download: upper bounds on its sizes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from foldchunk.features import MAX_TEMPLATES
from foldchunk.inputs import Job
from foldchunk.runtime.costs import Shape
from foldchunk.sampling import sampled_depths
from foldchunk.settings import Settings, config_for, data_dir, models_for
from foldchunk.weights.download import params_path
from foldchunk.weights.layout import Layout, read_layout

_ANY_DEPTH = 10**9


@dataclass(frozen=True)
class Workload:
    """One plan serves all of a job's models, so each size is the largest among them."""

    name: str
    chains: tuple[str, ...]
    shape: Shape
    layout: Layout
    models: int
    passes: int  # at most, for each model

    def with_residues(self, residues: int) -> "Workload":
        return replace(self, shape=replace(self.shape, residues=residues))


def layout_for(settings: Settings, name: str, expected: str) -> Layout:
    """That of the file if it is already here, since it may have fewer blocks; else the official one."""
    path = params_path(data_dir(settings), name)
    return read_layout(path) if not settings.untrained and path.is_file() else Layout.official(expected)


def _workload(
    name: str, chains: Sequence[str], residues: int, chain_count: int, slots: int, settings: Settings
) -> Workload:
    models = models_for(settings, chain_count)
    configs = [config_for(settings, model) for model in models if model.seed == settings.random_seed]
    layouts = [layout_for(settings, config.name, config.layout) for config in configs]
    multimer = configs[0].multimer
    if settings.search.may_add_templates or settings.search.templates:
        slots = MAX_TEMPLATES
    if all(layout.name == "monomer_ptm" for layout in layouts):
        slots = 0
    # Without a search there is the paired query, and one unpaired row for each chain.
    depth = chain_count + 1 if settings.search.msa_mode == "single_sequence" and chains else _ANY_DEPTH
    centres, extra_rows = (
        max(sizes) for sizes in zip(*(sampled_depths(depth, config) for config in configs), strict=True)
    )
    runs = min(slots + 1, MAX_TEMPLATES) if multimer else slots
    return Workload(
        name=name,
        chains=tuple(chains),
        shape=Shape(residues, chain_count, centres, extra_rows, slots, runs, multimer),
        layout=max(layouts, key=lambda layout: layout.device_bytes(4)),
        models=len(models),
        passes=configs[0].recycles + 1,
    )


def workload_of_job(job: Job, settings: Settings) -> Workload:
    return _workload(job.name, job.chains, sum(map(len, job.chains)), len(job.chains), job.template_slots, settings)


def workload_of_length(residues: int, settings: Settings) -> Workload:
    """A complex, taken to have one chain for every hundred residues up to 64."""
    return _workload(f"{residues:,} residues", (), residues, min(64, max(2, residues // 100)), 0, settings)
