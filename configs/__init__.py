"""This folder holds model settings, card profiles, kernel tiles and AlphaFold's tables."""
