"""Many complexes of few chains: each chain is searched once, and what was saved serves any of them."""

import json
import logging
import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from foldchunk.base.errors import InputError
from foldchunk.inputs.reading import read_jobs
from foldchunk.protein.sequences import job_from_sequences
from foldchunk.search.pipeline import prepare_features, save_alignments
from foldchunk.settings.alignments import AlignmentOptions
from tests.paths import REFERENCE
from tests.search.mock_server import PAIRED, MockServer, made_up
from tests.search.structures import cif_text, placed
from tests.search.support import mutated, random_sequence, rows_of

BAIT, *PREYS = (random_sequence(20 + seed, seed) for seed in range(21))
RELEASED = Path(__file__).parent / "released"


def complex_of(*chains):
    return job_from_sequences("job", chains)


def features(job, options):
    return prepare_features(job, options, monomer=False)


def offline(folder, *chains, **changes):
    return features(complex_of(*chains), AlignmentOptions(alignments=folder, **changes))


def sent(server, endpoint):
    return Counter(chain for ticket in server.tickets_for(endpoint) for chain in ticket)


def with_hits(endpoint, chains):
    """The bait has two templates, and the first prey one."""
    entries = {BAIT: ["1aaa", "2bbb"], PREYS[0]: ["3ccc"]}
    table = "".join(
        f"{101 + index}\t{entry}_A\t1.0\t{n}\t0\t0\t1\t{n}\t1\t{n}\t1e-20\t80\t{n}M\n"
        for index, (chain, n) in enumerate((chain, len(chain)) for chain in chains)
        for entry in entries.get(chain, ())
    )
    return {**made_up(endpoint, chains), "pdb70.m8": table}


@pytest.fixture
def server():
    structures = {"1aaa": cif_text(BAIT), "2bbb": cif_text(BAIT, absent={0}), "3ccc": cif_text(PREYS[0])}
    with MockServer(with_hits, structures) as running:
        yield running


def test_copies_of_a_screen_search_each_chain_and_download_each_template_once(server, tmp_path):
    options = server.options(tmp_path, templates=True)
    jobs = [complex_of(BAIT, prey) for prey in PREYS]
    with ThreadPoolExecutor(3) as copies:
        results = list(copies.map(lambda job: features(job, options), [jobs[0], jobs[0], *jobs]))
    assert sent(server, "msa") == dict.fromkeys([BAIT, *PREYS], 1)
    assert sent(server, "pair") == {BAIT: 20, **dict.fromkeys(PREYS, 1)}
    assert server.requests.count("template") == 3
    assert results[0].digest() == results[1].digest() == results[2].digest()
    assert results[-1].digest() == features(jobs[-1], server.options(tmp_path / "fresh", templates=True)).digest()


def test_cached_chains_keep_their_own_template_hits_in_any_order(server, tmp_path):
    options = server.options(tmp_path, templates=True)
    features(complex_of(BAIT, PREYS[0]), options)
    server.requests.clear()
    templates = features(complex_of(PREYS[0], BAIT), options).templates
    assert server.requests == []
    assert placed(templates) == [*range(21), *range(20)]
    assert placed(templates, 1) == [None] * 22 + [*range(1, 20)]


@pytest.mark.parametrize("limit", [0, 1, 20])
def test_max_template_hits_limits_the_templates_and_their_downloads(server, tmp_path, limit):
    result = features(complex_of(BAIT), server.options(tmp_path, templates=True, max_template_hits=limit))
    assert len(result.templates) == server.requests.count("template") == min(limit, 2)


def test_saved_chains_serve_a_complex_that_was_never_searched(server, tmp_path):
    options = server.options(tmp_path / "cache", templates=True)
    for prey in PREYS[:2]:
        save_alignments(complex_of(BAIT, prey), options, tmp_path)
    expected = server.options(tmp_path / "cache", templates=True, pair_mode="unpaired")
    with pytest.raises(InputError, match="no pairing was tried for chain A, B"):
        offline(tmp_path, *PREYS[:2])
    saved = offline(tmp_path, *PREYS[:2], pair_mode="unpaired")
    assert saved.digest() == features(complex_of(*PREYS[:2]), expected).digest()
    assert offline(tmp_path, BAIT, BAIT).digest() == features(complex_of(BAIT, BAIT), options).digest()
    with pytest.raises(InputError, match=f"no alignment for chain {PREYS[2][:12]}"):
        offline(tmp_path, PREYS[0], PREYS[2])


def test_part_of_a_saved_complex_keeps_the_rows_that_pair_within_it(server, tmp_path):
    chains = [BAIT, *PREYS[:2]]
    (a, b, c), (no_a, no_b, _) = [mutated(x, 0.3, 1) for x in chains], ["-" * len(x) for x in chains]
    blocks = zip(chains, (a, b, c), (no_a, b, c), (a, no_b, c), strict=True)
    text = "".join(">101\n{}\n>x\n{}\n>y\n{}\n>z\n{}\n\0".format(*rows) for rows in blocks)
    server.members = lambda endpoint, sent: {**made_up(endpoint, sent), PAIRED: text}
    save_alignments(complex_of(*chains), server.options(tmp_path / "cache"), tmp_path)
    assert rows_of(offline(tmp_path, PREYS[0], BAIT))[:3] == [PREYS[0] + BAIT, b + a, PREYS[0] + no_a]


def test_chains_saved_one_by_one_are_paired_by_species(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    (job,), source = read_jobs(REFERENCE / "heteromer" / "input.fasta"), REFERENCE / "heteromer" / "msas"
    for chain in job.distinct_chains:
        save_alignments(complex_of(chain), AlignmentOptions(alignments=source), tmp_path)
    assert offline(tmp_path, *job.chains).digest() == offline(source, *job.chains).digest()
    assert "paired by species" in caplog.text
    dimer = complex_of(job.chains[0], job.chains[0])
    saved, direct = (
        prepare_features(dimer, AlignmentOptions(alignments=at), monomer=True) for at in (tmp_path, source)
    )
    assert saved.digest() == direct.digest()

    mixed = tmp_path / "mixed"
    shutil.copytree(source / "A", mixed / "A")
    save_alignments(complex_of(job.chains[-1]), AlignmentOptions(alignments=source), mixed)
    assert offline(mixed, *job.chains).digest() == offline(source, *job.chains).digest()


def test_cache_and_saved_alignments_of_the_first_release_are_used(tmp_path, monkeypatch):
    monkeypatch.setenv("FOLDCHUNK_OFFLINE", "1")
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    facts = json.loads((tmp_path / "facts.json").read_text())
    options = AlignmentOptions(
        msa_mode="mmseqs2_uniref_env", host_url=facts["host"], cache_dir=tmp_path, templates=True
    )
    assert features(complex_of(BAIT, PREYS[0]), options).digest() == facts["pair"]
    assert features(complex_of(PREYS[0]), options).digest() == facts["prey alone"]
    assert offline(tmp_path / "saved", BAIT, PREYS[0]).digest() == facts["pair"]
    assert offline(tmp_path / "saved", PREYS[0]).digest() == facts["prey alone"]
