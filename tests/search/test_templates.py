"""Templates from search hits and from users' own files."""

import gzip
import json
import logging
import pickle
from functools import partial

import numpy as np
import pytest

from foldchunk.base.errors import InputError
from foldchunk.engine.preparation import make_features
from foldchunk.inputs.arrays import features_from_arrays
from foldchunk.inputs.reading import read_jobs
from foldchunk.protein.residues import ATOM_INDEX, decode_sequence
from foldchunk.protein.sequences import job_from_sequences
from foldchunk.search.hits import read_hits
from foldchunk.search.pipeline import prepare_features, save_alignments
from foldchunk.search.templates import structure_in, templates_from_hits
from foldchunk.settings.alignments import AlignmentOptions
from foldchunk.settings.fold import Settings
from foldchunk.structures.reading import read_structure
from tests.paths import external
from tests.search.structures import cif_text, pdb_text, placed
from tests.search.support import a3m_text, complex_text, mutated, random_sequence, write

A, B = random_sequence(60, 1), random_sequence(30, 2)
RELATIVE = mutated(A, 0.3, 5)


def with_own(path, chains=(A,), monomer=False):
    options = AlignmentOptions(msa_mode="single_sequence", templates=True, custom_template_path=path)
    return prepare_features(job_from_sequences("job", chains), options, monomer=monomer).templates


def hhr(*hits):
    """Each hit is (name, score, first query residue, query row, first hit residue, hit row)."""
    text = "Query         query\nMatch_columns 60\n\n"
    for number, (name, score, query_start, query, start, row) in enumerate(hits, 1):
        text += (
            f"No {number}\n>{name} a protein\nProbab=99.0  Sum_probs={score}  Template_Neff=4\n\n"
            f"Q query   {query_start:4d} {query} {query_start + len(query.replace('-', '')) - 1:4d} (60)\n"
            f"T {name}  {start:4d} {row} {start + len(row.replace('-', '')) - 1:4d} (60)\n\n"
        )
    return text


def from_hits(folder, hits, structures, name="pdb_hits.hhr", **changes):
    (folder / "uniref90_hits.a3m").write_text(f">query\n{A}\n")
    (folder / name).write_text(hits)
    for entry, text in structures.items():
        (folder / f"{entry}.cif").write_text(text)
    options = AlignmentOptions(alignments=folder, template_mmcif_dir=folder, **changes)
    return prepare_features(job_from_sequences("job", [A]), options, monomer=True).templates


def test_real_hits_give_alphafolds_templates(caplog):
    folder = external("real/alphafold_monomer")
    arrays = pickle.loads((folder / "features.pkl").read_bytes())
    chain = arrays["sequence"][0].decode()
    hits = read_hits(folder / "msas" / "pdb70_hits.hhr", chain, None)
    ours = templates_from_hits(chain, hits, partial(structure_in, external("real/mmcif")), "2021-12-30", 20)
    assert [template.name for template in ours] == ["3u8v_A", "4zey_A", "3zee_A", "4i6p_A", "2q2k_A"]
    for template in ours:
        slot = list(arrays["template_domain_names"]).index(template.name.encode())
        one = {key: value[slot : slot + 1] if key.startswith("template") else value for key, value in arrays.items()}
        theirs = features_from_arrays(one).templates
        np.testing.assert_array_equal(template.aatype, theirs.aatype[0])
        np.testing.assert_array_equal(template.mask, theirs.mask[0])
        np.testing.assert_array_equal(template.positions, theirs.positions[0])
    assert "5kc1_F: the aligned residues are not resolved" in caplog.text
    assert "has no 1hf9.cif" in caplog.text


def test_real_entry_with_dna_gives_only_its_proteins():
    structure = read_structure(external("real/mmcif/2q2k.cif"))
    assert [chain.name for chain in structure.chains] == ["A", "B"]
    assert structure.released == "2008-02-05"


