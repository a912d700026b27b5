"""Constructs and thin alignments, through a whole fold."""

import json
import re

import gemmi
import numpy as np
import pytest
from Bio.PDB import MMCIFParser, PDBParser

from foldchunk import AlignmentOptions, Settings, plan, read_results
from foldchunk.outputs.formats.plots import Subject
from foldchunk.outputs.structure import PredictedStructure
from tests.commands import QUICK, best, random_sequence, run

CHAIN, OTHER = random_sequence(420, 1), random_sequence(6, 2)
NUMBERS = [*range(399, 405), *range(411, 416)]


def fold(tmp_path, data, text, *flags, out="out"):
    (tmp_path / "job.fasta").write_text(text)
    flags = *QUICK, "--msa-mode", "single_sequence", "--skip-output", "plots", *flags
    assert run("fold", tmp_path / "job.fasta", tmp_path / out, "--data", data, *flags) == 0
    return best(tmp_path / out)


def test_every_file_has_the_chains_own_numbers(tmp_path, small_data):
    text = f">pol range=399-404,411-415 mutations={CHAIN[398]}399W\n{CHAIN}\n>other\n{OTHER}\n"
    model = fold(tmp_path, small_data, text, "--save-recycles")
    for path in model.cif_path, model.pdb_path, *model.recycle_paths:
        first, second = gemmi.read_structure(str(path))[0]
        assert [residue.seqid.num for residue in first] == NUMBERS and first[0].name == "TRP"
        assert [residue.seqid.num for residue in second] == list(range(1, 7))
    for parser, path in (MMCIFParser, model.cif_path), (PDBParser, model.pdb_path):
        assert [residue.id[1] for residue in parser(QUIET=True).get_structure("", path)[0]["A"]] == NUMBERS
    (job,) = read_results(tmp_path / "out")
    assert job.residue_numbers().tolist() == [*NUMBERS, *range(1, 7)]
    summary = json.loads((tmp_path / "out" / f"{job.name}_summary.json").read_text())
    assert summary["chain_ranges"] == {"A": "399-404,411-415", "B": "all"}
    assert f"pol 399-404,411-415 {CHAIN[398]}399W (11)" in (tmp_path / "out" / "log.txt").read_text()

    written = model.cif_path.read_bytes()
    model.cif_path.write_bytes(written[:500])
    assert fold(tmp_path, small_data, text, "--save-recycles").cif_path.read_bytes() == written

    joined = fold(tmp_path, small_data, f">pol\n{job.chains[0]}\n>other\n{OTHER}\n", out="joined")
    assert not np.allclose(joined.positions(), model.positions(), atol=1e-3), "the network sees the gap"
    full = fold(tmp_path, small_data, f">pol range=1-11\n{job.chains[0]}\n>other\n{OTHER}\n", out="joined")
    assert "already finished" in (tmp_path / "joined" / "log.txt").read_text() and full == joined


def test_a_gap_is_a_break_for_relaxation_and_high_numbers_need_mmcif():
    structure = PredictedStructure(
        "job", "", "", False, ("AAAA", "AA"), np.ones((6, 37, 3)), np.ones(6), (), (((3, 4), (9999, 10_000)), ())
    )
    assert structure.residues.stretch_id.tolist() == [0, 0, 1, 1, 2, 2]
    assert structure.pdb_obstacle == "residue numbers above 9,999"


@pytest.mark.parametrize("lengths", [(300, 40, 500), (8,) * 60, (4000,) * 3])
def test_a_plots_ticks_are_numbers_of_their_own_chains(lengths):
    ranges = [((401, 400 + length // 2), (5001, 5000 + length // 2)) for length in lengths]
    subject = Subject("job", ["A" * length for length in lengths], [""] * len(lengths), ranges)
    places, labels = subject.ticks(11)
    numbers = [n for own in ranges for first, last in own for n in range(first, last + 1)]
    assert labels == [str(numbers[place - 1]) for place in places] and 6 <= len(places) <= 22


def test_a_thin_share_is_reported_with_the_depth_that_mends_it(tmp_path, small_data):
    chains, rng = [random_sequence(3, seed) for seed in range(4)], np.random.default_rng(0)
    rows = ["".join(chains)]
    rows += [
        "---" * at + "".join(rng.choice(list("ACDEFGH"), 3)) + "---" * (3 - at) for at in range(4) for _ in range(99)
    ]
    (tmp_path / "job.a3m").write_text("#3,3,3,3\t1,1,1,1\n" + "".join(f">{n}\n{row}\n" for n, row in enumerate(rows)))

    def log(depth):
        flags = "--data", small_data, *QUICK, "--max-msa", depth, "--skip-output", "plots"
        assert run("fold", tmp_path / "job.a3m", tmp_path / depth, *flags) == 0
        return (tmp_path / depth / "log.txt").read_text()

    thin = log("41:8")
    assert "chain D has 101 rows in the alignment, and about 11 of the 41 that a pass reads in detail." in thin
    (advised,) = re.findall(r"as few as 11 .* A, B, C, D\. --max-msa (\S+) would fit, .* times as long", thin)
    assert advised == "128:8" and "as few as" not in log(advised)


@pytest.mark.parametrize(("msa_mode", "hinted"), [("mmseqs2_uniref_env", True), ("single_sequence", False)])
def test_a_plan_says_that_many_chains_share_the_rows_unless_there_is_no_alignment(msa_mode, hinted):
    job = {"job": [random_sequence(12, seed) for seed in range(33)]}
    (planned,) = plan(job, Settings(search=AlignmentOptions(msa_mode=msa_mode)), gpu="a100-80gb")
    assert any("33 distinct chains share" in hint for hint in planned.hints) == hinted
