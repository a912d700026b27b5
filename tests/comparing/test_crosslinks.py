"""How crosslinks are read, named, measured and shown."""

import json
import os
import re
import shutil
from dataclasses import replace

import gemmi
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import foldchunk
from foldchunk.comparing import crosslink_table
from foldchunk.comparing.crosslink_table import read_crosslinks
from foldchunk.protein.constructs import Construct
from foldchunk.protein.features import Residues
from tests.commands import run
from tests.comparing.assemblies import along, globule, rod, run_pymol, scrambled, shell, write
from tests.outputs.conftest import Job
from tests.outputs.synthetic import random_sequence

TITLES = "Protein1,Protein2,AbsPos1,AbsPos2\n"
PAIR = [rod(30), rod(15, 1, (0, 4, 0))]


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (tmp_path / "links.csv").write_text(text)
        return tmp_path / "links.csv"

    return save


def shortest(path, chains_a, a, chains_b, b):
    """By gemmi alone, over the chains that are named here."""
    alphas = {(c.name, r.seqid.num): r["CA"][0].pos for c in gemmi.read_structure(str(path))[0] for r in c}
    pairs = [((one, a), (other, b)) for one in chains_a for other in chains_b if (one, a) != (other, b)]
    return pytest.approx(min(alphas[x].dist(alphas[y]) for x, y in pairs), abs=1e-3)


def paths(comparison):
    return [comparison.reference, *(model.path for model in comparison.models)]


@pytest.mark.parametrize(
    ("text", "pairs", "limit"),
    [
        ("5 A 78 B 0.2\n78 B 5 A 0.1\n", "A:5-B:78", 30),
        ("# CombFold\n5\tAC  78 B 0 25.5 0.9\n", "AC:5-B:78", 25.5),
        ("5;A;78;B;0;25,5;0,9\n", "A:5-B:78", 25.5),
        (f"A note\n\n{TITLES}p,NA,5,78\np,-,5,n/a\n{TITLES}NA,p,78,5\nTotal,,9,9", "p:5-NA:78", 30),
        ("Protein1,SeqPos1,PepPos1,LinkPos1,Protein2,SeqPos2,PepPos2,LinkPos2\np,5,3,3,q,78,70,9", "p:5-q:78", 30),
        ("Protein1,Decoy1,Protein2,fromSite,ToSite\np,TRUE,q,1,2\np,false,q,5,78", "p:5-q:78", 30),
        ("Protein1,PepPos1,LinkPos1,Protein2,PepPos2,LinkPos2\np;r,3; 13,3,q,,78", "p:5-q:78 r:15-q:78", 30),
        ("Protein1,PepPos1,LinkPos1,Protein2,PepPos2,LinkPos2\np;r,3;13,3,-,,6", "p:5-p:8 r:15-r:18", 30),
        (f"{TITLES}REV_sp|P1|X,q,1,2\nRAN_HUMAN;DECOY_p,q,5;6,7;8", "RAN_HUMAN:5-q:7 RAN_HUMAN:5-q:8", 30),
    ],
)
def test_each_format_gives_its_link(saved, text, pairs, limit):
    ((found, own),) = read_crosslinks(saved(text), 30).links
    assert (" ".join("{}:{}-{}:{}".format(*a, *b) for a, b in found), own) == (pairs, limit)


SITES = st.tuples(st.sampled_from(["A", "NA", "sp|P1|X_Y", "heavy chain", "Gα"]), st.integers(1, 2000))


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(
    links=st.lists(st.tuples(SITES, SITES), min_size=1, max_size=4, unique_by=frozenset),
    order=st.permutations(range(4)),
    style=st.tuples(*map(st.sampled_from, (",;\t", ["", '"'], ["\n", "\r\n", "\r"], ["", ".0"]))),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    case=st.sampled_from([str, str.upper, str.lower]),
)
def test_a_table_is_the_same_however_it_is_saved(tmp_path_factory, links, order, style, encoding, case):
    separator, quote, ending, zero = style
    rows = [case(TITLES).strip().split(","), *([a[0], b[0], f"{a[1]}{zero}", f"{b[1]}{zero}"] for a, b in links)]
    text = ending.join(separator.join(quote + row[column] + quote for column in order) for row in rows)
    (path := tmp_path_factory.getbasetemp() / "saved.csv").write_bytes(text.encode(encoding))
    assert read_crosslinks(path, 20).links == tuple(([pair], 20) for pair in links)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{TITLES}A,B,1,2\nA,B,1.000,2", "line 3: '1.000' is not a residue's number"),
        (f"{TITLES}A,B,0,2", "line 2: '0' is not a residue's number"),
        (f"{TITLES}A;B,B,1;2;3,2", "line 2: Protein1 is 'A;B'. Give one"),
        (TITLES.replace(",", ";") + "A;B;1;2;3", "line 2: '3' has no title"),
        ("Protein1,Protein2,Score\nA,B,1", "line 1: the titles do not name"),
        (f"abspos1,{TITLES}", "line 1: two columns are called 'abspos1'"),
        (f"isDecoy,{TITLES}maybe,A,B,1,2", "line 2: 'maybe' marks no decoy"),
        (f"{TITLES}A,-,1,", "holds no link"),
        ("1 A 2 B 0.1\n1 A 2\n", "line 2: '1 A 2' is not a link"),
        ("1 A 2 B 25\n", "line 1: after the chains, give an FDR"),
        ("1 A 2 B 0.1\n" * 9, "passes the limit of 8 rows"),
        (f"{TITLES}A,B,1;2;3,1;2;3", "passes the limit of 8 rows"),
    ],
)
def test_a_doubtful_file_is_refused_with_its_line(saved, monkeypatch, text, message):
    monkeypatch.setattr(crosslink_table, "MAX_CROSSLINKS", 8)
    with pytest.raises(foldchunk.InputError, match=re.escape(message)):
        read_crosslinks(saved(text), 30)


