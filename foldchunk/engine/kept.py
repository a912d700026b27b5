"""Checkpoints seen from outside: finding them, and keeping those that this command cannot use."""

import json
import logging
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from foldchunk.engine.folders import STATE_PREFIX, private_folder, read_note, remove_folder, write_note
from foldchunk.engine.identity import Identity
from foldchunk.files import bytes_under, matching
from foldchunk.prediction import ModelId, PassResult
from foldchunk.units import format_size

log = logging.getLogger(__name__)

_TAG = re.compile(r"(\w+)_model_(\d+)_seed_(\d+)")


@dataclass(frozen=True)
class Kept:
    """The folder of one checkpoint or kept state. Any of its files may vanish while another process runs."""

    folder: Path
    job: str
    model: ModelId

    @property
    def is_state(self) -> bool:
        return self.folder.name.startswith(STATE_PREFIX)

    @property
    def holds_work(self) -> bool:
        return (self.folder / "manifest.json").exists()

    def belongs_to(self, key: str) -> bool:
        return self.folder.name.removeprefix(STATE_PREFIX) == key[:16]

    def size(self) -> int:
        return bytes_under(self.folder)

    def saved_passes(self) -> int:
        with suppress(OSError, ValueError, KeyError, TypeError):
            return int(json.loads((self.folder / "manifest.json").read_bytes())["cursor"]["pass_index"])
        return 0

    def scores(self) -> dict[str, Any] | None:
        return read_note(self.folder / "scores.json")

    def identity(self) -> Identity | None:
        """Release 0.1 did not record it."""
        with suppress(TypeError):
            return Identity(**read_note(self.folder / "identity.json") or {})
        return None


def note_identity(folder: Path, identity: Identity) -> None:
    write_note(folder / "identity.json", **asdict(identity))


def note_scores(folder: Path, result: PassResult) -> None:
    write_note(
        folder / "scores.json", passes=result.recycle + 1, plddt=result.mean_plddt, ptm=result.ptm, iptm=result.iptm
    )


def find_kept(outdir: Path, job: str | None = None) -> Iterator[Kept]:
    root = private_folder(outdir)
    for folder in sorted(matching(root / job, "*/*") if job else matching(root, "*/*/*")):
        if tag := _TAG.fullmatch(folder.parent.name):
            yield Kept(folder, folder.parent.parent.name, ModelId(tag[1], int(tag[2]), int(tag[3])))


def review_kept(outdir: Path, job: str, identities: Mapping[ModelId, Identity], discard: bool) -> None:
    """Say why a job's checkpoints of other settings are not used. Only `discard` deletes one."""
    for kept in find_kept(outdir, job):
        wanted = identities.get(kept.model)
        if wanted and kept.belongs_to(wanted.state_key if kept.is_state else wanted.key):
            continue
        label = f"{job}, model {kept.model.number}, seed {kept.model.seed}"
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


def _reason(kept: Kept, wanted: Identity | None) -> str:
    if wanted is None:
        return "this command's --model-type, --model-order, --num-models, --random-seed or --num-seeds leave it out"
    earlier = kept.identity()
    differences = wanted.differences(earlier) if earlier else []
    return f"it was made with {'; '.join(differences) or 'other settings or input'}"
