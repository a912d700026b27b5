"""Estimate each step of a fold beside the passes. Time limits, warnings and totals all rest on these times."""

from dataclasses import dataclass

from foldchunk.planning import estimates
from foldchunk.planning.checkpointing import checkpoint_interval, expected_pause
from foldchunk.planning.rates import DISK_RATE, SLOW_DISK_RATE
from foldchunk.planning.schedule import MemoryPlan

_SCORING_SECONDS_A_PAIR = 5e-8  # benchmarks/interface_table.py measured 4.4e-8 on a 2 GHz Xeon
_SECONDS_BETWEEN_PREDICTIONS = 0.15  # benchmarks/busy_share.py measured 0.11 to 0.19 on an AMD EPYC
_RELAXING_SECONDS_A_RESIDUE = 0.3  # an allowance


@dataclass(frozen=True)
class StepSeconds:
    """Each field is the time of one such step."""

    loading: float = 0.0  # a model's weights
    block: float = 0.0  # the longest, which takes up to twice the mean
    checkpoint: float = 0.0  # writing one, or reading it to resume
    handing_over: float = 0.0  # a prediction's arrays and kept state, which the cards wait for
    scoring: float = 0.0  # its interfaces
    writing: float = 0.0  # its files
    relaxing: float = 0.0

    @classmethod
    def of(cls, plan: MemoryPlan, seconds_per_pass: float) -> "StepSeconds":
        layout, residues = plan.layout, plan.shape.residues
        return cls(
            loading=plan.hardware.ranks * layout.device_bytes(4) / DISK_RATE,
            block=2 * seconds_per_pass / (layout.blocks("extra") + layout.blocks("evoformer")),
            checkpoint=estimates.checkpoint_bytes(plan) / DISK_RATE,
            handing_over=(estimates.array_bytes(plan) + estimates.kept_bytes(plan)) / DISK_RATE,
            scoring=_SCORING_SECONDS_A_PAIR * residues**2,
            writing=(estimates.prediction_bytes(plan) - estimates.kept_bytes(plan)) / DISK_RATE,
            relaxing=_RELAXING_SECONDS_A_RESIDUE * residues,
        )

    def at_worst(self, margin: float) -> "StepSeconds":
        """Return these times on a slow disk, and with computing that takes `margin` times its estimate."""
        computed = "block", "scoring", "relaxing"
        slower = DISK_RATE / SLOW_DISK_RATE
        return StepSeconds(
            **{name: each * (margin if name in computed else slower) for name, each in vars(self).items()}
        )

    @property
    def stopping(self) -> float:
        """Return the time from a signal: the rest of a block, and then a checkpoint or the results.

        A block may come before the choice of a best pass has been handed over, so that counts in both cases.
        """
        return self.block + self.handing_over + max(self.checkpoint, self.scoring + self.writing)


def waiting_seconds(plan: MemoryPlan, seconds_per_pass: float) -> tuple[float, float]:
    """Return how long the cards wait for checkpoints, and for the host, in a job whose predictions never stop early."""
    workload, ranks, steps = plan.workload, plan.hardware.ranks, StepSeconds.of(plan, seconds_per_pass)
    settings, work = workload.settings, seconds_per_pass * workload.passes
    # A plan counts on no spare host memory. With some, a checkpoint costs less.
    pause = expected_pause(estimates.checkpoint_bytes(plan) // ranks, ranks)
    saving = pause * (work // max(checkpoint_interval(pause, settings.asked_checkpoint_interval), steps.block / 2))
    earlier_passes = (workload.passes - 1) * estimates.best_pass_bytes(plan) / DISK_RATE
    unhidden = max(0, steps.scoring + steps.writing - work)
    host = _SECONDS_BETWEEN_PREDICTIONS + steps.handing_over + earlier_passes + unhidden
    relaxing = min(settings.num_relax, workload.models) * min(steps.relaxing, settings.relax_timeout)
    return workload.models * saving, workload.models * host + relaxing
