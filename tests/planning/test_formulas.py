"""Hold each memory formula to a trace of its own layer, and prove that halving any one would be noticed."""

import inspect
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property

import pytest

from foldchunk.planning.trace import MemoryTrace, meta_network, meta_weights, tensors_in
from foldchunk.runtime.chunks import Cost
from foldchunk.runtime.context import Context
from foldchunk.runtime.costs import Costs
from foldchunk.runtime.sizes import SCRATCH_ALIGNMENT
from foldchunk.runtime.workspace import Workspace
from foldchunk.weights.layout import Layout
from tests.planning.test_traces import plan_for


def function_of(member):
    return (
        member.fget if isinstance(member, property) else member.func if isinstance(member, cached_property) else member
    )


# Every method and property that gives bytes or a Cost, so that a new one is held too.
RESULTS = {
    name: getattr(function_of(member), "__annotations__", {}).get("return")
    for name, member in inspect.getmembers(Costs)
    if not name.startswith("__")
}
FORMULAS = [name for name, result in RESULTS.items() if result in (int, Cost)]
LOOPS = [name for name, result in RESULTS.items() if result is Cost and not name.startswith("_")]
PLANNED_STAGES = {
    "the pair embedding": "embedding",
    "the template stack": "templates",
    "the extra MSA embedding": "extra MSA",
    "extra MSA block 1 of 1": "extra MSA",
    "the MSA embedding": "Evoformer",
    "Evoformer block 1 of 1": "Evoformer",
    "the structure module": "structure module",
}
# Residues, rows of a chunk, and the plan. Between them they take each branch of the formulas for a GPU.
SETUPS = [
    (401, 1, {"schedule": "whole", "kernels": "triton"}),
    (131, 16, {"schedule": "shells-parked", "kernels": "torch", "gpus": 3, "use_dropout": True}),
    (97, 32, {"schedule": "whole", "kernels": "torch", "model_type": "alphafold2_ptm", "precision": "fp32"}),
    (575, 144, {"schedule": "shells", "kernels": "triton", "model_type": "alphafold2_ptm", "gpus": 2}),
]


@dataclass(frozen=True)
class Loop:
    """A loop is one call of a formula. `rows` are those of a chunk, then those of its inner loop, if that ran."""

    stage: str
    name: str
    arguments: tuple
    rows: tuple[int, ...]

    def planned(self, costs):
        cost = getattr(costs, self.name)(*self.arguments)
        return sum(part.size(rows) for part, rows in zip((cost, cost.inner), self.rows, strict=False))


@dataclass
class Traced:
    costs: Costs
    pair: int
    state: int
    loops: dict = field(default_factory=dict)  # the most that each Loop held beside the lasting tensors
    scratch: dict = field(default_factory=dict)  # the most that each of the network's segments carved

    def comparisons(self):
        """Yield the name, the planned bytes and the traced bytes of each thing that has a formula."""
        costs = replace(self.costs)  # without what it has cached
        yield "pair", costs.pair_bytes(), self.pair
        yield "state", costs.state_bytes, self.state
        yield "scratch", costs.scratch_bytes, max(self.scratch.values())
        for stage, carved in self.scratch.items():
            planned = costs.stages()[PLANNED_STAGES[stage]][0]
            yield (
                stage,
                costs.cluster_scratch if stage == "the MSA embedding" else planned,
                carved - 4 * SCRATCH_ALIGNMENT,
            )
        for loop, held in self.loops.items():
            yield loop, loop.planned(costs), held


