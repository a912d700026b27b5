"""Running jobs: recycling, checkpoints, batches and ranks. All control flow that depends on values is here."""