@pytest.mark.parametrize("distance", [0, float("nan"), "30"])
def test_the_limit_is_a_length(saved, distance):
    with pytest.raises(foldchunk.InputError, match="--crosslink-distance must be"):
        read_crosslinks(saved("1 A 2 B 0.1"), distance)


def test_a_homomer_s_links_are_the_shortest_over_its_copies(compared, saved):
    ring, sites = shell("C5", globule())[0], [(7, 7), (1, 48), (3, 4), (40, 9), (48, 48)]
    text = "".join(f"{a} B {b} DE 0 12 1\n" for a, b in sites) + "48 A 1 C 0 12 1\n49 A 1 A 0 12 1\n"
    comparison = compared(ring, scrambled(ring, 0, 0.3)[0], crosslinks=saved(text))
    found = comparison.crosslinks
    assert [(link.residue_a, link.residue_b) for link in found.links] == sites and found.not_modelled == 1
    for index, path in enumerate(paths(comparison)):
        lengths = [link.distances[index] for link in found.links]
        assert lengths == [shortest(path, "ABCDE", a, "ABCDE", b) for a, b in sites]
        assert lengths == [shortest(path, *link.ends[index][0], *link.ends[index][1]) for link in found.links]
        assert 0 < found.satisfied[index] == sum(length <= 12 for length in lengths) < len(sites)


def test_a_reference_may_have_other_letters_and_numbers_and_lack_residues(compared, saved, tmp_path):
    known = [replace(chain, numbers=chain.numbers + 100) for chain in (PAIR[1], PAIR[0].only((1, 12), (17, 30)))]
    reference, table = write(tmp_path / "known.pdb", known), saved("20 A 3 B 0\n14 A 3 B 0\n3 B 3 B 0")
    found = compared(PAIR, reference=reference, crosslinks=table, crosslink_distance=70).crosslinks
    assert found.links[0].ends == ((("B", 120), ("A", 103)), (("A", 20), ("B", 3)))
    assert list(found.links[0].distances) == [shortest(reference, "B", 120, "A", 103)] * 2
    assert (found.links[1].distances[0], found.links[1].ends[0]) == (None, None)
    assert (found.satisfied, found.not_modelled) == ((1, 2), 1)


@pytest.mark.parametrize("index", [0, 1])
def test_a_reference_among_the_models_is_measured_once(compared, saved, tmp_path, index):
    models = PAIR, [PAIR[0], PAIR[1].moved(shift=(0, 5, 0))]
    comparison = compared(*models, reference=tmp_path / f"{index}.cif", crosslinks=saved("1 A 1 B 0"))
    assert comparison.crosslinks.links[0].distances == [(4, 9), (9, 4)][index]


def test_a_mutant_and_a_repeat_are_not_copies_and_alternatives_take_the_shortest(compared, saved):
    line = np.column_stack([3.6 * np.arange(60), np.zeros(60), np.arange(60) % 2])
    tandem = replace(along(np.add(line, (0, 0, 60))), letters=np.tile(rod(30, 5).letters, 2))
    chains = [rod(40), rod(40, start=(0, 50, 0)).mutated(20), rod(2, 1, (0, 46, 0)), tandem]
    table = saved(f"{TITLES}A,C,1,1\nD,D,1,33\nA;B;Z,C,3;1;1,1")
    found = compared(chains, chains, crosslinks=table).crosslinks
    assert [(link.protein_a, link.distances[1]) for link in found.links] == [("A", 46), ("D", 115.2), ("B", 4)]


@pytest.fixture
def folded(tmp_path, monkeypatch):
    """Two copies of a construct with a range, and a partner. A second job has neither."""
    monkeypatch.setattr(os, "fsync", lambda _: None)
    cut = Construct(random_sequence(90, 0), ((41, 60), (71, 85)))
    constructs = cut, cut, Construct(random_sequence(12, 1))
    chains, names = tuple(each.sequence for each in constructs), (cut.labelled("sp|P12345|CAP_BPT4 capsid"),) * 2
    job = Job(tmp_path, chains, names=(*names, "Gα"), constructs=constructs, skip_output=("plots",))
    for number in 1, 2:
        residues = Residues.of(chains, [each.ranges for each in constructs])
        job.write(number, prediction=replace(job.predict(number), residues=residues))
    other = Job(tmp_path, (random_sequence(9, 2),), "other", names=("lone",), skip_output=("plots",))
    other.write(), other.finish(1)
    return job.finish(1, 2)


