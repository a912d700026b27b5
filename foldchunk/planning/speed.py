"""Estimate the time of a pass for each layer, then correct it by passes that were timed on the same kind of card."""

import math
from collections import defaultdict
from dataclasses import dataclass
from datetime import date

from foldchunk.base.units import GIB, MIB, counted, format_duration
from foldchunk.planning.hardware import Hardware
from foldchunk.planning.kernel_facts import UNIT_FLOPS, KernelFacts, shipped_facts
from foldchunk.planning.operations import FP32, PREFETCH, PRODUCT, TRANSFER, Operation, Pass
from foldchunk.planning.rates import COLLECTIVE_SECONDS, HOST_COPY_RATE, LAUNCH_SECONDS, Rates, rates_of
from foldchunk.planning.schedule import MemoryPlan
from foldchunk.planning.timings import TimedPass, timed_passes

HOST, LINKS = "host", "links"
# A twin writes and reads again what a kernel keeps on the chip, in several launches.
_TWIN_BYTES, _TWIN_LAUNCHES = 3, 5
# A layer is launched once for each chunk of about this size, on a GPU and on a CPU.
_CHUNK_BYTES = {True: GIB, False: 20 * MIB}
# Launches that are no kernel's, in each block and outside the blocks. A test holds the total to a traced pass.
_SMALL_LAUNCHES_IN_A_BLOCK, _SMALL_LAUNCHES_OUTSIDE = 6, 600
# Seconds of the host for each cell of the sampled MSAs, measured on a 2 GHz Xeon. They count in full, though only a
# first pass waits for the draws. Then for each residue of the preview; assumed.
_SAMPLING_SECONDS, _PREVIEW_SECONDS = 3.5e-8, 4e-5
# A timed pass stands for another only if their lengths, and their estimated times, are within these factors.
_LIKE_LENGTH, _LIKE_TIME = 2, 10


@dataclass(frozen=True)
class PassTime:
    """This holds seconds by layer. The host and the links have an entry each, for the device's wait for them."""

    layers: dict[str, float]
    timed: TimedPass | None = None  # the measurement that it rests on

    @property
    def seconds(self) -> float:
        return sum(self.layers.values())

    @property
    def host_share(self) -> float:
        return self.layers[HOST] / self.seconds

    @property
    def source(self) -> str:
        if (timed := self.timed) is None:
            return "estimated from each layer's operations and the GPU's published rates"
        return (
            f"scaled from {format_duration(timed.seconds)} for a pass of {counted(timed.shape.residues, 'residue')} "
            f"on {timed.ranks} of these, measured on {date.fromtimestamp(timed.recorded_at)}"
        )


def device_seconds(operation: Operation, rates: Rates, facts: KernelFacts) -> float:
    _, _, kernel, _, flops, size, _ = operation
    if kernel == PRODUCT:
        return max(flops / rates.product_flops, size / rates.memory_bytes)
    if kernel == FP32:
        return flops / rates.fp32_flops + size / rates.memory_bytes
    if fact := facts.get(operation.key):
        return rates.kernel_seconds(*fact, size, flops / UNIT_FLOPS)
    rate = rates.attention_flops if kernel == "attention" else rates.product_flops
    return flops / rate + _TWIN_BYTES * size / rates.memory_bytes


def _chunks(operation: Operation, work: Pass) -> float:
    """Return how often a pass launches the operation."""
    chunk_bytes = min(work.workspace_bytes, _CHUNK_BYTES[work.costs.gpu])
    return operation.times * max(operation.launches, math.ceil(operation.bytes / chunk_bytes))


def launches_in(work: Pass) -> float:
    large = sum(_chunks(operation, work) for operation in work.operations) * (1 if work.costs.fused else _TWIN_LAUNCHES)
    blocks = work.blocks["extra"] + work.blocks["evoformer"]
    return large + _SMALL_LAUNCHES_IN_A_BLOCK * blocks + _SMALL_LAUNCHES_OUTSIDE


def _estimate(work: Pass, hardware: Hardware) -> PassTime:
    costs, shape, card = work.costs, work.costs.shape, hardware.card
    facts = shipped_facts(card.capability, hardware.precision.name) if costs.fused and card.gpu else {}
    rates = rates_of(card, costs.itemsize, costs.ranks)
    layers: dict[str, float] = defaultdict(float)
    prefetched: dict[str, float] = defaultdict(float)
    transferring = 0.0
    for operation in work.operations:
        layer, _, kernel, times, _, size, _ = operation
        if kernel == TRANSFER:
            transferring += times * size / rates.link_bytes + _chunks(operation, work) * COLLECTIVE_SECONDS
        elif kernel == PREFETCH:
            prefetched[layer] += times * size / rates.link_bytes
            transferring += _chunks(operation, work) * COLLECTIVE_SECONDS
        elif times:
            layers[layer] += times * device_seconds(operation, rates, facts)
    computing = sum(layers.values())
    if costs.ranks > 1:
        layers[LINKS] = transferring + sum(max(0, seconds - layers[name]) for name, seconds in prefetched.items())

    launching = launches_in(work) * LAUNCH_SECONDS
    if card.gpu:  # The host runs ahead, and holds the device back only as it comes near to being the slower.
        launching = math.hypot(launching, computing) - computing
    per_residue = _SAMPLING_SECONDS * (shape.centres + shape.extra_rows) + _PREVIEW_SECONDS
    parking = costs.pair_bytes() * (2 + shape.template_runs) if costs.schedule.parked and shape.template_runs else 0
    layers[HOST] = launching + per_residue * shape.residues + parking / HOST_COPY_RATE
    return PassTime(dict(layers))


def estimate(plan: MemoryPlan) -> PassTime:
    return _estimate(plan.one_pass, plan.hardware)


def _factor_between(one: float, other: float) -> float:
    return max(one / other, other / one)


class Forecaster:
    """A forecaster serves one kind of card. It reads the timed passes once, and so serves a whole batch."""

    def __init__(self, hardware: Hardware) -> None:
        self._timed = [(timed, _estimate(timed.one_pass, hardware)) for timed in timed_passes(hardware)]

    def forecast(self, plan: MemoryPlan) -> PassTime:
        own = estimate(plan)
        seconds, ranks = own.seconds, plan.hardware.ranks
        alike = [
            (timed, expected)
            for timed, expected in self._timed
            if _factor_between(timed.shape.residues, plan.shape.residues) <= _LIKE_LENGTH
            and _factor_between(expected.seconds, seconds) <= _LIKE_TIME
        ]
        if not alike:
            return own

        def distance(known: tuple[TimedPass, PassTime]) -> float:
            return _factor_between(known[1].seconds, seconds) * _factor_between(known[0].ranks, ranks) ** 2

        timed, expected = min(alike, key=distance)
        # A pass that the host holds back says little about one that the card does.
        likeness = 1 - abs(expected.host_share - own.host_share)
        factor = (timed.seconds / expected.seconds) ** likeness
        return PassTime({layer: factor * seconds for layer, seconds in own.layers.items()}, timed)