def test_unusable_hits_are_skipped_and_the_next_taken(tmp_path, caplog):
    names = ("1abs_A", "2unr_A", "3bad_A", "4oth_A", "5use_A")
    hits = hhr(*((name, 50 - rank, 11, A[10:40], 11, RELATIVE[10:40]) for rank, name in enumerate(names)))
    structures = {
        "2unr": cif_text(RELATIVE, absent=range(5, 45)),
        "3bad": cif_text(RELATIVE)[:-300].rstrip() + " 'unclosed",
        "4oth": cif_text(B),
        "5use": cif_text(RELATIVE),
    }
    templates = from_hits(tmp_path, hits, structures)
    assert len(templates) == 1
    assert placed(templates) == [None] * 10 + list(range(10, 40)) + [None] * 20
    assert decode_sequence(templates.aatype[0]) == "-" * 10 + RELATIVE[10:40] + "-" * 20
    assert [record.args[0] for record in caplog.records if "Skipping" in record.msg] == list(names[:4])


def test_hits_obey_alphafolds_filters_and_order(tmp_path):
    hits = hhr(
        ("1low_A", 10, 1, A[:20], 1, RELATIVE[:20]),
        ("2own_A", 90, 1, A, 1, A),
        ("3new_A", 80, 1, A, 1, RELATIVE),
        ("4bit_A", 70, 1, A[:9], 1, RELATIVE[:9]),
        ("5top_A", 20, 31, A[30:], 31, RELATIVE[30:]),
    )
    structures = dict.fromkeys(("1low", "4bit", "5top"), cif_text(RELATIVE, "2020-05-14"))
    structures |= {"2own": cif_text(A), "3new": cif_text(RELATIVE, "2020-05-15")}
    templates = from_hits(tmp_path, hits, structures, max_template_date="2020-05-14")
    assert templates.mask.any(2).sum(1).tolist() == [30, 20]


def test_entry_revised_since_the_search_is_realigned(tmp_path):
    revised = "GS" + RELATIVE[:30] + "W" + RELATIVE[30:]
    templates = from_hits(tmp_path, hhr(("1abc_A", 9, 1, A, 1, RELATIVE)), {"1abc": cif_text(revised, chain="Z")})
    assert placed(templates) == [*range(2, 32), *range(33, 63)]


def test_hmmsearch_hits_skip_insertions_and_nucleic_acids(tmp_path):
    row = "-" * 10 + RELATIVE[10:20] + "gg" + RELATIVE[20:40] + "-" * 20
    hits = f"# STOCKHOLM 1.0\n#=GS 9dna_A/1-32 DE mol:na length:32\n9dna_A/1-32 {row}\n1abc_A/3-34 {row}\n//\n"
    structure = cif_text("MM" + RELATIVE[10:20] + "GG" + RELATIVE[20:40])
    templates = from_hits(tmp_path, hits, {"1abc": structure, "9dna": structure}, name="pdb_hits.sto")
    assert len(templates) == 1
    assert placed(templates)[10:40] == [*range(2, 12), *range(14, 34)]


def test_hits_made_for_another_sequence_are_refused(tmp_path):
    with pytest.raises(InputError, match=r"pdb_hits.hhr, line 5: this search was not made for"):
        from_hits(tmp_path, hhr(("1abc_A", 9, 1, B, 1, B)), {})


def test_colabfold_search_hits_are_found_beside_the_a3m(tmp_path):
    (tmp_path / "job.a3m").write_text(f"#60,30\t1,1\n>101\t102\n{A}{B}\n")
    (tmp_path / "job_pdb100_230517.m8").write_text("102\t1abc_A\t1.0\t30\t0\t0\t1\t30\t2\t31\t1e-9\t70\t30M\n")
    (tmp_path / "ab").mkdir()
    (tmp_path / "ab" / "1abc.cif.gz").write_bytes(gzip.compress(cif_text("M" + B).encode()))
    (job,) = read_jobs(tmp_path / "job.a3m")
    features = prepare_features(job, AlignmentOptions(template_mmcif_dir=tmp_path), monomer=False)
    assert placed(features.templates) == [None] * 60 + list(range(1, 31))
    options = AlignmentOptions(alignments=str(tmp_path), template_mmcif_dir=str(tmp_path))
    swapped = prepare_features(job_from_sequences("job", [B, A]), options, monomer=False)
    assert placed(swapped.templates) == list(range(1, 31)) + [None] * 60


