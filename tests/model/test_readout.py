"""Test the arrays and scores that are read from a finished pass."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from foldchunk import Settings
from foldchunk.engine.predict.array_files import array_file
from foldchunk.model import readout
from foldchunk.planning.hardware import Hardware, card_named
from foldchunk.planning.schedule import choose
from foldchunk.planning.trace import MemoryTrace, meta_network
from foldchunk.planning.workload import workload_of_length
from foldchunk.protein.prediction import MAX_RESIDUES_FOR_PAE_JSON, PAE
from foldchunk.settings.fold import ARRAYS
from tests.cases import case_config, case_folder, write_params
from tests.commands import QUICK, best, run
from tests.model.readouts import (
    LENGTHS,
    assert_arrays_match_record,
    assert_matches_dense,
    dense_logits,
    dense_read_out,
    made_up_network,
    read_made_up,
    read_out,
)
from tests.paths import PROGRAMS
from tests.runtime.test_recovery import Shortage


@pytest.mark.parametrize(("rows", "precision"), [(None, "fp32"), (5, "bf16")])
def test_arrays_and_scores_match_dense_arithmetic(rows, precision):
    found = read_made_up(rows=rows, precision=precision)
    assert_matches_dense(found)
    certain = found["hard_pairwise_actifptm"]
    assert 0 < np.count_nonzero(certain) < len(certain), "the case should hold chains that touch, and some that do not"


@settings(max_examples=8)
@given(st.lists(st.integers(1, 9), min_size=2, max_size=5), st.integers(1, 12))
def test_any_chains_in_any_chunks(lengths, rows):
    assert_matches_dense(read_made_up(lengths, rows=rows), lengths)


@pytest.mark.exhaustive
def test_running_out_of_memory_at_any_place_changes_nothing():
    network, seen = made_up_network(), set()

    def fails(number, place):
        """Fail once on each line, since most steps get no more than three tries."""
        fresh = place[1:] not in seen and number > latest[0] + 60
        if fresh:
            seen.add(place[1:])
            latest[0] = number
        return fresh

    while True:
        before, latest = len(seen), [-100]
        with Shortage(fails):
            found = read_out(network)
        assert_matches_dense(found)
        if len(seen) == before:
            break
    assert len(seen) > 40


def test_interface_scores_match_colabfold(tmp_path):
    if not (path := os.environ.get("FOLDCHUNK_TEST_COLABFOLD")):
        pytest.skip("FOLDCHUNK_TEST_COLABFOLD is not the PYTHONPATH of ColabFold 1.6, its AlphaFold and JAX")
    error, distogram = dense_logits(LENGTHS)
    np.savez(tmp_path / "result", error=error, distogram=distogram, asym_id=np.repeat(range(len(LENGTHS)), LENGTHS))
    command = [sys.executable, PROGRAMS / "score_with_colabfold.py", tmp_path / "result.npz"]
    printed = subprocess.check_output(command, env={**os.environ, "PYTHONPATH": path})
    for found in read_made_up(), dense_read_out():
        for name, theirs in zip(("soft", "hard"), json.loads(printed), strict=True):
            assert round(found[f"{name}_actifptm"], 3) == theirs["actifptm"]
            for ours, key in [
                (f"{name}_pairwise_actifptm", "pairwise_actifptm"),
                (f"{name}_pairwise_iptm", "pairwise_iptm"),
                ("chain_ptm", "per_chain_ptm"),
            ]:
                assert [round(float(value), 3) for value in found[ours]] == list(theirs[key].values())


def heads_of(network):
    costs = network.ctx.costs.heads
    exports = zip(
        ARRAYS.values(), (costs.aligned_error, costs.single, costs.pair, costs.contacts, costs.distogram), strict=True
    )
    return [
        (costs.tm_scores(), partial(readout.confidence, network)),
        *((cost(), partial(readout.export, network, array, lambda *_: None)) for array, cost in exports),
        *((costs.interface_scores(), partial(readout.interface_scores, network, soft)) for soft in (True, False)),
    ]


@pytest.mark.parametrize(("gpus", "precision", "chains"), [(1, "bf16", 2), (3, "fp32", 60), (8, "bf16", 24)])
def test_each_formula_bounds_the_trace_of_its_head(gpus, precision, chains):
    chosen = Settings(gpus=gpus, precision=precision)
    workload = workload_of_length(5128, chosen)
    workload = replace(workload, shape=replace(workload.shape, chains=chains))
    network, _ = meta_network(choose(workload, Hardware.of(card_named("a100-80gb"), chosen)))
    for cost, head in heads_of(network):
        with MemoryTrace() as trace:
            for tensor in network.pair, network.first_row, network.single:
                trace.track(tensor)
            before = trace.live
            head()
        assert trace.peak - before <= cost.peak(network.ctx.workspace.budget) <= 1.5 * (trace.peak - before)
        assert cost.peak(0) <= network.ctx.costs.contraction(128).peak(0)


@pytest.mark.parametrize(("residues", "dtype"), [(7, np.float32), (MAX_RESIDUES_FOR_PAE_JSON + 1, np.float16)])
def test_rows_reach_their_place_in_the_file_in_any_order(residues, dtype, tmp_path):
    rows = np.random.default_rng(0).random((5, residues), np.float32)
    with array_file(tmp_path / "map.npy", ARRAYS["contacts"], residues) as sink:
        sink(residues - 2, rows[3:])
        sink(0, rows[:3])
    written = np.load(tmp_path / "map.npy", "r")
    assert (written.shape, written.dtype) == ((residues, residues), dtype)
    np.testing.assert_array_equal(written[[0, 1, 2, -2, -1]], rows.astype(dtype))


@pytest.mark.exhaustive
@pytest.mark.parametrize(("name", "gpus"), [("initial_guess", 1), ("complex_template", 3)])
def test_the_command_saves_alphafolds_arrays(name, gpus, tmp_path):
    write_params(tmp_path, "model_1_multimer_v3", "multimer_v3")
    case, config = case_folder(name), case_config(name)
    inputs = [case / "input.fasta", tmp_path / "out", "--alignments", case / "msas", "--data", tmp_path]
    flags = [f"--{name.replace('_', '-')}", case / "structure.pdb", "--gpus", gpus, "--no-msa-noise", "--save-all"]
    assert run("fold", *inputs, *QUICK, *flags, "--max-msa", f"{config.centres}:{config.extra_rows}") == 0
    result = best(tmp_path / "out")
    arrays = {
        PAE: result.pae(),
        ARRAYS["single"]: result.single_representation(),
        ARRAYS["pair"]: result.pair_representation(),
        ARRAYS["distogram"]: result.distogram(),
        ARRAYS["contacts"]: result.contacts(),
    }
    assert_arrays_match_record(arrays, name)
