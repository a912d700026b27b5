"""This folder holds what layers run on: budgets, chunks, shards and precision. Nothing here knows the network."""
