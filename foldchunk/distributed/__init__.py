"""Start the ranks, connect them, and notice when one has died."""
