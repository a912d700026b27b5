"""This folder holds the network. Algorithm numbers are those of the supplement to Jumper et al. (2021).

A function whose name ends in an underscore updates its tensor in place. On each rank, z is
[own residues, all residues, channels] and an MSA is [sequences, own residues, channels].
"""
