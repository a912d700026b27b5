"""Fetch the parameter files that a run needs, without the rest of their archive."""

import logging
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import httpx

from foldchunk.base.errors import FoldchunkError, InputError, WriteError
from foldchunk.base.locks import exclusive
from foldchunk.base.offline import offline
from foldchunk.base.version import __version__
from foldchunk.protein.prediction import Progress
from foldchunk.weights.catalog import Entry, FileStatus, load_catalog, status_of
from foldchunk.weights.remote_tar import Member, RemoteTar, TransferError, cause_of

log = logging.getLogger(__name__)

ALREADY_THERE = "If your cluster already has the weights, give --data the folder that holds their params folder."

TIMEOUT = httpx.Timeout(20, connect=5)


@dataclass(frozen=True)
class ParamsFile:
    name: str
    path: Path
    size: int
    status: FileStatus


def params_path(data_dir: Path, name: str) -> Path:
    return data_dir / "params" / _file_name(name)


def official_sha256(name: str) -> str | None:
    entry = load_catalog().entries.get(name)
    return entry.sha256 if entry else None


def verify_params(data_dir: Path) -> list[ParamsFile]:
    """Read every parameter file in the folder in full, and return each with its status."""
    entries = load_catalog().entries
    checked = []
    for path in sorted((data_dir / "params").glob(_file_name("*"))):
        name = path.stem.removeprefix("params_")
        try:
            checked.append(ParamsFile(name, path, path.stat().st_size, status_of(path, entries.get(name))))
        except OSError as error:
            log.warning("Cannot read %s: %s", path, error.strerror)
            checked.append(ParamsFile(name, path, 0, FileStatus.DAMAGED))
    return checked


def ensure_params(data_dir: Path, names: Iterable[str], *, progress: Progress | None = None) -> list[Path]:
    """Download the files that are missing, and return the paths of all. A file that is present is never replaced."""
    names = list(names)
    folder = data_dir / "params"
    try:
        if missing := _missing(data_dir, names):
            _check_downloadable(data_dir, missing)
            folder.mkdir(parents=True, exist_ok=True)
            with exclusive(folder / ".download.lease"):
                # The run that held the lock may have fetched them meanwhile.
                _download(data_dir, _missing(data_dir, names), progress)
    except OSError as error:
        raise WriteError(
            f"Cannot store the weights in {folder}: {error.strerror or error}. Check the free space and "
            "permissions there, or choose another folder with --data. What was downloaded is kept.",
            error,
        ) from error
    return [params_path(data_dir, name) for name in names]


def _file_name(name: str) -> str:
    return f"params_{name}.npz"


def _missing(data_dir: Path, names: list[str]) -> list[str]:
    return [name for name in dict.fromkeys(names) if not params_path(data_dir, name).is_file()]


def _check_downloadable(data_dir: Path, missing: list[str]) -> None:
    entries = load_catalog().entries
    for name in missing:
        if name not in entries:
            raise InputError(
                f"{params_path(data_dir, name)} does not exist and is not one of DeepMind's files: "
                "those are models 1 to 5 of ptm, multimer_v2 and multimer_v3."
            )
    if offline():
        raise FoldchunkError(
            f"Downloads are off because FOLDCHUNK_OFFLINE is set.\n{_how_to_download(data_dir, missing)}"
        )


def _how_to_download(data_dir: Path, missing: list[str]) -> str:
    numbers: dict[str, list[str]] = {}
    for name in missing:
        _, number, family = name.split("_", 2)
        numbers.setdefault(family, []).append(number)
    commands = [
        f"  foldchunk weights --data {shlex.quote(str(data_dir.absolute()))} "
        f"--model-type alphafold2_{family} --model-order {','.join(order)}"
        for family, order in numbers.items()
    ]
    lacks = f"{data_dir / 'params'} lacks {', '.join(map(_file_name, missing))}."
    otherwise = "Otherwise run this on a node with network access, such as a login node:"
    return "\n".join([f"{lacks} {ALREADY_THERE}", otherwise, *commands])


def _download(data_dir: Path, names: list[str], progress: Progress | None) -> None:
    catalog = load_catalog()
    base_url = (os.environ.get("FOLDCHUNK_WEIGHTS_URL") or catalog.base_url).rstrip("/")
    for archive in dict.fromkeys(catalog.entries[name].archive for name in names):
        wanted = {name: catalog.entries[name] for name in names if catalog.entries[name].archive == archive}
        url = f"{base_url}/{archive}"
        shown_url = re.sub(r"//[^/]*@", "//", url)  # a mirror's password stays out of logs
        log.info("Downloading %s from %s (DeepMind, CC BY 4.0)", ", ".join(wanted), shown_url)
        try:
            with _client() as client, closing(RemoteTar(client, url)) as tar:
                for name, member in _locate(tar, wanted):
                    _fetch(tar, member, name, wanted[name], params_path(data_dir, name), progress)
        except (TransferError, httpx.HTTPError, httpx.InvalidURL) as error:
            advice = _how_to_download(data_dir, _missing(data_dir, names))
            raise FoldchunkError(f"Cannot download {shown_url}: {cause_of(error).rstrip('.')}.\n{advice}") from error


def _client() -> httpx.Client:
    try:
        return httpx.Client(headers={"User-Agent": f"foldchunk/{__version__}"}, timeout=TIMEOUT, follow_redirects=True)
    except (ImportError, OSError, ValueError) as error:
        raise TransferError(f"the proxy or certificate settings in the environment fail: {error}") from error


def _locate(tar: RemoteTar, wanted: dict[str, Entry]) -> Iterator[tuple[str, Member]]:
    """Yield the wanted members in archive order, so that a server without Range sends the archive once."""
    remaining = {_file_name(name): name for name in wanted}
    for offset in sorted(entry.offset for entry in wanted.values() if entry.offset):
        member = tar.member_at(offset)
        if member is None or member.name not in remaining:
            break
        yield remaining.pop(member.name), member
    members = tar.members()
    while remaining:
        member = next(members, None)
        if member is None:
            raise TransferError(f"the reply is not a tar archive that holds {', '.join(remaining)}")
        if member.name in remaining:
            yield remaining.pop(member.name), member


def _fetch(tar: RemoteTar, member: Member, name: str, entry: Entry, path: Path, progress: Progress | None) -> None:
    # The name has no process id, so that the next run finds the file.
    partial = path.with_name(f"{path.name}.partial")
    resumed = partial.exists()
    with partial.open("ab") as file:
        for chunk in tar.read(member.offset + file.tell(), member.offset + member.size):
            file.write(chunk)
            if progress:
                progress(name, file.tell(), member.size)
        file.flush()
        os.fsync(file.fileno())

    status = status_of(partial, entry)
    if status is FileStatus.DAMAGED:
        partial.unlink()
        if not resumed:
            raise TransferError(f"{member.name} arrived damaged and was discarded")
        log.warning("The part of %s kept from an earlier run was damaged; starting it again", member.name)
        _fetch(tar, member, name, entry, path, progress)
    elif entry.sha256 and status is not FileStatus.OFFICIAL:
        kept = partial.replace(path.with_name(f"{path.name}.unverified"))
        raise FoldchunkError(
            f"The downloaded {member.name} is intact, but its SHA-256 is not the official {entry.sha256}. "
            f"It was kept as {kept}. Check FOLDCHUNK_WEIGHTS_URL, or, if you trust the source, "
            "remove '.unverified' from the name."
        )
    else:
        partial.replace(path)
