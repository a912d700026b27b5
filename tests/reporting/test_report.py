"""What a report says, and what the command reads and refuses."""

import csv
import json
import os
import re
import shutil
from unittest import mock

import numpy as np
import pytest
from bs4 import BeautifulSoup

import foldchunk
from foldchunk.base.files import sha256_of
from foldchunk.comparing.results import InterfaceKind
from foldchunk.reporting.verdicts import JudgedKind, Share
from tests.commands import QUICK, fasta, run
from tests.comparing.assemblies import rod, write
from tests.paths import external
from tests.reporting.made_up import write_machine, write_screen
from tests.search.mock_server import MockServer


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "fsync", lambda _: None)


def page_of(*words, status=0):
    assert run("report", *words) == status
    with open("report.html", "rb") as file:  # noqa: PTH123
        return BeautifulSoup(file, "html.parser")


def table(page, selector):
    headings = [cell.get_text() for cell in page.select(f"{selector} th")]
    rows = (
        [" ".join(cell.get_text().split()) for cell in row.select("td")] for row in page.select(f"{selector} tbody tr")
    )
    return [dict(zip(headings, row, strict=True)) for row in rows]


def drawn(page):
    return json.loads(page.select_one("#data").string)["jobs"][0]["models"]


def test_the_table_joins_what_the_fold_and_compare_found(tmp_path, capsys):
    job, links = write_machine(tmp_path, models=3, supplied={"complex_template": [[0, 1]]}, zip=True)
    rows, (comparison,) = table(page_of(job.outdir, "--crosslinks", links), ".kinds"), foldchunk.compare(job.outdir)
    found = {each.pair: each for each in foldchunk.read_results(job.outdir)[0].models[0].interfaces()}
    for kind in comparison.kinds:
        own = [found["ABCDEFGHIJKLM".index(a), "ABCDEFGHIJKLM".index(b)] for a, b in kind.pairs]
        assert (kind.ipsae, kind.clashes) == (max(each.ipsae for each in own), max(each.clashes for each in own))
        (row,) = (row for row in rows if row["Interface"].endswith("–".join(kind.pairs[0])))
        assert (row["ipSAE"], row["Other models agreeing"]) == (f"{kind.ipsae:.2f}", f"{kind.found_in} of 2")
    assert any(kind.clashes for kind in comparison.kinds)
    assert (rows[0]["Verdict"], rows[0]["Crosslinks satisfied"]) == ("supported", "2 of 2")
    assert (rows[-1]["Verdict"], rows[-1]["Copies that you supplied"]) == ("supplied", "1")

    assert run("compare", job.outdir) == 0
    said = capsys.readouterr().out
    assert re.search(r"^rank +RMSD.*\n +2 .*rank_002", said, re.MULTILINE)
    assert re.search(rf"ipSAE +found in(.|\n)* {rows[0]['ipSAE']} +2 of 2 .*core with brace", said)


@pytest.mark.parametrize(
    ("ipsae", "agreeing", "links", "changes", "verdict"),
    [
        (0.3, (2, 4), (1, 2), {}, "supported"),
        (None, (1, 1), (0, 0), {}, "supported"),
        (0.29, (4, 4), (0, 0), {}, "mixed"),
        (0.8, (1, 4), (0, 0), {}, "mixed"),
        (0.8, (4, 4), (1, 3), {}, "mixed"),
        (0.8, (4, 4), (0, 0), {"contacts": 9}, "mixed"),
        (0.1, (0, 4), (0, 0), {}, "doubtful"),
        (0.8, (4, 4), (0, 0), {"clashes": 100}, "doubtful"),
        (0.8, (4, 4), (0, 0), {"supplied": 1}, "supplied"),
        (None, (0, 0), (0, 0), {}, "untested"),
    ],
)
def test_verdicts(ipsae, agreeing, links, changes, verdict):
    fields = {"contacts": 10, "clashes": 99, "supplied": 0, "ipsae": ipsae, **changes}
    kind = InterfaceKind(1, (("A", "B"),), found_in=0, copies=(), dockq=(), names=("", ""), **fields)
    assert JudgedKind(kind, Share(*agreeing), Share(*links), is_void=False).verdict == verdict
    assert JudgedKind(kind, Share(*agreeing), Share(*links), is_void=True).verdict != "supported"


