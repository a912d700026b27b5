"""Give kernel authors their benchmarks: sweeps, peers, plug-ins, compiler reports, traffic and tile tuning."""
