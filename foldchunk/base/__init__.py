"""This folder holds what every part needs and that knows nothing of proteins: errors, files, locks and text."""
