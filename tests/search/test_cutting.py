"""The features of constructs, against those of alignments that are cut as text."""

import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldchunk import AlignmentOptions, Settings
from foldchunk.engine.preparation import make_features
from foldchunk.inputs.reading import read_jobs
from foldchunk.protein.constructs import Construct
from foldchunk.protein.residues import ALPHABET
from foldchunk.search.pipeline import prepare_features
from tests.commands import HETEROMER, random_sequence, run
from tests.paths import REFERENCE, external
from tests.search.complexes import as_pdb, assert_laid, molecule, steered
from tests.search.mock_server import MockServer, blocks, made_up

CHAIN = random_sequence(60, 5)


def dense(features):
    return np.stack(features.msa.take(np.arange(features.msa.depth)))


def features_of(source, options=AlignmentOptions(), monomer=False, **reading):  # noqa: B008
    (job,) = read_jobs(source, **reading)
    return prepare_features(job, options, monomer=monomer)


def cut_by_hand(text, columns, lengths):
    header, *lines = text.splitlines()
    kept = [f"#{','.join(map(str, lengths))}\t{header.split()[1]}"]
    for name, row in zip(lines[::2], lines[1::2], strict=True):
        cells = re.findall("[a-z]*[A-Z-]", row)
        if re.search("[A-Z]", piece := "".join(cells[column] for column in columns)):
            kept += [name, piece]
    return "\n".join(kept) + "\n"


@pytest.mark.parametrize("ranges", ["41-85:all", "1-12,60-90:5-20", "80-92:70-87"])
def test_a_range_gives_the_features_of_the_real_alignment_cut_by_hand(tmp_path, ranges):
    a3m = external("real/3g5o/3g5o.a3m")
    lengths = [len(chain) for chain in read_jobs(a3m)[0].distinct_chains]
    numbers = [
        [
            n
            for first, last in re.findall(r"(\d+)-(\d+)", own) or [(1, length)]
            for n in range(int(first) - 1, int(last))
        ]
        for own, length in zip(ranges.split(":"), lengths, strict=True)
    ]
    columns = [*numbers[0], *(lengths[0] + n for n in numbers[1])]
    (tmp_path / "cut.a3m").write_text(cut_by_hand(a3m.read_text(), columns, map(len, numbers)))
    ours, by_hand = features_of(a3m, range=ranges), features_of(tmp_path / "cut.a3m")
    assert np.array_equal(dense(ours), dense(by_hand)) and ours.msa.depth > 100
    assert ours.residues.residue_index[: len(numbers[0])].tolist() == numbers[0]
    assert replace(ours, residues=by_hand.residues).digest() == by_hand.digest()


def test_the_full_range_gives_the_same_digest():
    source, options = HETEROMER / "input.fasta", AlignmentOptions(alignments=HETEROMER / "msas")
    full = ":".join(f"1-{len(chain)}" for chain in read_jobs(source)[0].chains)
    assert features_of(source, options, range=full).digest() == features_of(source, options).digest()


@pytest.fixture
def a3m(tmp_path):
    rows = [CHAIN, CHAIN, "-" * 40 + CHAIN[40:], CHAIN[:10] + "ww" + CHAIN[10:25] + "kkk" + CHAIN[25:30] + "-" * 30]
    (tmp_path / "chain.a3m").write_text("".join(f">{number}\n{row}\n" for number, row in enumerate(rows)))
    return tmp_path / "chain.a3m"


def test_empty_rows_go_and_an_insertion_stays_with_the_next_column(a3m):
    features = features_of(a3m, monomer=True, range="11-20,28-35")
    tokens, deletions = dense(features)
    assert len(tokens) == 3 and deletions.sum() == deletions[2, 0] == 2
    assert (features.residues.residue_index + 1).tolist() == [*range(11, 21), *range(28, 36)]
    assert not features.residues.asym_id.any()


@pytest.mark.parametrize("monomer", [False, True])
def test_a_mutation_changes_the_query_and_no_other_row(a3m, monomer):
    plain, mutant = (features_of(a3m, monomer=monomer, mutations=text) for text in ("none", f"{CHAIN[4]}5W"))
    assert np.argwhere(dense(plain) != dense(mutant)).tolist() == [[0, 0, 4]]
    assert ALPHABET[dense(mutant)[0, 0, 4]] == ALPHABET[mutant.residues.aatype[4]] == "W"


