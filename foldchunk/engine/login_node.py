"""Find out all that can be known of a fold before it waits in a queue, with the fold's own code.

Nothing is sent, downloaded or searched, and the output folder is only read.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from foldchunk.base.errors import FoldchunkError, InputError, NotThereYetError, each_in_turn
from foldchunk.base.units import counted
from foldchunk.engine.plans import require_runnable
from foldchunk.engine.preflight import check_disk, check_relaxation, report_findings
from foldchunk.engine.preparation import make_features
from foldchunk.engine.work_left import WorkLeft
from foldchunk.planning.report import Plan
from foldchunk.protein.job import Job
from foldchunk.search.checks import check_options, check_pairing_database
from foldchunk.settings.alignments import AlignmentOptions
from foldchunk.settings.fold import Settings, config_for, data_dir, models_for
from foldchunk.weights.download import ALREADY_THERE, params_path
from foldchunk.weights.source import WeightSource

log = logging.getLogger(__name__)


def check_before_queueing(jobs: Sequence[Job], plans: Sequence[Plan], settings: Settings, outdir: Path) -> list[Plan]:
    """Refuse what is sure to fail, warn of files that may still come, and return the plans of the work that is left."""
    options, missing = settings.search, None
    try:
        check_options(jobs, options)
    except NotThereYetError as error:
        missing = str(error)
    check_pairing_database(jobs, options)
    check_relaxation(settings)
    report_findings(list(check_disk(settings, plans, outdir)))
    _check_weights(jobs, settings)

    awaited = options.alignments and not (options.alignments.is_dir() and any(options.alignments.iterdir()))
    if missing or awaited:
        cause = missing or f"--alignments: {options.alignments} is empty."
        log.warning("The script will fail unless this has changed by the time that it starts. %s", cause)
    ready = not (options.searches or awaited)
    offline = replace(settings, search=_without_searching(options, ready, bool(missing)))
    work, plan_of = WorkLeft(outdir, settings), {plan.name: plan for plan in plans}

    def check(job: Job) -> None:
        features = make_features(offline, job)
        plan_of[job.name] = work.plan(job, plan_of[job.name], features if offline == settings else None)

    try:
        with _quietly(ready):
            each_in_turn(jobs, check)
    except FoldchunkError as error:  # Nothing has run, so this is no failed job but a refusal.
        raise error if error.exit_status != 1 else InputError(str(error)) from None
    for plan in plan_of.values():
        if plan.predictions:
            require_runnable(plan, settings)
    left, in_all = (sum(plan.predictions for plan in each) for each in (plan_of.values(), plans))
    if not left:
        log.info("Nothing is left to predict in %s. The script only ranks, relaxes or zips, if that is due.", outdir)
    elif left < in_all:
        log.info("Left to compute in %s: %s of %s.", outdir, f"{left:,}", counted(in_all, "prediction"))
    return list(plan_of.values())


def _without_searching(options: AlignmentOptions, ready: bool, lacks_files: bool) -> AlignmentOptions:
    """Return options that match the user's templates, read the alignments if they are `ready`, and never search."""
    if not ready:
        return AlignmentOptions(msa_mode="single_sequence", custom_template_path=options.custom_template_path)
    if options.template_database or lacks_files:
        return replace(options, templates=False, template_database=None, template_mmcif_dir=None, pdb_hit_file=None)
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
            "%s lacks %s of weights (%s), and a compute node may be unable to download them. "
            "Run `foldchunk weights` here first, with the same --data and --model-type. %s",
            *(folder, counted(len(missing), "set"), ", ".join(sorted(missing)), ALREADY_THERE),
        )
