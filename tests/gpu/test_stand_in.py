"""The stand-in refuses what a card refuses, so the mistakes that only a card would show fail the tests here."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from foldchunk.engine.predict import predictor
from foldchunk.kernels import TRITON
from foldchunk.kernels.samples import make_sample
from foldchunk.runtime.context import Context
from tests.commands import fasta, finish, run
from tests.gpu import programs
from tests.gpu.cards import CUDA
from tests.stand_in import Cards, installed
from tests.stand_in.allocator import MIB, Allocator

on_two_cards = pytest.mark.stand_in(count=2)


@pytest.mark.stand_in
@pytest.mark.parametrize(
    ("owner", "name", "mistake", "refusal"),
    [
        (predictor, "download", lambda tensor: tensor.numpy(), "can't convert cuda:0 device type tensor to numpy"),
        (Context, "upload", lambda _, array, dtype=None: torch.as_tensor(array, dtype=dtype), "on the same device"),
    ],
    ids=["numpy", "no upload"],
)
def test_a_mistake_that_a_cpu_forgives_fails_a_fold(
    owner, name, mistake, refusal, small_data, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(owner, name, mistake)
    flags = "--data", small_data, "--msa-mode", "single_sequence", "--num-models", 1, "--num-recycle", 0
    words = "fold", fasta(tmp_path, "ACD", "EF"), tmp_path / "out", *flags, "--skip-output", "plots"
    assert run(*words, "--kernels", "torch") == 1 and refusal in capsys.readouterr().err
    assert run(*words, "--device", "cpu") == 0


@on_two_cards
def test_a_kernel_takes_only_tensors_of_the_current_card():
    sample = make_sample("pair_transition", 2, 9, torch.bfloat16, CUDA)
    with pytest.raises(ValueError, match="got tensors on"):
        TRITON.feed_forward_(sample.args[0].cpu(), *sample.args[1:])
    for device in "cpu", "cuda:1":
        with pytest.raises(ValueError, match=f"on {device} cannot be accessed from Triton"):
            sample.mapped(lambda each, device=device: each.to(device)).run(TRITON.feed_forward_)


@on_two_cards
@pytest.mark.parametrize(
    ("mistake", "refusal"),
    [
        (lambda x: x + torch.ones(4), "same device"),
        (lambda x: x + x.to("cuda:1"), "same device"),
        (lambda x: torch.ones(4)[x.long()], "same device"),
        (lambda x: x.to("cuda:2"), "invalid device ordinal"),
        (lambda x: x.normal_(generator=torch.Generator()), "device type for generator"),
        (lambda x: x.long()[None] @ x.long()[:, None], "not implemented for integers"),
        (lambda x: torch.nn.functional.scaled_dot_product_attention(*[x[None, None, None, :3]] * 3), "No available"),
    ],
)
def test_operations_are_refused_as_cuda_refuses_them(mistake, refusal):
    with pytest.raises(RuntimeError, match=refusal):
        mistake(torch.ones(4, device=CUDA))


@pytest.mark.stand_in
def test_fresh_memory_and_an_unfinished_download_hold_no_values():
    ones = torch.ones(3, device=CUDA)
    assert all(each.isnan().all() for each in (torch.empty(3, device=CUDA), torch.empty_like(ones), ones.new_empty(3)))
    pinned = torch.empty(3, pin_memory=True).copy_(ones, non_blocking=True)
    assert pinned.isnan().all()
    torch.cuda.current_stream().record_event().synchronize()
    assert pinned.tolist() == [1, 1, 1]


@pytest.mark.stand_in
@pytest.mark.parametrize("wait", [float, torch.Tensor.nonzero, lambda x: x[x > 0], lambda x: x.copy_(torch.ones(1))])
def test_a_wait_can_be_made_an_error(wait):
    one = torch.ones(1, device=CUDA)
    torch.cuda.set_sync_debug_mode("error")
    assert (one + one).is_cuda
    with pytest.raises(RuntimeError, match="synchronizing"):
        wait(one)


@given(st.lists(st.tuples(st.integers(1, 50 * MIB), st.booleans()), max_size=20))
def test_the_allocator_maps_whole_pages_for_what_lives_and_gives_them_all_back(requests):
    allocator, kept = Allocator(2**40), []
    for size, keep in requests:
        storage = torch.empty(size, dtype=torch.uint8, device="meta").untyped_storage()
        allocator.hold(storage)
        kept += [storage] if keep else []
        del storage
        assert sum(each.nbytes() for each in kept) <= allocator.allocated <= allocator.reserved
    assert allocator.reserved % (2 * MIB) == 0
    kept.clear()
    allocator.empty_cache()
    assert allocator.allocated == allocator.reserved == 0


@pytest.mark.stand_in
def test_the_real_kernels_run_on_it_in_the_interpreter():
    finish(programs.start(programs.interpret_a_kernel, TRITON_INTERPRET="1"))


def test_it_leaves_nothing_behind():
    def functions():
        return torch.empty, torch.Tensor.to, torch.Generator, torch.cuda.is_available, TRITON.attention

    pytest.importorskip("triton")
    before = functions()
    with installed(Cards()):
        assert not set(functions()) & set(before)
    assert functions() == before
