"""The MSA client, against a loopback server."""

import base64
import logging
import re
from dataclasses import replace

import numpy as np
import pytest

from foldchunk.base.errors import FoldchunkError
from foldchunk.base.locks import if_free
from foldchunk.inputs.arrays import features_from_arrays
from foldchunk.inputs.reading import read_jobs
from foldchunk.protein.sequences import job_from_sequences
from foldchunk.search.cache import Cache
from foldchunk.search.pipeline import prepare_features, save_alignments
from foldchunk.settings.alignments import AlignmentOptions
from tests.commands import fasta, run
from tests.paths import external
from tests.search.mock_server import ENVIRONMENTAL, PAIRED, UNIREF, MockServer, archive, blocks, made_up, replaying
from tests.search.structures import cif_text, placed
from tests.search.support import assert_same_features, mutated, random_sequence, rows_of

A, B = random_sequence(40, 1), random_sequence(30, 2)
JOB = job_from_sequences("pair", [A, B, A])
FULL_DEPTH = 3 + 2 * (6 + 4)
RATE_LIMIT = 429, {"status": "RATELIMIT", "reason": "too many jobs"}
MANY = [random_sequence(20, seed) for seed in range(33)]
LARGE = job_from_sequences("large", MANY)


class Clock:
    """Time that passes only while the client sleeps."""

    now = 0.0

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr("foldchunk.search.client.time", fake := Clock())
    return fake


@pytest.fixture
def server():
    with MockServer() as running:
        yield running


@pytest.fixture
def search(server, tmp_path):
    return lambda job=JOB, **changes: prepare_features(job, server.options(tmp_path, **changes), monomer=False)


@pytest.fixture
def patient_search(search, clock):
    """With the real waits and deadline."""
    defaults = {"poll_interval": AlignmentOptions.poll_interval, "timeout": AlignmentOptions.timeout}
    return lambda job=JOB, **changes: search(job, **{**defaults, **changes})


def taking(clock, seconds_for):
    """Polls that are answered as by a server which ends a search after an hour."""
    started = {}

    def status(endpoint, chains):
        ran, needed = clock.now - started.setdefault((endpoint, *chains), clock.now), seconds_for(endpoint, chains)
        return "RUNNING" if ran < min(needed, 3600) else "COMPLETE" if needed < 3600 else "ERROR"

    return status


def cached(folder):
    return list(Cache(folder).folder.glob("*"))


def changing(name, change):
    def members(endpoint, chains):
        files = made_up(endpoint, chains)
        return {key: change(chains) if key == name else text for key, text in files.items()}

    return members


def test_recorded_search_gives_colabfolds_features(tmp_path):
    (job,) = read_jobs(external("real/3g5o/3g5o.fasta"))
    with MockServer(replaying(external("real/3g5o/server"))) as server:
        features = prepare_features(job, server.options(tmp_path), monomer=False)
    expected = features_from_arrays(np.load(external("reference/cases/3g5o/features.npz")))
    assert_same_features(features, expected)


def test_distinct_chains_are_sent_once_and_announced(server, search, caplog):
    rows = rows_of(search())
    query = f">101\n{A}\n>102\n{B}\n"
    assert server.submissions == [("msa", "env", query), ("pair", "pairgreedy", query)]
    assert server.headers[0]["User-Agent"].startswith("foldchunk/")
    assert f"Sending 2 sequence(s) to {server.url}" in caplog.text
    assert len(rows) == FULL_DEPTH
    assert rows[1] == mutated(A, 0.3, 200) + mutated(B, 0.3, 200) + mutated(A, 0.3, 200)
    assert rows[-1] == "-" * 40 + mutated(B, 0.3, 102) + "-" * 40


@pytest.mark.parametrize(
    ("changes", "modes", "depth"),
    [
        ({"msa_mode": "mmseqs2_uniref"}, ["all", "pairgreedy"], 3 + 2 * 6),
        ({"msa_mode": "mmseqs2_uniref_env_envpair"}, ["env", "pairgreedy-env"], FULL_DEPTH),
        ({"pair_strategy": "complete"}, ["env", "paircomplete"], FULL_DEPTH),
        ({"pair_mode": "unpaired"}, ["env"], 1 + 2 * 10),
        ({"pair_mode": "paired"}, ["pairgreedy"], 3 + 2),
    ],
)
def test_options_choose_the_servers_modes(server, search, changes, modes, depth):
    assert search(**changes).msa.depth == depth
    assert [mode for _, mode, _ in server.submissions] == modes


