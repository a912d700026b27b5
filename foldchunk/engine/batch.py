"""Jobs, models and seeds, one after another. Runs on rank 0."""

import hashlib
import json
import logging
import platform
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any

from ml_collections import FrozenConfigDict

from foldchunk.engine.assembly import Execution
from foldchunk.engine.executor import Executor, private_folder
from foldchunk.engine.predictor import Task, Usage
from foldchunk.engine.recycling import Progress
from foldchunk.errors import FoldchunkError, InputError, NonFiniteError, each_in_turn
from foldchunk.features import Features
from foldchunk.inputs import Job
from foldchunk.outputs import JobResult, JobWriter, ModelResult, ranking_score
from foldchunk.planning.estimates import parked_bytes
from foldchunk.planning.hardware import Hardware
from foldchunk.planning.memory_plan import MemoryPlan, choose
from foldchunk.planning.plan import Plan, describe, require_fit
from foldchunk.planning.workload import workload_of_job
from foldchunk.prediction import ModelId
from foldchunk.runtime.memory import host_free_bytes
from foldchunk.sampling import sampled_depths
from foldchunk.search import prepare_features
from foldchunk.settings import Settings, config_for, data_dir, models_for
from foldchunk.units import GIB, counted, format_duration, format_size
from foldchunk.version import __version__
from foldchunk.weights.download import ensure_params
from foldchunk.weights.source import WeightSource

log = logging.getLogger(__name__)

# With no GPU and no --device, a longer job is refused: its passes would take from many minutes to days.
MAX_RESIDUES_ON_UNASKED_CPU = 400


def plan_job(job: Job, settings: Settings, hardware: Hardware) -> tuple[MemoryPlan, Plan]:
    """The plan that `foldchunk plan` prints, or the reason why the job cannot run."""
    memory = choose(workload_of_job(job, settings), hardware, settings.schedule)
    plan = describe(memory, settings.schedule)
    if settings.memory_limit:
        require_fit(plan)
    if not hardware.card.gpu and settings.device is None and plan.residues > MAX_RESIDUES_ON_UNASKED_CPU:
        raise InputError(
            f"No GPU was found, and {job.name} has {plan.residues:,} residues: an estimated "
            f"{format_duration(plan.estimated_seconds_per_pass)} for each pass on this CPU. "
            "`foldchunk doctor` says why there is no GPU; --device cpu runs it anyway."
        )
    require_fit(plan)
    return memory, plan


def result_key(
    features_digest: str, weights_digest: str, config: FrozenConfigDict, model: ModelId, precision: str
) -> str:
    """All that a result depends on. Stored results are recognised by this, so its recipe must not change."""
    settings = [config[name] for name in ("centres", "extra_rows", "recycles", "msa_noise")]
    facts = [
        features_digest,
        weights_digest,
        model.tag,
        precision,
        *settings,
        float(config.early_stop_tolerance),
    ]
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()


