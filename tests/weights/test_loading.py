"""A file's layout comes from its keys and shapes."""

import shutil

import numpy as np
import pytest
import torch

from foldchunk import InputError
from foldchunk.planning.trace import META, tensors_in
from foldchunk.weights.convert import convert
from foldchunk.weights.layout import LAYOUTS, Layout, is_used, read_layout
from foldchunk.weights.source import WeightSource
from tests.cases import seeded_arrays, write_params
from tests.commands import best, fold_sequences, run
from tests.weights.archive_server import ArchiveServer, make_tar


@pytest.mark.parametrize("name", LAYOUTS)
def test_layout_and_depth_are_found_whatever_the_file_is_called(name, tmp_path):
    layout = read_layout(write_params(tmp_path / "v3", "anything", name, blocks=2))
    assert (layout.name, layout.blocks("evoformer"), layout.blocks("extra")) == (name, 2, 2)


@pytest.mark.parametrize("name", LAYOUTS)
def test_every_key_is_used(name):
    layout, read = Layout.official(name, blocks=3), set()

    def record(key):
        read.add(key)
        return torch.empty(layout.shapes[key], device=META)

    convert(record, layout, META, torch.bfloat16)
    assert read == set(filter(is_used, layout.shapes))


@pytest.mark.parametrize("name", LAYOUTS)
def test_the_planned_size_holds(name):
    layout = Layout.official(name, blocks=3)
    size = sum(tensor.nbytes for tensor in tensors_in(WeightSource(name, layout, None).load(META, torch.bfloat16)))
    assert size <= layout.device_bytes(2) <= 1.01 * size


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda arrays, key: arrays.pop(key), "lacks .*pair_transition"),
        (lambda arrays, key: arrays.update(extra=np.zeros(1)), "unknown key extra"),
        (lambda arrays, key: arrays.update({key: arrays[key].swapaxes(1, 2)}), r"has shape \(1, 512, 128\)"),
        (lambda arrays, key: arrays.update({key: np.array([print])}), "not floating-point"),
    ],
)
def test_a_wrong_key_is_named(change, message, tmp_path):
    arrays = seeded_arrays("multimer_v3", blocks=1)
    change(
        arrays, next(key for key in arrays if key.endswith("evoformer_iteration/pair_transition/transition1//weights"))
    )
    np.savez(tmp_path / "params.npz", **arrays)
    with pytest.raises(InputError, match=message):
        read_layout(tmp_path / "params.npz")


def test_misnamed_and_damaged_files(small_data, tmp_path, capsys):
    (tmp_path / "params").mkdir()
    path = tmp_path / "params" / "params_model_1_multimer_v3.npz"

    def outcome(name, damage=False):
        shutil.copy(small_data / "params" / f"params_{name}.npz", path)
        if damage:
            with path.open("r+b") as file:
                file.seek(path.stat().st_size // 2)
                file.write(b"rot")
        return fold_sequences(tmp_path, tmp_path, "ACDEF", "GHIK"), capsys.readouterr().err

    status, errors = outcome("model_1_multimer_v2")
    assert status == 0 and "has the multimer_v2 layout" in errors
    assert best(tmp_path / "out").ptm > 0
    status, errors = outcome("model_3_ptm")
    assert status == 2 and "holds monomer_ptm weights" in errors
    status, errors = outcome("model_1_multimer_v3", damage=True)
    assert status == 2 and "foldchunk weights" in errors


def test_both_commands_fetch_what_is_missing(small_data, tmp_path, monkeypatch, capsys):
    content = (small_data / "params" / "params_model_1_multimer_v2.npz").read_bytes()
    members = {f"params_model_{number}_multimer_v2.npz": content for number in (1, 2)}
    model_type = ["--model-type", "alphafold2_multimer_v2"]
    monkeypatch.delenv("FOLDCHUNK_OFFLINE", raising=False)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    with ArchiveServer() as server:
        server.archives["alphafold_params_2022-03-02.tar"], _ = make_tar(members)
        monkeypatch.setenv("FOLDCHUNK_WEIGHTS_URL", server.url)
        assert fold_sequences(tmp_path, tmp_path, "ACDEF", "GHIK", flags=model_type) == 0
        assert [path.name for path in (tmp_path / "params").glob("*.npz")] == ["params_model_1_multimer_v2.npz"]
        assert run("weights", "--data", tmp_path, *model_type, "--model-order", "1,2") == 0
    assert capsys.readouterr().out.count("no published hash") == 2