@pytest.mark.parametrize("source", ["folder", "cif_path", "pdb_path"])
def test_a_construct_goes_by_any_of_its_names_and_by_its_full_sequence_s_numbers(folded, saved, tmp_path, source):
    names = "A", "P12345", "cap_bpt4", "sp|P12345|Cap", "sp|P12345|CAP_BPT4 capsid", folded.names[0]
    rows = [f'"{name}",Gα,{number},3\n' for number, name in enumerate(names, 71)]
    table = saved(f"{TITLES}{''.join(rows)}C,B,3,71\nP12345,C,5,3\nP12345,C,65,3\nP99999,C,71,3")
    sources = tmp_path / "out" if source == "folder" else [getattr(model, source) for model in folded.models]
    comparison, *others = foldchunk.compare(sources, crosslinks=table)
    found = comparison.crosslinks
    assert tuple(link.protein_a for link in found.links) == names and found.not_modelled == 3
    for number, link in enumerate(found.links, 71):
        assert list(link.distances) == [shortest(path, "AB", number, "C", 3) for path in paths(comparison)]
    assert [(each.crosslinks.links, each.crosslinks.satisfied) for each in others] == [((), (0,))] * len(others)


def test_a_file_that_matches_no_job_is_refused_before_anything_is_written(folded, saved, tmp_path):
    with pytest.raises(foldchunk.InputError, match=r"'x', 'y'\. .*letter \(A, B, C\) or name .*P12345.*'Gα', 'lone'"):
        foldchunk.compare(tmp_path / "out", crosslinks=saved(f"{TITLES}x,y,1,2"), output=tmp_path / "new")
    assert not (tmp_path / "new").exists()


@pytest.fixture
def command(saved, tmp_path):
    chains = [replace(PAIR[0], numbers=PAIR[0].numbers - 3), PAIR[1]]
    known = write(tmp_path / "known.cif", chains, ["=1;quit", "a"])
    table = saved("1 A 1 B 0\n5 A 5 B 0\n9 A 1 B 0\n21 A 1 B 0\n1 A 1 Z 0")
    model = write(tmp_path / "model.cif", [PAIR[0], PAIR[1].moved(shift=(28.8, 0, 0))])
    return "compare", model, "--reference", known, "--crosslinks", table, "--crosslink-distance", "25"


def test_the_command_prints_the_shares_and_the_longest_violations(command, capsys):
    assert run(*command) == 0
    assert (
        "Satisfied, of 4 crosslinks: 2 (50%) in the reference, 1 (25%) in model 1.\n"
        "Left out: 1 crosslink with a protein or residue that the models lack.\n"
        "  Too long in the reference: 72.1 Å for a limit of 25, from 'A' 21 to 'B' 1.\n"
        "  Too long in the reference: 29.1 Å for a limit of 25, from 'A' 9 to 'B' 1.\n"
    ) in capsys.readouterr().out
    assert run(*command, "--json") == 0
    found = json.loads(capsys.readouterr().out)[0]["crosslinks"]
    assert list(found) == ["links", "satisfied", "not_modelled"]
    assert list(found["links"][0]) == ["protein_a", "residue_a", "protein_b", "residue_b", "limit", "distances", "ends"]


def test_the_scripts_draw_the_reference_s_links(command, tmp_path):
    assert run(*command, "--output", tmp_path / "new") == 0
    script = (tmp_path / "new/models_chimerax.cxc").read_text()
    assert "pbond #1/A:-2@CA #1/a:1@CA color blue name crosslinks_satisfied" in script
    assert "pbond #1/A:18@CA #1/a:1@CA color red name crosslinks_violated" in script
    assert "quit" not in script + (tmp_path / "new/models_pymol.pml").read_text()


@pytest.mark.skipif(not shutil.which("pymol"), reason="PyMOL is not installed")
def test_pymol_draws_each_link_at_its_length(command, tmp_path):
    assert run(*command, "--output", tmp_path / "new") == 0
    (tmp_path / "ask.py").write_text(
        "import math\nfor each in cmd.get_session()['names'][1:]:\n"
        "    if each[0].startswith('crosslinks'):\n"
        "        at = each[5][2][0][1]\n"
        "        print(each[0], sorted(round(math.dist(at[i:i+3], at[i+3:i+6])) for i in range(0, len(at), 6)))"
    )
    said = run_pymol(tmp_path, "new/models_pymol.pml", "ask.py")
    assert "crosslinks_satisfied [4, 4]" in said and "crosslinks_violated [29, 72]" in said and "Error" not in said
