"""The whole command on the CPU: `foldchunk fold` beside `colabfold_batch`, for one model and one pass.

pip install "colabfold[alphafold]" jax
python -m benchmarks.cpu_against_colabfold COMPLEX.a3m

Both read the same seeded weights and take their alignment from the file, so neither uses the network. Times run from
the start of the process to its end: imports, reading, JAX's compilation and the plots are all in them. They are
medians of alternating runs, with ColabFold held to fp32 unless you give --colabfold-bf16.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.cpu_timing import compare
from foldchunk.weights.layout import Layout

ONE_PASS = "--model-type alphafold2_multimer_v3 --num-models 1 --num-recycle 0"
# The command has no flags for fp32 or for fewer blocks, so this is its entry point with those two settings.
COLABFOLD = """
import functools, colabfold.batch as batch, colabfold.alphafold.models as models
batch.run = functools.partial(batch.run, use_bfloat16={bf16})
configure = models.config.model_config
def with_blocks(name):
    config = configure(name)
    if {blocks}:
        trunk = config.model.embeddings_and_evoformer
        trunk.evoformer_num_block = trunk.extra_msa_stack_num_block = {blocks}
        trunk.template.template_pair_stack.num_block = {blocks}
    return config
models.config.model_config = with_blocks
batch.main()
"""


def write_weights(data: Path, blocks: int | None, distinct: bool = False) -> None:
    """ColabFold opens all five models, however many it runs. With the marker there, it downloads nothing.

    `distinct` files differ in the order of their arrays, so that each is hashed and loaded as a real one is.
    """
    layout, params = Layout.official("multimer_v3", blocks), data / "params"
    params.mkdir()
    first, *others = (params / f"params_model_{number}_multimer_v3.npz" for number in range(1, 6))
    arrays = [(key, layout.untrained(key)) for key in layout.shapes]
    np.savez(first, **dict(arrays))
    for shift, path in enumerate(others, 1):
        if distinct:
            np.savez(path, **dict(arrays[shift:] + arrays[:shift]))
        else:
            path.hardlink_to(first)
    (params / "download_complexes_multimer_v3_finished.txt").touch()


def fold(program: list[str], a3m: Path, data: Path, flags: list[str]) -> None:
    with tempfile.TemporaryDirectory() as out:
        environment = {**os.environ, "JAX_PLATFORMS": "cpu", "JAX_COMPILATION_CACHE_DIR": f"{out}/compiled"}
        command = [*program, str(a3m), f"{out}/results", "--data", str(data), *flags]
        finished = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
        # ColabFold ends with status 0 after a failed prediction.
        if finished.returncode or not any(Path(out).glob("results/*_unrelaxed_rank_001_*.pdb")):
            sys.exit(f"A run wrote no structure:\n{finished.stdout}{finished.stderr}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("a3m", type=Path, help="a complex in ColabFold's format")
    parser.add_argument("--runs", type=int, default=3, help="of each program")
    parser.add_argument("--max-msa", default="128:256")
    parser.add_argument("--blocks", type=int, help="in each stack, for a quick trial; by default the whole model")
    parser.add_argument("--colabfold-python", default=sys.executable, help="if ColabFold has its own environment")
    parser.add_argument("--colabfold-bf16", action="store_true", help="leave ColabFold at its default, not at fp32")
    options = parser.parse_args()
    if options.a3m.suffix != ".a3m":
        parser.error("give an .a3m file: for any other input, ColabFold would send the sequences to its server")

    flags = [*ONE_PASS.split(), "--max-msa", options.max_msa]
    theirs = [options.colabfold_python, "-c", COLABFOLD.format(bf16=options.colabfold_bf16, blocks=options.blocks)]
    ours = [sys.executable, "-m", "foldchunk", "fold", "--device", "cpu", "--precision", "fp32"]
    with tempfile.TemporaryDirectory() as data:
        write_weights(Path(data), options.blocks)
        run_theirs, run_ours = (partial(fold, program, options.a3m, Path(data), flags) for program in (theirs, ours))
        compare(
            f"colabfold_batch in {'bf16' if options.colabfold_bf16 else 'fp32'}", run_theirs, run_ours, options.runs
        )


if __name__ == "__main__":
    main()
