"""Write the log's lines before and after a job's predictions, and the record that is stored with each result."""

import json
import logging
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from ml_collections import FrozenConfigDict

from foldchunk.base.errors import InputError
from foldchunk.base.units import counted, format_duration, format_size
from foldchunk.base.version import versions_of
from foldchunk.engine.command import Command
from foldchunk.engine.identity import Identity
from foldchunk.engine.predict.task import Usage
from foldchunk.outputs.results import ModelResult, StoredModel
from foldchunk.planning.report import Plan, json_fields
from foldchunk.protein.features import Origin
from foldchunk.protein.prediction import ModelId
from foldchunk.runtime.sampling import sampled_depths
from foldchunk.settings.fold import Settings

log = logging.getLogger(__name__)


def announce(plan: Plan, models: Sequence[ModelId], config: FrozenConfigDict, msa_depth: int) -> None:
    log.info(
        "%s: %s with %s, each of up to %s (early stop %g Å)",
        *(plan.name, counted(len(models), "prediction"), models[0].model_type, counted(config.recycles, "recycle")),
        config.early_stop_tolerance,
    )
    in_detail, briefly = sampled_depths(msa_depth, config)
    log.info(
        "%s: the alignment has %s. A pass reads %s in detail%s.",
        *(plan.name, counted(msa_depth, "row"), f"{in_detail:,}", f", and {briefly:,} more briefly" if briefly else ""),
    )
    log.info(
        "%s: %d x %s, %s, %s kernels, %s schedule; planned peak %s; %s %s a pass, %s at most",
        *(plan.name, plan.gpus, plan.device, plan.precision, plan.kernels, plan.schedule),
        *(format_size(plan.peak_bytes), plan.time_basis),
        *map(format_duration, (plan.estimated_seconds_per_pass, plan.total_seconds)),
    )
    for warning in plan.warnings:
        log.warning("%s", warning)
    for hint in plan.hints:
        log.info("%s: %s", plan.name, hint)


def review_results(
    job: str,
    stored: Sequence[StoredModel],
    identities: Mapping[ModelId, Identity],
    to_do: Collection[ModelId],
    settings: Settings,
) -> None:
    """Before anything is computed, say what becomes of the job's earlier results, and why."""
    now, redone = next(iter(identities.values())), defaultdict(list)
    left_out: dict[str, list[ModelId]] = defaultdict(list)
    for each in stored:
        model = each.result.model
        try:
            earlier = Identity.of_record(each.record["run"], model)
        except (LookupError, TypeError, ValueError, InputError):  # The record was edited.
            continue
        if model in to_do:
            redone["; ".join(identities[model].differences(earlier))].append(model)
        elif model not in identities and each.result.rank:
            precision = settings.precision or earlier.precision
            wanted = Identity.of(settings, model, now.features, earlier.weights, precision)
            left_out["; ".join(wanted.differences(earlier))].append(model)
        elif model in identities and to_do and earlier.precision != now.precision:
            log.warning(
                "%s was made in %s, and the job's other models will be made in %s. --precision chooses one for all.",
                *(model.label(job), earlier.precision, now.precision),
            )
    for differences, models in redone.items():
        if differences:
            log.warning(
                "%s: %s will be computed again, having been made with %s. The earlier files move to superseded/.%s",
                *(job, counted(len(models), "finished model"), differences),
                " Passes that a kept state holds are not repeated." if settings.keep_state else "",
            )
    for differences, models in left_out.items():
        advice = "To rank all together, cover them with --random-seed, --num-seeds and --num-models."
        if differences:
            advice = (
                f"They were made with {differences}, so no command ranks both sets, and one that took in their seeds "
                "would compute them again. To keep both sets ranked, give each its own output folder."
            )
        log.warning("%s: this command leaves out %s. %s", job, counted(len(models), "ranked model"), advice)


def report(label: str, result: ModelResult, usage: Usage, plan: Plan, on_gpu: bool) -> None:
    if result.written_recycle < result.passes - 1:
        log.info(
            "%s: pass %d of %d scored best, and is the one written", label, result.written_recycle + 1, result.passes
        )
    log.info(
        "%s: pLDDT %.1f, pTM %.3f%s in %s; peak memory measured %s, planned %s (%s)",
        *(label, result.mean_plddt, result.ptm, "" if result.iptm is None else f", ipTM {result.iptm:.3f}"),
        *(format_duration(usage.seconds), "nothing" if usage.peak_bytes is None else format_size(usage.peak_bytes)),
        format_size(plan.tensor_bytes if on_gpu else plan.peak_bytes),
        "tensors only" if on_gpu else "measured includes library code and reading the weights",
    )


def record_of(
    command: Command,
    config: FrozenConfigDict,
    identity: Identity,
    origins: Sequence[Origin],
    plan: Plan,
    usage: Usage,
    kernel_fault: str | None,
) -> dict[str, Any]:
    """Return what a model's record holds under `run`. Its `kernel_fault` is the reason for a slow path, if any."""
    chosen = asdict(command.settings)
    chosen["search"]["host_url"] = next((origin.server for origin in origins if origin.server), None)
    record = {
        "command": command.line,
        "versions": versions_of("torch", "triton", "numpy"),
        "settings": chosen,
        "searches": list(map(asdict, origins)),
        "model": config.to_dict(),
        "hashes": {"features": identity.features, "weights": identity.weights},
        "plan": json.loads(json.dumps(plan, default=json_fields)),
        "measured": asdict(usage),
        "kernel_fault": kernel_fault,
    }
    return json.loads(json.dumps(record, default=str))