def test_homomer_asks_for_no_pairing(server, search):
    assert search(job_from_sequences("dimer", [A, A])).msa.depth == 10
    assert [endpoint for endpoint, _, _ in server.submissions] == ["msa"]


def test_cache_is_keyed_by_content_not_name(server, search):
    first = search()
    server.requests.clear()
    assert search(replace(JOB, name="renamed")).digest() == first.digest()
    assert server.requests == []
    changed = "W" + A[1:]
    assert rows_of(search(job_from_sequences(JOB.name, [changed, B])))[0] == changed + B
    assert server.requests.count("submit") == 2


def test_damaged_cache_is_fetched_again(search, tmp_path):
    first = search()
    for path in cached(tmp_path):
        path.write_bytes(path.read_bytes()[:50])
    assert search().digest() == first.digest()


def test_unwritable_cache_does_not_fail_the_job(server, tmp_path, caplog):
    (tmp_path / "file").touch()
    assert prepare_features(JOB, server.options(tmp_path / "file"), monomer=False).msa.depth == FULL_DEPTH
    assert "not cached" in caplog.text


@pytest.mark.parametrize(
    ("stage", "faults"),
    [
        ("submit", [RATE_LIMIT] * 6),
        ("submit", [(429, b"slow down"), (502, b"<html>Bad gateway</html>"), "hang up"]),
        ("poll", [(200, {"status": "RUNNING"}), RATE_LIMIT, (200, {"status": "UNKNOWN"})]),
        ("download", ["cut off", "hang up"]),
    ],
)
def test_passing_trouble_is_retried(server, search, stage, faults):
    server.faults[stage].extend(faults)
    assert search().msa.depth == FULL_DEPTH
    assert not server.faults[stage]


@pytest.mark.parametrize(
    ("stage", "fault"),
    [
        ("submit", "stall"),
        ("download", "stall"),
        ("poll", (200, {"status": "PENDING"})),
        ("submit", RATE_LIMIT),
    ],
)
def test_waiting_ends_at_the_deadline(server, search, stage, fault):
    server.faults[stage].extend([fault] * 1000)
    with pytest.raises(FoldchunkError, match=r"did not finish within 0.3 s.*foldchunk msa"):
        search(timeout=0.3, poll_interval=0.01)
    assert len(server.requests) < 15  # 30 without back-off


@pytest.mark.parametrize(
    ("stage", "fault", "cause"),
    [
        ("submit", (200, b"<html>Sign in</html>"), "HTML page"),
        ("submit", (404, b"404 page not found"), "HTTP 404.*--host-url"),
        ("submit", (200, {"status": "MAINTENANCE"}), "maintenance"),
        ("submit", (200, {"status": "PENDING", "id": "../../x"}), "no valid ticket"),
        ("submit", "hang up", "failed 4 times.*--alignments"),
        ("poll", (200, {"status": "ERROR"}), r"ended the search for chain .*\(40 residues\).*ERROR"),
        ("download", "cut off", "cut off"),
        ("download", (200, b"<html>Sign in</html>"), "HTML page"),
        ("download", (400, b"Job is not complete"), "Job is not complete.*again"),
    ],
)
def test_lasting_trouble_fails_the_job_and_caches_nothing(server, search, tmp_path, stage, fault, cause):
    server.faults[stage].extend([fault] * 10)
    with pytest.raises(FoldchunkError, match=cause) as caught:
        search()
    assert caught.value.exit_status == 1
    assert cached(tmp_path) == []


@pytest.mark.parametrize(
    ("stage", "fault"),
    [
        ("poll", "hang up"),
        ("poll", (503, {"status": "unavailable"})),
        ("poll", (200, b"<html>Sign in</html>")),
        ("poll", (400, b"connection refused")),
        ("poll", "cut off"),
        ("download", "hang up"),
        ("download", (504, {"message": "timed out"})),
        ("download", RATE_LIMIT),
        ("submit", "hang up"),
    ],
)
def test_a_server_that_has_answered_is_waited_for(server, patient_search, clock, stage, fault):
    server.trouble = lambda at: fault if at == stage and "poll" in server.requests and clock.now < 600 else None
    assert patient_search().msa.depth == FULL_DEPTH
    assert 600 <= clock.now < 700 and server.tickets_for() == [[A, B]]


