"""Find out all that can be known of a fold before it waits in a queue, with the fold's own code.

Nothing is sent, downloaded, searched or written.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from foldchunk.base.errors import InputError, each_in_turn
from foldchunk.base.units import counted
from foldchunk.engine.preflight import check_disk, check_relaxation, report_findings
from foldchunk.engine.preparation import make_features
from foldchunk.planning.report import Plan, require_fit
from foldchunk.protein.job import Job
from foldchunk.search.checks import check_options
from foldchunk.settings.alignments import AlignmentOptions
from foldchunk.settings.fold import Settings, config_for, data_dir, models_for
from foldchunk.weights.download import params_path
from foldchunk.weights.source import WeightSource

log = logging.getLogger(__name__)


def check_before_queueing(jobs: Sequence[Job], plans: Sequence[Plan], settings: Settings, outdir: Path) -> None:
    """Refuse what is sure to fail. Warn of missing alignments and weights, which may still come."""
    for plan in plans:
        require_fit(plan)
    check_relaxation(settings)
    report_findings(list(check_disk(settings, plans, outdir)))
    _check_weights(jobs, settings)

    options = settings.search
    try:
        check_options(jobs, options)
        if options.alignments and not any(options.alignments.iterdir()):
            raise InputError(f"--alignments: {options.alignments} is empty.")
        ready = not options.searches
    except InputError as error:
        log.warning("As things are now, the script would fail. %s", error)
        ready = False
    offline = replace(settings, search=_without_searching(options, ready))
    with _quietly(ready):
        each_in_turn(jobs, lambda job: make_features(offline, job))


def _without_searching(options: AlignmentOptions, ready: bool) -> AlignmentOptions:
    """Return options that match the user's templates, read the alignments if they are `ready`, and never search."""
    if not ready:
        return AlignmentOptions(msa_mode="single_sequence", custom_template_path=options.custom_template_path)
    if options.template_database:
        return replace(options, templates=False, template_database=None, template_mmcif_dir=None)
    return options


@contextmanager
def _quietly(with_real_alignments: bool) -> Iterator[None]:
    """Show only warnings, and none about alignments that stand in for those to come."""
    levels = dict.fromkeys(
        ["foldchunk.search", "foldchunk.msa"], logging.WARNING if with_real_alignments else logging.ERROR
    )
    levels |= dict.fromkeys(["foldchunk.search.steering", "foldchunk.search.templates"], logging.WARNING)
    earlier = {name: logging.getLogger(name).level for name in levels}
    try:
        for name, level in levels.items():
            logging.getLogger(name).setLevel(level)
        yield
    finally:
        for name, level in earlier.items():
            logging.getLogger(name).setLevel(level)


def _check_weights(jobs: Sequence[Job], settings: Settings) -> None:
    if settings.untrained:
        return
    one_seed, folder, missing = replace(settings, num_seeds=1), data_dir(settings), []
    for model in {model for chains in {len(job.chains) for job in jobs} for model in models_for(one_seed, chains)}:
        config = config_for(settings, model)
        if (path := params_path(folder, config.name)).exists():
            WeightSource.open(config, path)
        else:
            missing.append(config.name)
    if missing:
        log.warning(
            "%s lacks the weights of %s (%s), and a compute node may be unable to download them. "
            "Run `foldchunk weights` here first, with the same --data and --model-type.",
            *(folder, counted(len(missing), "model"), ", ".join(sorted(missing))),
        )