@dataclass
class Batch:
    executor: Executor
    outdir: Path
    progress: Progress | None = None
    _weight_digests: dict[str, str] = field(default_factory=dict)

    @property
    def _settings(self) -> Settings:
        return self.executor.settings

    def run(self, jobs: Sequence[Job]) -> list[JobResult]:
        if self._settings.untrained:
            log.warning("UNTRAINED WEIGHTS: these structures are random. They only show that the machinery runs.")
        if self.executor.device.type == "cpu" and self._settings.device is None:
            log.warning("No GPU was found; running on the CPU.")
        if self._settings.overwrite_existing_results:
            log.info("Finished models are computed again. To resume this run, leave --overwrite-existing-results out.")
        for job in jobs[1:]:
            try:
                plan_job(job, self._settings, self.executor.own_hardware)
            except FoldchunkError as error:
                log.warning("A later job will fail. %s", str(error))
        return each_in_turn(jobs, self._fold_alone)

    def _fold_alone(self, job: Job) -> JobResult:
        """A shortage on the host is this job's failure, not the batch's."""
        self.executor.stop.honour()
        try:
            return self._fold(job)
        except MemoryError as error:
            raise FoldchunkError("The host ran out of memory. `foldchunk plan` says how much to ask for.") from error
        except OSError as error:
            raise FoldchunkError(f"{error}. Mend that, then run the same command again.") from error

    def _fold(self, job: Job) -> JobResult:
        settings, stop = self._settings, self.executor.stop
        plan_job(job, settings, self.executor.own_hardware)  # Refuse before anything slow.
        models = models_for(settings, len(job.chains))
        if settings.search.msa_mode not in (None, "single_sequence"):
            self._weight_paths(models)  # Missing weights should not come to light after an hour of searching.
        features = prepare_features(job, settings.search, monomer=not config_for(settings, models[0]).multimer)
        paths = self._weight_paths(models)
        memory, plan = plan_job(job, settings, self.executor.hardware)
        self._announce(plan, models, features)

        writer = JobWriter(self.outdir, job.name, description=job.description, untrained=settings.untrained)
        digest, finished, failures = features.digest(), [], []
        for model in models:
            stop.honour()
            try:
                result = self._model(writer, model, paths[model], features, digest, memory, plan)
            except NonFiniteError as error:
                failures.append(f"{writer.name}, model {model.number}, seed {model.seed}: {error}")
                if len(models) > 1:
                    log.error("%s", failures[-1])
                continue
            finished.append(model)
            if ranking_score(result, settings.rank) >= settings.stop_at_score:
                log.info("%s: reached --stop-at-score %g", writer.name, settings.stop_at_score)
                break
        if failures:
            kept = f" {counted(len(finished), 'other model')} finished, and stay unranked." if finished else ""
            raise NonFiniteError(failures[0] + kept)

        outcome = writer.finish(finished, rank_by=settings.rank, msa=features.msa)
        log.info("%s: done. The best model is %s", writer.name, outcome.models[0].cif_path)
        if settings.num_relax:
            stop.honour()
            writer.relax(settings.num_relax, timeout=settings.relax_timeout)
            outcome = writer.finish(finished, rank_by=settings.rank, msa=features.msa)
        return outcome

    def _weight_paths(self, models: Sequence[ModelId]) -> dict[ModelId, Path | None]:
        if self._settings.untrained:
            return dict.fromkeys(models)
        names = [config_for(self._settings, model).name for model in models]
        return dict(zip(models, ensure_params(data_dir(self._settings), names, progress=self.progress), strict=True))

    def _announce(self, plan: Plan, models: Sequence[ModelId], features: Features) -> None:
        config = config_for(self._settings, models[0])
        log.info(
            "%s: %s in %s; %s of %s, each with up to %s (early stop %g Å); MSA %d:%d of %s",
            *(plan.name, counted(plan.residues, "residue"), counted(len(plan.chains), "chain")),
            *(counted(len(models), "prediction"), models[0].model_type, counted(config.recycles, "recycle")),
            *(
                config.early_stop_tolerance,
                *sampled_depths(features.msa.depth, config),
                counted(features.msa.depth, "row"),
            ),
        )
        log.info(
            "%s: %d x %s, %s, %s kernels, %s schedule; planned peak %s; estimated %s a pass, %s at most",
            *(
                plan.name,
                plan.gpus,
                plan.device,
                plan.precision,
                plan.kernels,
                plan.schedule,
                format_size(plan.peak_bytes),
            ),
            *(format_duration(plan.estimated_seconds_per_pass * passes) for passes in (1, plan.max_passes)),
        )
        for warning in plan.warnings:
            log.warning("%s", warning)
        if (free := shutil.disk_usage(self.outdir).free) < plan.disk_bytes:
            log.warning(
                "Checkpoints and results may need %s, but %s has %s free.",
                format_size(plan.disk_bytes),
                self.outdir,
                format_size(free),
            )

    def _model(
        self,
        writer: JobWriter,
        model: ModelId,
        weights: Path | None,
        features: Features,
        digest: str,
        memory: MemoryPlan,
        plan: Plan,
    ) -> ModelResult:
        settings, config = self._settings, config_for(self._settings, model)
        label = f"{writer.name}, model {model.number}, seed {model.seed}"
        if config.name not in self._weight_digests:
            self._weight_digests[config.name] = WeightSource.open(config, weights).identify(config.layout)
        hashes = {"features": digest, "weights": self._weight_digests[config.name]}
        key = result_key(hashes["features"], hashes["weights"], config, model, plan.precision)
        folder = private_folder(self.outdir) / writer.name / model.tag

        result = writer.finished(model, key)
        if result and not settings.overwrite_existing_results:
            log.info("%s: already finished, skipping", label)
        else:
            host_need = parked_bytes(memory) * self.executor.placement.local_size + 2 * GIB
            on_disk = not memory.hardware.card.gpu or host_free_bytes() < host_need
            execution = Execution.of(memory, settings.block_rows)
            task = Task(writer.name, model, key, folder / key[:16], weights, execution, on_disk)
            with self.executor.stop.deferred():
                prediction, usage = self.executor.predict(task, features)
                result = writer.write(model, key, prediction, _record(settings, config, hashes, plan, usage))
            planned = plan.tensor_bytes if memory.hardware.card.gpu else plan.peak_bytes
            log.info(
                "%s: pLDDT %.1f, pTM %.3f%s in %s; peak memory measured %s, planned %s%s",
                *(
                    label,
                    result.mean_plddt,
                    result.ptm,
                    "" if result.iptm is None else f", ipTM {result.iptm:.3f}",
                ),
                *(format_duration(usage.seconds), format_size(usage.peak_bytes), format_size(planned)),
                " (tensors only)"
                if memory.hardware.card.gpu
                else " (measured includes library code and reading the weights)",
            )
        shutil.rmtree(folder, ignore_errors=True)
        for parent in folder.parents[:2]:
            with suppress(OSError):  # Other models' checkpoints are still there.
                parent.rmdir()
        return result


def _record(
    settings: Settings, config: FrozenConfigDict, hashes: dict[str, str], plan: Plan, usage: Usage
) -> dict[str, Any]:
    versions = {"foldchunk": __version__, "python": platform.python_version()}
    for package in "torch", "triton", "numpy":
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    chosen = asdict(settings)
    chosen["search"]["host_url"] = chosen["search"]["host_url"].rpartition("@")[2]  # A password stays out.
    record = {"versions": versions, "settings": chosen, "model": config.to_dict(), "hashes": hashes}
    return json.loads(json.dumps({**record, "plan": asdict(plan), "measured": asdict(usage)}, default=str))
