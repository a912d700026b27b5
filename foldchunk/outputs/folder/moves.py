"""Rename a job's files: into a rank, out of one, and out of the way."""

import logging
from collections.abc import Iterable, Mapping, Sequence

from foldchunk.base.files import free_folder
from foldchunk.outputs.file_names import Kind, ModelFile
from foldchunk.outputs.folder.transaction import Transaction

log = logging.getLogger(__name__)


def take_wrong_ranks(files: Iterable[ModelFile], rank_of_tag: Mapping[str, int], own: Transaction) -> None:
    """Remove each rank that is wrong. This comes before `give_ranks`, so that a kill never leaves one rank twice."""
    for file in sorted(files, key=lambda file: file.rank or 0):
        right = file.ranked(rank_of_tag.get(file.tag))
        if file != right and file.path.exists() and any(_is_another(file, at) for at in (right, file.ranked(None))):
            supersede([file if file.rank else right], own)  # A model is written without a rank, so that file is newer.
        elif file.rank not in (None, right.rank):
            own.move(file.path, file.ranked(None).path)


def give_ranks(files: Iterable[ModelFile], rank_of_tag: Mapping[str, int], own: Transaction) -> None:
    for file in files:
        if (right := file.ranked(rank_of_tag.get(file.tag))).rank and right != file:
            own.move(file.ranked(None).path, right.path)


def supersede(files: Sequence[ModelFile], own: Transaction) -> None:
    """Move a model's files, without their rank, into superseded/. Nothing there is overwritten."""
    names = [file.ranked(None).name for file in files]
    folder = free_folder(files[0].folder, names)
    log.warning("Moving older results of %s, %s, to %s", files[0].job, files[0].tag, folder)
    # The record goes first: without it the model no longer counts as finished.
    for file, name in sorted(zip(files, names, strict=True), key=lambda move: move[0].kind is not Kind.RECORD):
        own.move(file.path, folder / (file.name if (folder / name).exists() else name))


def _is_another(file: ModelFile, place: ModelFile) -> bool:
    """Return whether a different file lies there. NFS may still show a file under the name that it had before."""
    return place.path.exists() and not file.path.samefile(place.path)
