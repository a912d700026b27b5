import logging
import os
import shutil
import sys
from contextlib import ExitStack
from unittest import mock

import pytest
from hypothesis import settings

from tests.stand_in import STARTUP, VARIABLE, Cards, installed

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
pytest.register_assert_rewrite("tests.cases", "tests.commands")

if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ["OMP_NUM_THREADS"] = "1"
os.environ.pop(VARIABLE, None)  # Under `python -m tests.stand_in` too, each test chooses its own cards.


_SITE_VARIABLES = "FOLDCHUNK_OFFLINE", "FOLDCHUNK_DATABASE", "FOLDCHUNK_HOST_URL"
_COUNTS = {"left out": 0}


def pytest_addoption(parser):
    parser.addoption("--exhaustive", action="store_true", help="also run the slow, complete forms of sampled tests")


def choose_cards(item, real):
    """For a test marked `gpu`, on a machine with so many real cards."""
    fields = item.get_closest_marker("gpu").kwargs
    if real:
        item.add_marker(pytest.mark.skipif(real < fields.get("count", 1), reason="needs more GPUs"))
    elif limit := item.get_closest_marker("real_gpu"):
        item.add_marker(pytest.mark.skip(reason=f"needs a real GPU: {limit.args[0]}"))
    else:
        item.add_marker(pytest.mark.stand_in(**fields))
        if item.get_closest_marker("slow_on_stand_in"):
            item.add_marker(pytest.mark.exhaustive)


def pytest_collection_modifyitems(config, items):
    from foldchunk.runtime.processors import visible_gpus

    real = visible_gpus()
    for item in items:
        if item.get_closest_marker("gpu"):
            choose_cards(item, real)
    if not config.getoption("--exhaustive"):
        everything, items[:] = len(items), [item for item in items if not item.get_closest_marker("exhaustive")]
        getattr(config, "workeroutput", _COUNTS)["left out"] = everything - len(items)


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node):
    """Under xdist only the workers collect tests, and each collects them all."""
    _COUNTS["left out"] = getattr(node, "workeroutput", _COUNTS).get("left out", 0)


def pytest_terminal_summary(terminalreporter):
    if count := _COUNTS["left out"]:
        terminalreporter.write_line(f"{count} exhaustive tests were left out. `make test-exhaustive` runs them too.")


@pytest.fixture(autouse=True, scope="session")
def away_from_the_users_files(tmp_path_factory):
    """No test reads the user's weights or profiles, and none can reach the real weights server."""
    folder = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("FOLDCHUNK_DATA", str(folder / "data"))
        patch.setenv("FOLDCHUNK_WEIGHTS_URL", "http://127.0.0.1:9")
        patch.setenv("XDG_CONFIG_HOME", str(folder / "config"))
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        for name in [name for name in os.environ if name.startswith(("SLURM_", *_SITE_VARIABLES))]:
            patch.delenv(name)
        yield folder


@pytest.fixture(autouse=True)
def unaffected_by_earlier_commands(away_from_the_users_files):
    """A command raises the log's level, and its timed passes turn later estimates into measurements."""
    logging.getLogger("foldchunk").setLevel(logging.NOTSET)
    shutil.rmtree(away_from_the_users_files / "cache" / "foldchunk" / "timings", ignore_errors=True)


@pytest.fixture
def give_cards(monkeypatch):
    """Gives stand-in cards to this process and to all that it starts, until the test ends. Returns their Machine."""
    triton = pytest.importorskip("triton")
    with ExitStack() as stack:

        def give(**fields):
            stack.close()
            cards = Cards(**fields)
            stack.enter_context(triton.knobs.cache.scope())  # A fold on a card sets its own manager.
            stack.enter_context(mock.patch.object(sys, "path", [*sys.path, str(STARTUP)]))  # Ranks get this path.
            for name, value in cards.environment().items():
                monkeypatch.setenv(name, value)
            return stack.enter_context(installed(cards))

        for name in "CUDA_VISIBLE_DEVICES", "PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF":
            monkeypatch.delenv(name, raising=False)
        yield give
        monkeypatch.undo()  # The test's own patches lie on top of the stand-in's.


@pytest.fixture(autouse=True)
def machine(request):
    """The stand-in's Machine, for a test that runs on it."""
    marker = request.node.get_closest_marker("stand_in")
    return marker and request.getfixturevalue("give_cards")(**marker.kwargs)


@pytest.fixture(scope="session")
def small_data(tmp_path_factory):
    """Parameter files with one block in each stack."""
    from tests.cases import write_params

    folder = tmp_path_factory.mktemp("small_data")
    for name, layout in [
        ("model_1_multimer_v3", "multimer_v3"),
        ("model_2_multimer_v3", "multimer_v3"),
        ("model_1_multimer_v2", "multimer_v2"),
        ("model_1_ptm", "monomer_ptm_templates"),
        ("model_3_ptm", "monomer_ptm"),
    ]:
        write_params(folder, name, layout, blocks=1)
    return folder


@pytest.fixture(scope="session")
def full_data(tmp_path_factory):
    """One parameter file of full depth."""
    from tests.cases import write_params

    folder = tmp_path_factory.mktemp("full_data")
    path = write_params(folder, "model_1_multimer_v3", "multimer_v3")
    assert path.stat().st_size == 373_043_148  # that of the published file
    yield folder
    path.unlink()
