import json

import pytest

from foldchunk.cli import main


@pytest.fixture(autouse=True)
def _own_configuration(tmp_path, monkeypatch):
    """Keep every test from reading or writing the user's tuned tiles."""
    from foldchunk.kernels.tiles import table_for

    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    table_for.cache_clear()
    yield
    table_for.cache_clear()


@pytest.fixture
def bench(capfd):
    """Run `foldchunk bench`, and give its status, its stdout (parsed under --json) and its stderr."""

    def run(line, *paths):
        status = main(["bench", *line.split(), *map(str, paths)])
        out, err = capfd.readouterr()
        return status, json.loads(out) if out and "--json" in line else out, err

    return run
