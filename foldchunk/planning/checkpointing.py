"""Decide when a checkpoint is worth what it costs. The planner and a running prediction both ask here."""

import math

from foldchunk.planning.rates import DISK_RATE, HOST_COPY_RATE

# Between kills that come with no warning, such as a node's failure. Assumed.
_SECONDS_BETWEEN_KILLS = 24 * 3600
# Less work than this is never saved unasked. A day of short jobs would otherwise write a terabyte.
_LEAST_AT_RISK = 60.0
# So much work may be at risk, unless saving would then take more than this share of the time.
_MOST_AT_RISK, _MOST_SHARE = 1800.0, 1 / 12


def expected_pause(size: int, ranks: int, room: int = 0) -> float:
    """Return the seconds for which the cards wait while each saves `size` bytes.

    What fits into each rank's `room` in host memory is written in the background.
    """
    return max(size / HOST_COPY_RATE, ranks * (size - room) / DISK_RATE)


def checkpoint_interval(pause: float, asked: float | None = None) -> float:
    """Return the seconds of work between checkpoints that each make the cards wait for `pause`.

    It follows Young's rule (1974), under which the time spent saving equals the time that kills are expected to lose.
    """
    if asked is not None:
        return asked
    balanced = math.sqrt(2 * pause * _SECONDS_BETWEEN_KILLS)
    return max(_LEAST_AT_RISK, pause / _MOST_SHARE, min(balanced, _MOST_AT_RISK))
