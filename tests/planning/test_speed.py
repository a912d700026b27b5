"""Test the time estimate: its constants, its counts, and the tables of what the kernels ask."""

from collections import Counter
from dataclasses import replace

import pytest

import foldchunk
from benchmarks.kernel_facts import CARDS, count_facts
from foldchunk.base.units import GIB, MIB
from foldchunk.bench.launches import distinct_launches
from foldchunk.bench.machine_code import demand_of
from foldchunk.bench.plans import plan_for
from foldchunk.bench.variants import compile_variants
from foldchunk.kernels.compiler import resident_programs
from foldchunk.planning.hardware import card_named, profile_of
from foldchunk.planning.kernel_facts import UNIT_FLOPS, Demand, KernelFact, shipped_facts
from foldchunk.planning.operations import FP32, PREFETCH, PRODUCT, TRANSFER
from foldchunk.planning.rates import occupancy_of, rates_of
from foldchunk.planning.speed import device_seconds, estimate
from foldchunk.runtime.precision import PRECISIONS
from foldchunk.settings.fold import Settings

A100 = card_named("a100-80gb")
ATTENTION = "triangle_attention/128/attention"


def layers(residues, card=A100, **settings):
    return Counter(estimate(plan_for(residues, Settings(**settings), card)).layers)


def triton_operations(plan):
    return [each for each in plan.one_pass.operations if each.kernel not in (FP32, PRODUCT, PREFETCH, TRANSFER)]


def test_the_constants_give_the_published_time_of_a_triton_attention():
    """The demand is that of the peer's loop for 2,048 logits, as counted in a kernel of the same tile."""
    peer = Demand(instructions=720, tensor_flops=267_901, shared_bytes=29_875, exponentials=70)
    for residues, published in (4096, 0.341), (2048, 0.0394), (1024, 0.00546):
        seconds = rates_of(A100, 2).kernel_seconds(peer, 1, 4 * residues**2 * 256, 4 * residues**3 / 2048)
        assert seconds == pytest.approx(published, rel=0.12 if residues < 4096 else 0.03)


@pytest.mark.parametrize(
    ("registers", "shared_kib", "warps", "capability", "programs", "occupancy"),
    [
        (255, 32, 4, 80, 2, 1),
        (128, 32, 4, 80, 4, 1),
        (168, 8, 4, 80, 3, 1),
        (169, 8, 4, 80, 2, 1),
        (129, 8, 8, 80, 1, 0.5),
        (64, 81, 4, 80, 2, 1),
        (64, 82, 4, 80, 1, 0.5),
        (64, 82, 4, 90, 2, 1),
        (64, 50, 2, 86, 1, 0.25),
        (64, 200, 4, 80, 0, 0.5),
    ],
)
def test_registers_and_shared_memory_limit_occupancy(registers, shared_kib, warps, capability, programs, occupancy):
    assert resident_programs(registers, 1024 * shared_kib, warps, capability) == programs
    assert occupancy_of(programs, warps) == occupancy


def test_a_kernel_with_less_occupancy_hides_less_until_its_parts_take_turns():
    rates, demand = rates_of(A100, 2), Demand(400, UNIT_FLOPS, 0, 0)  # 100 and 128 cycles
    cycles = [rates.kernel_seconds(demand, occupancy, 0) * rates.cycles for occupancy in (1, 0.5, 0.25)]
    assert cycles == pytest.approx([161.5, 195, 228], rel=1e-3)


def test_a_pass_of_5128_residues_is_estimated_under_110_seconds():
    assert layers(5128).total() <= 110


@pytest.mark.parametrize(
    ("layer", "kernel", "size", "rows", "counts", "occupancy", "measured_ms"),
    [
        ("triangle_attention", "attention", 128, 128, (510, 300355, 15179, 65), 1, 3.9),
        ("triangle_attention", "attention", 128, 128, (618, 267901, 15818, 70), 1, 4.5),  # in fp16
        ("outer_product_mean", None, 512, 256, (118, 274822, 14593, 0), 1, 2.7),
        ("outer_product_mean", None, 48, 256, (118, 274822, 14593, 0), 1, 1.9),
        ("pair_transition", "feed_forward", 128, 256, (238, 265007, 15948, 1), 1, 0.71),
        ("triangle_multiplication", "project", 128, 256, (578, 265007, 24294, 35), 1, 0.31),
        ("msa_transition", "feed_forward", 256, 256, (228, 397527, 16839, 0), 0.5, 3.7),
    ],
)
def test_the_model_meets_the_clock_of_an_h100_to_which_nothing_was_fitted(
    layer, kernel, size, rows, counts, occupancy, measured_ms
):
    """The counts are those of the kernels that were timed, at commit 2b67f78, so no later kernel changes them.

    The times are from docs/dev/speed.md, for rows of 4,104 positions. `size` is the channels, or the MSA's depth.
    """
    card, length = card_named("h100-80gb"), 4104
    depth = length if kernel else size  # An MSA as deep as it is long has rows like those of z.
    work = plan_for(length, Settings(max_msa=(depth, 0)), card).one_pass
    wanted = {f"{layer}/{size}/{kernel}"} if kernel else {f"{layer}/256/product", f"{layer}/256/outer_product"}
    rates, facts = rates_of(card, 2), dict.fromkeys(wanted, KernelFact(Demand(*counts), occupancy))
    seconds = sum(device_seconds(each, rates, facts) for each in work.operations if each.key in wanted)
    print(f"{1000 * seconds * rows / length / measured_ms:.2f}")
    assert 1000 * seconds * rows / length == pytest.approx(measured_ms, rel=0.2)


