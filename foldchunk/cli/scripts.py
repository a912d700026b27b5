"""Turn the flags that `plan --sbatch` was given into the commands of its script."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import typer

from foldchunk.base.errors import InputError
from foldchunk.planning.report import Plan
from foldchunk.planning.slurm import Queue, sbatch_script, search_script
from foldchunk.protein.job import Job
from foldchunk.search.modes import local_needs
from foldchunk.settings.alignments import SEARCH_ONLY
from foldchunk.settings.flags import as_path
from foldchunk.settings.fold import Settings


def script_for(
    context: typer.Context,
    flags: Mapping[str, Any],
    settings: Settings,
    source: Path,
    outdir: Path,
    jobs: Sequence[Job],
    plans: Sequence[Plan],
    queue: Queue,
) -> str:
    def command(name: str, folder: Path, chosen: Mapping[str, Any]) -> list[str]:
        program: Any = context.find_root().command
        words = _words_for(program.commands[name], chosen)
        return [sys.executable, "-m", "foldchunk", name, _path_for_job(source), _path_for_job(folder), *words]

    # The array takes the place of --workers. The job's shell may lack the variable that named the databases.
    flags = {**flags, "workers": None, "databases": list(settings.search.databases)}
    if not settings.search.uses_server:
        flags["host_url"] = None  # It may hold a password.
    if (needs := local_needs(jobs, settings.search)) is None:
        return sbatch_script(source.stem, command("fold", outdir, flags), plans, settings, queue)
    saved = outdir / "alignments"
    fold = command("fold", outdir, {**flags, **dict.fromkeys(SEARCH_ONLY), "alignments": saved})
    script = sbatch_script(source.stem, fold, plans, replace(settings, search=settings.search.once_saved(saved)), queue)
    return search_script(source.stem, command("msa", saved, flags), needs, len(jobs), script, queue)


def _path_for_job(path: Path) -> str:
    if any(map(path.is_relative_to, ("/dev/stdin", "/dev/fd", "/proc"))):
        raise InputError(f"{path} ends with this command, so the job could not read it. Save it as a file first.")
    return str(path.absolute())


def _words_for(command: Any, flags: Mapping[str, Any]) -> Iterator[str]:
    """Yield those of the given flags that the command takes."""
    for parameter in command.params:
        value = flags.get(parameter.name)
        if value is None or value == parameter.default:
            continue
        for each in value if isinstance(value, list) else [value]:
            text = _path_for_job(as_path(parameter.opts[0], each)) if isinstance(each, Path) else each
            yield parameter.opts[0] if each is True else f"{parameter.opts[0]}={text}"
