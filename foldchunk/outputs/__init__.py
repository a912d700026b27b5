"""Define what a result is, write it and read it back. Nothing here imports torch."""
