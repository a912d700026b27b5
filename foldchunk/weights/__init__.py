"""DeepMind's parameter files: fetching them, recognising them, and turning them into the network's weights."""
