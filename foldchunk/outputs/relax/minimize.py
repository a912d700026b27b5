"""Minimise Amber's energy under restraints, with OpenMM. `process.py` runs this program: arrays in, positions out."""

import io
import os
import signal
import sys

import numpy as np
import openmm
from openmm import app, unit

from foldchunk.outputs.relax.violations import violations
from foldchunk.protein.residues import ATOM_INDEX, ATOM_MASK, ATOM_NAMES, RESIDUE_NAMES, UNKNOWN

FORCE_FIELD = "amber99sb.xml"  # AlphaFold's
# AlphaFold has no cutoff, which makes each step quadratic in the number of atoms.
CUTOFF = 1 * unit.nanometer


def minimize(
    aatype: np.ndarray,
    stretch_id: np.ndarray,
    positions: np.ndarray,
    relax_max_iterations: int,
    relax_tolerance: float,
    relax_stiffness: float,
    relax_max_outer_iterations: int,
) -> tuple[np.ndarray, str]:
    """Return the minimised positions, [N, 37, 3], and the name of the platform that computed them.

    Residues that the force field cannot describe stay where they are.

    As in AlphaFold, a round restrains heavy atoms to where the last one left them, but for residues that have been
    found in violation, and rounds end when there are no such residues.
    """
    peptides = _peptides(aatype, stretch_id)
    if not peptides:
        raise ValueError("no two standard residues are adjacent")
    force_field = app.ForceField(FORCE_FIELD)
    modeller = _heavy_atoms(aatype, positions, peptides)
    modeller.addHydrogens(force_field)
    system = force_field.createSystem(
        modeller.topology,
        nonbondedMethod=app.CutoffNonPeriodic,
        nonbondedCutoff=CUTOFF,
        constraints=app.HBonds,
    )
    heavy = [atom for atom in modeller.topology.atoms() if atom.element is not app.element.hydrogen]
    restraint = openmm.CustomExternalForce("held * stiffness / 2 * ((x - x0)^2 + (y - y0)^2 + (z - z0)^2)")
    restraint.addGlobalParameter("stiffness", float(relax_stiffness) * unit.kilocalories_per_mole / unit.angstrom**2)
    for parameter in ("held", "x0", "y0", "z0"):
        restraint.addPerParticleParameter(parameter)
    for atom in heavy:
        restraint.addParticle(atom.index, [0] * 4)
    system.addForce(restraint)

    # OpenMM takes the fastest platform that works. The integrator is required, but takes no step.
    context = openmm.Context(system, openmm.VerletIntegrator(0.001))
    context.setPositions(modeller.positions)
    relaxed, freed = positions.copy(), np.zeros(len(aatype), bool)
    for _ in range(int(relax_max_outer_iterations)):
        origins = _coordinates(context, unit.nanometer)
        for term, atom in enumerate(heavy):
            restraint.setParticleParameters(term, atom.index, [1.0 - freed[int(atom.residue.id)], *origins[atom.index]])
        restraint.updateParametersInContext(context)
        force = float(relax_tolerance) * unit.kilocalories_per_mole / unit.nanometer
        openmm.LocalEnergyMinimizer.minimize(context, force, int(relax_max_iterations))
        final = _coordinates(context, unit.angstrom)
        for atom in heavy:
            if atom.name != "OXT":
                relaxed[int(atom.residue.id), ATOM_INDEX[atom.name]] = final[atom.index]
        violating = violations(aatype, relaxed, peptides)
        if not violating.any():
            break
        freed |= violating
    return relaxed, context.getPlatform().getName()


def _coordinates(context: openmm.Context, length: unit.Unit) -> np.ndarray:
    state = context.getState(getPositions=True, getEnergy=True)
    coordinates = state.getPositions(asNumpy=True).value_in_unit(length)
    energy = state.getPotentialEnergy().value_in_unit(unit.kilocalories_per_mole)
    if not (np.isfinite(coordinates).all() and np.isfinite(energy)):
        raise ValueError("the energy is not finite; atoms probably overlap")
    return coordinates


def _peptides(aatype: np.ndarray, stretch_id: np.ndarray) -> list[np.ndarray]:
    """Return the runs of two or more standard residues with no gap. Amber has no template for a lone amino acid."""
    known = np.flatnonzero(aatype != UNKNOWN)
    breaks = (np.diff(known) > 1) | (np.diff(stretch_id[known]) != 0)
    return [run for run in np.split(known, np.flatnonzero(breaks) + 1) if len(run) > 1]


def _heavy_atoms(aatype: np.ndarray, positions: np.ndarray, peptides: list[np.ndarray]) -> app.Modeller:
    topology, coordinates = app.Topology(), []
    for peptide in peptides:
        chain = topology.addChain()
        for index in peptide:
            residue = topology.addResidue(RESIDUE_NAMES[aatype[index]], chain, id=str(index))
            for atom in np.flatnonzero(ATOM_MASK[aatype[index]]):
                topology.addAtom(ATOM_NAMES[atom], app.Element.getBySymbol(ATOM_NAMES[atom][0]), residue)
                coordinates.append(positions[index, atom])
        topology.addAtom("OXT", app.element.oxygen, residue)
        coordinates.append(_terminal_oxygen(positions[peptide[-1]]))
    quantity = [openmm.Vec3(*point.tolist()) for point in coordinates] * unit.angstrom
    topology.createStandardBonds()
    topology.createDisulfideBonds(quantity)
    return app.Modeller(topology, quantity)


def _terminal_oxygen(residue: np.ndarray) -> np.ndarray:
    """Return the position of OXT: the carbonyl oxygen, turned half a circle about the CA-C bond."""
    alpha, carbon, oxygen = (residue[ATOM_INDEX[name]] for name in ("CA", "C", "O"))
    axis = (carbon - alpha) / np.linalg.norm(carbon - alpha)
    return carbon + 2 * axis * np.dot(oxygen - carbon, axis) - (oxygen - carbon)


def answer(request: bytes) -> bytes:
    """Return the reply to a request. Both are .npz files. An empty request asks only for OpenMM's loaded platforms."""
    reply = io.BytesIO()
    if request:
        positions, platform = minimize(**np.load(io.BytesIO(request)))
        np.savez(reply, positions=positions, platform=platform)
    else:
        loaded = map(openmm.Platform.getPlatform, range(openmm.Platform.getNumPlatforms()))
        np.savez(reply, platforms=[platform.getName() for platform in loaded])
    return reply.getvalue()


def main() -> None:
    signal.alarm(int(sys.argv[1]))  # ends this process even if the parent was killed
    # GPU drivers and plugins print to standard output, which carries the reply.
    reply = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    with reply:
        reply.write(answer(sys.stdin.buffer.read()))


if __name__ == "__main__":
    main()
