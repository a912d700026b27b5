"""What layers run on: memory budgets, blocks, shards and precision. Nothing here knows the network."""
