"""The first card, and the marks for what a stand-in cannot judge."""

import pytest
import torch

CUDA = torch.device("cuda", 0)

finds_kernel_faults = pytest.mark.real_gpu("the stand-in runs no kernel, so it cannot show a fault in one")
finds_races = pytest.mark.real_gpu("the stand-in does one thing at a time, so it cannot show a race")
needs_speed = pytest.mark.real_gpu("the stand-in has a CPU's speed, which is too slow for this size")
