import math
from dataclasses import replace
from unittest.mock import patch

import pytest
import torch
import yaml

from foldchunk.base.errors import FoldchunkError, InputError
from foldchunk.bench import tuning
from foldchunk.bench.tuning import climb, tune
from foldchunk.kernels import TORCH
from foldchunk.kernels.launch import tile_for
from foldchunk.kernels.samples import SAMPLES, cases_by_entry
from foldchunk.kernels.tiles import shipped_table, table_for, tuned_path
from foldchunk.planning.hardware import card_named

CPU, CARD = torch.device("cpu"), card_named("a100-80gb")


def test_the_climb_reaches_the_best_tile_and_times_each_once():
    tried = []

    def seconds(tile):
        tried.append(tuple(tile.values()))
        return 1 + abs(math.log2(tile["BLOCK"] / 128)) + abs(tile["num_stages"] - 4)

    assert climb({"BLOCK": 16, "num_stages": 2, "OTHER": 7}, seconds) == (
        {"BLOCK": 128, "num_stages": 4, "OTHER": 7},
        1,
        6,
    )
    assert len(tried) == len(set(tried))


def test_the_climb_ignores_noise_and_leaves_an_unusable_start():
    assert climb({"BLOCK": 64}, lambda tile: 1 if tile["BLOCK"] == 64 else 0.99)[0] == {"BLOCK": 64}
    assert climb({"BLOCK": 64}, lambda tile: 1 if tile["BLOCK"] == 32 else math.inf) == ({"BLOCK": 32}, 1, math.inf)


def test_the_samples_reach_every_entry_of_the_table():
    table = shipped_table("sm_80")
    cases = [(name, dtype) for name in SAMPLES for dtype in (torch.bfloat16, torch.float16, torch.float32)]
    assert cases_by_entry(table, cases).keys() == table.entries.keys()


def tune_layer_norm(dtype, layer_norm, timer):
    kernels = replace(TORCH, layer_norm=layer_norm)
    with patch.multiple(tuning, TRITON=kernels, repeated_seconds=lambda work, device, budget: [timer(work)]):
        return tune(CARD, CPU, [("layer_norm", dtype)], length=9, rows=3)


def current(dtype):
    return tile_for("layer_norm", torch.empty(0, dtype=dtype), 128)


def test_the_fastest_correct_tile_is_saved_and_used():
    start = table_for(80).entries["layer_norm/32"]

    def layer_norm(x, norm):
        tile = current(x.dtype)
        if tile["num_warps"] > 8:
            raise RuntimeError("out of resources")
        return TORCH.layer_norm(x, norm) * (1 if tile["ELEMENTS"] <= 8192 else 2)

    for dtype in torch.float32, torch.bfloat16:
        # The larger the faster, so only the wrong answer and the failure end the climb.
        (result,) = tune_layer_norm(dtype, layer_norm, lambda work, dtype=dtype: 1 / math.prod(current(dtype).values()))
        assert result.seconds < result.seconds_before

    best = {**start, "ELEMENTS": 8192, "num_warps": 8}
    tiles = {"layer_norm/32": best, "layer_norm/16": best}
    assert yaml.safe_load(tuned_path(80).read_text()) == {
        "version": 1,
        "measured": True,
        "card": CARD.name,
        "tiles": tiles,
    }
    assert list(tuned_path(80).parent.iterdir()) == [tuned_path(80)]
    assert table_for(80).measured and table_for(80).entries["layer_norm/32"] == best


def test_a_tile_that_a_fold_would_reject_is_not_saved():
    def right_only_when_short(x, norm):
        return TORCH.layer_norm(x, norm) * (1 if x.shape[1] < 100 else 2)

    with pytest.raises(FoldchunkError, match="No tile could be measured"):
        tune_layer_norm(torch.float32, right_only_when_short, lambda work: 1.0)
    assert not tuned_path(80).exists()


def test_a_damaged_table_is_named():
    tuned_path(80).parent.mkdir(parents=True)
    tuned_path(80).write_text("tiles: [")
    with pytest.raises(InputError, match=r"sm_80\.yaml"):
        tune_layer_norm(torch.float32, TORCH.layer_norm, lambda work: 1.0)
