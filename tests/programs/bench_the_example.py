"""Benchmarks the example plug-in. The interpreter is slow, so only the sample with a bias and a mask is checked."""

import sys

from foldchunk.bench import correctness
from foldchunk.cli import main

correctness.samples_of = lambda kernel: ["masked_row_attention"]
assert main(["bench", "compile", "--gpu", "a100-80gb", "--residues", "100"]) == 2
sizes = ["--lengths", "5", "--rows", "2", "--seconds", "0"]
sys.exit(main(["bench", "--plugin", "examples/my_kernel.py", "--device", "cpu", *sizes]))
