"""Compares a structure, and prints whether it has loose ends to save, and whether PyTorch was loaded."""

import sys

import foldchunk

print(bool(foldchunk.compare(sys.argv[1])[0].saving), "torch" in sys.modules)