def test_dropped_polls_end_at_the_deadline_and_are_named(server, patient_search, clock):
    server.trouble = lambda stage: "hang up" if stage == "poll" else None
    with pytest.raises(FoldchunkError, match=r"within 7200 s \(RemoteProtocolError"):
        patient_search()
    assert clock.now == pytest.approx(7200) and 90 < server.requests.count("poll") < 140


def test_33_chains_outlast_dropped_polls_and_a_limit_of_ten_to_a_ticket(server, clock, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    server.trouble = lambda stage: "hang up" if stage == "poll" and clock.now < 60 else None
    server.status = lambda _, chains: "ERROR" if len(chains) > 10 else "COMPLETE"
    command = "msa", fasta(tmp_path, *MANY), tmp_path / "msas", "--msa-mode", "mmseqs2_uniref_env"
    command += "--host-url", server.url
    assert run(*command) == 1
    assert re.search("ended the pairing of 33 distinct.*too large.*--pair-mode unpaired", capsys.readouterr().err)
    assert [chain for ticket in server.tickets_for() for chain in ticket] == MANY
    assert [len(ticket) for ticket in server.tickets_for()] == [5, 5, 5, 5, 5, 4, 4]

    server.requests.clear()
    assert run(*command, "--pair-mode", "unpaired") == 0
    assert server.requests == []
    saved = prepare_features(LARGE, AlignmentOptions(alignments=tmp_path / "msas"), monomer=False)
    assert saved.msa.depth == 1 + 33 * 10


def test_how_chains_are_divided_does_not_change_the_features(search, server, tmp_path, monkeypatch):
    job = job_from_sequences("seven", MANY[:7])
    divided = search(job)
    monkeypatch.setattr("foldchunk.search.server._CHAINS_IN_A_TICKET", 7)
    assert prepare_features(job, server.options(tmp_path / "other"), monomer=False).digest() == divided.digest()
    assert list(map(len, server.tickets_for())) == [4, 3, 7]


def test_each_search_has_its_own_deadline(server, patient_search, clock):
    server.status = taking(clock, lambda *_: 200)
    patient_search(job_from_sequences("eleven", MANY[:11]), timeout=300)
    assert clock.now > 4 * 200


def test_a_rerun_asks_for_the_ticket_that_was_left_running(server, patient_search, clock):
    job = job_from_sequences("thirteen", MANY[:13])
    server.status = taking(clock, lambda _, chains: 400 * (MANY[5] in chains))
    with pytest.raises(FoldchunkError, match="did not finish"):
        patient_search(job, timeout=300, pair_mode="unpaired")
    patient_search(job, timeout=300, pair_mode="unpaired")
    assert server.tickets_for() == [MANY[:5], MANY[5:9], MANY[5:9], MANY[9:13]]


def test_a_ticket_that_the_server_ends_is_sent_chain_by_chain(server, patient_search, clock):
    server.status = taking(clock, lambda _, chains: 2000 * len(chains))
    assert patient_search(pair_mode="unpaired").msa.depth == 1 + 2 * 10
    assert server.tickets_for() == [[A, B], [A], [B]]


def test_the_chain_that_the_server_refuses_is_named_and_those_before_it_are_kept(server, search):
    server.status = lambda _, chains: "ERROR" if B in chains else "COMPLETE"
    with pytest.raises(FoldchunkError, match=f"ended the search for chain {B[:12]}"):
        search()
    server.requests.clear()
    search(job_from_sequences("lone", A))
    assert server.requests == []


@pytest.mark.parametrize(
    ("seconds", "changes", "cause"),
    [
        (4000, {}, r"ended the pairing of 2 distinct chains after 6\d min.*allows a search one hour.*too large"),
        (3000, {"timeout": 600}, "did not finish within 600 s.*the pairing of 2 distinct chains"),
    ],
)
def test_a_slow_pairing_fails_with_its_cause_and_a_way_on(server, patient_search, clock, seconds, changes, cause):
    server.status = taking(clock, lambda endpoint, _: seconds * (endpoint == "pair"))
    with pytest.raises(FoldchunkError, match=f"{cause}.*--pair-mode unpaired"):
        patient_search(**changes)


def test_time_in_the_servers_queue_is_not_taken_for_its_limit(server, patient_search, clock):
    server.status = lambda endpoint, _: "COMPLETE" if endpoint == "msa" else "PENDING" if clock.now < 4000 else "ERROR"
    with pytest.raises(FoldchunkError, match=r"\(status 'ERROR'\)\. The server may be in trouble"):
        patient_search()


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        (UNIREF, lambda chains: blocks(chains, 2)[0], "uniref.a3m has no alignment for chain"),
        (ENVIRONMENTAL, lambda chains: "", "holds no sequences"),
        (UNIREF, lambda chains: "".join(blocks([c[::-1] for c in chains], 2)), "no alignment"),
        (PAIRED, lambda chains: blocks(chains, 2)[0] + blocks(chains, 1)[1], r"unequal depths \[3, 2\]"),
    ],
)
def test_incomplete_results_are_refused_and_not_cached(server, search, name, change, cause):
    server.members = changing(name, change)
    with pytest.raises(FoldchunkError, match=cause) as caught:
        search()
    assert caught.value.exit_status == 1
    server.members = made_up
    assert search().msa.depth == FULL_DEPTH


