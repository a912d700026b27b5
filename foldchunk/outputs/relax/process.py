"""Run the OpenMM minimiser in a process of its own, where it can hang or crash without harm."""

import importlib.util
import io
import logging
import math
import subprocess
import sys
from dataclasses import replace
from zipfile import BadZipFile

import gemmi
import numpy as np

from foldchunk.outputs.archive import read_bytes
from foldchunk.outputs.results import ModelResult
from foldchunk.outputs.structure import PredictedStructure
from foldchunk.settings.fold import FLAG_OF, Settings

log = logging.getLogger(__name__)

_LOADING_SECONDS = 120  # for OpenMM's libraries, from a slow file system
_SETTINGS = ("relax_max_iterations", "relax_tolerance", "relax_stiffness", "relax_max_outer_iterations")


class RelaxationError(Exception):
    """The minimiser gave no relaxed structure."""


def relaxation_available() -> bool:
    return importlib.util.find_spec("openmm") is not None


def openmm_platforms() -> list[str]:
    """Return the platforms that OpenMM can load here, such as CPU and CUDA."""
    return _run_minimiser(b"", _LOADING_SECONDS)["platforms"].tolist()


def relaxed(structure: PredictedStructure, settings: Settings) -> PredictedStructure:
    """Return the structure after minimisation, which must end within --relax-timeout."""
    request, residues = io.BytesIO(), structure.residues
    options = {name: getattr(settings, name) for name in _SETTINGS}
    np.savez(request, aatype=residues.aatype, stretch_id=residues.stretch_id, positions=structure.positions, **options)
    reply = _run_minimiser(request.getvalue(), settings.relax_timeout)
    log.info("%s: %s was relaxed on OpenMM's %s platform", structure.job, structure.model_name, reply["platform"])
    return replace(structure, model_name=_relaxed_name(structure.model_name, settings), positions=reply["positions"])


def is_relaxed(result: ModelResult, settings: Settings) -> bool:
    """Return whether the result has a structure that was relaxed with these settings."""
    name = gemmi.cif.quote(_relaxed_name(result.model.tag, settings))
    return result.relaxed_cif_path is not None and name.encode() in read_bytes(result.relaxed_cif_path)


def _relaxed_name(tag: str, settings: Settings) -> str:
    """Return the relaxed model's name in its files, with each setting that is not the default."""
    changed = [name for name in _SETTINGS if getattr(settings, name) != getattr(Settings, name)]
    return f"{tag}, relaxed" + "".join(f" {FLAG_OF[name]} {getattr(settings, name):g}" for name in changed)


def _run_minimiser(request: bytes, timeout: float) -> dict[str, np.ndarray]:
    if not relaxation_available():
        raise RelaxationError("OpenMM is not installed; run `pip install openmm`")
    # -P keeps the working folder off the import path.
    command = [sys.executable, "-P", "-m", "foldchunk.outputs.relax.minimize", str(math.ceil(timeout) + 1)]
    try:
        child = subprocess.run(command, input=request, capture_output=True, timeout=timeout)
    except subprocess.TimeoutExpired as error:
        raise RelaxationError(f"it did not converge in {timeout:g} s") from error
    except OSError as error:
        raise RelaxationError(f"its process did not start: {error}") from error
    if child.returncode != 0:
        errors = child.stderr.decode(errors="replace").strip().splitlines()
        raise RelaxationError(errors[-1] if errors else f"its process ended with status {child.returncode}")
    try:
        return dict(np.load(io.BytesIO(child.stdout)))
    except (ValueError, EOFError, BadZipFile) as error:
        raise RelaxationError("its process returned no coordinates") from error
