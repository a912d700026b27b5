"""Reading users' files into jobs."""