def test_a_mutant_beside_its_wild_type_shares_its_rows(a3m):
    options = AlignmentOptions(alignments=a3m.parent)
    dimer = features_of({"job": [CHAIN, CHAIN]}, options)
    mixed = features_of({"job": {"wild": CHAIN, f"mutant mutations={CHAIN[4]}5W": CHAIN}}, options)
    assert np.argwhere(dense(dimer) != dense(mixed)).tolist() == [[0, 0, 64]]
    assert mixed.residues.entity_id[[0, -1]].tolist() == [0, 1]


def test_two_parts_of_one_chain_are_paired_by_its_rows(a3m):
    parts = features_of(
        {"job": {"n range=1-28": CHAIN, "c range=29-60": CHAIN}}, AlignmentOptions(alignments=a3m.parent)
    )
    whole = dense(features_of(a3m))
    assert np.array_equal(parts.msa.blocks[0].tokens, whole[0, [0, 3]]), "one row is a repeat, and one lacks a part"


def test_species_pairing_and_templates_are_cut_alike():
    case = REFERENCE / "heteromer"
    options = AlignmentOptions(alignments=case / "msas")
    whole = features_of(case / "input.fasta", options)
    rest = ":all" * (len(whole.residues.chains) - 1)
    cut = features_of(case / "input.fasta", options, range=f"2-{len(whole.residues.chains[0])}{rest}")
    assert {row.tobytes() for row in dense(cut)[0]} >= {row.tobytes() for row in dense(whole)[0, :1, 1:]}
    assert cut.msa.depth >= whole.msa.depth


def test_finished_features_are_cut_with_their_templates():
    source = external("real/alphafold_monomer/features.pkl")
    whole = features_of(source, monomer=True)
    letter = whole.residues.chains[0][5]
    cut = features_of(source, monomer=True, range="3-12", mutations=f"{letter}6{'W' if letter != 'W' else 'A'}")
    assert len(whole.templates) and np.array_equal(cut.templates.positions, whole.templates.positions[:, 2:12])
    assert np.argwhere(dense(cut)[:, :1] != dense(whole)[:, :1, 2:12]).tolist() == [[0, 0, 3]]


@pytest.mark.parametrize("flag", ["custom_template_path", "complex_template", "initial_guess"])
def test_a_structure_of_the_whole_chain_lands_on_a_construct(tmp_path, flag):
    (path := tmp_path / "whole.pdb").write_text(as_pdb(molecule(CHAIN, start=(1, 1, 1))))
    search = AlignmentOptions(msa_mode="single_sequence", **({flag: path} if flag.startswith("custom") else {}))
    settings = Settings(search=search, **({} if flag.startswith("custom") else {flag: path}))
    laid = []
    for words in "", f"range=5-22,41-55 mutations={CHAIN[9]}10W":
        features = make_features(settings, *read_jobs({"job": {f"a {words}": CHAIN}}))
        laid.append(
            (features.templates if flag.startswith("custom") else getattr(features.steering, flag)).positions[0, :, 1]
        )
    assert laid[0].any(1).all() and np.array_equal(laid[1], laid[0][[*range(4, 22), *range(40, 55)]])


LONG = random_sequence(300, 6)


def assert_constructs_laid(tmp_path, constructs, parts, expected):
    (path := tmp_path / "file.pdb").write_text(as_pdb(*parts))
    chains = [each.sequence for each in constructs]
    steering = steered(chains, path, guess=path, constructs=constructs)
    for laid in steering.initial_guess, steering.complex_template:
        assert_laid(laid, chains, expected)


@given(st.lists(st.tuples(st.integers(1, 40), st.integers(1, 30)), min_size=1, max_size=4), st.data())
def test_ranges_of_any_length_get_their_own_residues(tmp_path_factory, steps, data):
    """Each step is a gap and a range. The file has the whole chain, or only the construct."""
    ends = np.cumsum(steps).reshape(-1, 2).tolist()
    construct = Construct(LONG, tuple((gap + 1, last) for gap, last in ends))
    kept = [index for gap, last in ends for index in range(gap, last)]
    whole, as_one = molecule(LONG), molecule(construct.sequence)
    own = [whole[index] for index in kept]
    files = [(whole, own), *[(own, own), (as_one, as_one)] * (len(kept) >= 5)]
    part, expected = data.draw(st.sampled_from(files))
    assert_constructs_laid(tmp_path_factory.mktemp("ranges"), [construct], [part], [expected])


