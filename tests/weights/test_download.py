"""Test the weights download, against a loopback server that holds small archives."""

import errno
import hashlib
import io
import os
import shlex
import socket
import tarfile
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from foldchunk.base.errors import FoldchunkError, InputError
from foldchunk.settings.fold import default_data_dir
from foldchunk.weights import download, remote_tar
from foldchunk.weights.catalog import Catalog, Entry, load_catalog
from foldchunk.weights.download import (
    ensure_params,
    official_sha256,
    params_path,
    verify_params,
)
from tests.weights.archive_server import ArchiveServer, make_tar

HASHED, OTHER_HASHED, UNHASHED = "model_1_multimer_v3", "model_2_multimer_v3", "model_3_ptm"
UNLOCATED = [f"model_{number}_multimer_v2" for number in (1, 2, 3)]


def npz(seed):
    buffer = io.BytesIO()
    np.savez(buffer, weights=np.random.default_rng(seed).random(25_000 + seed))
    return buffer.getvalue()


def flipped(data, position):
    return data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]


FILES = {name: npz(seed) for seed, name in enumerate([UNHASHED, HASHED, OTHER_HASHED, *UNLOCATED])}
SIZE = len(FILES[HASHED])


def tar_of(names, replacements=None, prefix="", **options):
    files = FILES | (replacements or {})
    members = {f"{prefix}params_{name}.npz": files[name] for name in names}
    return make_tar(members | {"LICENSE": b"text"}, **options)


NEW_NAMES = [UNHASHED, HASHED, OTHER_HASHED]
NEW, OFFSETS = tar_of(NEW_NAMES)


@pytest.fixture(autouse=True)
def server(monkeypatch):
    for variable in list(os.environ):
        if variable.lower().endswith("_proxy") or variable.startswith("FOLDCHUNK_"):
            monkeypatch.delenv(variable)
    entries = {name: Entry("old.tar") for name in UNLOCATED}
    for name in NEW_NAMES:
        sha256 = None if name == UNHASHED else hashlib.sha256(FILES[name]).hexdigest()
        entries[name] = Entry("new.tar", OFFSETS[f"params_{name}.npz"], len(FILES[name]), sha256)
    monkeypatch.setattr(remote_tar, "FIRST_PAUSE_SECONDS", 0)
    with ArchiveServer() as running:
        running.archives = {"new.tar": NEW, "old.tar": tar_of(UNLOCATED)[0]}
        monkeypatch.setattr(download, "load_catalog", lambda: Catalog(running.url, entries))
        yield running


def assert_downloads(data_dir, names, **options):
    paths = ensure_params(data_dir, names, **options)
    assert [path.read_bytes() for path in paths] == [FILES[name] for name in names]
    assert not list(data_dir.rglob("*.partial"))


def assert_fails(data_dir, name, match):
    with pytest.raises(FoldchunkError, match=match) as failure:
        ensure_params(data_dir, [name])
    assert not params_path(data_dir, name).exists()
    return str(failure.value)


def interrupt_halfway(server, data_dir):
    server.cut_after, server.statuses = SIZE // 2, [None, None, 403]
    assert_fails(data_dir, HASHED, "403")
    server.cut_after, server.bytes_sent = None, 0
    return next(data_dir.rglob("*.partial"))


def test_only_the_wanted_file_is_transferred(server, tmp_path):
    reports = []
    assert_downloads(tmp_path, [HASHED], progress=lambda *report: reports.append(report))
    assert server.bytes_sent == 512 + SIZE
    assert reports == sorted(reports) and reports[-1] == (HASHED, SIZE, SIZE)
    assert all(headers["Accept-Encoding"] == "identity" for headers in server.requests)


