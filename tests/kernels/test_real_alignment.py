"""Fold a real heterodimer with the Triton kernels, in the interpreter. tests/gpu/ does the same on a card."""

import pytest

from tests.cases import rms
from tests.commands import QUICK, best, run, start
from tests.paths import external


@pytest.mark.exhaustive
def test_3g5o_in_bf16_is_as_near_to_fp32_as_the_torch_path_is(small_data, tmp_path, monkeypatch):
    source, flags = external("real/3g5o/3g5o.a3m"), ["--data", small_data, "--max-msa", "8:16", *QUICK]
    for precision in "fp32", "bf16":
        assert run("fold", source, tmp_path / precision, *flags, "--kernels", "torch", "--precision", precision) == 0
    monkeypatch.setenv("TRITON_INTERPRET", "1")
    process = start("fold", source, tmp_path / "triton", *flags, "--kernels", "triton", "--precision", "bf16")
    log = process.communicate(timeout=3600)[1]
    assert process.returncode == 0 and "triton kernels" in log, log

    exact, twin, fused = (best(tmp_path / name).positions() for name in ("fp32", "bf16", "triton"))
    print(
        f"From fp32: Triton {rms(fused, exact):.4f} Å, PyTorch {rms(twin, exact):.4f} Å; apart {rms(fused, twin):.4f} Å"
    )
    assert 0 < rms(fused, exact) <= 1.5 * rms(twin, exact)