def test_scoring_each_pass_adds_under_two_percent():
    seconds = layers(5128)
    assert 0 < seconds["scoring"] <= 0.02 * seconds.total()


def test_each_part_of_a_kernels_demand_shows_in_its_layer_alone(monkeypatch):
    usual, facts = layers(3000), shipped_facts(80, "bf16")
    demand, occupancy = facts[ATTENTION]
    for part, value in demand._asdict().items():
        halved = {**facts, ATTENTION: KernelFact(demand._replace(**{part: value / 2}), occupancy)}
        monkeypatch.setattr("foldchunk.planning.speed.shipped_facts", lambda *_, halved=halved: halved)
        gain = usual - layers(3000)
        assert list(gain) == ["triangle_attention"] and gain.total() > 0.02 * usual.total()


def test_links_and_the_host_limit_what_more_cards_gain():
    def speed_up(residues, gpus, card=A100):
        return layers(residues, card).total() / layers(residues, card, gpus=gpus).total()

    assert "links" not in layers(5128) and 6 < speed_up(5128, 8) < 8
    assert speed_up(5128, 8, replace(A100, link_gbs=25)) < 0.7 * speed_up(5128, 8)
    assert layers(5128, gpus=16)["links"] > 5 * layers(5128, gpus=8)["links"]  # They leave the node.
    assert speed_up(300, 8) < 2


def test_slower_ways_take_longer():
    usual = layers(4000).total()
    for settings in {"schedule": "shells"}, {"schedule": "whole-parked"}, {"kernels": "torch"}, {"precision": "fp32"}:
        assert layers(4000, **settings).total() > 1.01 * usual, settings
    assert layers(4000, memory_limit=8 * GIB).total() > layers(4000, schedule="shells").total()


def test_opcodes_are_counted_by_their_width():
    assert demand_of({"HMMA.16816.F32.BF16": 2, "LDSM.16.MT88.4": 1, "STS.64": 1, "MUFU.EX2": 3, "FADD": 1}) == Demand(
        instructions=8, tensor_flops=2 * 4096, shared_bytes=512 + 256, exponentials=3
    )
    assert demand_of({"HMMA.1688.F32.TF32": 1}).tensor_flops == 4096  # half the work, at half the rate
    assert demand_of({"HGMMA.64x32x16.F32.BF16": 1}) == Demand(1, 2 * 16 * 32 * 16, 32 * 16 * 2 / 4, 0)


def planned_and_traced_bytes(plan):
    planned, traced = Counter(), Counter()
    for each in triton_operations(plan):
        planned[each.key] += each.times * each.bytes
    for launches in distinct_launches(plan).values():
        for use in launches.uses:
            traced[f"{use.layer}/{use.channels}/{launches.first.kernel.__name__}"] += use.times * use.bytes
    return planned, traced


def test_the_operations_move_what_the_networks_launches_move():
    planned, traced = planned_and_traced_bytes(plan_for(512, Settings(), A100))
    assert {key: traced[key] for key in planned} == pytest.approx(dict(planned), rel=0.1)
    assert sum(traced[key] for key in planned) > 0.98 * traced.total()


@pytest.mark.exhaustive
def test_shells_project_as_often_as_planned():
    plan = plan_for(1024, Settings(gpus=2, schedule="shells", memory_limit=(2900 + 448) * MIB), A100)
    (planned, traced), key = planned_and_traced_bytes(plan), "triangle_multiplication/128/project"
    assert (
        traced[key] == pytest.approx(planned[key], rel=0.1) and planned[key] > 3 * 52 * 8 * plan.costs.pair_bytes() / 2
    )