def test_a_file_that_is_present_is_left_alone(server, tmp_path):
    path = tmp_path / "params" / f"params_{HASHED}.npz"
    path.parent.mkdir()
    path.write_bytes(b"fine-tuned")
    assert ensure_params(tmp_path, [HASHED]) == [path]
    assert list(path.parent.iterdir()) == [path] and path.read_bytes() == b"fine-tuned"
    assert not server.requests


def test_unknown_offsets_are_found_by_hopping_between_headers(server, tmp_path):
    assert_downloads(tmp_path, [UNLOCATED[2]])
    assert server.bytes_sent == 3 * 512 + len(FILES[UNLOCATED[2]])


@pytest.mark.parametrize("ignore_range", [False, True])
def test_a_repacked_archive_is_searched(server, tmp_path, ignore_range):
    server.archives["new.tar"], _ = tar_of([OTHER_HASHED, HASHED], prefix="./", tar_format=tarfile.PAX_FORMAT)
    server.ignore_range = ignore_range
    assert_downloads(tmp_path, [HASHED, OTHER_HASHED])


def test_a_server_that_cuts_off_costs_no_byte_twice(server, tmp_path):
    server.cut_after = SIZE // 10
    assert_downloads(tmp_path, [HASHED])
    assert len(server.requests) > 10 and server.bytes_sent == 512 + SIZE


def test_the_next_run_resumes(server, tmp_path):
    interrupt_halfway(server, tmp_path)
    assert_downloads(tmp_path, [HASHED])
    assert server.bytes_sent == 512 + SIZE - SIZE // 2


def test_a_damaged_part_from_an_earlier_run_is_fetched_again(server, tmp_path):
    partial = interrupt_halfway(server, tmp_path)
    partial.write_bytes(flipped(partial.read_bytes(), 5000))
    assert_downloads(tmp_path, [HASHED])


def test_a_server_that_ignores_range_is_read_once_per_archive(server, tmp_path):
    interrupt_halfway(server, tmp_path)
    server.ignore_range, server.requests = True, []
    assert_downloads(tmp_path, [OTHER_HASHED, UNLOCATED[2], HASHED, UNLOCATED[0]])
    assert len(server.requests) == 2


def test_a_server_that_ignores_range_and_cuts_off_is_given_up_on(server, tmp_path):
    server.ignore_range, server.cut_after = True, SIZE + SIZE // 2
    assert_fails(tmp_path, HASHED, "Cannot download")
    assert len(server.requests) == remote_tar.ATTEMPTS


@pytest.mark.parametrize("name", [HASHED, UNHASHED])
def test_wrong_bytes_are_discarded(server, tmp_path, name):
    server.archives["new.tar"] = flipped(NEW, OFFSETS[f"params_{name}.npz"] + 5000)
    assert_fails(tmp_path, name, "arrived damaged")
    assert not list(tmp_path.rglob("params_*"))


