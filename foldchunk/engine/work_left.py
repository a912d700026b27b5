"""Find how much of a job is still to be computed in an output folder, without changing the folder."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from foldchunk.engine.claims import Claims, Goal
from foldchunk.engine.identity import Identity
from foldchunk.engine.ledger import Ledger
from foldchunk.engine.preparation import WeightFiles
from foldchunk.engine.record import review_results
from foldchunk.engine.workdir import find_kept
from foldchunk.outputs.folder.index import list_folder
from foldchunk.outputs.folder.writer import JobWriter
from foldchunk.outputs.formats.job_files import Heading
from foldchunk.outputs.relax.process import is_relaxed
from foldchunk.outputs.results import ModelResult, StoredModel
from foldchunk.planning.report import Plan, part_of
from foldchunk.protein.features import Features
from foldchunk.protein.job import Job
from foldchunk.protein.prediction import ModelId
from foldchunk.settings.fold import Settings, config_for, data_dir, models_for
from foldchunk.weights.download import params_path


class WorkLeft:
    def __init__(self, outdir: Path, settings: Settings) -> None:
        self._outdir, self._settings = outdir, settings
        self._listed, self._weights = list_folder(outdir), WeightFiles(settings, None)

    def plan(self, job: Job, whole: Plan, features: Features | None) -> Plan:
        """Return the plan without the finished work, and say what would be computed again.

        `features` is None if they need a search, or files that are yet to come.
        """
        settings, outdir, heading = self._settings, self._outdir, Heading.of(job, self._settings.untrained)
        reader = JobWriter(outdir, heading, self._listed.get(heading.name, []), settings)
        stored, kept = reader.stored(), list(find_kept(outdir, heading.name))
        if not stored and not kept:
            return whole
        models = models_for(settings, len(job.chains))
        digest = features.digest() if features else _likely_digest(job, stored, settings)
        identities = {
            model: Identity.of(settings, model, digest, self._weights_digest(model, stored), whole.precision)
            for model in models
        }

        def look_up(model: ModelId) -> ModelResult | None:
            result = reader.finished(model, *identities[model].accepted_keys(settings))
            return None if result and result.cut_short else result

        ledger = Ledger(heading.name, models, Claims(outdir), Goal.of(settings), look_up)
        to_do = [model for model in ledger.needed() if not ledger.result(model)]
        review_results(heading.name, stored, identities, to_do, settings)

        passes = dict.fromkeys(to_do, most := whole.max_passes // whole.predictions)
        for each in kept:
            if each.model in passes and each.serves(identities[each.model]):
                passes[each.model] = min(passes[each.model], max(1, most - each.saved_passes()))
        relaxed = sum(is_relaxed(result, settings) for result in ledger.finished.values())
        to_relax = min(settings.num_relax, len(ledger.needed())) - (0 if to_do else relaxed)
        return part_of(whole, settings, len(to_do), sum(passes.values()), max(0, to_relax))

    def _weights_digest(self, model: ModelId, stored: Sequence[StoredModel]) -> str:
        """Return the weights' hash. Those that are yet to be downloaded are taken for the ones used before."""
        settings = self._settings
        if settings.untrained or params_path(data_dir(settings), config_for(settings, model).name).is_file():
            return self._weights.digest(model)
        return next((_hash(each, "weights") for each in stored if each.tag == model.tag), "")


def _likely_digest(job: Job, stored: Sequence[StoredModel], settings: Settings) -> str:
    """Return the features' hash of a result that was asked for in the same way, since its search is in the cache."""
    in_two_steps = replace(settings, search=settings.search.once_saved(Path()))  # as the script of a local search
    for each in stored:
        with suppress(KeyError):  # The record was edited.
            run = each.record["run"]
            same_mode = {search["mode"] for search in run.get("searches", ())} == {settings.search.msa_mode}
            ways = [_way_to_features(asdict(way)) for way in (settings, in_two_steps if same_mode else settings)]
            if each.chains == job.chains and _way_to_features(run["settings"]) in ways:
                return _hash(each, "features")
    return ""


def _way_to_features(settings: Mapping[str, Any]) -> list[object]:
    """Return the choices that shape features. Files count only as given or not, since their paths may be relative."""
    chosen = {**settings, **settings["search"]}
    values = "msa_mode", "pair_mode", "pair_strategy", "templates", "max_template_hits", "max_template_date"
    files = "initial_guess", "complex_template", "custom_template_path", "template_mmcif_dir", "pairing_database"
    return [*(chosen.get(name) for name in values), *(bool(chosen.get(name)) for name in files)]


def _hash(stored: StoredModel, name: str) -> str:
    return stored.record.get("run", {}).get("hashes", {}).get(name, "")
