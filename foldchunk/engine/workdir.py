"""Keep unfinished work under OUTDIR/.foldchunk.

JOB/TAG/KEY/         a prediction's checkpoint, with what it depends on and its latest scores
JOB/TAG/state-KEY/   the last state of a finished prediction, under --keep-state
.batch/              what the copies of a command tell one another, until every job is finished
"""

import json
import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, TypeVar

from foldchunk.base.errors import WriteError
from foldchunk.base.files import (
    as_versioned,
    bytes_under,
    make_folder,
    matching,
    read_if_usable,
    remove_folder,
    write_text,
)
from foldchunk.base.units import format_size
from foldchunk.engine.identity import Identity
from foldchunk.protein.prediction import ModelId, PassResult

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
IDENTITY_NOTE = "identity.json"
_STATE_PREFIX = "state-"
_TAG = re.compile(r"(\w+)_model_(\d+)_seed_(\d+)")

Note = TypeVar("Note")


def private_folder(outdir: Path) -> Path:
    return outdir / ".foldchunk"


def checkpoint_folder(outdir: Path, job: str, tag: str, key: str) -> Path:
    return private_folder(outdir) / job / tag / key[:16]


def state_folder(outdir: Path, job: str, tag: str, state_key: str) -> Path:
    return private_folder(outdir) / job / tag / f"{_STATE_PREFIX}{state_key[:16]}"


def write_note(path: Path, note: Any) -> None:
    """Write a dataclass, or None, as a note. A note only informs or saves work, so a full disk may refuse it."""
    with suppress(OSError, WriteError):
        make_folder(path.parent)
        write_text(path, as_versioned(FORMAT_VERSION, asdict(note) if note else {}, default=str), durable=False)


def read_note(path: Path, kind: type[Note]) -> Note | None:
    with suppress(TypeError):
        if (content := read_if_usable(path, FORMAT_VERSION)) is not None:
            return kind(**content)
    return None


@dataclass(frozen=True)
class ScoresNote:
    """This note holds the scores of a prediction's latest pass."""

    passes: int = 0
    plddt: float | None = None
    ptm: float | None = None
    iptm: float | None = None
    seconds: float | None = None  # that the pass took


@dataclass(frozen=True)
class KeptWork:
    """This is the folder of one checkpoint or kept state. Any of its files may vanish while another process runs."""

    folder: Path
    job: str
    model: ModelId

    @property
    def is_state(self) -> bool:
        return self.folder.match(f"{_STATE_PREFIX}*")

    @property
    def holds_work(self) -> bool:
        return (self.folder / "manifest.json").exists()

    def belongs_to(self, key: str) -> bool:
        return self.folder.name in (key[:16], _STATE_PREFIX + key[:16])

    def serves(self, identity: Identity) -> bool:
        return self.belongs_to(identity.state_key if self.is_state else identity.key)

    def size(self) -> int:
        return bytes_under(self.folder)

    def saved_passes(self) -> int:
        with suppress(OSError, ValueError, KeyError, TypeError):
            return int(json.loads((self.folder / "manifest.json").read_bytes())["cursor"]["pass_index"])
        return 0

    def scores(self) -> ScoresNote:
        return read_note(self.folder / "scores.json", ScoresNote) or ScoresNote()

    def identity(self) -> Identity | None:
        """Return what the work depends on, or None if release 0.1 saved it."""
        return read_note(self.folder / IDENTITY_NOTE, Identity)


def note_identity(folder: Path, identity: Identity) -> None:
    write_note(folder / IDENTITY_NOTE, identity)


def note_scores(folder: Path, result: PassResult) -> None:
    write_note(
        folder / "scores.json",
        ScoresNote(result.recycle + 1, result.mean_plddt, result.ptm, result.iptm, result.seconds),
    )


def find_kept(outdir: Path, job: str | None = None) -> Iterator[KeptWork]:
    root = private_folder(outdir)
    for folder in sorted(matching(root / job, "*/*") if job else matching(root, "*/*/*")):
        if tag := _TAG.fullmatch(folder.parent.name):
            yield KeptWork(folder, folder.parents[1].name, ModelId(tag[1], int(tag[2]), int(tag[3])))


def review_kept(outdir: Path, job: str, identities: Mapping[ModelId, Identity], discard: bool) -> None:
    """Say why a job's checkpoints of other settings are not used. Only `discard` deletes one."""
    for kept in find_kept(outdir, job):
        wanted = identities.get(kept.model)
        if wanted and kept.serves(wanted):
            continue
        label = kept.model.label(job)
        what = f"{'kept state' if kept.is_state else 'checkpoint'} ({format_size(kept.size())})"
        if not kept.holds_work:
            remove_folder(kept.folder, outdir)
        elif discard:
            log.info("%s: discarding a %s of other settings", label, what)
            remove_folder(kept.folder, outdir)
        else:
            log.warning(
                "%s: a %s cannot be used, because %s. It stays in %s. To resume it, run the command that made it; "
                "to delete it, add --discard-checkpoints.",
                *(label, what, _reason(kept, wanted), kept.folder),
            )


def _reason(kept: KeptWork, wanted: Identity | None) -> str:
    if wanted is None:
        return "this command's --model-type, --model-order, --num-models, --random-seed or --num-seeds leave it out"
    earlier = kept.identity()
    differences = wanted.differences(earlier) if earlier else []
    return f"it was made with {'; '.join(differences) or 'other settings or input'}"
