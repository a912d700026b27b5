"""The host's time for one pass with a full MSA, with the device's work on meta tensors. Needs no GPU.

python -m benchmarks.host_time

PyTorch works out the shapes of meta tensors in Python, at many times the cost of a launch on a GPU. So each part is
timed whole, and its operators are then timed alone, so that they can be left out. Views count as the host's work.
The count of operators leaves out views, and those that only allocate.
Neither figure holds the time that Triton and CUDA take for a launch, nor copies to the device.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.cpu_timing import cpu_description
from foldchunk import Settings
from foldchunk.kernels.launch import Launch, observing
from foldchunk.planning.hardware import Hardware, card_named
from foldchunk.planning.schedule import choose
from foldchunk.planning.trace import meta_network
from foldchunk.planning.workload import workload_of_length
from foldchunk.protein.features import Msa, MsaBlock
from foldchunk.protein.residues import GAP
from foldchunk.runtime.sampling import sample_msa
from foldchunk.settings.fold import config_for, models_for
from foldchunk.weights.layout import Layout

PAIRED_ROWS, UNPAIRED_ROWS = 1024, 2048  # all that is kept of a search, for each chain
DRAWS, REST = "random draws", "the rest of the pass"
CLUSTERING, BLOCKS = "clustering and embedding both MSAs", "the Evoformer's blocks"


class Operators(TorchDispatchMode):
    """Records the operators that would launch or allocate, to run them again with nothing between them."""

    def __init__(self) -> None:
        super().__init__()
        self.calls: list[Callable[[], object]] = []
        self.launches = 0  # the calls that do more than allocate

    def __torch_dispatch__(self, func: Any, types: Any, args: tuple = (), kwargs: dict | None = None) -> Any:
        call = partial(func, *args, **(kwargs or {}))
        if not func.is_view:
            self.calls.append(call)
            self.launches += "empty" not in func.__name__
        return call()

    def replay(self) -> None:
        for call in self.calls:
            call()


def full_msa(residues: int, chains: int) -> Msa:
    random, chain_of = np.random.default_rng(0), np.arange(residues) * chains // residues

    def block(rows: int, covered: np.ndarray) -> MsaBlock:
        shape = rows, covered.sum()
        tokens, deletions = random.integers(GAP + 1, size=shape, dtype=np.uint8), random.poisson(0.1, shape)
        return MsaBlock(tokens, deletions.astype(np.uint16), np.where(covered, covered.cumsum() - 1, -1))

    unpaired = (block(UNPAIRED_ROWS, chain_of == chain) for chain in range(chains))
    return Msa((block(PAIRED_ROWS, chain_of >= 0), *unpaired))


def part_of(segment: str) -> str:
    return CLUSTERING if segment.endswith("MSA embedding") else BLOCKS if segment.startswith("Evoformer") else REST


def timed(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def measure(work: Callable[[], object], runs: int) -> dict[str, float]:
    launches: list[Launch] = []
    with observing(launches.append), Operators() as operators:
        work()  # Also the warm-up.
    whole, outside = [], []
    for _ in range(runs):
        whole.append(timed(work))
        outside.append(whole[-1] - timed(operators.replay))
    return {
        "seconds": statistics.median(whole),
        "seconds_outside_operators": statistics.median(outside),
        "operators": operators.launches,
        "triton_launches": len(launches),
    }


def host_time(
    residues: int, chains: int, gpus: int, gpu: str, blocks: int | None, runs: int
) -> dict[str, dict[str, float]]:
    settings = Settings(gpus=gpus, untrained=True)
    workload = replace(workload_of_length(residues, settings), layout=Layout.official("multimer_v3", blocks))
    plan = choose(workload, Hardware.of(card_named(gpu), settings))
    network, _ = meta_network(plan, abridged=False)
    config = config_for(settings, models_for(settings, chains)[0])
    draw = partial(sample_msa, full_msa(residues, chains), config, 0, 0, network.ctx.shards.own)
    sample = draw()

    def run(part: str) -> None:
        for segment in network.segments():
            if part_of(segment.name) == part:
                network.run(segment, sample)

    parts = {DRAWS: draw, **{part: partial(run, part) for part in (CLUSTERING, BLOCKS, REST)}}
    return {name: measure(work, runs) for name, work in parts.items()}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--residues", type=int, default=1000)
    parser.add_argument("--chains", type=int, default=2, help="all different")
    parser.add_argument("--gpus", type=int, default=1, help="the time is that of the first rank")
    parser.add_argument("--gpu", default="a100-80gb")
    parser.add_argument("--blocks", type=int, help="in each stack; by default the whole model")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args(arguments)
    parts = host_time(options.residues, options.chains, options.gpus, options.gpu, options.blocks, options.runs)
    if options.json:
        print(json.dumps({"cpu": cpu_description(), "parts": parts}))
        return
    depth = PAIRED_ROWS + options.chains * UNPAIRED_ROWS
    print(f"{options.residues:,} residues, {depth:,} MSA rows. CPU seconds, medians of {options.runs} runs.")
    print(f"Measured on {cpu_description()}.\n")
    print("| Part | On meta tensors | Outside operators | Operators | Triton launches |\n|---|---|---|---|---|")
    whole = {key: sum(part[key] for part in parts.values()) for key in parts[DRAWS]}
    for name, part in {**parts, "all": whole}.items():
        print("| {} | {:.3f} | {:.3f} | {:,} | {:,} |".format(name, *part.values()))
    sampling = parts[DRAWS]["seconds"] + parts[CLUSTERING]["seconds"]
    print(f"\nSampling, the first two parts, takes {sampling:.3f} s. The rest is launched while the device works.")


if __name__ == "__main__":
    main()