def test_result_with_only_the_queries_warns_and_is_asked_for_again(server, search, caplog):
    names = UNIREF, ENVIRONMENTAL, PAIRED
    server.members = lambda _, chains: dict.fromkeys(names, "".join(blocks(chains, 0)))
    search()
    assert caplog.text.count("holds only the query") == 2
    server.members = made_up
    assert search().msa.depth == FULL_DEPTH


def test_placeholder_rows_keep_the_pairing_in_step(server, search, caplog):
    caplog.set_level(logging.INFO)
    a, b = mutated(A, 0.3, 7), mutated(B, 0.3, 7)
    text = f">101\n{A}\n>x\n{a}\n>DUMMY\n{'-' * 40}\n\0>102\n{B}\n\0>DUMMY\n{'-' * 30}\n>y\n{b}\n\0"
    server.members = changing(PAIRED, lambda _: text)
    assert rows_of(search())[1:3] == [a + "-" * 30 + a, "-" * 40 + b + "-" * 40]
    assert caplog.text.count("2 paired rows (of 2 found), 10 unpaired") == 2


def test_password_is_sent_but_never_logged(server, search, caplog):
    caplog.set_level(logging.DEBUG)
    search(host_url=server.url.replace("//", "//me:secret@") + "/")
    assert server.headers[0]["Authorization"] == "Basic " + base64.b64encode(b"me:secret").decode()
    assert "secret" not in caplog.text


def test_runs_that_share_a_cache_search_one_at_a_time(server, search, tmp_path):
    lease, held = Cache(tmp_path).path(server.url).with_suffix(".lease"), []

    def members(endpoint, chains):
        with if_free(lease) as taken:
            held.append(taken is None)
        return made_up(endpoint, chains)

    server.members = members
    search()
    assert held == [True, True]
    assert not lease.exists()


def test_offline_stops_every_request_but_not_the_cache(server, search, monkeypatch):
    first, hit = search(), "101\t1abc_A\t0.9\t40\t0\t0\t1\t40\t1\t40\t1e-30\t99\t40M\n"
    server.members, lone = changing("pdb70.m8", lambda _: hit), job_from_sequences("lone", A[::-1])
    search(lone)
    server.requests.clear()
    monkeypatch.setenv("FOLDCHUNK_OFFLINE", "1")
    assert search().digest() == first.digest()
    for job, changes in [
        (job_from_sequences("new", B[::-1]), {}),
        (JOB, {"pair_strategy": "complete"}),
        (lone, {"templates": True}),
    ]:
        with pytest.raises(FoldchunkError, match=r"FOLDCHUNK_OFFLINE is set.*--alignments"):
            search(job, **changes)
    assert server.requests == []


def test_environmental_pairing_is_said_to_need_ones_own_server(server, search, tmp_path, monkeypatch, caplog):
    mode, message = "mmseqs2_uniref_env_envpair", "public server does not pair environmental sequences"
    search()
    server.faults["poll"].append((200, {"status": "ERROR"}))
    with pytest.raises(FoldchunkError, match=message):
        search(msa_mode=mode)
    assert message not in caplog.text
    monkeypatch.setenv("FOLDCHUNK_OFFLINE", "1")
    monkeypatch.setattr("foldchunk.search.server.PUBLIC_SERVER", server.url)  # The mock stands for the public server.
    with pytest.raises(FoldchunkError, match="FOLDCHUNK_OFFLINE"):
        search(msa_mode=mode)
    assert message in caplog.text


