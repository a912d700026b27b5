"""Write a Slurm script for a batch, with its resources filled in from the plans of the work that is left.

Users' words stand only in commands, quoted. Slurm reads #SBATCH lines by rules of its own, so none goes there.
"""

import logging
import math
import os
import shlex
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from foldchunk.base.errors import InputError, StoppedError
from foldchunk.base.offline import offline
from foldchunk.base.units import GIB, counted, format_duration
from foldchunk.planning.advice import batch_wait
from foldchunk.planning.hardware import GPUS_IN_A_NODE
from foldchunk.planning.report import Plan
from foldchunk.planning.steps import StepSeconds
from foldchunk.protein.job_names import safe_name
from foldchunk.runtime.chunks import ceil_div
from foldchunk.runtime.processors import cpu_cores
from foldchunk.search.searcher import Needs
from foldchunk.settings.flags import as_path
from foldchunk.settings.fold import Settings
from foldchunk.settings.models import MODEL_NUMBERS

log = logging.getLogger(__name__)

_CORES_FOR_A_GPU, _MOST_CORES_FOR_A_RANK = 4, 8
# Allowances: for the error of the estimate; to start and compile; for a job's search; for a prediction's files.
_MARGIN, _START_SECONDS, _SEARCH_SECONDS, _FILES_SECONDS = 1.5, 900, 300, 10
_SAVING_SECONDS = 5  # for a job's alignments, once its chains have been searched
_SKIPPING_SECONDS = 2  # to see that a job is finished, from its alignments and its records
_LEAST_WARNING_SECONDS, _MOST_WARNING_SECONDS = 60, 65_535  # The second is Slurm's limit.
_USUAL_QUEUE_SECONDS = 48 * 3600

# sbatch hands on the variables of the shell that it runs in, also to a requeued job, and srun reads these as options.
# Slurm sets them for a shell of srun or salloc, and does not replace them for the new job. Without them, srun takes
# what the job was given. Those that count a step's tasks and nodes need no care, because srun always sets them anew.
_SHELL_OPTIONS = (
    *("CPU_BIND", "MEM_BIND", "DISTRIBUTION", "OVERCOMMIT", "THREADS_PER_CORE", "EXPORT_ENV", "HET_SIZE", "LABELIO"),
    *("GPUS", "GPUS_PER_NODE", "GPUS_PER_SOCKET", "GPUS_PER_TASK", "GPU_BIND", "TRES_BIND", "TRES_PER_TASK"),
    *("CPUS_PER_GPU", "MEM_PER_GPU", "NTASKS_PER_CORE", "NTASKS_PER_GPU", "NTASKS_PER_TRES"),
)

_SCRIPT = """\
#!/usr/bin/env bash
# {summary}
# Submit it with `sbatch FILE`. Your site may also want --partition, --account or a type of GPU.
{directives}

# If this was submitted from a shell of srun or salloc, that shell's settings must not apply here.
{unset}
[ -z "$SLURM_MEM_PER_NODE" ] || unset SLURM_MEM_PER_CPU

{variables}{guard}srun --cpus-per-task="${{SLURM_CPUS_PER_TASK}}" {command}
status=$?
# Slurm's warning has stopped the fold at a checkpoint. The same command goes on from there.
if [ "$status" -eq {stopped} ]; then
  job=$SLURM_JOB_ID
  # One task of an array has the number of the whole array.
  [ "$job" != "$SLURM_ARRAY_JOB_ID" ] || job+=_$SLURM_ARRAY_TASK_ID
  scontrol requeue "$job"
fi
exit "$status"
"""

# The address may hold a password, so it stays out of the script.
_SERVER_GUARD = """: "${FOLDCHUNK_HOST_URL:?must be set, or the sequences would go to the public server}"\n"""

_SEARCH_SCRIPT = """\
#!/usr/bin/env bash
# This searches on CPUs, and then submits the fold that stands below. So no GPU waits for the search.
# Flags for the search go before the file's name, and those for the fold after it:
#   sbatch --partition=cpu FILE --partition=gpu
{directives}

{variables}{command} || {{
  status=$?
  echo "The fold was not submitted. Submit this script again once that is mended: finished searches are kept." >&2
  exit "$status"
}}
sbatch ${{SLURM_JOB_ACCOUNT:+"--account=$SLURM_JOB_ACCOUNT"}} "$@" <<'{end}'
{fold}{end}
"""


