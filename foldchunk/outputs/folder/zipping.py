"""Move a finished job into JOB.result.zip, and out again when it has to change.

While the zip file exists, it is the truth about the models that it holds. So a kill at any step loses nothing.
"""

import logging
import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from foldchunk.base.files import free_folder
from foldchunk.outputs.archive import extent_of, members, open_extent, pack
from foldchunk.outputs.file_names import JobFile
from foldchunk.outputs.folder import edits
from foldchunk.outputs.folder.index import JobIndex
from foldchunk.outputs.folder.transaction import Transaction
from foldchunk.outputs.results import StoredModel

log = logging.getLogger(__name__)


def zip_job(index: JobIndex, models: Sequence[StoredModel], own: Transaction) -> None:
    archive = index.path(JobFile.ARCHIVE)
    if not index.archived():
        files = [file.path for stored in models for file in stored.files.values()]
        files += [path for file in JobFile if file is not JobFile.ARCHIVE and (path := index.path(file)).exists()]
        own.write(archive.name, partial(pack, files=sorted(files)))
        if archive.exists():
            log.warning("Moving an older %s to %s", archive.name, folder := free_folder(index.outdir, [archive.name]))
            own.move(archive, folder / archive.name)
        own.publish(archive.name)
    for path in _originals(index):
        _keep_if_changed(path, archive, own)
        own.discard(path)


def is_zipped(index: JobIndex) -> bool:
    """Return whether the job's files are in its zip file, and only there."""
    return bool(index.archived()) and not any(path.exists() for path in _originals(index))


def unzip_job(index: JobIndex, own: Transaction) -> None:
    if not (archived := index.archived()):
        return
    archive, originals = index.path(JobFile.ARCHIVE), _originals(index)
    log.info("%s: unzipping %s, to change it", index.job, archive.name)
    for path in originals:
        _keep_if_changed(path, archive, own)
        own.put(path.name, partial(_copy, archive / path.name))
    if len(members(archive)) > len(originals):  # The user has added files to it.
        edits.keep_copy(archive, own)
    own.discard(archive)
    index.remember(archived)


def _keep_if_changed(loose: Path, archive: Path, own: Transaction) -> None:
    """Keep a file that the user has unzipped and worked on."""
    if loose.exists():
        edits.keep_if_other_than(loose, edits.checksum_of(archive / loose.name), own)


def _originals(index: JobIndex) -> list[Path]:
    """Return where the members belong. Only names of this job count, so none leads out of the folder."""
    names = members(index.path(JobFile.ARCHIVE))
    models = [index.outdir / file.name for file in index.archived()]
    return [*models, *(path for file in reversed(JobFile) if (path := index.path(file)).name in names)]


def _copy(member: Path, path: Path) -> None:
    with open_extent(extent_of(member)) as source, path.open("wb") as target:
        shutil.copyfileobj(source, target)