def test_a_real_fold_has_its_methods_and_untrained_weights_come_first(small_data, tmp_path, capfd):
    source, flags = fasta(tmp_path, "ACDEFGHIK", "LMNPQRS"), [*QUICK, "--skip-output", "plots"]
    with MockServer(at_once=True) as server:
        search = "--msa-mode", "mmseqs2_uniref", "--host-url", server.url.replace("//", "//me:hush@")
        assert run("fold", source, "my out", *flags, "--data", small_data, *search) == 0
    assert capfd.readouterr().err.endswith("foldchunk report 'my out'\n")
    page = page_of("my out")
    methods = page.select_one(".methods").get_text()
    assert "AlphaFold-Multimer v3 (Jumper et al. 2021; Evans et al. 2021) in foldchunk" in methods
    assert "with a file of weights that is not DeepMind's official one" in methods
    assert (
        "ColabFold's MMseqs2 server (Mirdita et al. 2022) in UniRef30" in methods
        and "1 model from 1 set of weights and 1 seed, without recycling" in methods
    )
    assert page.select_one(".command").get_text().startswith(f"foldchunk fold {source} 'my out'")
    assert "10.1038/nbt.3988" in page.select_one(".papers").get_text() and "hush" not in str(page)
    assert not page.select("#untrained")
    with mock.patch(
        "foldchunk.reporting.methods.official_sha256", lambda name: sha256_of(small_data / f"params/params_{name}.npz")
    ):
        assert "official" not in page_of("my out").select_one(".methods").get_text()

    page = page_of(write_machine(tmp_path, models=1, untrained=True)[0].outdir)
    assert page.body.find()["id"] == "untrained" and "random" in page.select_one(".answer").get_text()
    assert not page.select(".verdict.supported")


def test_a_folder_of_colabfolds_gives_the_same_scores(tmp_path):
    own = write_screen(tmp_path, 5)
    (theirs := tmp_path / "colabfold").mkdir()
    for path in [*own.glob("*.pdb"), *own.glob("*_scores_*")]:
        shutil.copy(path, theirs)
    (theirs / "bait_and_prey9.a3m").touch()
    config = {
        "model_type": "alphafold2_multimer_v3",
        "version": "1.5.5",
        "use_templates": False,
        "msa_mode": "mmseqs2_uniref",
    }
    (theirs / "config.json").write_text(json.dumps(config))
    ours, page = page_of(own), page_of(theirs)
    jobs = table(page, "#jobs")
    assert [row["Job"][-1] for row in jobs[:2]] == ["4", "2"] and jobs[-1]["Note"] == "Not finished."
    scores = [table(each.select_one("section.job"), ".kinds")[0]["ipSAE"] for each in (ours, page)]
    assert scores[0] == scores[1] != "0.00" and len(page.select("section.job")[0].select("svg image")) == 2
    assert "in ColabFold 1.5.5" in page.select_one(".methods").get_text()
    assert page.select_one(".answer").get_text().startswith("Of 6 jobs, the most confident is bait_and_prey4")
    assert "ColabFold" not in page_of(write(theirs / "crystal.cif", [rod(9)])).select_one(".methods").get_text()


def test_a_known_structure_is_laid_on_the_best_model_and_changes_no_verdict(tmp_path):
    pair, header = [rod(40), rod(20, seed=1, start=(0, 4, 0))], "EXPDTA    X-RAY DIFFRACTION\n"
    known = write(tmp_path / "known.pdb", [pair[1], pair[0].only((1, 25))], ["X", "Y"], header)
    model = write(tmp_path / "model.cif", [each.moved(shift=(50, 9, 3)) for each in pair])
    own, reference = drawn(page := page_of(model, "--reference", known))
    assert [option.get_text() for option in page.select("select.model option")] == ["model.cif", "known.pdb"]
    assert reference["standsFor"] == [1] * 20 + [0] * 25 and reference["kinds"][0]["boxes"] == [[[20, 45], [0, 20]]]
    points = [np.reshape(each["points"], (-1, 4, 3)) for each in (reference, own)]
    assert abs(points[0][:20] - points[1][40:]).max() <= 1 and reference["plddt"] is None
    (row,) = table(page, ".kinds")
    assert (row["Verdict"], row["DockQ with the known"]) == (
        "untested",
        "1.00",
    ) and "model repeats 1." in page.get_text()

    page = page_of(model, "--reference", write(tmp_path / "one.pdb", pair[:1], header=header))
    assert len(table(page, ".kinds")) == 1 and "60 residues in 2 chains" in page.get_text()
    assert run("report", model, "--reference", write(tmp_path / "other.pdb", [rod(30, seed=7)])) == 2


