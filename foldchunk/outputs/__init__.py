"""What a result is, and the way to write it and read it back. Nothing here imports torch."""
