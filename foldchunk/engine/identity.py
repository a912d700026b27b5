"""What makes two results the same, and two commands copies of each other.

A setting changes a result's key unless it is listed here, so a new one cannot be forgotten.
"""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import Any

from foldchunk.base.files import digest_of
from foldchunk.protein.job import Job
from foldchunk.protein.prediction import ModelId
from foldchunk.runtime.precision import PRECISIONS
from foldchunk.settings.fold import FLAG_OF, SAVED_BY, Settings, config_for, data_dir

# These reach the key through the features, the weights or the model's configuration, so files count by their content.
KEYED_BY_EFFECT = frozenset(
    {"search", "initial_guess", "complex_template", "data", "untrained", "model_type", "precision"}
    | {"num_recycle", "recycle_early_stop_tolerance", "max_msa", "msa_noise"}
)
# Which predictions are made, and what is written of them. Copies of a command must agree on these too.
CHOICE_OF_RESULTS = frozenset(
    {"num_models", "model_order", "num_seeds", "random_seed", "overwrite_existing_results"}
    | {"rank", "stop_at_score", "give_up_below"}
    | {"num_relax", "relax_max_iterations", "relax_tolerance", "relax_stiffness", "relax_max_outer_iterations"}
    | {"calc_extra_ptm", "use_probs_extra", "pae_json", "skip_output", "zip", *SAVED_BY}
)
# These change nothing beyond rounding, and may differ between copies.
WAY_OF_WORKING = frozenset(
    {"device", "gpus", "workers", "memory_limit", "kernels", "schedule", "block_rows", "rank_timeout"}
    | {"checkpoint_interval", "keep_state", "discard_checkpoints", "relax_timeout"}
)
_WAY_OF_SEARCHING = frozenset({"timeout", "poll_interval", "cache_dir"})


def keyed_by_value(settings: Settings) -> list[str]:
    listed = KEYED_BY_EFFECT | CHOICE_OF_RESULTS | WAY_OF_WORKING
    return sorted(field.name for field in fields(settings) if field.name not in listed)


@dataclass(frozen=True)
class Identity:
    """All that one result depends on."""

    features: str  # a hash
    weights: str  # a hash
    model: str
    precision: str
    centres: int
    extra_rows: int
    recycles: int | None
    msa_noise: bool
    early_stop_tolerance: float
    others: dict[str, Any]  # the settings keyed by value that are not at their defaults

    @classmethod
    def of(cls, settings: Settings, model: ModelId, features: str, weights: str, precision: str) -> "Identity":
        config = config_for(settings, model)
        defaults = {field.name: field.default for field in fields(settings)}
        chosen = {name: getattr(settings, name) for name in keyed_by_value(settings)}
        if settings.patience:
            chosen["rank"] = settings.rank  # The metric then chooses the pass.
        return cls(
            features,
            weights,
            model.tag,
            precision,
            config.centres,
            config.extra_rows,
            config.recycles,
            config.msa_noise,
            float(config.early_stop_tolerance),
            {name: value for name, value in chosen.items() if value != defaults[name]},
        )

    @classmethod
    def of_record(cls, run: Mapping[str, Any], model: ModelId) -> "Identity":
        """Rebuild the identity from the part of a result's record that engine/record.py wrote."""
        in_features = {"search", "initial_guess", "complex_template"}
        names = {*KEYED_BY_EFFECT, "rank", *keyed_by_value(Settings())} - in_features
        settings = Settings(**{name: value for name, value in run["settings"].items() if name in names})
        return cls.of(settings, model, run["hashes"]["features"], run["hashes"]["weights"], run["plan"]["precision"])

    @property
    def key(self) -> str:
        """Return the key by which stored results and checkpoints are known. The fields' order must not change."""
        *facts, others = vars(self).values()
        return digest_of([*facts, others] if others else facts)

    @property
    def state_key(self) -> str:
        """Return the key shared by predictions that differ only in how long they go on."""
        others = {name: value for name, value in self.others.items() if name not in ("patience", "rank")}
        return replace(self, recycles=None, others=others).key

    def accepted_keys(self, settings: Settings) -> list[str]:
        """Return the keys of results that count as done. Unless --precision is given, any precision will do."""
        return [replace(self, precision=name).key for name in ([self.precision] if settings.precision else PRECISIONS)]

    def differences(self, earlier: "Identity") -> list[str]:
        """Say what `earlier` was made with, in the user's terms."""
        now, then = self._as_flags(), earlier._as_flags()
        found = [f"{flag} {then.get(flag, 'off')} (now {now.get(flag, 'off')})" for flag in sorted(now | then)
                 if now.get(flag) != then.get(flag)]  # fmt: skip
        if earlier.features != self.features:
            found.append("other sequences, alignments, templates or starting structure")
        if earlier.weights != self.weights:
            found.append("other weights (--data)")
        return found

    def _as_flags(self) -> dict[str, str]:
        settings = {
            "precision": self.precision,
            "max_msa": f"{self.centres}:{self.extra_rows}",
            "num_recycle": self.recycles,
            "recycle_early_stop_tolerance": f"{self.early_stop_tolerance:g}",
            **({} if self.msa_noise else {"msa_noise": True}),
            **self.others,
        }
        return {FLAG_OF[name]: "on" if value is True else str(value) for name, value in settings.items()}


def command_facts(jobs: Sequence[Job], settings: Settings, precision: str) -> dict[str, str]:
    """Hash each thing on which copies of a command agree, under the name that the user knows it by."""
    chosen = asdict(replace(settings, precision=precision, data=data_dir(settings)))
    search = {name: value for name, value in chosen.pop("search").items() if name not in _WAY_OF_SEARCHING}
    facts = {FLAG_OF[name]: value for name, value in (chosen | search).items() if name not in WAY_OF_WORKING}
    facts["the input"] = list(map(_job_facts, jobs))
    return {name: digest_of(value) for name, value in facts.items()}


def _job_facts(job: Job) -> dict[str, object]:
    source = None if job.json_entry is None else job.source  # A file of sequences alone may be a node's own copy.
    facts = {field.name: getattr(job, field.name) for field in fields(job)}
    return facts | {"source": source, "batch": None, "bait": job.bait and _job_facts(job.bait)}
