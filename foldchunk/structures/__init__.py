"""This folder reads PDB and mmCIF files, and matches their chains and residues to sequences."""
