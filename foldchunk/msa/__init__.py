"""This folder reads alignments, and pairs, cuts and merges their rows."""
