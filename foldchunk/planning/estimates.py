"""Estimate what a plan needs beside device memory: traffic between ranks, host memory and disk."""

import math

from foldchunk.base.units import GIB
from foldchunk.planning.operations import PREFETCH, TRANSFER
from foldchunk.planning.rates import DISK_RATE
from foldchunk.planning.schedule import MemoryPlan
from foldchunk.protein.prediction import MAX_RESIDUES_FOR_PAE_JSON
from foldchunk.runtime.sizes import EXTRA, MSA
from foldchunk.settings.fold import arrays_for

_PROCESS_BYTES = {True: 4 * GIB, False: GIB}  # Python and its libraries, with and without CUDA's; an allowance
_MSA_ROWS_PER_CHAIN = 3072  # at most 1,024 paired and 2,048 unpaired
# Upper bounds on what is written.
_MOST_ATOMS = 14  # tryptophan's; jobs of one size share a plan
_JSON_NUMBER_BYTES = 6  # as in "31.75,"
_ATOM_BYTES = 81 + 100 + _JSON_NUMBER_BYTES  # its lines in PDB and mmCIF, and its pLDDT among the scores
_RESIDUE_BYTES = 37 * 3 * 4 + 250  # its positions as an array, and its lines in the tables of sequence and pLDDT
_CHAIN_PAIR_BYTES = 400  # in the scores, the record, the summary and the table of interfaces
_MODEL_BYTES, _PASS_BYTES, _PLOT_BYTES = 64 * 2**10, 2**10, 8 * 2**20  # headers and settings; history and log; a job's


def flops_per_pass(plan: MemoryPlan) -> float:
    """Return the FLOPs of all ranks together."""
    return plan.hardware.ranks * sum(each.times * each.flops for each in plan.one_pass.operations)


def traffic_per_pass(plan: MemoryPlan) -> int:
    """Return the bytes that each rank receives from the others."""
    return int(sum(each.times * each.bytes for each in plan.one_pass.operations if each.kernel in (TRANSFER, PREFETCH)))


def parked_bytes(plan: MemoryPlan) -> int:
    """Return the bytes of z that each rank parks while the templates run."""
    return plan.costs.pair_bytes() if plan.schedule.parked and plan.shape.template_runs else 0


def host_bytes(plan: MemoryPlan) -> int:
    """Return the host memory of all ranks together."""
    shape, hardware = plan.shape, plan.hardware
    features = shape.residues * (3 * _MSA_ROWS_PER_CHAIN + 4000)
    drawn = shape.residues * shape.centres * 12
    # The next pass's sample is made while this one's is in use. Clustering copies a chunk of its members.
    samples = plan.costs.span * (2 * 3 * (shape.centres + shape.extra_rows) + 7 * 1024)
    own = parked_bytes(plan) if hardware.card.gpu else plan.peak_bytes
    each = _PROCESS_BYTES[hardware.card.gpu] + plan.layout.device_bytes(4) + features + drawn + samples + own
    launcher = _PROCESS_BYTES[hardware.card.gpu] if hardware.ranks > 1 else 0
    # A process writes results and another prepares the next job. What waits for them is small, since arrays wait on
    # disk: at most four predictions' atoms, and the features of four jobs.
    workload = plan.workload
    writing = preparing = 0
    if workload.models > 1 or workload.in_batch:
        writing = _PROCESS_BYTES[False] + 4 * _RESIDUE_BYTES * shape.residues
    if workload.in_batch:
        preparing = _PROCESS_BYTES[False] + 4 * features
    return hardware.ranks * each + launcher + writing + preparing


def _structure_bytes(plan: MemoryPlan) -> int:
    return _MODEL_BYTES + (_MOST_ATOMS * _ATOM_BYTES + _RESIDUE_BYTES) * plan.shape.residues


def _pae_json_bytes(plan: MemoryPlan) -> int:
    residues = plan.shape.residues
    written = residues <= MAX_RESIDUES_FOR_PAE_JSON or plan.workload.settings.pae_json
    return residues * (residues + 1) * _JSON_NUMBER_BYTES if written else 0


def array_bytes(plan: MemoryPlan) -> int:
    """Return the size of one prediction's saved arrays."""
    residues, arrays = plan.shape.residues, arrays_for(plan.workload.settings)
    return sum(math.prod(array.shape(residues)) * array.dtype(residues).itemsize for array in arrays)


def best_pass_bytes(plan: MemoryPlan) -> int:
    """Return the size of the arrays that --patience writes for each pass that is the best so far."""
    return 0 if plan.workload.settings.patience is None else array_bytes(plan)


def kept_bytes(plan: MemoryPlan) -> int:
    """Return the size of one prediction's kept state, with the structure after each pass and its best arrays."""
    if not plan.workload.settings.keep_state:
        return 0
    state = plan.hardware.ranks * (plan.costs.pair_bytes() + plan.costs.state_bytes)
    return state + plan.workload.passes * _RESIDUE_BYTES * plan.shape.residues + best_pass_bytes(plan)


def prediction_bytes(plan: MemoryPlan) -> int:
    """Return the size of what one prediction leaves on disk."""
    passes = plan.workload.passes
    return (
        array_bytes(plan)
        + _pae_json_bytes(plan)
        + (1 + passes if plan.workload.settings.save_recycles else 1) * _structure_bytes(plan)
        + _CHAIN_PAIR_BYTES * plan.shape.chains**2
        + _PASS_BYTES * passes
        + kept_bytes(plan)
    )


def checkpoint_bytes(plan: MemoryPlan) -> int:
    """Return the size of one checkpoint, for all ranks together."""
    shape, costs = plan.shape, plan.costs
    msa = max(costs.msa_bytes(costs.msa_depth, MSA), costs.msa_bytes(shape.extra_rows, EXTRA))
    return plan.hardware.ranks * (costs.pair_bytes() + msa + costs.state_bytes)


def result_bytes(plan: MemoryPlan) -> int:
    """Return the size of all results and of the job's own files, which hold a second copy of the best PAE."""
    models, settings = plan.workload.models, plan.workload.settings
    optional = {"pae_json": _pae_json_bytes(plan), "plots": _PLOT_BYTES}
    of_job = sum(size for name, size in optional.items() if name not in settings.skip_output)
    return models * prediction_bytes(plan) + min(settings.num_relax, models) * _structure_bytes(plan) + of_job


def disk_bytes(plan: MemoryPlan) -> int:
    """Add up results, files being written or zipped, and two checkpoints, as the old stays until the new is whole."""
    parked = 0 if plan.card.gpu else plan.hardware.ranks * parked_bytes(plan)
    staged = result_bytes(plan) if plan.workload.settings.zip else prediction_bytes(plan)
    best_passes = 3 * best_pass_bytes(plan)  # the newest, and that of each checkpoint
    return result_bytes(plan) + staged + 2 * checkpoint_bytes(plan) + parked + best_passes


def writing_seconds(plan: MemoryPlan) -> float:
    """Return the time that writing all the job's results takes."""
    return result_bytes(plan) * (2 if plan.workload.settings.zip else 1) / DISK_RATE
