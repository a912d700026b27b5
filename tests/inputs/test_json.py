"""AlphaFold 3 and AlphaFold Server job files."""

import json
import lzma

import pytest

from foldchunk.base.errors import InputError
from foldchunk.inputs.reading import read_jobs
from foldchunk.search.pipeline import prepare_features
from foldchunk.settings.alignments import AlignmentOptions
from tests.paths import external
from tests.search.mock_server import MockServer
from tests.search.structures import cif_text, placed
from tests.search.support import rows_of


def document(*proteins, **fields):
    entries = [{"protein": {"id": "A", **protein}} for protein in proteins]
    return json.dumps({"name": "my job", "dialect": "alphafold3", "version": 2, "sequences": entries, **fields})


def a3m(query, *rows):
    return f">query\n{query}\n" + "".join(f">{name}\n{row}\n" for name, row in rows)


@pytest.fixture
def rows(read):
    def of(*proteins):
        return rows_of(prepare_features(*read("x.json", document(*proteins)), AlignmentOptions(), monomer=False))

    return of


def test_both_dialects_give_chains_and_accept_empty_chemistry(read):
    first = {"id": ["A", "B"], "sequence": "aa", "modifications": [], "unpairedMsa": None, "templates": None}
    (job,) = read("x.json", document(first, {"sequence": "CC"}, bondedAtomPairs=None, userCCD=""))
    assert (job.name, job.chains, job.needs_search) == ("my_job", ("AA", "AA", "CC"), True)
    entry = {
        "name": "s",
        "modelSeeds": [],
        "sequences": [{"proteinChain": {"sequence": "GG", "count": 2, "glycans": []}}],
    }
    jobs = read("x.json", json.dumps([entry, entry]))
    assert [(job.name, job.chains) for job in jobs] == [("s", ("GG", "GG")), ("s_2", ("GG", "GG"))]


def test_real_server_job_is_refused_by_name():
    with pytest.raises(InputError, match=r"modifications.*glycans.*dnaSequence.*rnaSequence.*ligand.*ion"):
        read_jobs(external("real/alphafold_server_job.json"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (
            '{"sequences": [{"ligand": {"ccdCodes": ["ATP"]}}, {"rna": {"sequence": "A"}}]}',
            r"ligand \(sequence 1\), rna",
        ),
        (document({"sequence": "AA", "modifications": [{"ptmType": "SEP"}]}), "modifications"),
        (document({"sequence": "AA"}, bondedAtomPairs=[[1, 2]]), "bondedAtomPairs"),
        (document({"sequence": "AA", "Count": 2}), "unknown key 'Count'"),
        (document({"sequence": "AA", "count": 1.5}), "whole number"),
        (document({"sequence": "AA", "count": 10**8}), "the limits"),
        (document({"sequence": "AA", "count": float("nan")}), "whole number"),
        ('{"sequences": [{"proteinChain": {"sequence": "AA", "count": null}}]}', "whole number"),
        (document({"sequence": 5}), "'sequence' must be text"),
        (document({"sequence": "AA", "unpairedMsa": a3m("AC")}), "residue 2 is C there"),
        (document({"sequence": "AA", "unpairedMsa": ""}, {"sequence": "AA"}), "same alignments"),
        ('{"sequences": [],\n}', "line 2: not valid JSON"),
        ('{"sequences": [1], "sequences": [2]}', "occurs twice"),
        ('{"plddt": []}', "no 'sequences' list"),
        pytest.param("[" * 100_000, "not a job file", id="deep"),
    ],
)
def test_what_cannot_be_folded_is_refused_by_name(read, text, cause):
    with pytest.raises(InputError, match=rf"x\.json.*{cause}"):
        read("x.json", text)


def test_paired_rows_with_species_pair_by_species(rows):
    human, yeast = "sp|P12345|X_HUMAN", "sp|P12345|X_YEAST"
    first = {"sequence": "AA", "unpairedMsa": "", "pairedMsa": a3m("AA", (human, "AH"), (yeast, "AY"))}
    second = {"sequence": "CC", "unpairedMsa": "", "pairedMsa": a3m("CC", (yeast, "CY"), (human, "CH"))}
    assert rows(first, second) == ["AACC", "AHCH", "AYCY"]


@pytest.mark.parametrize(("filled", "empty"), [("pairedMsa", "unpairedMsa"), ("unpairedMsa", "pairedMsa")])
def test_rows_without_species_pair_by_position(rows, filled, empty):
    first = {"sequence": "AA", empty: "", filled: a3m("AA", ("x", "AK"))}
    second = {"sequence": "CC", empty: "", filled: a3m("CC", ("y", "CD"))}
    assert rows(first, second) == ["AACC", "AKCD", "AA--", "--CC"]


def test_only_chains_without_alignments_are_sent_to_the_server(read, tmp_path):
    (tmp_path / "a.a3m.xz").write_bytes(lzma.compress(a3m("AA", ("x", "AK")).encode()))
    (job,) = read(
        "x.json", document({"sequence": "AA", "unpairedMsaPath": "a.a3m.xz", "pairedMsa": ""}, {"sequence": "CCC"})
    )
    with MockServer() as server:
        result = rows_of(prepare_features(job, server.options(tmp_path), monomer=False))
    assert server.submissions == [("msa", "env", ">101\nCCC\n")]
    assert (result[:3], len(result)) == (["AACCC", "AA---", "AK---"], 13)


def test_template_indices_count_unresolved_residues(read):
    template = {
        "mmcif": cif_text("MKLVWYF", absent={0, 1, 4}),
        "queryIndices": [0, 1, 3],
        "templateIndices": [2, 4, 6],
    }
    protein = {"sequence": "ACDE", "unpairedMsa": "", "pairedMsa": "", "templates": [template]}
    (job,) = read("x.json", document(protein))
    assert job.template_slots == 1
    assert placed(prepare_features(job, AlignmentOptions(), monomer=False).templates) == [2, None, None, 6]
    template["templateIndices"] = [2, 4, 7]
    with pytest.raises(InputError, match="template 1: 'templateIndices' must list whole numbers from 0 to 6"):
        read("x.json", document(protein))
