"""Test which tiles the card's clock picks, with a made-up clock."""

import math
import sys
from contextlib import nullcontext
from types import SimpleNamespace

import pytest
import torch

from foldchunk.device import tile_choice
from foldchunk.kernels.launch import tile_for
from foldchunk.kernels.tiles import TileTable, shipped_table
from foldchunk.runtime.execution import Execution
from tests.cases import CPU

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Triton has wheels for Linux only")
ENTRY = "fast_attention/16"
TABLE = TileTable(False, shipped_table("sm_80").entries, {ENTRY: [{"GROUP": 1}, {"GROUP": 2}]})


@pytest.fixture
def card(tmp_path, monkeypatch):
    """Return a made-up card, which tells tiles apart by GROUP."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    card = SimpleNamespace(seconds={8: 1.0, 1: 0.8, 2: 0.9}, wrong=set(), timed=0, folder=tmp_path)

    def seconds(table, name, device, dtype):
        card.timed += 1
        return card.seconds[table.entries[ENTRY]["GROUP"]]

    def fault(device, dtype, kernels, names):
        assert names == ["triangle_attention", "template_attention", "msa_row_attention", "extra_row_attention"]
        return "wrong" if tile_for("fast_attention", torch.empty(0, dtype=dtype), 32)["GROUP"] in card.wrong else None

    monkeypatch.setattr(tile_choice, "_seconds", seconds)
    monkeypatch.setattr(tile_choice, "kernel_fault", fault)
    return card


def winners(name="A100", may_time=True):
    return tile_choice.winners_for(name, TABLE, CPU, torch.bfloat16, may_time)


def test_a_long_job_times_once_and_short_ones_reuse_its_winner(card):
    assert (winners(may_time=False), card.timed) == ({}, 0)
    assert (winners(), winners(), winners(may_time=False), card.timed) == ({ENTRY: 1},) * 3 + (3,)
    assert winners("H100", may_time=False) == {}


def test_a_batch_times_once_where_nothing_can_be_written(card, caplog):
    (card.folder / "foldchunk").touch()
    assert (winners(), winners(), card.timed) == ({ENTRY: 1}, {ENTRY: 1}, 3)
    assert caplog.text.count("cannot be remembered") == 1


def test_a_winner_that_differs_from_its_twin_is_passed_over(card, caplog):
    card.wrong = {1}
    assert winners() == {ENTRY: 2}
    assert "passed over: wrong" in caplog.text


def test_a_gain_within_the_noise_changes_nothing(card):
    card.seconds = {8: 1.0, 1: 0.99, 2: math.inf}
    assert winners() == {ENTRY: 0}


def test_a_race_that_could_not_be_run_is_not_remembered(card):
    card.seconds[8] = math.inf
    assert winners() == {ENTRY: 0}
    card.seconds[8] = 1.0
    assert winners() == {ENTRY: 1}


@pytest.mark.parametrize("text", ["", "[]", '{"format_version": 1, "winners": {"fast_attention/16": 9}}'])
def test_a_damaged_memory_is_timed_again(card, text):
    winners()
    next(card.folder.rglob("*.json")).write_text(text)
    assert (winners(), card.timed) == ({ENTRY: 1}, 6)


def test_other_ranks_take_the_first_ones_winner_without_timing():
    second = SimpleNamespace(rank=1, minimum=int, maximum=lambda value: max(value, 2), excused=nullcontext)
    assert tile_choice.agreed_table(TABLE, second, pytest.fail).entries[ENTRY]["GROUP"] == 2


def test_ranks_on_unlike_cards_keep_their_own_tables():
    first = SimpleNamespace(rank=0, minimum=lambda value: value - 1, maximum=int)
    assert tile_choice.agreed_table(TABLE, first, pytest.fail) is TABLE


def test_no_clock_has_a_say_in_a_repeatable_run(monkeypatch):
    monkeypatch.setattr(tile_choice, "agreed_table", pytest.fail)
    execution = Execution("whole", 2**30, "bf16", fused=True, gpu=True, block_rows=16)
    with tile_choice.chosen_tiles(execution, SimpleNamespace(device=torch.device("cuda")), 1e9):
        operand = torch.empty(0, dtype=torch.bfloat16, device="meta")
        assert tile_for("fast_attention", operand, 32) == TABLE.entries[ENTRY]


def test_tiles_that_the_user_tuned_are_not_raced():
    assert TABLE.updated({ENTRY: TABLE.entries[ENTRY]}, measured=True).candidates == {}
