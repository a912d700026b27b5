import pytest
import torch

from foldchunk.device.kernel_cache import use_own_kernel_cache
from tests.gpu.cards import CUDA


@pytest.fixture(autouse=True)
def one_store_of_kernels(machine):
    """What these tests compile on a real card then serves the folds that they start."""
    if not machine and torch.cuda.is_available():
        use_own_kernel_cache()


@pytest.fixture(params=[True, False], ids=["triton", "torch"])
def fused(request, machine):
    if torch.cuda.get_device_capability(CUDA) < (8, 0):
        pytest.skip("needs compute capability 8.0")
    return request.param
