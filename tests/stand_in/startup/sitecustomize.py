"""Python runs this at its start when the folder is on PYTHONPATH. The cards then arrive with PyTorch."""

import importlib.util
import sys
from contextlib import ExitStack
from pathlib import Path

sys.path.append(str(Path(__file__).parents[3]))  # It comes last, so that an installed foldchunk is the one that runs.

from tests.stand_in import Cards, install_for_torch, install_for_triton


class Installer:
    """An import hook that acts once a module has loaded."""

    def __init__(self):
        self._patches, self._machine = ExitStack(), None
        self._after = {"torch": self._after_torch, "foldchunk.kernels": self._after_kernels}

    def find_spec(self, name, path, target=None):
        if (after := self._after.pop(name, None)) is None:
            return None
        spec = importlib.util.find_spec(name)
        load = spec.loader.exec_module

        def load_and_install(module):
            load(module)
            after()

        spec.loader.exec_module = load_and_install
        return spec

    def _after_torch(self):
        if cards := Cards.from_environment():
            self._machine = install_for_torch(cards, self._patches)

    def _after_kernels(self):
        if self._machine:
            install_for_triton(self._machine, self._patches)


sys.meta_path.insert(0, Installer())
