"""Check at the start what would stop a long job: disk, folders, host memory and the shell's limits.

The driver, the card and the kernels are checked by each rank, in device/setup.py.
"""

import logging
import os
import resource
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from foldchunk.base.errors import InputError
from foldchunk.base.files import bytes_under, can_write, nearest_existing
from foldchunk.base.units import MIB, format_duration, format_size
from foldchunk.device.diagnosis import Finding, driver_cuda
from foldchunk.distributed.placement import Placement
from foldchunk.engine.command import Command
from foldchunk.outputs.relax.process import RelaxationError, openmm_platforms, relaxation_available
from foldchunk.planning.advice import best_division, seconds_with
from foldchunk.planning.hardware import Hardware
from foldchunk.planning.report import Plan
from foldchunk.protein.job import Job
from foldchunk.runtime.memory import host_free_bytes, resident_bytes
from foldchunk.runtime.processors import visible_gpus
from foldchunk.search.cache import Cache
from foldchunk.settings.fold import Settings

log = logging.getLogger(__name__)

# Allowances, not measurements.
_KERNEL_BYTES = 128 * MIB  # each rank's compiled kernels
_SHARED_BYTES = 64 * MIB  # what NCCL puts in /dev/shm for each rank
_OPEN_FILES = 256
_WORTH_A_RESTART = 1.3  # times as long as the best use of the same cards


def check_run(
    settings: Settings, jobs: Sequence[Job], plans: Sequence[Plan], outdir: Path, local_size: int = 1
) -> None:
    """Refuse what is sure to fail, and warn of what may. `plans` are those of the jobs that fit."""
    gpus = local_size if any(plan.device != "cpu" for plan in plans) else 0
    findings = [*check_limits(gpus), *check_scratch(gpus), *_check_room(settings, plans, outdir, local_size)]
    if settings.search.searches and any(job.needs_search for job in jobs):
        findings.append(check_search_cache(settings))
    if settings.num_relax and gpus:
        findings.append(check_openmm(gpus))
    report_findings(findings)


def check_relaxation(settings: Settings) -> None:
    if settings.num_relax and not relaxation_available():
        raise InputError("--num-relax needs OpenMM. Install it with `pip install openmm`, or leave the flag out.")
    if settings.num_relax:
        try:
            openmm_platforms()
        except RelaxationError as error:
            raise InputError(f"OpenMM does not load ({error}). Install it again, or leave --num-relax out.") from error


def check_openmm(gpus: int) -> Finding:
    """Check that OpenMM can use the GPU. Its CUDA platform is a wheel of its own."""
    try:
        platforms = openmm_platforms()
    except RelaxationError as error:
        return Finding("OpenMM", "warning", f"it does not load ({error})", "Relaxation will fail. Install it again.")
    wheel = f"openmm[cuda{13 if (driver_cuda() or 0) >= 13000 else 12}]"
    remedy = f"Relaxation will run on the CPU while the GPU idles. `pip install '{wheel}'` adds the CUDA platform."
    uses_gpu = not {"CUDA", "OpenCL"}.isdisjoint(platforms)
    return Finding.of("OpenMM", uses_gpu or not gpus, f"its platforms are {', '.join(platforms)}", remedy)


def report_findings(findings: Sequence[Finding]) -> None:
    for finding in findings:
        if finding.status == "warning":
            log.warning("%s", finding)
    if failed := [str(finding) for finding in findings if finding.status == "failed"]:
        raise InputError("\n".join(failed))


def advise_on_cards(command: Command, placement: Placement, hardware: Hardware, jobs: Sequence[Job]) -> None:
    """Say so if cards would sit idle, or if their link, as it has just been timed, makes sharing a prediction slow."""
    settings, cards = command.settings, command.cards or visible_gpus()
    idle = cards - placement.local_size * settings.workers
    if not hardware.card.gpu or command.worker > 0 or (idle <= 0 and placement.size == 1):
        return
    own_launch = placement.launcher in ("none", "foldchunk")
    best = best_division(jobs, settings, hardware, cards if own_launch else placement.size)
    if idle > 0:
        advice = "Start one task for each."
        if own_launch and (best is None or (best.gpus, best.workers) == (placement.size, settings.workers)):
            advice = "This batch would end no sooner with them, so ask for fewer."
        elif own_launch and best:
            advice = f"This batch would end soonest with {best.flags}"
        log.warning("%d of this node's %d GPUs will sit idle. %s", idle, cards, advice)
    elif best and best.gpus < placement.size:
        now = seconds_with(jobs, settings, hardware, settings.workers)
        if now > _WORTH_A_RESTART * best.seconds:
            log.warning(
                "With this link between the GPUs, the batch would take an estimated %s, and %s with %s",
                *(format_duration(now), format_duration(best.seconds), best.flags),
            )


def _limit(kind: int) -> float:
    soft, _ = resource.getrlimit(kind)
    return float("inf") if soft == resource.RLIM_INFINITY else soft


