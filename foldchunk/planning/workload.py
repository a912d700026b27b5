"""Work out what is known of a job before any search or download: upper bounds on its sizes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from foldchunk.protein.features import MAX_TEMPLATES
from foldchunk.protein.job import Job
from foldchunk.runtime.sampling import sampled_depths
from foldchunk.runtime.sizes import Shape
from foldchunk.settings.fold import Settings, config_for, data_dir, models_for
from foldchunk.weights.download import params_path
from foldchunk.weights.layout import Layout, read_layout

_ANY_DEPTH = 10**9


@dataclass(frozen=True)
class Workload:
    """A workload holds a job's sizes. One plan serves all its models, so each size is the largest among them."""

    name: str
    chains: tuple[str, ...]
    shape: Shape
    layout: Layout
    models: int
    passes: int  # at most, for each model
    settings: Settings = field(hash=False)  # They say what is saved, and may hold lists.
    in_batch: bool  # beside other jobs
    recurring_models: int  # whose weights are needed again, for another job or seed

    def with_residues(self, residues: int) -> "Workload":
        return replace(self, shape=replace(self.shape, residues=residues))


def _layout_for(settings: Settings, name: str, expected: str) -> Layout:
    """Return the file's layout if it is already here, since it may have fewer blocks; else the official one."""
    path = params_path(data_dir(settings), name)
    return read_layout(path) if not settings.untrained and path.is_file() else Layout.official(expected)


def _workload(
    name: str, chains: Sequence[str], residues: int, chain_count: int, slots: int, settings: Settings, jobs: int = 1
) -> Workload:
    models = models_for(replace(settings, num_seeds=1) if settings.num_seeds > 1 else settings, chain_count)
    configs = [config_for(settings, model) for model in models]
    layouts = [_layout_for(settings, config.name, config.layout) for config in configs]
    multimer = configs[0].multimer
    if settings.search.may_add_templates or settings.search.templates:
        slots = MAX_TEMPLATES
    if settings.complex_template:
        slots = min(slots + 1, MAX_TEMPLATES)
    if all(layout.name == "monomer_ptm" for layout in layouts):
        slots = 0
    # Without a search there is the paired query, and one unpaired row for each chain.
    depth = chain_count + 1 if settings.search.msa_mode == "single_sequence" and chains else _ANY_DEPTH
    centres, extra_rows = (
        max(sizes) for sizes in zip(*(sampled_depths(depth, config) for config in configs), strict=True)
    )
    # A multimer's empty slots are one more template. Dropout makes each of them differ.
    runs = (MAX_TEMPLATES if settings.use_dropout else min(slots + 1, MAX_TEMPLATES)) if multimer else slots
    return Workload(
        name=name,
        chains=tuple(chains),
        shape=Shape(residues, chain_count, centres, extra_rows, slots, runs, multimer, settings.use_dropout),
        layout=max(layouts, key=lambda layout: layout.device_bytes(4)),
        models=len(models) * settings.num_seeds,
        passes=configs[0].recycles + 1,
        settings=settings,
        in_batch=jobs > 1,
        recurring_models=len(models) if jobs > 1 or settings.num_seeds > 1 else 0,
    )


def workload_of_job(job: Job, settings: Settings, jobs: int = 1) -> Workload:
    """Return the workload of a job in a batch of `jobs`."""
    return _workload(
        job.name, job.chains, sum(map(len, job.chains)), len(job.chains), job.template_slots, settings, jobs
    )


def workloads_of(jobs: Sequence[Job], settings: Settings) -> Iterator[Workload]:
    """Yield each job's workload. Jobs with as many chains and templates share the work on all but their length."""
    alike: dict[tuple[int, int], Workload] = {}
    for job in jobs:
        if (kind := (len(job.chains), job.template_slots)) not in alike:
            alike[kind] = workload_of_job(job, settings, len(jobs))
        yield replace(alike[kind].with_residues(sum(map(len, job.chains))), name=job.name, chains=job.chains)


def workload_of_length(residues: int, settings: Settings) -> Workload:
    """Return the workload of a complex, which is taken to have one chain for every hundred residues, up to 64."""
    return _workload(f"{residues:,} residues", (), residues, min(64, max(2, residues // 100)), 0, settings)
