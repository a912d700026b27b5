"""Relax a predicted structure with OpenMM, in a process of its own."""
