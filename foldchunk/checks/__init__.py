"""Let users check their own machine."""