def test_templates_follow_the_hits_and_survive_saving(tmp_path, caplog):
    relative = "GS" + A[:10] + A[13:25] + "WW" + A[25:]
    table = (
        "101\t9zzz_A\t0.9\t40\t0\t0\t1\t40\t1\t40\t1e-30\t99\t40M\n"
        "101\t1abc_A\t0.9\t42\t0\t2\t1\t40\t3\t41\t1e-20\t80\t10M3I12M2D15M\n"
        "102\t2new_A\t1.0\t30\t0\t0\t1\t30\t1\t30\t1e-20\t80\t30M\n"
        "102\t3old_A\t1.0\t30\t0\t0\t1\t30\t1\t30\t1e-20\t80\t30M\n"
    )
    structures = {"1abc": cif_text(relative), "2new": cif_text(B, "2024-01-01"), "3old": cif_text("MHH" + B)}
    with MockServer(changing("pdb70.m8", lambda _: table), structures) as server:
        options = server.options(tmp_path / "cache", templates=True, max_template_date="2020-01-01")
        online = prepare_features(JOB, options, monomer=False)
        save_alignments(JOB, options, tmp_path / "saved")
    on_a = [*range(2, 12), None, None, None, *range(12, 24), *range(26, 41)]
    assert len(online.templates) == 1
    assert placed(online.templates) == [*on_a, *range(3, 33), *on_a]
    assert "Skipping template 9zzz_A" in caplog.text

    offline = AlignmentOptions(alignments=tmp_path / "saved")
    assert offline.may_add_templates
    assert prepare_features(JOB, offline, monomer=False).digest() == online.digest()


def test_an_empty_pairing_and_an_empty_chain_are_asked_for_again_by_the_next_run(server, search, caplog):
    def in_trouble(_, chains):
        unpaired = "".join(blocks([chain], 2 if chain == A else 0)[0] for chain in chains)
        return {UNIREF: unpaired, ENVIRONMENTAL: unpaired, PAIRED: "".join(blocks(chains, 0))}

    server.members = in_trouble
    for job in read_jobs({"first": JOB.chains, "second": JOB.chains}):
        search(job)
    assert len(server.submissions) == 2 and "only the query is paired" in caplog.text
    server.members = made_up
    assert rows_of(search())[1].count("-") == 0
    assert server.tickets_for() == [[A, B], [B]]


def test_an_empty_pairing_that_an_earlier_version_cached_is_used_only_offline(server, search, tmp_path, monkeypatch):
    search(pair_mode="unpaired")
    cache, query = Cache(tmp_path), ">101\n{}\n>102\n{}\n".format(*sorted([A, B]))
    cache.save(cache.path(server.url, "pair", "pairgreedy", query), archive({PAIRED: "".join(blocks([A, B], 0))}))
    monkeypatch.setenv("FOLDCHUNK_OFFLINE", "1")
    assert search().msa.depth == FULL_DEPTH - 2
    monkeypatch.delenv("FOLDCHUNK_OFFLINE")
    assert search().msa.depth == search().msa.depth == FULL_DEPTH
    assert server.tickets_for("pair") == [[A, B]]


def test_a_search_that_found_nothing_is_saved_only_for_a_peptide(server, tmp_path):
    server.members = lambda _, chains: dict.fromkeys([UNIREF, ENVIRONMENTAL, PAIRED], "".join(blocks(chains, 0)))
    with pytest.raises(FoldchunkError, match=r"found no relatives.*single_sequence"):
        save_alignments(JOB, server.options(tmp_path), tmp_path / "saved")
    assert list(tmp_path.glob("*/*")) == []
    save_alignments(job_from_sequences("peptide", A[:12]), server.options(tmp_path), tmp_path / "saved")
    assert len(list(tmp_path.glob("saved/*"))) == 1


def test_a_server_that_refuses_every_template_fails_the_job(server, tmp_path):
    server.members = changing("pdb70.m8", lambda _: "101\t1abc_A\t0.9\t40\t0\t0\t1\t40\t1\t40\t1e-30\t99\t40M\n")
    server.trouble = lambda stage: (403, b"Forbidden") if stage == "template" else None
    with pytest.raises(FoldchunkError, match=r"none of its template hits could be read.*HTTP 403") as caught:
        save_alignments(JOB, server.options(tmp_path, templates=True), tmp_path / "saved")
    assert caught.value.exit_status == 1 and not (tmp_path / "saved").exists()
