"""Run Boltz's own triangle layers through foldchunk.ops and through their PyTorch code. Boltz is no dependency."""

import sys

import pytest
import torch

from foldchunk import ops
from foldchunk.kernels.samples import relative_error, tolerance

multiplication = pytest.importorskip("boltz.model.layers.triangular_mult")
attention = pytest.importorskip("boltz.model.layers.triangular_attention.attention")

LAYERS = {
    "outgoing": lambda: multiplication.TriangleMultiplicationOutgoing(128),
    "incoming": lambda: multiplication.TriangleMultiplicationIncoming(128),
    "starting node": lambda: attention.TriangleAttentionStartingNode(128, 32, 4),
    "ending node": lambda: attention.TriangleAttentionEndingNode(128, 32, 4),
}


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=["fp32", "autocast"])
@pytest.mark.parametrize("name", LAYERS)
@torch.no_grad()
def test_a_layer_gives_the_same_output(name, dtype, device, monkeypatch):
    monkeypatch.setitem(sys.modules, "cuequivariance_torch.primitives.triangle", ops)
    generator, layer = torch.Generator().manual_seed(0), LAYERS[name]()
    for parameter in layer.parameters():  # Boltz starts its gates and outputs at zero.
        parameter.add_(torch.randn(parameter.shape, generator=generator) * 128**-0.5)
    z = torch.randn(2, 13, 13, 128, generator=generator).to(device)
    present = (torch.arange(13) < torch.tensor([[13], [9]])).to(z)
    mask = present[:, :, None] * present[:, None]

    expected = layer.to(device)(z, mask)
    with torch.autocast(device, torch.bfloat16, enabled=dtype == torch.bfloat16):
        result = layer(z, mask, use_kernels=True)
    print(f"{(error := relative_error(result, expected.cpu().double())):.1e}")
    assert result.dtype == dtype and error <= tolerance(dtype)
