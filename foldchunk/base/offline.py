"""Read the switch that forbids every request over the network."""

import os


def offline() -> bool:
    return os.environ.get("FOLDCHUNK_OFFLINE", "").lower() not in ("", "0", "false", "no")
