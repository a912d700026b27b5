"""When checkpoints are taken, and what they cost the card."""

import os
import threading
from types import SimpleNamespace

import pytest
import torch

import foldchunk
from foldchunk import Settings
from foldchunk.base.errors import StoppedError
from foldchunk.base.units import GIB
from foldchunk.engine.predict import checkpoint, pieces, saver
from foldchunk.engine.predict.checkpoint import Checkpoints, Cursor
from foldchunk.planning.checkpointing import checkpoint_interval, expected_pause
from foldchunk.runtime.group import Group
from foldchunk.runtime.shards import Shards
from tests.cases import CPU
from tests.engine.predictions import Run, predict

FIRST, SECOND = Cursor(1, 0), Cursor(2, 0)


@pytest.fixture
def slow_disk(monkeypatch):
    """Pieces of one residue each, which wait for the event."""
    may_write, add = threading.Event(), pieces.PieceWriter.add
    monkeypatch.setattr(checkpoint, "_PIECE_BYTES", {"cpu": 1})
    monkeypatch.setattr(pieces.PieceWriter, "add", lambda *arguments: may_write.wait() and add(*arguments))
    yield may_write
    may_write.set()


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_the_card_goes_on_while_its_state_waits_for_the_disk(dtype, slow_disk, tmp_path):
    state = {
        "pair": torch.randn(7, 7, 3).to(dtype),
        "msa": torch.zeros(0, 7, 2).transpose(0, 1),
        "row": torch.randn(7, 5),
    }
    expected, checkpoints = (
        {name: each.clone() for name, each in state.items()},
        Checkpoints(tmp_path, "key", Shards(Group(CPU), 7)),
    )
    checkpoints.save(FIRST, state, room=GIB)
    state["pair"].zero_()
    assert checkpoints.finish(wait=False) is None and checkpoints.cursor() is None
    slow_disk.set()
    assert checkpoints.finish(wait=True) and checkpoints.cursor() == FIRST and checkpoints.load(state)
    assert all(torch.equal(state[name], each) for name, each in expected.items())


def test_no_more_waits_in_host_memory_than_there_is_room_for(slow_disk, tmp_path, monkeypatch):
    copied, on_host = [], checkpoint._on_host
    monkeypatch.setattr(checkpoint, "_on_host", lambda rows: copied.append(slow_disk.is_set()) or on_host(rows))
    threading.Timer(0.2, slow_disk.set).start()
    checkpoints = Checkpoints(tmp_path, "key", Shards(Group(CPU), 9))
    checkpoints.save(FIRST, {"pair": torch.ones(9, 25)}, room=200)
    assert copied.count(False) <= 3 and checkpoints.finish(wait=True)


def test_one_that_is_given_up_leaves_the_earlier_one_and_no_pieces(tmp_path):
    checkpoints, state = Checkpoints(tmp_path, "key", Shards(Group(CPU), 3)), {"pair": torch.ones(3, 3)}
    checkpoints.save(FIRST, state, GIB)
    checkpoints.finish(wait=True)
    checkpoints.save(SECOND, state, GIB)
    checkpoints.abandon()
    assert checkpoints.cursor() == FIRST and len(list(tmp_path.glob("*/*.pieces"))) == 1


@pytest.fixture
def saves(monkeypatch):
    """The cursor of each checkpoint that is begun."""
    begun, save = [], Checkpoints.save
    monkeypatch.setattr(
        Checkpoints, "save", lambda self, cursor, *rest: begun.append(cursor) or save(self, cursor, *rest)
    )
    return begun


def test_checkpoints_wait_for_work_at_risk_unless_an_interval_is_given(saves, small_data, tmp_path):
    predict(tmp_path / "default", small_data, num_recycle=1)
    assert saves == []
    predict(tmp_path / "asked", small_data, num_recycle=1, checkpoint_interval=0)
    assert [(cursor.pass_index, cursor.segment) for cursor in saves][5:8] == [(0, 6), (1, 0), (1, 1)]
    assert Settings().checkpoint_interval == Settings(checkpoint_interval=1800).asked_checkpoint_interval == 1800
    assert Settings().asked_checkpoint_interval is None


def test_the_smallest_state_is_saved_once_a_minute_of_work_is_at_risk(saves, small_data, tmp_path, monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(saver, "time", clock)
    predict(tmp_path, small_data, lambda _: setattr(clock, "now", clock.now + 25), num_recycle=4)
    assert [(cursor.pass_index, cursor.segment) for cursor in saves] == [(3, 0)]


@pytest.mark.parametrize("gpu", ["a100-40gb", "a100-80gb", "h100-80gb"])
@pytest.mark.parametrize("residues", [100, 128, 300, 600, 1000])
def test_a_short_job_ends_before_its_first_checkpoint_even_with_ample_host_memory(residues, gpu):
    (plan,) = foldchunk.plan(residues, gpu=gpu)
    pair_bytes, one_prediction = 256 * residues**2, 21 * plan.estimated_seconds_per_pass
    assert one_prediction < checkpoint_interval(expected_pause(pair_bytes, 1, room=100 * GIB))


@pytest.mark.parametrize("during", ["a pass", "a save", "resuming"])
def test_a_signal_costs_at_most_one_checkpoint(during, saves, small_data, tmp_path, monkeypatch):
    def stopped(run, **options):
        with pytest.raises(StoppedError, match=r"checkpoint (was saved|is kept)"):
            predict(tmp_path, small_data, lambda _: setattr(run.stop, "pending", True), run, num_recycle=1, **options)

    run, on_host = Run(), checkpoint._on_host
    if during == "a save":
        monkeypatch.setattr(checkpoint, "_on_host", lambda rows: setattr(run.stop, "pending", True) or on_host(rows))
    stopped(run, **({"checkpoint_interval": 0} if during == "a save" else {}))
    if during == "resuming":
        stopped(run)
    assert len(saves) == 1 and os.listdir(tmp_path / "1-recycles").count("manifest.json") == 1  # noqa: PTH208


@pytest.mark.parametrize(("residues", "gpus", "most"), [(600, 1, 0.015), (5128, 1, 0.03), (30_000, 8, 0.1)])
def test_the_share_of_checkpoints_in_a_plan(residues, gpus, most):
    (plan,) = foldchunk.plan(residues, Settings(gpus=gpus), gpu="a100-80gb")
    passes = plan.estimated_seconds_per_pass * plan.max_passes
    print(f"{residues} on {gpus}: {plan.checkpoint_seconds / passes:.1%}")
    assert (residues > 600) * most / 3 <= plan.checkpoint_seconds / passes <= most
    (own,) = (option for option in plan.options if option.gpus == gpus)
    assert own.gpu_hours == pytest.approx(gpus * (passes + plan.checkpoint_seconds + plan.host_seconds) / 3600)
    (asked,) = foldchunk.plan(residues, Settings(gpus=gpus, checkpoint_interval=1), gpu="a100-80gb")
    assert asked.checkpoint_seconds > 5 * plan.checkpoint_seconds
