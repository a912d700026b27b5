"""A whole run, on one process or many."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from pathlib import Path

from foldchunk.engine.batch import Batch
from foldchunk.engine.devices import choose_device
from foldchunk.engine.executor import Executor
from foldchunk.engine.launcher import launch
from foldchunk.engine.recycling import Progress
from foldchunk.engine.rendezvous import Placement, placement_from_environment
from foldchunk.errors import InputError, error_with_status
from foldchunk.inputs import Job
from foldchunk.locks import lock_folder
from foldchunk.outputs import JobResult, relaxation_available
from foldchunk.search import check_options
from foldchunk.settings import Settings

log = logging.getLogger(__name__)

# Sets up what a rank's process shows on the terminal, and gives a progress callback if there is a bar.
Display = Callable[[int], AbstractContextManager[Progress | None]]


@contextmanager
def _log_file(outdir: Path) -> Iterator[None]:
    """log.txt gets every message of the run, flushed line by line, and the error that ends it."""
    handler = logging.FileHandler(outdir / "log.txt", encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    logger = logging.getLogger("foldchunk")
    level = logger.level
    logger.setLevel(min(logger.getEffectiveLevel(), logging.INFO))
    # Python shows warnings by itself only while there is no handler at all.
    handlers = [handler] if logger.hasHandlers() or not logging.lastResort else [handler, logging.lastResort]
    for each in handlers:
        logger.addHandler(each)
    try:
        yield
    except Exception as error:
        handler.emit(logging.makeLogRecord({"msg": f"error: {error}"}))
        raise
    finally:
        for each in handlers:
            logger.removeHandler(each)
        logger.setLevel(level)
        handler.close()


def _run_rank(
    read_jobs: Callable[[], Sequence[Job]],
    outdir: Path,
    settings: Settings,
    display: Display | None,
    placement: Placement,
) -> list[JobResult]:
    with display(placement.rank) if display else nullcontext() as progress:
        executor = Executor(settings, placement, outdir, progress)
        if placement.rank > 0:
            if status := executor.follow():
                raise error_with_status("", status)  # Rank 0 has said why.
            return []
        with executor.leading(), lock_folder(outdir), _log_file(outdir):
            jobs = read_jobs()
            check_options(jobs, settings.search)
            if settings.num_relax and not relaxation_available():
                raise InputError(
                    "--num-relax needs OpenMM. Install it with `pip install openmm`, or leave the flag out."
                )
            return Batch(executor, outdir, progress).run(jobs)


def run(
    read_jobs: Callable[[], Sequence[Job]], outdir: Path, settings: Settings, display: Display | None = None
) -> list[JobResult]:
    """Fold the jobs. Only rank 0 calls `read_jobs`, which must be picklable, like `display`."""
    placement = placement_from_environment()
    work = partial(_run_rank, read_jobs, outdir, settings, display)
    if placement.size > 1 and settings.gpus not in (1, placement.size):
        raise InputError(
            f"--gpus {settings.gpus}, but {placement.launcher} started {placement.size} ranks. Leave --gpus out."
        )
    if placement.size > 1 or settings.gpus == 1:
        return work(placement)
    choose_device(settings, local_size=settings.gpus)  # Too few GPUs are refused before any rank starts.
    return launch(settings.gpus, work)
