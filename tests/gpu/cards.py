"""The first card, and the marks for what a stand-in cannot judge."""

import pytest
import torch

CUDA = torch.device("cuda", 0)

finds_kernel_faults = pytest.mark.real_gpu("the stand-in runs no kernel, so it cannot show a fault in one")
finds_races = pytest.mark.real_gpu("the stand-in does one thing at a time, so it cannot show a race")
needs_speed = pytest.mark.real_gpu("the stand-in has a CPU's speed, which is too slow for this size")


def sampled(cases, *always):
    """Parameters that all run on a real card. On the stand-in, all but those in `always` wait for --exhaustive."""
    return [pytest.param(*case, marks=[] if case in always else [pytest.mark.slow_on_stand_in]) for case in cases]
