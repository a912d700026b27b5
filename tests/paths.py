"""Where test data lives."""

from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "tests" / "reference"
PROGRAMS = ROOT / "tests" / "programs"  # which tests run in a process of their own


def external(relative):
    """A public test file that is not distributed with the project. Skips the test when it is absent."""
    path = ROOT.parent / "shared" / relative
    if not path.exists():
        pytest.skip(f"optional public test data is absent: {relative}")
    return path
