"""Hold a plan's decisions, which are all that a rank needs of it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Execution:
    """An execution holds a plan's decisions as plain values, so that it can be sent to other ranks."""

    schedule: str
    workspace_bytes: int
    precision: str
    fused: bool
    gpu: bool
    block_rows: int | None = None
    card_kind: str = ""  # what the times of its passes are filed under