def test_an_intact_file_with_the_wrong_hash_is_set_aside(server, tmp_path):
    server.archives["new.tar"], _ = tar_of(NEW_NAMES, {HASHED: npz(9)})
    assert_fails(tmp_path, HASHED, "SHA-256 is not the official")
    assert next(tmp_path.rglob("*.unverified")).read_bytes() == npz(9)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ({"range_shift": 512}, "sent the range"),
        ({"extra_headers": {"Content-Encoding": "gzip"}}, "compressed with gzip"),
        ({"archives": {}}, "404"),
        ({"archives": {"new.tar": b"<html>Log in</html>"}, "ignore_range": True}, "not a tar archive"),
        ({"archives": {"new.tar": NEW[: SIZE + SIZE // 2]}}, "ends early"),
        ({"statuses": [503] * 10}, "503"),
    ],
)
def test_a_bad_reply_is_named(server, tmp_path, fault, cause):
    vars(server).update(fault)
    assert_fails(tmp_path, HASHED, cause)


def test_transient_statuses_are_retried(server, tmp_path):
    server.statuses = [503, 429, None, 408, 500]
    assert_downloads(tmp_path, [HASHED])


def test_an_archive_replaced_midway_is_noticed(server, tmp_path):
    def replace_archive(*_):
        server.archives["new.tar"] = flipped(NEW, len(NEW) - 1)

    server.cut_after = SIZE // 2
    with pytest.raises(FoldchunkError, match="replaced on the server"):
        ensure_params(tmp_path, [HASHED], progress=replace_archive)


def test_without_a_network_the_error_gives_the_command(monkeypatch, tmp_path):
    data_dir = tmp_path / "my $data"
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("FOLDCHUNK_WEIGHTS_URL", f"http://me:secret@127.0.0.1:{closed.getsockname()[1]}/")
        message = assert_fails(data_dir, HASHED, "node with network access")
    assert "secret" not in message
    assert shlex.split(message.splitlines()[-1]) == [
        *("foldchunk", "weights", "--data", str(data_dir)),
        *("--model-type", "alphafold2_multimer_v3", "--model-order", "1"),
    ]


def test_offline_sends_nothing(server, monkeypatch, tmp_path):
    monkeypatch.setenv("FOLDCHUNK_OFFLINE", "1")
    assert_fails(tmp_path, UNHASHED, "--model-type alphafold2_ptm --model-order 3")
    assert not server.requests


def test_runs_that_share_a_folder_download_once(server, tmp_path):
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: assert_downloads(tmp_path, [HASHED]), range(3)))
    assert server.bytes_sent == 512 + SIZE


def test_a_full_disk_is_named_and_keeps_what_arrived(server, monkeypatch, tmp_path):
    def no_space(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", no_space)
        assert_fails(tmp_path, HASHED, "No space left")
    assert_downloads(tmp_path, [HASHED])
    assert server.bytes_sent == 2 * 512 + SIZE


def test_an_unknown_model_is_refused(tmp_path):
    with pytest.raises(InputError, match="models 1 to 5"):
        ensure_params(tmp_path, ["model_6_ptm"])


def test_files_on_disk_are_told_apart(tmp_path):
    expected = {
        HASHED: (FILES[HASHED], "official"),
        OTHER_HASHED: (npz(9), "not official"),
        UNHASHED: (FILES[UNHASHED], "no published hash"),
        UNLOCATED[0]: (FILES[UNLOCATED[0]][:-100], "damaged"),
        UNLOCATED[1]: (flipped(FILES[UNLOCATED[1]], 5000), "damaged"),
    }
    assert verify_params(tmp_path) == []
    (tmp_path / "params").mkdir()
    for name, (data, _) in expected.items():
        params_path(tmp_path, name).write_bytes(data)
    assert {file.name: (file.size, file.status) for file in verify_params(tmp_path)} == {
        name: (len(data), status) for name, (data, status) in expected.items()
    }


def test_the_environment_chooses_the_data_folder(monkeypatch, tmp_path):
    assert default_data_dir().name == "foldchunk"
    monkeypatch.setenv("FOLDCHUNK_DATA", str(tmp_path))
    assert default_data_dir() == tmp_path


def test_the_shipped_offsets_tile_the_archive(monkeypatch):
    entries = load_catalog().entries
    families = ("ptm", "multimer_v2", "multimer_v3")
    assert set(entries) == {f"model_{number}_{family}" for number in range(1, 6) for family in families}
    located = sorted((entry.offset, entry.size) for entry in entries.values() if entry.offset)
    following = [offset + size + -size % 512 + 512 for offset, size in located]
    assert [offset for offset, _ in located[1:]] == following[:-1]
    # The licence and two empty blocks follow, and tar pads to a whole record.
    end = following[-1] + 18_657 + 1024
    assert end + -end % tarfile.RECORDSIZE == 5_587_968_000
    monkeypatch.setattr(download, "load_catalog", load_catalog)
    assert len(official_sha256("model_5_multimer_v3")) == 64
    assert official_sha256("model_3_ptm") is None and official_sha256("mine") is None
