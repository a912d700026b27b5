"""Decide what to predict, whether it is done, and which copy of the command has it."""
