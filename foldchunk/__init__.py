"""AlphaFold2 and AlphaFold-Multimer for complexes too large for other tools."""
