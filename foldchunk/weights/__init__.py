"""This folder fetches DeepMind's parameter files, recognises them, and turns them into the network's weights."""
