"""Real runs in which a rank, its card or its disk misbehaves."""

import os
import time
from pathlib import Path

import torch
import torch.distributed as dist

from foldchunk.engine.predict.predictor import Predictor
from foldchunk.kernels import TORCH

SLOW_FILES, SLOW_SECONDS = {0: ["_preview_"], 1: [".pieces"]}, 7


def with_fault(fault, work, placement):
    if placement.rank == 1 and fault == "corrupts":
        exchange = dist.all_to_all_single

        def flipping_a_bit(inbox, outbox):
            outbox = outbox.clone()
            outbox[1000] ^= 4
            exchange(inbox, outbox)

        dist.all_to_all_single = flipping_a_bit
    elif fault == "slow disk":
        fsync, slowed = os.fsync, []

        def slow_once_for_each_kind_of_file(descriptor):
            name = Path(f"/proc/self/fd/{descriptor}").readlink().name
            if (
                kind := next((each for each in SLOW_FILES[placement.rank] if each in name), None)
            ) and kind not in slowed:
                slowed.append(kind)
                time.sleep(SLOW_SECONDS)
            fsync(descriptor)

        os.fsync = slow_once_for_each_kind_of_file
    elif fault == "card stuck":  # Every rank waits at the same point, and none is behind.
        vars(TORCH)["attention"] = lambda *args, **options: os.read(os.pipe()[0], 1)
    elif placement.rank == 1:
        predict = Predictor.predict

        def attention(*args, **options):
            if fault == "hangs":
                os.read(os.pipe()[0], 1)
            raise torch.OutOfMemoryError

        def failing_on_the_bad_job(self, task, *args):
            if task.job == "bad":
                vars(TORCH)["attention"] = attention
            return predict(self, task, *args)

        Predictor.predict = failing_on_the_bad_job
    return work(placement)
