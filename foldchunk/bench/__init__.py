"""Benchmarks for kernel authors: sweeps, peers, plug-ins, compiler reports, traffic and tile tuning."""
