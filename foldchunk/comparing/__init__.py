"""This folder compares models with each other, or with a known structure. Nothing here imports torch."""
