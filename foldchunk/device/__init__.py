"""Set up one card, check it, and keep its compiled kernels. This package knows nothing of jobs."""