def check_limits(gpus: int) -> Iterator[Finding]:
    """Check the process's limits, since Slurm hands those of a login shell on to its jobs."""
    files, seconds, space = map(_limit, (resource.RLIMIT_NOFILE, resource.RLIMIT_CPU, resource.RLIMIT_AS))
    lift = "Raise it with `ulimit -{} {}`, or submit with `sbatch --propagate=NONE`."
    yield Finding.of("open files", files >= _OPEN_FILES, f"at most {files:,}", lift.format("n", 1024))
    if seconds < float("inf"):
        detail = f"each process is killed after {format_duration(seconds)} of computing"
        yield Finding("CPU time", "warning", detail, lift.format("t", "unlimited"))
    if gpus and space < float("inf"):
        detail = f"limited to {format_size(space)}, and CUDA reserves several times the GPU's memory"
        yield Finding("address space", "warning", detail, lift.format("v", "unlimited"))


def check_scratch(gpus: int) -> Iterator[Finding]:
    """Check the space that `gpus` ranks on this node need beside the output folder."""
    free = shutil.disk_usage(tempfile.gettempdir()).free
    detail = f"{format_size(free)} free in {tempfile.gettempdir()}"
    yield Finding.of("temporary folder", free >= gpus * _KERNEL_BYTES, detail, "Set TMPDIR to a folder with more room.")
    if gpus > 1 and Path("/dev/shm").is_dir():
        free = shutil.disk_usage("/dev/shm").free
        remedy = (
            "GPUs may exchange data through it. Give the container more (--shm-size=1g), or set NCCL_SHM_DISABLE=1."
        )
        yield Finding.of("/dev/shm", free >= gpus * _SHARED_BYTES, f"{format_size(free)} free", remedy)


def check_search_cache(settings: Settings) -> Finding:
    folder = Cache(settings.search.cache_dir).folder
    remedy = "It cannot be written, so a resumed run searches again. Set XDG_CACHE_HOME to a folder that can."
    return Finding.of("search cache", can_write(folder), str(folder), remedy)


def _check_room(settings: Settings, plans: Sequence[Plan], outdir: Path, local_size: int) -> Iterator[Finding]:
    if not plans:
        return
    largest = max(plans, key=lambda plan: plan.residues)
    yield from check_disk(settings, plans, outdir)

    # No file is larger than a pair representation in fp32.
    if (size := _limit(resource.RLIMIT_FSIZE)) < 4 * 128 * largest.residues**2:
        detail = f"limited to {format_size(size)}, which the checkpoints or results of {largest.name} may pass"
        yield Finding("file size", "warning", detail, "Raise it with `ulimit -f unlimited`.")

    need = max(plan.host_bytes * local_size // plan.gpus for plan in plans)
    free = host_free_bytes() + local_size * resident_bytes()
    if largest.device != "cpu":  # On a CPU the plan itself is made to fit.
        detail = f"{format_size(free)} available, and the run may need {format_size(need)}"
        yield Finding.of("host memory", free >= need, detail, "Ask for the host RAM that `foldchunk plan` gives.")

    if (end := os.environ.get("SLURM_JOB_END_TIME", "")).isdecimal():
        left = max(0, int(end) - time.time())
        longest = sum(plan.total_seconds for plan in plans) / settings.workers
        detail = f"{format_duration(left)} left, and all passes would take an estimated {format_duration(longest)}"
        yield Finding.of("time limit", left >= longest, detail, "If it ends first, the same command resumes.")


def check_disk(settings: Settings, plans: Sequence[Plan], outdir: Path) -> Iterator[Finding]:
    """Check the output disk. A plan's figure is an upper bound, so only a disk too small for one model fails."""
    remedy = "Make room there, or choose another output folder."
    existing = nearest_existing(outdir)
    if not can_write(existing):
        cause = "it is not a folder that you may write to, it is full, or a quota is reached"
        yield Finding("disk", "failed", f"{existing} takes no more files: {cause}", remedy)
        return
    one_each = [_one_model_bytes(plan) for plan in plans]
    predictions = settings.num_seeds * min(settings.num_models, len(settings.model_order))
    need = max(*(plan.disk_bytes for plan in plans), predictions * sum(one_each))
    disk = shutil.disk_usage(existing)
    # Some network file systems give no sizes. What a resumed run has written already counts towards its need.
    if disk.total and disk.free < need and disk.free + bytes_under(outdir) < need:
        detail = f"{outdir} has {format_size(disk.free)} free, and checkpoints and results may need {format_size(need)}"
        yield Finding("disk", "failed" if disk.free < min(one_each) else "warning", detail, remedy)


def _one_model_bytes(plan: Plan) -> int:
    """Return the size of a model's PAE and of its atoms as text."""
    return 2 * plan.residues**2 + 600 * plan.residues