def test_one_molecule_serves_two_ranges_that_are_folded_as_two_chains(tmp_path, caplog):
    whole, constructs = molecule(LONG), [Construct(LONG, ((201, 208),)), Construct(LONG, ((11, 50), (100, 103)))]
    assert_constructs_laid(tmp_path, constructs, [whole], [whole[200:208], whole[10:50] + whole[99:103]])
    assert "not used" not in caplog.text


def test_a_range_that_the_file_lacks_takes_no_other_residues(tmp_path):
    whole, construct = molecule(LONG), Construct(LONG, ((20, 50), (280, 287)), (f"{LONG[29]}30W",))
    assert_constructs_laid(tmp_path, [construct], [whole[:200]], [whole[19:50]])


def only_queries(endpoint, chains):
    return dict.fromkeys(made_up(endpoint, chains), "".join(blocks(chains, 0))) | {"pdb70.m8": ""}


@pytest.mark.parametrize("members", [made_up, only_queries])
def test_mutants_and_ranges_of_one_chain_cause_one_search(tmp_path, monkeypatch, members):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    words = [
        *(f"mutations={CHAIN[n]}{n + 1}{'AG'[CHAIN[n] == 'A']}" for n in range(20)),
        *(f"range={n}-50" for n in range(1, 6)),
    ]
    (tmp_path / "in.fasta").write_text("".join(f">pol {each}\n{CHAIN}\n" for each in words))
    with MockServer(members, at_once=True) as server:
        search = "--msa-mode", "mmseqs2_uniref_env", "--host-url", server.url
        status = run("msa", tmp_path / "in.fasta", tmp_path / "msas", "--each-record", *search)
    assert [query.split()[1:] for _, _, query in server.submissions] == [[CHAIN]]
    assert status == (0 if members is made_up else 1)
    if status:
        assert run("msa", tmp_path / "in.fasta", tmp_path / "msas", "--each-record", "--msa-mode=single_sequence") == 0
    options = AlignmentOptions(alignments=tmp_path / "msas")
    jobs = read_jobs(tmp_path / "in.fasta", each_record=True)
    assert len({prepare_features(job, options, monomer=True).digest() for job in jobs}) == 25


def test_a_screen_searches_each_chain_once(tmp_path):
    chains = [random_sequence(20, seed) for seed in range(4)]
    with MockServer() as server:
        for job in read_jobs({"complex": chains}, all_pairs=True):
            prepare_features(job, server.options(tmp_path), monomer=False)
    sent = [chain for ticket in server.tickets_for() for chain in ticket]
    assert sorted(sent) == sorted(chains)


def test_a_bait_and_a_prey_each_bring_their_alignment(a3m, tmp_path):
    prey = random_sequence(20, 1)
    (tmp_path / "prey.a3m").write_text(f">prey\n{prey}\n>hit\n{prey[:-1]}-\n")
    features = features_of(tmp_path / "prey.a3m", AlignmentOptions(pair_mode="unpaired"), bait=a3m)
    assert [int(features.msa.rows_covering(span).sum()) for span in (slice(0, 60), slice(60, 80))] == [5, 3]


def test_a_pair_keeps_only_the_rows_that_pair_it(tmp_path):
    rows = ["AAAACCCCDDDD", "AAAGCCCG----", "AAAW----DDDW"]
    (tmp_path / "in.a3m").write_text("#4,4,4\t1,1,1\n" + "".join(f">{n}\n{row}\n" for n, row in enumerate(rows)))
    first = read_jobs(tmp_path / "in.a3m", all_pairs=True)[0]
    paired = prepare_features(first, AlignmentOptions(), monomer=False).msa.blocks[0].tokens
    assert ["".join(ALPHABET[token] for token in row) for row in paired] == ["AAAACCCC", "AAAGCCCG"]
