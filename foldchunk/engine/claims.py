"""Divide a batch among the copies of one command, with a claim on each piece of work and notes on what came of it.

Both last while any copy is running. A command that finds itself alone starts afresh from the results and checkpoints,
so it notices changed alignments and tries failed jobs again.
"""

import shutil
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, fields
from pathlib import Path

from foldchunk.base.errors import ClaimLostError
from foldchunk.base.files import digest_of, remove_folder
from foldchunk.base.locks import LEASE_SECONDS, FolderInUseError, FolderShare, LeaseToken
from foldchunk.engine.workdir import private_folder, read_note, write_note
from foldchunk.outputs.folder.transaction import remove_all_drafts
from foldchunk.protein.prediction import ModelId
from foldchunk.settings.fold import Settings

# Beside its predictions, which go by their tags, a job has these two pieces of work.
SEARCH, RANKING = "search", "ranking"


@dataclass(frozen=True, kw_only=True)
class Goal:
    """A goal says which score makes the rest of a job's predictions surplus."""

    rank: str = "auto"
    stop_at_score: float = 100.0
    give_up_below: float | None = None

    @classmethod
    def of(cls, settings: Settings) -> "Goal":
        return Goal(**{field.name: getattr(settings, field.name) for field in fields(Goal)})


@dataclass(frozen=True, kw_only=True)
class BatchNote(Goal):
    """The first copy describes the batch in this note, for the others and for `status`."""

    command: Mapping[str, str] = field(default_factory=dict)  # from `command_facts`
    jobs: Mapping[str, str] = field(default_factory=dict)  # each with its type of model
    models: Sequence[tuple[int, int]] = ()  # number and seed

    def models_of(self, job: str) -> list[ModelId]:
        return [ModelId(self.jobs[job], *pair) for pair in self.models] if job in self.jobs else []


@dataclass(frozen=True)
class SearchNote:
    features: str = ""  # a hash
    keys: Mapping[str, str] = field(default_factory=dict)  # of each prediction, by its tag
    to_do: Sequence[str] = ()  # the tags of those that were not finished then


@dataclass(frozen=True)
class PaceNote:
    """This note tells `status` each job's planned seconds for a pass, and the most passes of one prediction."""

    jobs: Mapping[str, tuple[float, int]] = field(default_factory=dict)


@dataclass(frozen=True)
class FailureNote:
    cause: str
    certain: bool  # any other copy would fail in the same way


class Claims:
    """The claims and notes of a batch are files, which a process can read without joining the batch."""

    def __init__(self, outdir: Path) -> None:
        self.folder = private_folder(outdir) / ".batch"

    def path(self, job: str, work: str) -> Path:
        return self.folder / "claims" / f"{job}@{work}"

    def features_path(self, job: str) -> Path:
        return self._note(job, "features.npz")

    def done(self, job: str, work: str) -> bool:
        return self._note(job, f"{work}.done").exists()

    def search(self, job: str) -> SearchNote | None:
        return read_note(self._note(job, f"{SEARCH}.done"), SearchNote)

    def mark_done(self, job: str, work: str, note: SearchNote | None = None) -> None:
        write_note(self._note(job, f"{work}.done"), note)

    def mark_undone(self, job: str, work: str) -> None:
        with suppress(OSError):
            self._note(job, f"{work}.done").unlink()

    def failure(self, job: str, tag: str = "") -> FailureNote | None:
        """Return the failure of one prediction or, without a tag, of the whole job."""
        return read_note(self._note(job, f"{tag}.failed"), FailureNote)

    def mark_failed(self, job: str, tag: str, cause: str, *, certain: bool = False) -> None:
        write_note(self._note(job, f"{tag}.failed"), FailureNote(cause, certain))

    def batch(self) -> BatchNote | None:
        return read_note(self.folder / "batch.json", BatchNote)

    def pace(self) -> PaceNote:
        return read_note(self.folder / "pace.json", PaceNote) or PaceNote()

    def note_pace(self, note: PaceNote) -> None:
        write_note(self.folder / "pace.json", note)

    def all_ranked(self) -> bool:
        batch = self.batch()
        return batch is not None and all(self.done(job, RANKING) for job in batch.jobs)

    def _note(self, job: str, name: str) -> Path:
        return self.folder / "notes" / f"{job}@{name}"


class Membership:
    """A membership is one copy's place in a batch. A copy whose ranks were `restarted` keeps the batch's notes."""

    def __init__(self, outdir: Path, copy: str, note: BatchNote, restarted: bool = False) -> None:
        self._outdir, self._note, self._restarted = outdir, note, restarted
        self.claims = Claims(outdir)
        self._share = FolderShare(outdir, digest_of(note.command)[:16], copy)
        self.first, self._joining = True, threading.Lock()

    @contextmanager
    def held(self) -> Iterator[None]:
        self._join()
        try:
            yield
        finally:
            with suppress(OSError), self._share.leaving() as last:
                if last and self.claims.all_ranked():
                    remove_folder(self.claims.folder, self._outdir)

    @property
    def lease_token(self) -> LeaseToken:
        return self._share.lease_token

    def confirm(self) -> None:
        """Join again after a long suspension, or raise if the folder has passed to another command meanwhile."""
        with self._joining:
            if self.lease_token.lost:
                self._join_again()

    def _notes_are_ours(self) -> bool:
        theirs = self.claims.batch()
        return theirs is not None and theirs.command == self._note.command

    def _join_again(self) -> None:
        if not self._notes_are_ours():
            raise ClaimLostError(
                f"This run lost its place in {self._outdir}: it was suspended or cut off for over "
                f"{LEASE_SECONDS:.0f} s, and another run has used the folder since. It stops, so as not to replace "
                "that run's results. If you still want its own, run the same command again."
            )
        self._join()

    def _join(self) -> None:
        try:
            with self._share.entering() as alone:
                self.first = alone and not (self._restarted and self._notes_are_ours())
                if self.first:
                    remove_all_drafts(self._outdir)
                    shutil.rmtree(self.claims.folder, ignore_errors=True)
                    write_note(self.claims.folder / "batch.json", self._note)
        except FolderInUseError as error:
            ours, theirs = self._note.command, (self.claims.batch() or self._note).command
            if differing := [name for name, value in ours.items() if theirs.get(name) != value]:
                raise FolderInUseError(
                    f"{error} Workers can share a folder only if they run the same command, and that one differs in "
                    f"{', '.join(differing)}."
                ) from None
            raise
