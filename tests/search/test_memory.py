"""Host memory stays bounded for the largest inputs."""

import json
import subprocess
import sys

import pytest

from tests.paths import ROOT


@pytest.mark.skipif(sys.platform != "linux", reason="peak memory is read from /proc")
def test_twenty_chains_at_full_depth_take_under_2_gib():
    command = [sys.executable, ROOT / "benchmarks" / "input_scaling.py", "complex"]
    result = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    assert result["residues"] == 6000
    assert result["rows"] == 1024 + 20 * 1024
    assert result["peak_mib"] < 2048
