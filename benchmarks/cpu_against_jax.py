"""One Evoformer block on the CPU in fp32: foldchunk beside AlphaFold's JAX code, on the same weights and inputs.

pip install alphafold-colabfold colabfold-kernels jax
python -m benchmarks.cpu_against_jax

JAX's compilation and one warm-up of each are left out. The times are medians of alternating runs.
"""

import argparse
from collections.abc import Callable

import haiku as hk
import jax
import numpy as np
import torch
from alphafold.model import config, modules, prng

from benchmarks.cpu_timing import compare
from foldchunk.model.evoformer import evoformer_block_
from foldchunk.model.msa import MsaState
from foldchunk.runtime.context import make_context
from foldchunk.runtime.execution import Execution
from foldchunk.runtime.group import Group
from foldchunk.runtime.sizes import MSA, PAIR, Shape
from foldchunk.weights.convert import convert
from foldchunk.weights.layout import ROOT, Layout

LAYOUT = Layout.official("multimer_v3", blocks=1)
Block = Callable[[], np.ndarray]


def jax_block(msa: np.ndarray, pair: np.ndarray) -> Block:
    model = config.model_config("model_1_multimer_v3").model
    model.global_config.bfloat16 = False
    parameters: dict[str, dict[str, np.ndarray]] = {}
    for key in LAYOUT.shapes:
        scope, name = key.removeprefix(f"{ROOT}evoformer/").split("//")
        if scope.startswith("evoformer_iteration"):
            parameters.setdefault(scope, {})[name] = LAYOUT.untrained(key)[0]

    def forward(activations: dict, masks: dict) -> dict:
        block = modules.EvoformerIteration(model.embeddings_and_evoformer.evoformer, model.global_config, False)
        return block(activations, masks, is_training=False, safe_key=prng.SafeKey(hk.next_rng_key()))

    activations = {"msa": msa, "pair": pair}
    masks = {name: np.ones(value.shape[:2], np.float32) for name, value in activations.items()}
    arguments = jax.device_put((parameters, jax.random.PRNGKey(0), activations, masks))
    compiled = jax.jit(hk.transform(forward).apply).lower(*arguments).compile()
    return lambda: np.asarray(jax.block_until_ready(compiled(*arguments))["pair"])


def our_block(msa: np.ndarray, pair: np.ndarray) -> Block:
    cpu, (depth, residues, _) = torch.device("cpu"), msa.shape
    weights = convert(lambda key: torch.from_numpy(LAYOUT.untrained(key)), LAYOUT, cpu, torch.float32).blocks[0]
    execution = Execution("whole", 2**32, "fp32", fused=False, gpu=False)
    m, ctx = make_context(Shape(residues, 1, depth, 0, 0, 0, True), execution, Group(cpu)).carve(*msa.shape)
    z, state = torch.empty(pair.shape), MsaState(m, torch.zeros(0, residues, dtype=torch.bool))

    def run() -> np.ndarray:
        m.copy_(torch.from_numpy(msa))
        z.copy_(torch.from_numpy(pair))
        evoformer_block_(ctx, state, z, weights, multimer=True, extra=False)
        return z.numpy()

    return run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--residues", type=int, default=384)
    parser.add_argument("--sequences", type=int, default=512)
    parser.add_argument("--runs", "--repeats", type=int, default=3, help="of each program")
    options = parser.parse_args()
    random = np.random.default_rng(0)
    msa = random.standard_normal((options.sequences, options.residues, MSA), np.float32)
    pair = random.standard_normal((options.residues, options.residues, PAIR), np.float32)

    blocks = {"JAX": jax_block(msa, pair), "foldchunk": our_block(msa, pair)}
    theirs, ours = (block() for block in blocks.values())  # Also the warm-up.
    print(f"relative difference of the pair tensors: {np.linalg.norm(ours - theirs) / np.linalg.norm(theirs):.1e}")
    compare(f"JAX {jax.__version__}", blocks["JAX"], blocks["foldchunk"], options.runs)


if __name__ == "__main__":
    main()