def test_a_reference_that_is_one_of_the_models_does_not_agree_with_itself(tmp_path):
    outdir = write_machine(tmp_path, models=3)[0].outdir
    alone = [row["Other models agreeing"] for row in table(page_of(outdir), ".kinds")]
    for pattern in "*rank_001*.pdb", "*rank_001*.cif", "*rank_003*.cif":
        rows = table(page_of(outdir, "--reference", next(outdir.glob(pattern))), ".kinds")
        assert [row["Other models agreeing"] for row in rows] == alone


def test_only_the_best_model_voids_the_verdicts_by_passing_through_itself(tmp_path):
    pair = [rod(40), rod(40, seed=1, start=(0, 4, 0))]
    good = [write(tmp_path / f"{name}.cif", pair) for name in "ab"]
    tangled = write(tmp_path / "tangled.cif", [pair[0], pair[1].moved(shift=(0, -3, 0))])
    page = page_of(*good, tangled)
    assert table(page, ".kinds")[0]["Verdict"] == "supported" and "each other in tangled.cif" in page.get_text()
    assert table(page_of(tangled, *good), ".kinds")[0]["Verdict"].startswith("doubtful the model passes through itself")


def test_a_long_link_between_copies_that_do_not_touch_counts_against_their_proteins(tmp_path):
    chains = [rod(40), rod(40, start=(150, 50, 0)), rod(60, seed=1, start=(-4, 4, 0))]
    (links := tmp_path / "links.txt").write_text("20 A 60 C 0.05\n")
    page = page_of(write(tmp_path / "model.cif", chains), "--crosslinks", links)
    assert table(page, ".links")[0]["From"] == "residue 20 of chain B"
    assert [row["Crosslinks satisfied"] for row in table(page, ".kinds")] == ["0 of 1"]


def test_real_predictions_are_judged_by_their_dockq():
    verdicts = {}
    for name in "apart", "hinged":
        (row,) = table(page_of(*(external(f"real/predictions/{name}_{rank}.pdb.gz") for rank in (1, 2))), ".kinds")
        verdicts[name] = row["Verdict"].split()[0], row["DockQ"]
    assert verdicts == {"apart": ("doubtful", "0.05"), "hinged": ("supported", "0.33")}


def test_a_damaged_model_is_named_and_the_rest_are_shown(tmp_path):
    outdir = write_machine(tmp_path, models=3)[0].outdir
    os.truncate(damaged := next(outdir.glob("*rank_002*.cif")), 40_000)
    page = page_of(outdir, status=1)
    assert [row["Model"] for row in table(page, ".models")] == ["rank 1", "rank 3"] and damaged.name in page.get_text()


def test_only_an_earlier_report_is_replaced(tmp_path, capsys):
    model = write(tmp_path / "model.cif", [rod(9)])
    for _ in range(2):
        assert foldchunk.report(model, output="new/own.html").read_text().count("single chain") == 1
    before = model.read_bytes()
    for output, cause in (model, "left alone"), (tmp_path, "is a folder"):
        assert run("report", model, "--output", output) == 2 and cause in capsys.readouterr().err
    assert model.read_bytes() == before


def test_a_screen_ends_by_naming_its_hits_and_its_table_leads_to_the_files(tmp_path, caplog):
    caplog.set_level("INFO", "foldchunk")
    outdir = write_screen(tmp_path, 5)
    assert re.search(
        r"best hits.*: bait with prey4 \(0\.\d+, in bait_and_prey4\); bait with prey2 [^;]*$", caplog.messages[-2]
    )
    rows = list(csv.DictReader((outdir / "pairs.csv").read_text().splitlines()))
    for row, job in zip(sorted(rows, key=lambda row: row["job"]), foldchunk.read_results(outdir), strict=True):
        assert outdir / row["structure"] == job.models[0].cif_path
        assert int(row["clashes"]) == sum(each.clashes for each in job.models[0].interfaces())
