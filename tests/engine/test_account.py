"""A run says what it was: in its log, its records and cite.bibtex."""

import re
import shlex
import socket

import pytest

import foldchunk
from foldchunk.base.errors import InputError
from foldchunk.engine.account import command_line
from foldchunk.protein.sequences import job_from_sequences
from foldchunk.search.checks import check_options
from foldchunk.settings.alignments import AlignmentOptions
from tests.commands import NO_PLOTS, QUICK, fasta, fold_sequences, quick_settings, record_of, run
from tests.search.mock_server import MockServer


def cited(outdir):
    return re.findall(r"^@article\{(\w+),$", (outdir / "cite.bibtex").read_text(), re.MULTILINE)


def test_a_server_is_named_only_if_it_was_used_and_never_its_password(small_data, tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "4711")
    with MockServer(at_once=True) as server:
        address, source = server.url.replace("//", "//me:hush%20hush@"), fasta(tmp_path, "ACDEFGHIK", "LMNPQRS")
        flags = "--data", small_data, *QUICK, *NO_PLOTS, "--host", address, "--msa-mode"
        for mode in "mmseqs2_uniref", "single_sequence":
            assert run("fold", source, tmp_path / mode, *flags, mode) == 0
    used, unused = tmp_path / "mmseqs2_uniref", tmp_path / "single_sequence"
    assert [record_of(out)["settings"]["search"]["host_url"] for out in (used, unused)] == [server.url, None]
    assert record_of(used)["searches"][0]["server"] == server.url and record_of(unused)["searches"] == []
    assert set(cited(used)) - set(cited(unused)) == {"Mirdita2022", "Steinegger2017", "Mirdita2019", "Mirdita2017"}
    typed = shlex.join(map(str, ["foldchunk", "fold", source, used, *flags, "mmseqs2_uniref"])).replace(
        address, server.url
    )
    place, command = (used / "log.txt").read_text().splitlines()[:2]
    assert command.endswith(f" Command: {typed}") and record_of(used)["command"] == typed
    assert all(part in place for part in (foldchunk.__version__, socket.gethostname(), "Slurm job 4711"))
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"hush" in path.read_bytes()]


@pytest.mark.parametrize(
    ("words", "address", "expected"),
    [
        (["--host-url=https://me:a@b c@host/x"], "https://me:a@b c@host/x", "--host-url=https://host/x"),
        (["--host-url=me:hush@host", "a@b.fa"], "me:hush@host", "--host-url=host a@b.fa"),
        (
            ["--host-url", "http://me:hush@a", "--host-url", "http://b"],
            "http://b",
            "--host-url http://a --host-url http://b",
        ),
    ],
)
def test_no_spelling_of_an_address_keeps_its_password(words, address, expected):
    assert command_line(words, address) == f"foldchunk {expected}"


def test_a_sites_server_is_the_default_and_an_empty_one_never_means_the_public_server(monkeypatch):
    public = AlignmentOptions().host_url
    monkeypatch.setenv("FOLDCHUNK_HOST_URL", "http://127.0.0.1:9")
    assert AlignmentOptions().host_url == "http://127.0.0.1:9" and AlignmentOptions(host_url=public).host_url == public
    monkeypatch.setenv("FOLDCHUNK_HOST_URL", "")
    for fields in {}, {"host_url": ""}:
        with pytest.raises(InputError, match="must be an address"):
            check_options([job_from_sequences("a", ["ACD"])], AlignmentOptions(msa_mode="mmseqs2_uniref", **fields))


def test_citations_are_added_to_what_the_file_holds(small_data, tmp_path):
    foldchunk.fold({"one": "ACDEFGH"}, out := tmp_path / "out", quick_settings(small_data, num_recycle=0))
    assert cited(out) == ["Jumper2021"] and "called from Python" in (out / "log.txt").read_text()
    own = (out / "cite.bibtex").read_bytes() + b"@book{Mine, title = {Caf\xe9}}"
    (out / "cite.bibtex").write_bytes(own)
    assert fold_sequences(tmp_path, small_data, "ACDEF", "GHIKL", flags=[*NO_PLOTS, "--calc-extra-ptm"]) == 0
    assert cited_after(out, own) == ["Evans2021", "Dunbrack2025", "Varga2025"]


def cited_after(outdir, start):
    content = (outdir / "cite.bibtex").read_bytes()
    assert content.startswith(start)
    return re.findall(r"@article\{(\w+),", content.removeprefix(start).decode())
