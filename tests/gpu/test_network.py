"""The network, its heads and the waiting weights on a card."""

from itertools import product

import pytest
import torch

from foldchunk.engine.predict.weight_cache import WeightCache
from foldchunk.planning.trace import tensors_in
from foldchunk.runtime.group import Group
from foldchunk.runtime.precision import full_precision_products
from foldchunk.runtime.sizes import SCHEDULES
from foldchunk.settings.models import model_config
from foldchunk.weights.source import WeightSource
from tests.cases import ALPHAFOLD_BF16_ERROR, assert_matches_record, fold_case, recorded, rms
from tests.gpu.cards import CUDA
from tests.model.readouts import assert_matches_dense, read_made_up

pytestmark = pytest.mark.gpu
ALWAYS = True, "monomer_templates", "shells-parked"  # It differs most from what the folds of other tests run.


@pytest.mark.parametrize(
    ("fused", "name", "schedule"),
    [
        pytest.param(*case, marks=[] if case == ALWAYS else [pytest.mark.slow_on_stand_in])
        for case in product([True, False], ["templates", "monomer_templates"], SCHEDULES)
    ],
    indirect=["fused"],
)
def test_reference_answer(fused, name, schedule):
    assert_matches_record(fold_case(name, fused=fused, schedule=schedule, rows=16, group=Group(CUDA)), name)


@pytest.mark.slow_on_stand_in
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision(fused, precision):
    folded = fold_case("heteromer", fused=fused, precision=precision, group=Group(CUDA))
    assert rms(folded.positions, recorded("heteromer")["atom_positions"]) <= 1.5 * ALPHAFOLD_BF16_ERROR


@pytest.mark.parametrize(("rows", "precision"), [(None, "fp32"), (5, "bf16")])
def test_arrays_and_scores_match_dense_arithmetic(rows, precision):
    with full_precision_products():
        assert_matches_dense(read_made_up(rows=rows, precision=precision, group=Group(CUDA)))


def test_waiting_weights_leave_the_device_and_return_unchanged(small_data):
    configs = [model_config("alphafold2_multimer_v3", number) for number in (1, 2)]
    first, second = (WeightSource.open(each, small_data / "params" / f"params_{each.name}.npz") for each in configs)
    cache = WeightCache()
    before = [tensor.cpu() for tensor in tensors_in(cache.get(first, CUDA, torch.bfloat16, 2**40))]
    one_model = torch.cuda.memory_allocated(CUDA)
    cache.get(second, CUDA, torch.bfloat16, 2**40)
    assert cache.host_bytes > 0
    assert torch.cuda.memory_allocated(CUDA) < one_model + cache.host_bytes / 2
    after = list(tensors_in(cache.get(first, CUDA, torch.bfloat16, 2**40)))
    assert all(back.device == CUDA and torch.equal(back.cpu(), sent) for back, sent in zip(after, before, strict=True))