def trace_layers(residues, chunk_rows, settings):
    """Trace each layer at a fixed chunk size, so that no loop's formula has a say in what is traced."""
    plan, trace, calls, reserved = plan_for(residues, templates=True, **settings), MemoryTrace(), {}, []
    # One block for each of two templates allocates all that more would.
    shape, layout = replace(plan.workload.shape, template_runs=2), Layout.official(plan.workload.layout.name, blocks=1)
    plan = replace(plan, workload=replace(plan.workload, shape=shape, layout=layout))
    sweep, reserve, carve = Workspace.sweep, Workspace.reserve, Context.carve

    def noting(name, formula):
        def call(self, *arguments):
            cost = formula(self, *arguments)
            calls[id(cost)] = calls[id(cost.inner)] = cost, name, arguments
            return cost

        return call

    @contextmanager
    def measuring(cost, *rows):
        trace.peak = trace.live
        yield
        loop = Loop(PLANNED_STAGES[segment.name], *calls[id(cost)][1:], rows)
        traced.loops[loop] = max(traced.loops.get(loop, 0), trace.peak - lasting)

    def traced_sweep(self, cost, rows, step):
        outer = [] if cost is calls[id(cost)][0] else reserved or [0]
        with measuring(cost, *outer, min(self.rows(cost), len(rows))):
            sweep(self, cost, rows, step)

    @contextmanager
    def traced_reserve(self, cost, allocate):
        with reserve(self, cost, allocate) as (rows, buffers):
            with measuring(cost, rows):
                reserved.append(rows)
            yield rows, buffers
            reserved.pop()

    def traced_carve(self, *shape, **options):
        tensor, rest = carve(self, *shape, **options)
        end = self.scratch.storage_offset() + tensor.nbytes
        traced.scratch[segment.name] = max(traced.scratch.get(segment.name, 0), end)
        return tensor, rest

    for tensor in tensors_in(meta_weights(plan.layout, plan.precision.dtype)):
        trace.track(tensor)
    weights = trace.live
    with pytest.MonkeyPatch.context() as patch, trace:
        network, sample = meta_network(plan)
        network.ctx.workspace.fixed_rows = chunk_rows
        lasting, pair = trace.live + dropout_mask_bytes(network), network.pair.nbytes
        traced = Traced(plan.costs, pair, lasting - weights - pair - network.ctx.scratch.nbytes)
        for name in LOOPS:
            patch.setattr(Costs, name, noting(name, getattr(Costs, name)))
        patch.setattr(Workspace, "sweep", traced_sweep)
        patch.setattr(Workspace, "reserve", traced_reserve)
        patch.setattr(Context, "carve", traced_carve)
        for segment in network.segments():
            network.run(segment, sample)
    return traced


def dropout_mask_bytes(network):
    """Return the size of the one mask that is alive at a time. With several ranks it is a row of the pair tensor."""
    return network.pair[0].nbytes if network.config.use_dropout else 0


@pytest.fixture(scope="module")
def traces():
    return [trace_layers(*setup) for setup in SETUPS]


def underestimates(traces):
    return [what for traced in traces for what, planned, held in traced.comparisons() if planned < held]


def test_each_formula_bounds_its_own_layer(traces):
    assert underestimates(traces) == []
    assert {loop.name for traced in traces for loop in traced.loops} == set(LOOPS)


def test_each_loop_is_among_those_that_the_planner_counts_for_its_stage(traces):
    for traced in traces:
        for loop in traced.loops:
            least = getattr(traced.costs, loop.name)(*loop.arguments).peak(0)
            assert least <= max(cost.peak(0) for cost in traced.costs.stages()[loop.stage][1]), loop


def halved(result, part="size"):
    if isinstance(result, int):
        return result // 2
    if part == "inner":
        return replace(result, inner=result.inner and halved(result.inner))
    return replace(result, size=lambda rows: result.size(rows) // 2)


@pytest.mark.parametrize(
    ("name", "part"), [*((name, "size") for name in FORMULAS), ("contraction", "inner"), ("row_attention", "inner")]
)
def test_halving_any_formula_is_noticed(traces, name, part, monkeypatch):
    member = inspect.getattr_static(Costs, name)

    def mutant(*arguments, **options):
        return halved(function_of(member)(*arguments, **options), part)

    monkeypatch.setattr(Costs, name, mutant if inspect.isfunction(member) else property(mutant))
    assert underestimates(traces)
