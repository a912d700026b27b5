"""Start the processes of a `fold` command: its workers, which are copies of it, and each copy's ranks."""

import os
import secrets
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import psutil

from foldchunk.base.errors import FoldchunkError, InputError, StoppedError, error_with_status
from foldchunk.base.units import MIB
from foldchunk.distributed.failures import CardError, Failure, RanksEndedError, describe_exit
from foldchunk.distributed.launcher import RankWork, TaskLauncher, launch
from foldchunk.distributed.placement import Placement, placement_from_environment
from foldchunk.distributed.processes import Child, Ending, run_children
from foldchunk.distributed.relay import relayed
from foldchunk.distributed.signals import StopRequest
from foldchunk.engine.account import account_of
from foldchunk.engine.claims import Claims
from foldchunk.engine.command import FROM_PYTHON, Command, Display, EarlyReading, InHand
from foldchunk.engine.log_file import LogFile, logging_to_file
from foldchunk.engine.workdir import private_folder
from foldchunk.inputs.reading import JobSource, list_jobs
from foldchunk.outputs.results import JobResult
from foldchunk.planning.hardware import uses_gpu
from foldchunk.protein.prediction import OnPass
from foldchunk.runtime.memory import without_collecting
from foldchunk.runtime.processors import cpu_cores, visible_gpus
from foldchunk.settings.fold import Settings

_LEAST_WAIT_FOR_TASKS = 20.0
_PROCESS_BYTES = 200 * MIB  # less than Python holds once it has loaded PyTorch


def run_fold(
    source: JobSource,
    outdir: Path,
    settings: Settings,
    *,
    display: Display | None = None,
    on_pass: OnPass | None = None,
    line: str = FROM_PYTHON,
    **reading: Any,
) -> list[JobResult]:
    """Fold the jobs that `list_jobs` finds with the keywords in `reading`.

    `display` must be picklable. `on_pass` is always called in this process.
    """
    _check_source(source, outdir)
    read_jobs = partial(list_jobs, source, **reading)
    placement, command = placement_from_environment(), Command(read_jobs, outdir, settings, display, on_pass, line)
    processes = settings.gpus * settings.workers
    if placement.size > 1:
        _check_tasks(placement, settings)
    elif processes * _PROCESS_BYTES > psutil.virtual_memory().total:
        raise InputError(f"This host's memory cannot hold {processes:,} processes. Lower --gpus or --workers.")
    alone = placement.size * processes == 1
    # Without a display, messages must reach this process's logger. With PyTorch loaded, it may already hold the card.
    if alone and settings.device != "cpu" and display and "torch" not in sys.modules:
        early = EarlyReading.of(read_jobs)
        command = replace(command, read_jobs=early, in_child=early.has_several_jobs)
    with ExitStack() as stack:
        if on_pass and (command.in_child or not alone):
            command = replace(command, on_pass=stack.enter_context(relayed(on_pass)))
        if settings.workers > 1:
            return run_workers(command)
        if placement.size == 1 and settings.gpus > 1:
            visible_cards(settings)  # Too few are refused before any rank starts.
        return run_copy(command, placement)


def _check_source(source: JobSource, outdir: Path) -> None:
    """Refuse a bad input before the output folder is made: with the two swapped, it would take the input's name."""
    if isinstance(source, str | os.PathLike):
        if not os.path.exists(source):  # noqa: PTH110  Path.exists raises for a pasted sequence, as too long a name.
            raise InputError(f"{str(source)[:300]} does not exist. The input comes first, then the output folder.")
        if outdir.is_dir() and outdir.samefile(source):
            raise InputError(f"{outdir} is the input folder, so results would be read as input. Choose another.")
    elif not isinstance(source, Mapping):
        list_jobs(source)  # It says what an input may be.


def _check_tasks(placement: Placement, settings: Settings) -> None:
    started = f"{placement.launcher} started {placement.size} tasks"
    if settings.gpus not in (1, placement.size):
        raise InputError(f"--gpus {settings.gpus}, but {started}. Leave --gpus out.")
    if settings.workers > 1:
        raise InputError(
            f"--workers {settings.workers}, but {started}, which share each prediction. Start one task, "
            "or leave --workers out. In the shell of `srun -n N --pty bash`, first `unset SLURM_STEP_NUM_TASKS`."
        )


def run_copy(command: Command, placement: Placement = Placement()) -> list[JobResult]:  # noqa: B008  It is frozen.
    command, settings = replace(command, copy=secrets.token_hex(8)), command.settings
    if placement.size > 1:
        seconds = max(settings.rank_timeout / 5, _LEAST_WAIT_FOR_TASKS)
        with command.display(placement.rank, bar=False) if command.display else nullcontext():
            tasks = TaskLauncher(placement, private_folder(command.outdir), seconds)
        return run_on_ranks(command, tasks, leads=placement.rank == 0)
    if settings.gpus > 1 or command.in_child:
        return run_on_ranks(command, partial(launch, settings.gpus))
    try:
        return run_rank(command, placement)
    except CardError as error:
        command = _after_failure(command, error.failure)
    with relayed(command.on_pass) if command.on_pass else nullcontext() as on_pass:
        return run_on_ranks(replace(command, on_pass=on_pass), partial(launch, 1))


