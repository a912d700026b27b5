"""Moving a finished job into JOB.result.zip, and out again when it has to change.

While the zip file exists, it is the truth about the models that it holds. So a kill at any step loses nothing.
"""

import logging
import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from foldchunk.base.files import version_of
from foldchunk.outputs.archive import Extent, members, open_extent, pack
from foldchunk.outputs.file_names import JobFile, parse
from foldchunk.outputs.folder import edits
from foldchunk.outputs.folder.index import JobIndex
from foldchunk.outputs.folder.moves import free_folder
from foldchunk.outputs.folder.transaction import FolderChangedError
from foldchunk.outputs.results import StoredModel

log = logging.getLogger(__name__)

PURPOSE = "zip"


def zip_job(index: JobIndex, models: Sequence[StoredModel]) -> None:
    archive = index.path(JobFile.ARCHIVE)
    files = [file.path for stored in models for file in stored.files.values()]
    files += [path for file in JobFile if file is not JobFile.ARCHIVE and (path := index.path(file)).exists()]
    with index.draft(PURPOSE) as own:
        own.write(archive.name, partial(pack, files=sorted(files)))
        own.oust_rivals()
        if archive.exists() and not index.archived():
            log.warning("Moving an older %s to %s", archive.name, folder := free_folder(index.outdir, [archive.name]))
            archive.rename(folder / archive.name)
        own.publish(archive.name)


def remove_originals(index: JobIndex) -> None:
    archive = index.path(JobFile.ARCHIVE)
    if any(path.exists() for path in _originals(index)):
        with index.draft(PURPOSE) as own:
            own.oust_rivals()
            archive.stat()  # A rival may have unzipped the job.
            for path in _originals(index):
                _keep_if_changed(path, archive)
                own.discard(path)


def unzip_job(index: JobIndex) -> None:
    if not index.archived():
        return
    archive = index.path(JobFile.ARCHIVE)
    version, archived = version_of(archive), index.archived()
    log.info("%s: unzipping %s, to change it", index.job, archive.name)
    contents = {path.name: members(archive)[path.name] for path in _originals(index)}
    with index.draft(PURPOSE) as own:
        for name, extent in contents.items():
            own.write(name, partial(_copy, extent))
        own.oust_rivals()
        if version_of(archive) != version:
            raise FolderChangedError(f"another copy has changed {index.job} and zipped it again")
        for name in contents:
            _keep_if_changed(index.outdir / name, archive)
            own.publish(name)
        if members(archive).keys() != contents.keys():  # The user has added files to it.
            edits.keep_copy(archive)
        own.discard(archive)
    index.remember(file for each in archived if (file := parse(index.outdir, each.name)))


def _keep_if_changed(loose: Path, archive: Path) -> None:
    """The user may have unzipped a file, and worked on it."""
    if loose.exists():
        edits.keep_if_other_than(loose, edits.checksum_of(archive / loose.name))


def _originals(index: JobIndex) -> list[Path]:
    """Where the members belong. Only names of this job count, so none leads out of the folder."""
    names = members(index.path(JobFile.ARCHIVE))
    models = [index.outdir / file.name for file in index.archived()]
    return [*models, *(path for file in reversed(JobFile) if (path := index.path(file)).name in names)]


def _copy(extent: Extent, path: Path) -> None:
    with open_extent(extent) as source, path.open("wb") as target:
        shutil.copyfileobj(source, target)