def test_ordinary_pdb_file_is_used_as_it_is(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    path = tmp_path / "my model.pdb"
    numbers = [*range(40, 53), "52A", *range(53, 99)]
    path.write_text(pdb_text({"B": B, "C": A}, numbers))
    before = path.read_bytes(), path.stat().st_mtime_ns
    templates = with_own(tmp_path, [A, B, A])
    assert placed(templates) == [*range(60), *range(30), *range(60)]
    assert (path.read_bytes(), path.stat().st_mtime_ns) == before
    assert list(tmp_path.iterdir()) == [path]
    assert "templates cover 100% (my model.pdb:C 100%)" in caplog.text


@pytest.mark.parametrize("name", ["loop.pdb", "loop.cif"])
def test_missing_loop_stays_empty(tmp_path, name):
    text = pdb_text({"A": A}, absent=range(4, 30)) if "pdb" in name else cif_text(A, absent=range(4, 30))
    (tmp_path / name).write_text(text, newline="\r\n")
    assert placed(with_own(tmp_path / name)) == [*range(4), *[None] * 26, *range(30, 60)]


def test_modified_residues_and_alternate_locations(tmp_path):
    lines = pdb_text({"A": "M" + A}).replace("MET A   1", "MSE A   1").replace("HIS", "HIE").splitlines()
    for location, x, occupancy in (("A", 1, 0.4), ("B", 2, 0.6)):
        lines.insert(
            3,
            f"HETATM    4 SE  {location}MSE A   1    {x:8.3f}   0.000   0.000  {occupancy:.2f} 20.00",
        )
    lines.append("HETATM  999  O   HOH A 200       1.000   1.000   1.000  1.00 20.00           O")
    (tmp_path / "x.pdb").write_text("\n".join(lines))
    templates = with_own(tmp_path / "x.pdb", ["M" + A])
    assert decode_sequence(templates.aatype[0]) == "M" + A
    assert templates.positions[0, 0, ATOM_INDEX["SD"], 0] == 2


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (pdb_text({"A": B}), "would go unused"),
        ("not a structure\n", "no protein chain"),
        (pdb_text({"A": A}).replace("   3.800", "     nan"), "not a finite number"),
        (pdb_text({"A": A}).replace("\n", "\n\0", 1), "line 2: the control character"),
    ],
    ids=["unrelated", "no atoms", "nan", "nul"],
)
def test_named_template_that_cannot_be_used_is_an_error(tmp_path, text, cause):
    (tmp_path / "mine.pdb").write_text(text)
    with pytest.raises(InputError, match=cause):
        with_own(tmp_path / "mine.pdb")


def test_folder_gives_each_file_a_slot_and_names_the_unused(tmp_path, caplog):
    (tmp_path / "oligomer.pdb").write_text(pdb_text(dict.fromkeys("ABCDE", A)))
    (tmp_path / "relative.pdb").write_text(pdb_text({"A": RELATIVE[:40]}))
    (tmp_path / "unrelated.pdb").write_text(pdb_text({"A": B}))
    templates = with_own(tmp_path)
    assert [int(slot.any(1).sum()) > 40 for slot in templates.mask] == [True, False, True, True]
    assert "unrelated.pdb is not used" in caplog.text


def test_monomer_weights_refuse_templates_for_a_complex(tmp_path):
    (tmp_path / "mine.pdb").write_text(pdb_text({"A": A}))
    with pytest.raises(InputError, match="multimer --model-type"):
        with_own(tmp_path, [A, B], monomer=True)


def test_jobs_that_differ_only_in_their_templates_are_saved_apart(tmp_path):
    (tmp_path / "start.pdb").write_text(pdb_text({"A": A[:30]}))
    (tmp_path / "end.pdb").write_text(pdb_text({"A": A[30:]}))
    (tmp_path / "jobs.csv").write_text(f"id,sequence,templatepath\na,{A},start.pdb\nb,{A},end.pdb\nc,{A},\n")
    jobs, options = read_jobs(tmp_path / "jobs.csv"), AlignmentOptions(msa_mode="single_sequence")
    for job in jobs:
        save_alignments(job, options, tmp_path / "saved")
    offline = [prepare_features(job, AlignmentOptions(alignments=tmp_path / "saved"), monomer=True) for job in jobs]
    assert [f.digest() for f in offline] == [prepare_features(j, options, monomer=True).digest() for j in jobs]
    assert len({features.digest() for features in offline}) == 3


def m8(query, entry, chain):
    size = len(chain)
    return f"{query}\t{entry}_A\t1.0\t{size}\t0\t0\t1\t{size}\t1\t{size}\t1e-9\t70\t{size}M\n"


