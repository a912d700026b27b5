"""Make the contents of the files that belong to a whole job."""

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

from foldchunk.base.errors import InputError
from foldchunk.outputs.file_names import UNTRAINED_NOTICE, JobFile, Kind
from foldchunk.outputs.formats.model_files import ModelContent, Writer, text_writer, untrained_mark
from foldchunk.outputs.formats.scores import fits_in_json, write_json_with_pae
from foldchunk.outputs.formats.tables import holds_table, interfaces_csv
from foldchunk.outputs.results import (
    FORMAT_VERSION,
    ModelResult,
    StoredModel,
    metric_for,
    names_with_changes,
    ranking_score,
)
from foldchunk.outputs.scoring.interfaces import Interface, Supplied
from foldchunk.outputs.scoring.pair_scores import IPSAE_PAE_CUTOFF
from foldchunk.outputs.structure import PredictedStructure
from foldchunk.protein.chain_names import chain_names
from foldchunk.protein.constructs import Construct
from foldchunk.protein.features import Msa, Ranges, ranges_text
from foldchunk.protein.job import Job
from foldchunk.settings.fold import Settings, config_for

MAX_JOB_NAME_BYTES = 150  # leaves room for the longest tag and a prefix in a 255-byte name
UNTRAINED_SUFFIX = "_UNTRAINED"


@dataclass(frozen=True)
class Heading:
    """A heading is how a job's files introduce it."""

    name: str
    description: str
    names: tuple[str, ...]  # the user's, for each chain; empty if there are none at all
    untrained: bool
    constructs: tuple[Construct, ...] = ()  # for each chain, if any is cut or mutated
    bait_chains: int = 0  # how many of the first chains are a screen's bait

    def __post_init__(self) -> None:
        name = self.name.removesuffix(UNTRAINED_SUFFIX)
        if not name or not name.isprintable() or "/" in name or len(os.fsencode(name)) > MAX_JOB_NAME_BYTES:
            raise InputError(
                f"{name!r} cannot start a file name. "
                f"A job's name needs 1 to {MAX_JOB_NAME_BYTES} bytes of printable text without '/'."
            )

    @classmethod
    def of(cls, job: Job, untrained: bool) -> "Heading":
        name = job.name + UNTRAINED_SUFFIX if untrained else job.name
        return cls(name, job.description, job.names, untrained, job.constructs, job.bait_chains)

    @property
    def ranges(self) -> tuple[Ranges, ...]:
        return tuple(each.numbering for each in self.constructs)

    @property
    def changes(self) -> tuple[str, ...]:
        return tuple(each.label for each in self.constructs)

    @property
    def construct_fields(self) -> dict[str, list[str]]:
        """Return the ranges and mutations for records and summaries, in the words of a FASTA header."""
        if not self.constructs:
            return {}
        return {
            "ranges": [ranges_text(each.numbering) or "all" for each in self.constructs],
            "mutations": [",".join(each.mutations) or "none" for each in self.constructs],
            "changes": list(self.changes),
        }

    def names_of(self, chains: Sequence[str]) -> tuple[str, ...]:
        return self.names or ("",) * len(chains)

    def structure(
        self, model: str, chains: tuple[str, ...], positions: np.ndarray, plddt: np.ndarray
    ) -> PredictedStructure:
        names = self.names_of(chains)
        return PredictedStructure(
            self.name, self.description, model, self.untrained, chains, positions, plddt, names, self.ranges
        )

    def content(self, stored: StoredModel) -> ModelContent:
        result = stored.result
        structure = self.structure(result.model.tag, stored.chains, result.positions(), result.plddt())
        return ModelContent(structure, stored.pae, stored.record)