@dataclass(frozen=True)
class Queue:
    longest_seconds: int | None = None
    gpus_per_node: int = GPUS_IN_A_NODE


def sbatch_script(name: str, command: Sequence[str], plans: Sequence[Plan], settings: Settings, queue: Queue) -> str:
    """Return the script. Each task of its array is one copy of `command`, and has one process for each GPU."""
    left, predictions = [plan for plan in plans if plan.predictions], sum(plan.predictions for plan in plans)
    gpus, on_cpu, workers = settings.gpus, plans[0].device == "cpu", max(1, min(settings.workers, predictions))
    if workers < settings.workers:
        log.info("With %s to share, the script has %s.", counted(predictions, "prediction"), counted(workers, "worker"))
    nodes = next(count for count in range(ceil_div(gpus, queue.gpus_per_node), gpus + 1) if gpus % count == 0)
    cores = min(_MOST_CORES_FOR_A_RANK, max(1, cpu_cores() // gpus)) if on_cpu else _CORES_FOR_A_GPU
    slower = cpu_cores() / gpus / cores if on_cpu else 1  # A plan for the CPU counts on all of this machine's cores.
    passes = [slower * plan.total_seconds for plan in left]
    in_all = [seconds + _other_seconds(plan, settings) for seconds, plan in zip(passes, left, strict=True)]
    counts = [plan.predictions for plan in left]
    computing, wait = (batch_wait(each, counts, workers) if left else 0.0 for each in (passes, in_all))
    wait += sum(plan.total_seconds + _SKIPPING_SECONDS for plan in plans if not plan.predictions) / workers
    worst = [plan.step_seconds.at_worst(_MARGIN * slower) for plan in left or plans]
    warning = _warning_seconds(worst)
    for hint in dict.fromkeys(hint for plan in left for hint in plan.hints):
        log.info("%s", hint)
    directives = {
        "job-name": safe_name(name),
        "array": f"1-{workers}" if workers > 1 else None,
        "nodes": nodes,
        "ntasks": gpus,
        "ntasks-per-node": gpus // nodes if nodes > 1 else None,
        "gres": None if on_cpu else f"gpu:{gpus // nodes}",
        "cpus-per-task": cores,
        "mem": f"{ceil_div(max(map(memory_to_ask_for, left or plans)), nodes * GIB)}G",
        "time": _as_time(_minutes_to_ask_for(wait, warning, worst, queue)),
        "signal": f"USR1@{warning}",
        "open-mode": "append",
    }
    summary = (
        f"{counted(len(left), 'job')}, {counted(predictions, 'prediction')}, {counted(workers, 'worker')} "
        f"with {gpus} x {safe_name(plans[0].device)}: about {format_duration(computing)} if all passes run."
    )
    if not on_cpu:
        summary += f" That is {math.ceil(100 * gpus * sum(passes) / 3600) / 100:,g} GPU-hours."
    return _SCRIPT.format(
        summary=summary,
        directives=f"{_as_lines(directives)}\n#SBATCH --requeue",
        unset=_unset_command(nodes),
        variables=_kept_variables(),
        guard=_SERVER_GUARD if _uses_sites_server(settings) else "",
        command=shlex.join(command),
        stopped=StoppedError.exit_status,
    )


def search_script(name: str, command: Sequence[str], needs: Needs, jobs: int, fold: str, queue: Queue) -> str:
    """Return a script that runs the search `command`, and submits the script `fold` if that succeeds."""
    seconds = math.ceil(_MARGIN * (needs.seconds + _SAVING_SECONDS * jobs)) + _START_SECONDS
    if seconds > (longest := queue.longest_seconds or _USUAL_QUEUE_SECONDS):
        log.warning(
            "The search gets %s, though it may need %s. If it runs out of time, search fewer chains at once.",
            *map(format_duration, (longest, seconds)),
        )
    directives = {
        "job-name": f"{safe_name(name)}-search",
        "nodes": 1,
        "ntasks": 1,
        "cpus-per-task": needs.cores,
        "mem": f"{ceil_div(needs.memory_bytes, GIB)}G",
        "time": _as_time(min(ceil_div(seconds, 60), longest // 60)),
    }
    end = "END_OF_FOLD"
    while end in fold:  # A file's name may hold any line.
        end += "_"
    return _SEARCH_SCRIPT.format(
        directives=_as_lines(directives), variables=_kept_variables(), command=shlex.join(command), fold=fold, end=end
    )


def _kept_variables() -> str:
    """Return lines that give the job the weights, caches and offline switch that `plan` had.

    A script is often submitted again from a new shell. Any value that such a shell has still wins.
    """
    folders = {name: os.environ.get(name) for name in ("FOLDCHUNK_DATA", "XDG_CACHE_HOME")}
    values = {name: str(as_path(name, folder).absolute()) for name, folder in folders.items() if folder}
    values |= {"FOLDCHUNK_OFFLINE": "1"} if offline() else {}
    return "".join(f'[ -n "${name}" ] || export {name}={shlex.quote(value)}\n' for name, value in values.items())


def _uses_sites_server(settings: Settings) -> bool:
    return settings.search.uses_server and settings.search.host_url == os.environ.get("FOLDCHUNK_HOST_URL")


def _as_lines(directives: Mapping[str, object]) -> str:
    return "\n".join(f"#SBATCH --{flag}={value}" for flag, value in directives.items() if value is not None)


def _as_time(minutes: int) -> str:
    return f"{minutes // 60:02d}:{minutes % 60:02d}:00"


def _unset_command(nodes: int) -> str:
    """Return the line that unsets a shell's options. On several nodes, the script sets the tasks for each itself."""
    names = _SHELL_OPTIONS if nodes > 1 else (*_SHELL_OPTIONS, "NTASKS_PER_NODE")
    words = " ".join(f"SLURM_{name}" for name in names)
    return " \\\n  ".join(textwrap.wrap(f"unset {words}", 110))


def _other_seconds(plan: Plan, settings: Settings) -> float:
    """Return the time that a job may take beside that in its plan."""
    steps = plan.step_seconds
    files = plan.writing_seconds + (_FILES_SECONDS + steps.scoring) * plan.predictions
    # A slow disk takes twice as long over checkpoints, and the margin covers only half of that.
    return files + plan.checkpoint_seconds / 2 + (_SEARCH_SECONDS if settings.search.searches else 0)


def memory_to_ask_for(plan: Plan) -> int:
    """Return the host memory with room for each model's converted weights, so no prediction reads them again."""
    return plan.host_bytes + plan.gpus * min(plan.predictions, len(MODEL_NUMBERS)) * plan.weight_bytes


def _warning_seconds(worst: Sequence[StepSeconds]) -> int:
    seconds = max(steps.stopping for steps in worst)
    return min(_MOST_WARNING_SECONDS, _LEAST_WARNING_SECONDS + 60 * round(seconds / 60))


def _minutes_to_ask_for(wait: float, warning: int, worst: Sequence[StepSeconds], queue: Queue) -> int:
    wanted = math.ceil(_MARGIN * wait) + _START_SECONDS + warning
    if queue.longest_seconds is None:
        if wanted > _USUAL_QUEUE_SECONDS:
            log.warning(
                "The script asks for %s. If the queue allows less, give --time-limit: the job then requeues itself.",
                format_duration(wanted),
            )
        return ceil_div(wanted, 60)
    # A requeued job reads its checkpoint before it gets any further. It should then compute for as long again.
    resuming = max(steps.loading + steps.checkpoint + steps.block for steps in worst)
    if queue.longest_seconds < min(wanted, least := max(2 * warning, math.ceil(warning + 2 * resuming))):
        raise InputError(
            f"--time-limit is too short: on a slow disk the job needs {format_duration(resuming)} to resume and "
            f"{format_duration(warning)} to stop at a checkpoint, and would do little else. "
            f"Allow at least {ceil_div(min(wanted, least), 60)}m."
        )
    return min(ceil_div(wanted, 60), queue.longest_seconds // 60)