@pytest.mark.parametrize("capability", CARDS)
@pytest.mark.parametrize("precision", PRECISIONS)
def test_every_operation_has_its_facts_and_the_flops_of_its_machine_code(capability, precision):
    demands = shipped_facts(capability, precision)
    assert demands.keys() == {each.key for each in triton_operations(plan_for(5128, Settings(), A100))}
    products = 6 if precision == "fp32" else 1  # Three of TF32, each at half the rate.
    issued = sorted(demand.tensor_flops / UNIT_FLOPS / products for demand, _ in demands.values())
    assert issued[0] >= 0.99 and issued[len(issued) // 2] < (1.1 if products == 1 else 2.1)


@pytest.mark.exhaustive
@pytest.mark.parametrize("capability", CARDS)
def test_the_tables_are_those_of_todays_kernels(capability):
    """If this fails, run `python -m benchmarks.kernel_facts`. Releases of Triton differ a little."""
    rates, shipped = rates_of(card_named(CARDS[capability]), 2), shipped_facts(capability, "bf16")
    counted = {key: rates.kernel_seconds(*fact, 0) for key, fact in count_facts(capability, "bf16").items()}
    assert counted == pytest.approx({key: rates.kernel_seconds(*each, 0) for key, each in shipped.items()}, rel=0.1)


@pytest.mark.exhaustive
def test_the_variants_of_attention_take_what_the_plan_gives_those_layers():
    attending = {"triangle_attention", "row_attention", "column_attention"}
    variants = compile_variants(5128, A100, Settings())
    seconds = sum(variant.estimated_seconds for variant in variants if attending & set(variant.layers))
    assert seconds == pytest.approx(sum(layers(5128)[layer] for layer in attending), rel=0.03)
    longest = max(variants, key=lambda variant: variant.estimated_seconds)
    assert longest.kernel == "attention" and "triangle_attention" in longest.layers and longest.loop_instructions > 100


@pytest.mark.parametrize(
    ("name", "gib", "profile"),
    [
        ("NVIDIA A100-SXM4-80GB", 79.2, "a100-80gb"),
        ("NVIDIA A100-PCIE-40GB", 39.4, "a100-40gb-pcie"),
        ("NVIDIA A100 80GB PCIe", 79.2, "a100-80gb-pcie"),
        ("NVIDIA H100 PCIe", 79.2, "h100-80gb-pcie"),
        ("NVIDIA H100 80GB HBM3", 79.2, "h100-80gb"),
        ("NVIDIA GeForce RTX 4090", 23.6, "rtx4090-24gb"),
        ("NVIDIA B200", 178.4, "b200-180gb"),
        ("NVIDIA A100-SXM4-80GB MIG 3g.40gb", 39.3, None),
        ("NVIDIA A30", 23.5, None),
    ],
)
def test_a_live_card_finds_its_profile(name, gib, profile):
    assert profile_of(name, gib * GIB) == (profile and card_named(profile))


def test_a_pcie_card_with_no_profile_of_its_own_loses_its_nvlink():
    assert profile_of("Tesla V100-PCIE-32GB", 31.7 * GIB) == replace(card_named("v100-32gb"), link_gbs=25)
    assert card_named("h100") == card_named("h100-80gb")


def test_on_several_cards_spare_memory_makes_longer_steps():
    ample, tight = (plan_for(5128, Settings(gpus=8, memory_limit=limit), A100) for limit in (None, 8 * GIB))
    steps = [-(-plan.costs.span // plan.costs.contraction(128).rows(plan.workspace_bytes)) for plan in (ample, tight)]
    assert steps[0] == 7 < steps[1] and ample.min_bytes == tight.min_bytes


@pytest.mark.parametrize(("card", "least", "most"), [("a100-80gb", 14_000, 15_000), ("a100-40gb", 9_500, 10_200)])
def test_the_longest_job_at_near_full_speed_is_short_of_the_cliff(card, least, most):
    (plan,) = foldchunk.plan(1000, gpu=card)
    print(card, plan.max_fast_residues, plan.max_residues)
    assert least < plan.max_fast_residues < most < plan.max_residues
    per_cube = [
        foldchunk.plan(residues, gpu=card)[0].estimated_seconds_per_pass / residues**3
        for residues in (8000, plan.max_fast_residues, plan.max_residues)
    ]
    assert per_cube[1] < 1.3 * per_cube[0] < per_cube[2] / 4


def test_a_batchs_other_models_are_counted_on_the_card_where_there_is_room():
    def waiting(residues, jobs):
        plan, *_ = foldchunk.plan({f"job{n}": ["A" * residues, "C"] for n in range(jobs)}, gpu="a100-40gb")
        assert plan.peak_bytes <= plan.capacity_bytes
        return round(((plan.peak_bytes - plan.context_bytes) / 1.03 - plan.tensor_bytes) / plan.weight_bytes)

    assert [waiting(600, 2), waiting(600, 1), waiting(10_600, 2)] == [4, 0, 0]
