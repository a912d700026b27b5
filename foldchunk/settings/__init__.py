"""This folder declares everything that a user can choose, each with its limits and its help."""
