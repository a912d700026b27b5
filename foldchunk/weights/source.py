"""Load one model's weights from a parameter file, or from a seeded generator."""

import logging
import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from ml_collections import FrozenConfigDict

from foldchunk.base.errors import InputError
from foldchunk.model.parameters import Parameters
from foldchunk.weights.convert import convert
from foldchunk.weights.digests import remembered_sha256
from foldchunk.weights.download import official_sha256
from foldchunk.weights.layout import Layout, read_layout

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class WeightSource:
    name: str
    layout: Layout
    path: Path | None  # None for untrained weights

    @classmethod
    def open(cls, config: FrozenConfigDict, path: Path | None) -> "WeightSource":
        layout = Layout.official(config.layout) if path is None else read_layout(path)
        if layout.multimer != config.multimer:
            raise InputError(
                f"{path} holds {layout.name} weights, which cannot run as {config.name}. Check --model-type."
            )
        return cls(config.name, layout, path)

    def identify(self, expected_layout: str) -> str:
        """Return a hash of the weights, and log a notice if they are not known to be the published ones."""
        if self.path is None:
            return f"untrained:{self.name}"
        digest, official = remembered_sha256(self.path), official_sha256(self.name)
        if self.layout.name != expected_layout:
            log.warning(
                "%s has the %s layout, whatever its name says. It runs with the settings of %s.",
                self.path,
                self.layout.name,
                self.name,
            )
        elif official is None:
            log.info("%s cannot be verified as official: no hash of it is published.", self.path)
        elif digest != official:
            log.warning("%s is not the official file: its SHA-256 differs. Running it as it is.", self.path)
        return digest

    def load(self, device: torch.device, dtype: torch.dtype) -> Parameters:
        if device.type == "meta":
            return convert(lambda key: torch.empty(self.layout.shapes[key], device=device), self.layout, device, dtype)
        if self.path is None:
            seed = int(self.name.split("_")[1]) - 1
            return convert(lambda key: torch.from_numpy(self.layout.untrained(key, seed)), self.layout, device, dtype)
        try:
            with np.load(self.path, allow_pickle=False) as arrays:
                return convert(
                    lambda key: torch.from_numpy(arrays[key].astype(np.float32, copy=False)),
                    self.layout,
                    device,
                    dtype,
                )
        except (OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{self.path} is damaged ({error}). Delete it and run `foldchunk weights`.") from error
