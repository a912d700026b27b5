"""One small prediction through the predictor, with no batch around it, and the passes of published ones."""

import csv
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from foldchunk import Settings
from foldchunk.distributed.signals import StopRequest
from foldchunk.engine.predict.predictor import Predictor
from foldchunk.engine.predict.task import Task
from foldchunk.protein.prediction import PAE, ModelId, PassScores
from foldchunk.runtime.execution import Execution
from foldchunk.runtime.group import Group
from foldchunk.runtime.memory import frozen_heap
from tests.cases import CPU
from tests.paths import external
from tests.runtime.test_recovery import cropped


@dataclass
class Run:
    stop: StopRequest = field(default_factory=StopRequest)
    seen: list = field(default_factory=list)
    prediction: object = None

    @property
    def recycles(self):
        """Of the passes that ran."""
        return [result.recycle for result in self.seen]


def predict(folder, data, answer=lambda result: None, run=None, group=None, **changes):
    """With MSA noise, so that each pass depends on its number."""
    settings = Settings(**{"max_msa": (4, 3), "recycle_early_stop_tolerance": 0.0, **changes})
    key, run = f"{settings.num_recycle}-recycles", run or Run()
    task = Task(
        job="job",
        model=ModelId("alphafold2_multimer_v3", 1, 0),
        key=key,
        folder=folder / key,
        weights=data / "params" / "params_model_1_multimer_v3.npz",
        execution=Execution("whole", 2**30, "fp32", False, False, 16),
        park_on_disk=True,
        state_key="state",
        state_folder=folder / "state",
    )

    def on_pass(result):
        run.seen.append(result)
        return answer(result)

    with frozen_heap():  # As in a batch. Otherwise each of the predictor's collections scans the whole test session.
        run.prediction, _ = Predictor(settings, run.stop, None).predict(
            task, cropped("layers"), group or Group(CPU), on_pass
        )
    return run


def assert_same_prediction(found, expected):
    assert (found.passes, found.history, found.ptm) == (expected.passes, expected.history, expected.ptm)
    np.testing.assert_array_equal(found.positions, expected.positions)
    np.testing.assert_array_equal(found.plddt, expected.plddt)
    np.testing.assert_array_equal(np.load(found.arrays[PAE]), np.load(expected.arrays[PAE]))


def public_histories():
    """For each job of the ColabFold logs that allowed 20 recycles, the passes of each prediction."""
    jobs = defaultdict(lambda: defaultdict(list))
    for row in csv.DictReader(external("real/pass_histories.csv").read_text().splitlines()):
        if int(row["source"]) <= 3:
            values = (float(row[name] or 0) for name in ("plddt", "ptm", "iptm", "tol"))  # No first pass has a `tol`.
            jobs[row["job"]][row["model"], row["seed"]].append(PassScores(int(row["pass"]), *values))
    return [list(job.values()) for job in jobs.values()]