@pytest.mark.parametrize(
    ("name", "hits", "structures", "cause"),
    [
        ("pdb70.m8", m8(101, "1abc", A), {}, r"none of its template hits could be read.*has no 1abc\.cif"),
        ("pdb70.m8", m8(101, "1abc", A), {"1abc": ""}, "none of its template hits could be read"),
        ("pdb70.m8", m8(101, "AF-P12345-F1", A), {}, "none of its template hits could be read.*not like 1abc_A"),
        ("pdb_hits.hhr", "", {}, r"pdb_hits\.hhr is empty"),
        ("pdb_hits.hhr", hhr(("1abc_A", 9, 1, A, 1, RELATIVE))[:-40], {}, "cut off"),
    ],
    ids=["wrong folder", "empty structure", "foreign names", "empty", "cut off"],
)
def test_lost_templates_are_not_taken_for_none_found(tmp_path, name, hits, structures, cause):
    with pytest.raises(InputError, match=cause):
        from_hits(tmp_path, hits, structures, name)


@pytest.mark.parametrize("name", ["pdb70.m8", "pdb_hits.sto"])
def test_programs_that_write_nothing_for_no_hits_give_no_templates(tmp_path, name):
    assert len(from_hits(tmp_path, "", {}, name)) == 0


def test_each_chain_with_relatives_needs_its_own_hits(tmp_path):
    files = {"a.a3m": a3m_text(A, "x"), "a.m8": m8(101, "1abc", A), "1abc.cif": cif_text(A), "2def.cif": cif_text(B)}
    options = AlignmentOptions(template_mmcif_dir=write(tmp_path, files), pair_mode="unpaired")

    def templates(prey):
        (job,) = read_jobs(write(tmp_path, prey) / "b.a3m", bait=tmp_path / "a.a3m")
        return placed(prepare_features(job, options, monomer=False).templates)

    assert templates({"b.a3m": a3m_text(B)}) == [*range(60), *[None] * 30]
    with pytest.raises(InputError, match=r"chain B \(b\) has no hits"):
        templates({"b.a3m": a3m_text(B, "x")})
    assert templates({"b.m8": m8(101, "2def", B)}) == [*range(60), *range(30)]


def test_a_jsons_template_date_holds_for_its_chain_and_for_saved_alignments(tmp_path, caplog):
    def job(date):
        chains = [{"sequence": A, "maxTemplateDate": date}, {"sequence": B}]
        text = json.dumps({"name": "job", "sequences": [{"proteinChain": chain} for chain in chains]})
        return read_jobs(write(tmp_path, {"job.json": text}) / "job.json")[0]

    def features(date, folder, **changes):
        return prepare_features(job(date), AlignmentOptions(alignments=tmp_path / folder, **changes), monomer=False)

    files = {"x.a3m": complex_text(A, B), "x.m8": m8(101, "1abc", A) + m8(102, "2def", B)}
    files |= {"1abc.cif": cif_text(A, "2023-01-01"), "2def.cif": cif_text(B, "2023-01-01")}
    hits = {"template_mmcif_dir": write(tmp_path / "own", files)}
    early, any_date = features("2018-01-01", "own", **hits), features(None, "own", **hits)
    assert placed(early.templates) == [None] * 60 + list(range(30))
    assert features("2024-01-01", "own", **hits).digest() == any_date.digest() != early.digest()
    assert len(features("2024-01-01", "own", max_template_date="2020-01-01", **hits).templates) == 0
    assert features("2018-01-01", "own").digest() == features(None, "own").digest()
    for date in None, "2018-01-01":
        save_alignments(job(date), AlignmentOptions(alignments=tmp_path / "own", **hits), tmp_path / "saved")
        assert features("2018-01-01", "saved").digest() == early.digest()
        assert features(None, "saved").digest() == any_date.digest()
    assert not caplog.records
    with pytest.raises(InputError, match="must be like 2021-09-30"):
        job("1/2/2018")


def test_the_log_counts_the_slot_of_a_complex_template(tmp_path, caplog):
    caplog.set_level(logging.INFO)
    path = write(tmp_path, {"x.pdb": pdb_text({"A": A, "B": B})}) / "x.pdb"
    settings = Settings(complex_template=path, search=AlignmentOptions(msa_mode="single_sequence"))
    assert make_features(settings, job_from_sequences("job", [A, B])).steering.complex_template
    assert "is shown 1 template." in caplog.text
