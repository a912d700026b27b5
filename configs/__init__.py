"""Model settings, card profiles, kernel tiles and AlphaFold's tables."""
