"""Test properties of chunks, shards and the two contraction schedules."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from foldchunk.runtime.chunks import Cost, slices
from foldchunk.runtime.context import make_context
from foldchunk.runtime.contraction import contract_
from foldchunk.runtime.costs import Costs
from foldchunk.runtime.execution import Execution
from foldchunk.runtime.group import Group
from foldchunk.runtime.memory import host_free_bytes, resident_bytes
from foldchunk.runtime.shards import Shards
from foldchunk.runtime.sizes import SCHEDULES, Shape
from tests.cases import CPU

META = torch.device("meta")


def contraction_error(group, residues, rows, schedule):
    """Return the error of the outgoing and then the incoming update, with plain functions for the projections."""
    ctx = make_context(
        Shape(residues, 1, 1, 0, 0, 0, True), Execution(schedule, 2**30, "fp32", False, False, rows), group
    )
    ctx.scratch.fill_(255)  # NaNs
    dense = torch.randn(residues, residues, 4, generator=torch.Generator().manual_seed(residues))
    z = dense[ctx.shards.own].clone()

    def projection(function):
        return lambda chunk, out: out.copy_(
            torch.nn.functional.pad(function(chunk), (0, 0, 0, out.shape[1] - residues))
        )

    def update_(x):
        def finish_(rows, columns, sums):
            x[rows, columns] += sums[:, : columns.stop - columns.start] / residues

        contract_(ctx, x, projection(torch.sin), projection(torch.cos), finish_)

    update_(z)
    with ctx.transposed(z) as columns:
        update_(columns)
    dense += torch.einsum("ikc,jkc->ijc", dense.sin(), dense.cos()) / residues
    dense += torch.einsum("kjc,kic->ijc", dense.sin(), dense.cos()) / residues
    return float((z - dense[ctx.shards.own]).abs().sum(dtype=torch.float64) / max(1, z.numel()))


@given(st.integers(1, 45), st.integers(1, 50), st.sampled_from(["whole", "shells"]))
def test_contraction_equals_the_dense_product(residues, rows, schedule):
    assert contraction_error(Group(CPU), residues, rows, schedule) <= 1e-6


@given(st.integers(1, 50_000), st.integers(1, 64))
def test_shards_partition_the_residues_in_order(residues, ranks):
    owned = [Shards(Group(META, rank, ranks), residues).own for rank in range(ranks)]
    assert [part.start for part in owned] == [0, *(part.stop for part in owned[:-1])]
    assert owned[-1].stop == residues
    assert max(part.stop - part.start for part in owned) == -(-residues // ranks)


@given(st.integers(1, 5000), st.integers(1, 900), st.integers(0, 10**6), st.sampled_from([1, 16]))
def test_chunks_fit_their_budget_and_cover_each_row_once(length, preferred, budget, multiple):
    rows = Cost(lambda rows: 500 + 300 * rows, length, preferred, multiple).rows(budget)
    assert rows % multiple == 0
    assert rows == multiple or 500 + 300 * rows <= budget
    assert [row for chunk in slices(0, length, rows) for row in range(length)[chunk]] == list(range(length))


@given(st.integers(1, 20_000), st.integers(1, 1024), st.integers(1, 9))
def test_the_pool_holds_every_pending_result(residues, height, ranks):
    costs = Costs(Shape(residues, 1, 1, 0, 0, 0, True), SCHEDULES["shells"], ranks, 2, True, True)
    steps = len(slices(0, costs.span, height))
    slots = costs.pending_capacity(128) // (128 * ranks * height**2) + costs.pending_overflow(height)
    assert slots >= max(done * (steps - done) for done in range(steps + 1))


def test_collectives_refuse_strided_uneven_and_misplaced_buffers():
    group = Group(META, 0, 2)
    for buffer in (
        torch.empty(3, 4, device=META),
        torch.empty(4, 6, device=META).T,
        torch.empty(4, 6, device=META)[:, :3],
    ):
        with pytest.raises(ValueError, match="cannot split"):
            group.gather_(buffer)
    with pytest.raises(ValueError, match="communicates on meta"):
        group.gather_(torch.empty(4))


@pytest.mark.parametrize(
    ("membership", "root", "files"),
    [
        ("0::/slurm/job/step", "", {"memory.max": "1000", "memory.current": "700", "memory.stat": "inactive_file 200"}),
        (
            "3:cpu:/\n2:memory:/slurm/job/step",
            "memory",
            {"memory.limit_in_bytes": "1000", "memory.usage_in_bytes": "700", "memory.stat": "total_active_file 200"},
        ),
    ],
)
def test_host_memory_follows_the_tightest_enclosing_cgroup(membership, root, files, tmp_path):
    job = tmp_path / root / "slurm" / "job"
    (job / "step").mkdir(parents=True)
    (job / "step" / "memory.max").write_text("max\n")
    for name, text in files.items():
        (job / name).write_text(text + "\n")
    (tmp_path / "cgroup").write_text(membership + "\n")
    assert host_free_bytes(tmp_path / "cgroup", tmp_path) == 500


def test_host_memory_follows_slurms_grant(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_CPU", str(resident_bytes() // 2**21 + 50))
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "2")
    assert host_free_bytes() == pytest.approx(100 * 2**20, rel=0.2)