@dataclass(frozen=True)
class RankedJob:
    heading: Heading
    settings: Settings
    models: Sequence[StoredModel]  # best first; their files may not have these ranks yet
    interfaces_of: Callable[[StoredModel], list[Interface]]

    @property
    def rank_of_tag(self) -> dict[str, int]:
        return {stored.tag: rank for rank, stored in enumerate(self.models, 1)}

    @property
    def chains(self) -> tuple[str, ...]:
        return self.models[0].chains

    @property
    def names(self) -> tuple[str, ...]:
        return names_with_changes(self.heading.names_of(self.chains), self.chains, self.heading.changes)

    @property
    def supplied(self) -> Supplied:
        # Models that are ranked together have the same features. Those of release 0.2 did not record this.
        return max((stored.result.supplied for stored in self.models), key=len)

    @cached_property
    def summary(self) -> dict[str, Any]:
        """Return the content of JOB_summary.json. The job's own keys about chains go by the chains' letters.

        A model's scores list the chains in order. Those of pairs are symmetric, with null on the diagonal.
        """
        letters, heading = chain_names(len(self.chains)), self.heading
        return {
            **untrained_mark(self.heading.untrained),
            "format_version": FORMAT_VERSION,
            "job": self.heading.name,
            "description": self.heading.description,
            "rank_by": metric_for(self.models[0].result, self.settings.rank),
            "ipsae_pae_cutoff": IPSAE_PAE_CUTOFF,
            "chains": dict(zip(letters, self.chains, strict=True)),
            "chain_names": dict(zip(letters, self.names, strict=True)),
            **{
                f"chain_{key}": dict(zip(letters, values, strict=True))
                for key, values in heading.construct_fields.items()
            },
            **({"bait_chains": heading.bait_chains} if heading.bait_chains else {}),
            **({"supplied": self.supplied} if self.supplied else {}),
            "models": [self._entry(rank, stored) for rank, stored in enumerate(self.models, 1)],
        }

    def writers(self, msa: Msa) -> dict[JobFile, Writer]:
        """Return a writer for each file that the settings ask for, beside the summary. The done marker is last."""
        writers = {file: text_writer(text) for file, text in self.texts.items()}
        done = writers.pop(JobFile.DONE)
        skipped, residues = self.settings.skip_output, sum(map(len, self.chains))
        if "pae_json" not in skipped and (self.settings.pae_json or fits_in_json(residues)):
            writers[JobFile.PAE_JSON] = self._write_pae_json
        if "plots" not in skipped:
            plots = [JobFile.PAE_PLOT, JobFile.PLDDT_PLOT, JobFile.COVERAGE_PLOT]
            plots += [JobFile.INTERFACES_PLOT] if len(self.chains) > 1 else []
            writers |= {file: partial(self._plot, file=file, msa=msa) for file in plots}
        return {**writers, JobFile.DONE: done}

    def is_held_by(self, file: JobFile, content: bytes) -> bool:
        """Return whether one of the small files says all that it should. The user may have added to it."""
        if file is JobFile.SUMMARY:
            found = json.loads(content)
            same_bait = found.get("bait_chains", 0) == self.heading.bait_chains
            return same_bait and found.items() >= json.loads(json.dumps(self.summary)).items()
        text = content.decode("utf-8-sig")
        return holds_table(text, self.texts[file]) if file is JobFile.INTERFACES else self.texts[file] in text

    @cached_property
    def texts(self) -> Mapping[JobFile, str]:
        """Return the text of each file that is small enough to compare with the one on disk."""
        best = self.models[0].files[Kind.CIF, None].ranked(1).name
        texts = {JobFile.DONE: f"Best model: {best}{self._notice}\n"}
        if len(self.chains) > 1:
            ranked = [(stored.result.model, self.interfaces_of(stored)) for stored in self.models]
            mark = untrained_mark(self.heading.untrained)
            texts[JobFile.INTERFACES] = interfaces_csv(ranked, self.names, mark, self.supplied)
        return texts

    @property
    def _notice(self) -> str:
        return f"\n{UNTRAINED_NOTICE}" if self.heading.untrained else ""

    def _entry(self, rank: int, stored: StoredModel) -> dict[str, Any]:
        result = stored.result
        return {
            "rank": rank,
            **asdict(result.model),
            "file": stored.files[Kind.CIF, None].ranked(rank).name,
            "key": stored.key,
            "ranking_score": round(ranking_score(result, self.settings.rank), 2),
            **stored.record["scores"],
            "mean_plddt": round(result.mean_plddt, 2),
            "ptm": round(result.ptm, 4),
            "iptm": None if result.iptm is None else round(result.iptm, 4),
        }

    def _write_pae_json(self, path: Path) -> None:
        best = self.models[0]
        fields = {**untrained_mark(self.heading.untrained), "max_predicted_aligned_error": best.record["max_pae"]}
        write_json_with_pae(path, fields, "predicted_aligned_error", best.pae)

    def _plot(self, path: Path, file: JobFile, msa: Msa) -> None:
        from foldchunk.outputs.formats import (
            heat_map,  # matplotlib is slow to import
            plots,
        )

        results: list[ModelResult] = [replace(each.result, rank=rank) for rank, each in enumerate(self.models, 1)]
        subject, best = (
            plots.Subject(self.heading.name + self._notice, self.chains, self.names, self.heading.ranges),
            self.models[0],
        )
        if file is JobFile.PAE_PLOT:
            plots.plot_pae(path, subject, results)
        elif file is JobFile.PLDDT_PLOT:
            plots.plot_plddt(path, subject, results)
        elif file is JobFile.COVERAGE_PLOT:
            plots.plot_coverage(path, subject, msa, config_for(self.settings, best.result.model))
        else:
            heat_map.plot_interfaces(path, subject, results[0], best.record["scores"], self.interfaces_of(best))


def load_plotting(settings: Settings) -> None:
    """Import matplotlib ahead of the first plot, if any is to be drawn."""
    if "plots" not in settings.skip_output:
        import_module("foldchunk.outputs.formats.heat_map")