def run_on_ranks(command: Command, start: Callable[[RankWork], list[JobResult]], leads: bool = True) -> list[JobResult]:
    """Run the batch on its ranks. A failure on one ends them all, and they start again for the jobs that are left."""
    while True:
        try:
            return start(partial(run_rank, command)) or []
        except RanksEndedError as ended:
            command = _after_failure(command, ended.failure, leads)


def _after_failure(command: Command, failure: Failure, leads: bool = True) -> Command:
    """Return the command for the rest of the batch, or raise the failure if the batch cannot go on."""
    error, in_hand = failure.as_error(), failure.in_hand and InHand(*failure.in_hand)
    if leads and in_hand:
        Claims(command.outdir).mark_failed(in_hand.job, in_hand.tag, str(error))
    if not in_hand or in_hand.only_job:
        if leads:
            LogFile(command.outdir).add_error(error)
        raise error
    return replace(command, failed={**command.failed, in_hand.job: error})


def run_rank(command: Command, placement: Placement) -> list[JobResult]:
    with without_collecting():  # These import PyTorch, which a process that only starts others does without.
        from foldchunk.engine.batch import run_batch
        from foldchunk.engine.predict.predictor import Predictor
        from foldchunk.engine.ranks import Ranks

    settings, stop = command.settings, StopRequest()
    shown = command.display(placement.rank, bar=settings.workers == 1) if command.display else nullcontext()
    with shown as progress:
        if placement.rank > 0:
            with stop.deferred(), stop.listening():
                Ranks(settings, placement, stop).follow(Predictor(settings, stop, progress))
            return []
        with logging_to_file(command.outdir) as log_file:
            for line in account_of(command.line):
                log_file.add(line)
            ranks = Ranks(settings, placement, stop)
            with ExitStack() as stack:
                with stop.deferred():  # Once the followers are listening, the leader must not go without a word.
                    stack.enter_context(stop.listening())
                    stack.enter_context(ranks.lead())
                stop.honour()
                return run_batch(command, ranks, progress, log_file)


def visible_cards(settings: Settings) -> list[str]:
    """Return the cards as CUDA_VISIBLE_DEVICES names them, or none on a CPU. Refuse a command that needs more."""
    if settings.device == "cuda":
        from foldchunk.device.setup import choose_device  # This imports PyTorch.

        choose_device(settings)  # If there is no card, it says why.
    if settings.device == "cpu" or not uses_gpu(settings):
        return []
    named = [name.strip() for name in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",") if name.strip()]
    # CUDA shows a process only one MIG slice of a card, so PyTorch counts too few.
    sliced = bool(named) and all(name.startswith("MIG-") for name in named)
    if sliced and settings.gpus > 1:
        raise InputError("MIG slices cannot share a prediction. Use --workers, or ask for whole GPUs.")
    count, needed = len(named) if sliced else visible_gpus(), settings.workers * settings.gpus
    if count < needed:
        workers = f"--workers {settings.workers} with " if settings.workers > 1 else ""
        raise InputError(
            f"{workers}--gpus {settings.gpus} needs {needed} GPUs, but only {count} are visible. Ask for fewer."
        )
    return named[:count] or [str(index) for index in range(count)]


def worker_environments(settings: Settings, cards: Sequence[str]) -> list[dict[str, str]]:
    threads = str(max(1, cpu_cores() // (settings.workers * settings.gpus)))
    shares = [cards[worker * settings.gpus :][: settings.gpus] for worker in range(settings.workers)]
    return [
        {"OMP_NUM_THREADS": threads, **os.environ, **({"CUDA_VISIBLE_DEVICES": ",".join(share)} if share else {})}
        for share in shares
    ]


def run_workers(command: Command) -> list[JobResult]:
    cards = visible_cards(command.settings)
    endings = run_children(
        [
            Child(
                partial(run_copy, replace(command, worker=worker, cards=len(cards), in_child=bool(cards))), environment
            )
            for worker, environment in enumerate(worker_environments(command.settings, cards))
        ]
    )
    errors = [ending.outcome for ending in endings if isinstance(ending.outcome, FoldchunkError)]
    results = _merged(endings)
    for worker, ending in enumerate(endings, 1):
        if ending.status:
            death = FoldchunkError(
                f"{describe_exit(f'Worker {worker}', ending.status)} Run the same command to resume."
            )
            LogFile(command.outdir).add_error(death)
            errors.append(death)
    if any(isinstance(error, StoppedError) for error in errors):
        raise next(error for error in errors if isinstance(error, StoppedError))
    taken_over = results and all(result.finished for result in results)  # by the workers that had no error
    if errors and not taken_over:
        statuses = {error.exit_status for error in errors}
        message = "\n".join(dict.fromkeys(map(str, errors)))
        raise error_with_status(message, statuses.pop() if len(statuses) == 1 else 1) from errors[0]
    return results


def _merged(endings: Sequence[Ending]) -> list[JobResult]:
    """Return each job's most complete result. A worker that left early saw some jobs unfinished."""
    results: dict[str, JobResult] = {}
    for ending in endings:
        for result in ending.outcome if isinstance(ending.outcome, list) else ():
            if result.name not in results or result.finished:
                results[result.name] = result
    return list(results.values())
