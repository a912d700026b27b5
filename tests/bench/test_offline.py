"""Test `bench compile` and `bench traffic`."""

from dataclasses import replace
from pathlib import Path

import pytest
import torch

from foldchunk.bench import variants
from foldchunk.bench.launches import distinct_launches
from foldchunk.bench.plans import traceable_plan
from foldchunk.bench.traffic import TrafficTrace
from foldchunk.cli.bench import with_subcommand
from foldchunk.kernels import TRITON
from foldchunk.kernels.launch import observing
from foldchunk.kernels.samples import make_sample
from foldchunk.planning.hardware import card_named
from foldchunk.settings.fold import Settings

META = torch.device("meta")


def test_one_block_at_5128_residues_moves_87_z(bench):
    status, traffic, _ = bench("traffic --gpu a100-80gb --residues 5128 --precision bf16 --json")
    parts = {part["kernel"]: part["z"] for part in traffic["kernels"]}
    assert status == 0 and traffic["z_bytes"] == 5128**2 * 128 * 2
    assert traffic["total_z"] == pytest.approx(sum(parts.values()))
    # Of these, 16 Z are the outer product's sums: BLAS writes 1,024 for each pair, and a kernel reads them.
    assert traffic["total_z"] == pytest.approx(87, abs=1)
    # No loop was cut short: each of two layers reads z and the sums, and writes z. The check reads z once.
    assert parts["triangle_output"] == pytest.approx(6, abs=0.02) and parts["torch.sum"] > 1


@pytest.mark.parametrize(
    ("work", "elements"),
    [
        (lambda x, y: x.T[1:].unsqueeze(0), 0),
        (lambda x, y: x.new_empty(5, 5), 0),
        (lambda x, y: x.new_zeros(5, 5), 25),
        (lambda x, y: x + y, 300),
        (lambda x, y: x.add_(y), 300),
        (lambda x, y: x.copy_(y), 200),
        (lambda x, y: x.copy_(y[0].expand(10, 10)), 110),
        (lambda x, y: torch.mm(y, y, out=x), 300),
        (lambda x, y: x[::2, ::2] @ y[:5, :5], 75 + 50),  # BLAS first copies the strided operand.
    ],
)
def test_operations_count_what_they_read_and_write(work, elements):
    x, y = torch.empty(10, 10, device=META), torch.empty(10, 10, device=META)
    with TrafficTrace() as trace:
        work(x, y)
    assert trace.bytes.total() == 4 * elements


def test_a_launch_counts_an_updated_operand_twice():
    x, hidden, output, _ = make_sample("pair_transition", 3, 20, torch.float16, META).args
    with TrafficTrace() as trace, observing(trace.count_launch):
        TRITON.feed_forward_(x, hidden, output)
    assert trace.bytes == {"feed_forward": 2 * x.nbytes + sum(part.nbytes for part in (*hidden, *output))}


def test_a_new_chunk_size_adds_no_variant():
    settings = Settings(max_msa=(40, 70), schedule="whole")
    plan = traceable_plan(203, settings, card_named("a100-80gb"))
    tight = replace(plan, hardware=replace(plan.hardware, capacity=plan.min_bytes + 2**24))
    assert tight.workspace_bytes < plan.workspace_bytes / 2
    usual = distinct_launches(plan).keys()
    assert len(usual) > 20
    fixed = traceable_plan(203, replace(settings, block_rows=101), card_named("a100-80gb"))
    for other in distinct_launches(fixed), distinct_launches(tight):
        assert [found.first.kernel.__name__ for key, found in other.items() if key not in usual] == []


def test_compile_answers_for_a_job_that_does_not_fit(bench, monkeypatch):
    """Tracing is real, and one small kernel is compiled."""
    traced = {}

    def one_launch(plan):
        traced.update(distinct_launches(plan))
        return dict([next(item for item in traced.items() if item[1].first.kernel.__name__ == "layer_norm")])

    monkeypatch.setattr(variants, "distinct_launches", one_launch)
    line = "compile --gpu h100-80gb --residues 300 --memory-limit 1GiB --precision fp16 --templates --json"
    status, (variant,), err = bench(line)
    assert status == 0 and "do not fit" in err
    assert any(each.first.args[5] is not None for each in traced.values() if each.first.kernel.__name__ == "attention")
    assert variant["kernel"] == "layer_norm" and variant["variant"].startswith("float16")
    assert 0 < variant["registers"] <= 255 and variant["spill_bytes"] == 0 and variant["tensor_cores"] is False
    assert variant["shared_bytes"] <= variant["shared_limit_bytes"] == 232_448

    assert variant["layers"][0] == "pair_embedding" and 0 < variant["estimated_seconds"] < 0.01
    assert variant["loop_instructions"] == 0 and Path(variant["cubin"]).read_bytes()[:4] == b"\x7fELF"

    for fault in {"spill_bytes": 8}, {"shared_bytes": 232_449}:
        faulty = [variants.Variant(**{**variant, **fault})]
        monkeypatch.setattr(variants, "compile_variants", lambda *_, faulty=faulty: faulty)
        status, out, err = bench(line)
        assert status == 1 and len(out) == 1 and "layer_norm" in err


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("bench", "bench time"),
        ("--debug bench block --lengths 8", "--debug bench time block --lengths 8"),
        ("bench --json layer_norm", "bench time --json layer_norm"),
        ("bench time block", "bench time block"),
        ("bench --help", "bench --help"),
        ("bench traffic --residues 9", "bench traffic --residues 9"),
        ("fold bench --list", "fold bench --list"),
    ],
)
def test_bench_alone_means_bench_time(typed, meant):
    assert with_subcommand(typed.split()) == meant.split()
