"""From a job to the model's features: finding alignments and templates, then pairing and merging."""
