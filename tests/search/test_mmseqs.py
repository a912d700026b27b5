"""Local searches with the real MMseqs2, on tiny databases. Its own pairing is the oracle."""

import datetime
import json
import os
import re
import shutil
import signal
import zipfile
from dataclasses import replace
from types import SimpleNamespace

import psutil
import pytest

from foldchunk.base.errors import FoldchunkError, InputError
from foldchunk.inputs.reading import read_jobs
from foldchunk.msa.alignment import Alignment, Evidence
from foldchunk.protein.sequences import job_from_sequences
from foldchunk.search import mmseqs, pipeline
from foldchunk.search.checks import check_options
from foldchunk.search.modes import search_batch
from foldchunk.search.pipeline import prepare_features, save_alignments
from foldchunk.search.sources import gather
from foldchunk.settings.alignments import AlignmentOptions
from tests.commands import QUICK, fasta, finish, record_of, run, start, wait_until
from tests.search.colabfold_search import ColabfoldSearch, has_flag, needs_mmseqs, rows_in
from tests.search.structures import cif_text
from tests.search.support import a3m_text, assert_same_features, random_sequence, write
from tests.search.tiny_databases import ENVIRONMENTAL, TEMPLATES, UNIREF, build

pytestmark = needs_mmseqs

COMPLEXES = "AB", "CD", "AE", "ABC"
# However small the database, a search fills large tables, and faulting in small pages would take much of its time.
HUGE_PAGES = "GLIBC_TUNABLES", "glibc.malloc.hugetlb=1"


def searched(folder, mode, templates=False, **layout):
    """Build databases, and search for all their chains at once."""
    truth = build(databases := folder / "my 'databases' $x", **layout)
    for name, entry in truth[TEMPLATES].items():
        write(databases, {f"pdb/divided/{name[1:3]}/{name[:4]}.cif": cif_text(entry["sequence"], chain=name[5:])})
    options = AlignmentOptions(msa_mode=mode, databases=databases, cache_dir=folder / "foldchunk", templates=templates)
    jobs = {names: job_from_sequences(names, [truth["queries"][name] for name in names]) for names in COMPLEXES}
    rounds = []
    search_batch(list(jobs.values()), options, lambda _, done, total: rounds.append((done, total)))
    assert rounds == [(done, len(rounds) - 1) for done in range(len(rounds))] != []
    options = replace(options, templates=False)
    return SimpleNamespace(folder=folder, databases=databases, options=options, jobs=jobs, chains=truth["queries"])


@pytest.fixture(autouse=True)
def huge_pages(monkeypatch):
    monkeypatch.setenv(*HUGE_PAGES)


@pytest.fixture(scope="session")
def lab(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(*HUGE_PAGES)
        return searched(tmp_path_factory.mktemp("lab"), "local_uniref_env", templates=True)


@pytest.fixture
def wrap(tmp_path, monkeypatch):
    """Put a script before the real program. It notes each search's database and number of queries."""
    real, noted = shutil.which("mmseqs"), tmp_path / "searches"

    def install(first=""):
        note = f'[ "$1" != search ] || [ "$2" = -h ] || echo "$3 $(wc -l < "$2.index")" >> {noted}'
        write(tmp_path, {"bin/mmseqs": f'#!/bin/bash\n{note}\n{first}\nexec {real} "$@"\n', "searches": ""})
        (tmp_path / "bin/mmseqs").chmod(0o755)
        monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
        return lambda: noted.read_text().splitlines()

    return install


def assert_as_colabfold_search(lab, folder, names):
    oracle = ColabfoldSearch(lab.databases, folder, [job.chains for job in lab.jobs.values()])
    unpaired = [oracle.unpaired(name) for name in names]
    for strategy in ("complete", "greedy") if has_flag("pairaln", "--pairing-mode") else ("complete",):
        blocks = oracle.paired(strategy)
        assert len(rows_in(blocks[0][0])) > 15 and len(rows_in(blocks[3][0])) > 5
        for job, paired, *parts in zip(lab.jobs.values(), blocks, *unpaired, strict=True):
            texts = list(map("".join, zip(*parts, strict=True))), paired
            theirs = Evidence(*(as_alignments(job.chains, each) for each in texts))
            options = replace(lab.options, pair_strategy=strategy)
            ours = pipeline.paired_by_taxon(gather(job, options))
            for part in "unpaired", "pairing":
                assert rows_by_chain(getattr(ours, part)) == rows_by_chain(getattr(theirs, part))
            for monomer in False, True:
                assert_same_features(
                    prepare_features(job, options, monomer=monomer), pipeline._merged(job, theirs, options, monomer)
                )
    return oracle


def as_alignments(chains, texts):
    return {
        chain: Alignment(["row"] * len(rows), rows) for chain, rows in zip(chains, map(rows_in, texts), strict=True)
    }


def rows_by_chain(alignments):
    return {chain: alignment.rows for chain, alignment in alignments.items()}


def test_rows_and_templates_are_those_of_colabfold_search(lab, tmp_path):
    oracle = assert_as_colabfold_search(lab, tmp_path / "oracle", [UNIREF, ENVIRONMENTAL])
    job, tables = lab.jobs["AB"], oracle.templates()[0]
    found = gather(job, replace(lab.options, templates=True)).templates
    names = [[template.name for template in found[chain]] for chain in job.chains]
    assert names == [[line.split()[1] for line in table.splitlines()] for table in tables]
    assert names == [["9za1_A", "9za2_B"], ["9zb1_A"]]


@pytest.mark.parametrize(
    "layout",
    [
        {"seed": 8, "text_mapping": True},
        *(
            pytest.param(layout, marks=pytest.mark.exhaustive)
            for layout in [{"index_subset": 0}, {"padded": True}, {"padded": True, "index_subset": 2}]
        ),
    ],
    ids=str,
)
def test_other_databases_give_the_rows_of_colabfold_search(layout, tmp_path):
    if layout.get("padded") and not has_flag("search", "--mask-n-repeat"):
        pytest.skip("padded databases need MMseqs2 release 17")
    assert_as_colabfold_search(searched(tmp_path, "local_uniref", **layout), tmp_path / "oracle", [UNIREF])


def test_all_pairs_take_one_search_and_a_new_chain_one_query(lab, wrap, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("FOLDCHUNK_DATABASE", str(lab.databases))
    chains, searches = (
        [*lab.chains.values(), *(random_sequence(30, seed) for seed in range(14)), "GA", "MKUXLV"],
        wrap(),
    )

    def save(count, *flags):
        source = fasta(tmp_path, *chains[:count])
        assert run("msa", source, tmp_path / "msas", "--all-pairs", "--msa-mode", "local_uniref", *flags) == 0
        return len(list((tmp_path / "msas").glob("*.msa.zip")))

    assert save(20) == 190 and searches() == [f"{UNIREF} 20"]
    assert save(21) == 210 and searches() == [f"{UNIREF} 20", f"{UNIREF} 1"]
    for flags in ["--pair-strategy", "complete"], ["--pair-mode", "paired"], ["--pair-mode", "unpaired"]:
        save(3, *flags)
    assert len(searches()) == 2


@pytest.mark.parametrize("strategy", ["greedy", "complete"])
def test_chains_saved_apart_pair_in_any_complex(strategy, lab, wrap, tmp_path):
    searches, (a, b, c, _, e) = wrap(), lab.chains.values()
    for number, chains in enumerate([[a], [b, b], [c, e]]):
        save_alignments(job_from_sequences(f"saved{number}", chains), lab.options, tmp_path / "saved")
    source = tmp_path / "jobs.fasta"
    source.write_text(
        f">1\n{c}:{a}:{b}:{a}\n>2\n{a}\n>3\n{a}:{a}\n>4\n{e}:{b}\n>5 range=5-40:all mutations=none:{b[0]}1W\n{a}:{b}\n"
    )
    for job in read_jobs(source):
        saved, direct = (
            prepare_features(job, replace(options, pair_strategy=strategy), monomer=False)
            for options in (AlignmentOptions(alignments=tmp_path / "saved"), lab.options)
        )
        assert saved.digest() == direct.digest() and saved.origins == direct.origins != []
    assert searches() == []


def test_a_bait_that_brings_its_own_rows_keeps_them_and_is_paired(lab, tmp_path):
    a, b = lab.jobs["AB"].chains
    write(tmp_path, {"bait.a3m": (own := a3m_text(a, "mine"))})
    (job,) = read_jobs(fasta(tmp_path, b), bait=tmp_path / "bait.a3m")
    evidence = gather(job, lab.options)
    assert evidence.unpaired[a].as_a3m().decode() == own
    assert evidence.pairing == gather(lab.jobs["AB"], lab.options).pairing


def test_a_job_with_its_own_rows_is_searched_only_for_templates(lab, wrap, tmp_path):
    searches = wrap('[ "$2" != -h ] || exec echo --prefilter-mode\n[ "$1" != convertalis ]; exit')
    jobs = read_jobs(write(tmp_path, {"a.a3m": a3m_text(lab.chains["A"], "mine")}) / "a.a3m")
    with pytest.raises(FoldchunkError, match=TEMPLATES):
        search_batch(jobs, replace(lab.options, templates=True, cache_dir=tmp_path), None)
    assert [line.split()[0] for line in searches()] == [UNIREF, TEMPLATES]


def test_a_fold_can_be_accounted_for(lab, wrap, small_data, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(lab.folder))
    source, searches = fasta(tmp_path, lab.chains["A"], lab.chains["D"]), wrap()
    flags = "--msa-mode", "local_uniref_env", "--database", lab.databases, "--templates"
    assert run("msa", source, tmp_path / "msas", *flags) == 0
    with zipfile.ZipFile(next((tmp_path / "msas").iterdir())) as archive:
        origins = json.loads(archive.read("manifest.json"))["chains"][0]["origins"]
    assert [origin["databases"] for origin in origins] == [[UNIREF, ENVIRONMENTAL], [TEMPLATES]]
    for origin in origins:
        assert (origin["tool"], origin["version"]) == ("MMseqs2", os.popen("mmseqs version").read().strip())
        assert (datetime.date.today() - datetime.date.fromisoformat(origin["date"])).days in (0, 1)

    fold = "fold", source, tmp_path / "out", "--data", small_data, "--max-msa", "8:8", "--skip-output", "plots", *QUICK
    assert run(*fold, "--alignments", tmp_path / "msas") == 0
    record = record_of(tmp_path / "out")
    assert record["searches"] == origins and record["settings"]["search"]["host_url"] is None
    cited = re.findall(r"@article\{(\w+),", (tmp_path / "out/cite.bibtex").read_text())
    assert {"Evans2021", "Steinegger2017", "Mitchell2019", "Berman2003"} < set(cited) and "Mirdita2019" not in cited
    assert run(*fold, *flags) == 0 and "already finished" in (tmp_path / "out/log.txt").read_text()
    assert searches() == []


def test_a_damaged_result_and_a_changed_database_are_searched_again_but_not_a_copy(lab, wrap, tmp_path):
    searches, job = wrap('[ "$1 $2" != "search q" ] || exit 1'), lab.jobs["AB"]
    options = replace(lab.options, cache_dir=shutil.copytree(lab.options.cache_dir, tmp_path / "cache"))
    searcher = mmseqs.Mmseqs(options)
    searcher._path(mmseqs.SearchPart.CANDIDATES, job.chains[0]).write_bytes(b"\x1f\x8b cut")
    copied = replace(lab.options, databases=shutil.copytree(lab.databases, tmp_path / "db", copy_function=shutil.copy))
    assert gather(job, copied).pairing == gather(job, lab.options).pairing
    build(tmp_path / "other", seed=9)
    for each in options, replace(lab.options, databases=tmp_path / "other"):
        with pytest.raises(FoldchunkError, match="mmseqs failed"):
            gather(job, each)
    assert searches() == [f"{UNIREF} 1", f"{UNIREF} 2"]


def remove(pattern):
    return lambda folder: [shutil.rmtree(path) if path.is_dir() else path.unlink() for path in folder.glob(pattern)]


def pad(folder):
    (folder / f"{ENVIRONMENTAL}.dbtype").write_bytes((0x80000).to_bytes(4, "little"))


@pytest.mark.parametrize(
    ("change", "first", "message"),
    [
        (shutil.rmtree, "", "is not a folder"),
        (remove("uniref*"), "", "has no UniRef database"),
        (remove("colabfold_envdb*"), "", "use --msa-mode local_uniref"),
        (remove("*2_db_aln.index"), "", f"{UNIREF}_aln.index is missing"),
        (remove("*8_db_seq"), "", f"{ENVIRONMENTAL}_seq is missing"),
        (lambda folder: os.truncate(folder / f"{UNIREF}_seq", 3000), "", f"{UNIREF}_seq is cut short"),
        (remove("*_mapping"), "", "_mapping is missing.*--pair-mode unpaired"),
        (remove("pdb100*"), "", "has no PDB database"),
        (remove("pdb"), "", "--template-mmcif-dir"),
        (pad, '[ "$2" != -h ] || exec echo --comp-bias-corr-scale --prefilter-mode', "release 17 or later"),
        (str, '[ "$2" != -h ] || exec echo --num-iterations', "release 14 or later"),
        (str, "echo Illegal instruction; exit 132", "does not run on this machine.*Illegal instruction"),
    ],
)
def test_what_is_missing_is_named_before_any_search(change, first, message, lab, wrap, tmp_path, capfd):
    searches, folder = wrap(first), shutil.copytree(lab.databases, tmp_path / "db", symlinks=True)
    change(folder)
    flags = "--msa-mode", "local_uniref_env", "--database", folder, "--templates"
    assert run("msa", fasta(tmp_path, *lab.jobs["AB"].chains), tmp_path / "out", *flags) == 2
    assert re.search(message, capfd.readouterr().err) and searches() == [] and not (tmp_path / "out").exists()


@pytest.mark.parametrize(("flag", "release"), [("--comp-bias-corr-scale", 14), ("--prefilter-mode", 15)])
def test_pairing_is_complete_in_every_release(flag, release, lab, wrap, tmp_path):
    """From release 15 it is greedy unless asked, and a chain on its own would keep no row."""
    wrap(f'[ "$2" != -h ] || exec echo {flag}\n[ "$1" != pairaln ] || {{ echo "$@"; exit 1; }}\nexit')
    with pytest.raises(FoldchunkError, match="pairaln") as failure:
        search_batch([lab.jobs["AB"]], replace(lab.options, cache_dir=tmp_path), None)
    assert ("--pairing-mode 1" in str(failure.value)) == (release > 14)


def test_doctor_checks_the_sites_databases(lab, monkeypatch, capfd):
    def finding():
        run("doctor", "--device", "cpu", "--json")
        return next(each for each in json.loads(capfd.readouterr().out)["checks"] if each["check"] == "search")

    monkeypatch.setattr("foldchunk.checks.doctor._compile_fault", lambda: None)
    monkeypatch.setenv("FOLDCHUNK_DATABASE", str(lab.databases))
    assert f"{UNIREF}, {ENVIRONMENTAL} on the CPUs" in finding()["detail"]
    monkeypatch.setenv("PATH", "")
    assert (found := finding())["status"] == "failed" and "mmseqs is not on PATH" in found["detail"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"databases": ()}, "needs one --database"),
        ({"databases": ("a", "b")}, "needs one --database"),
        ({"pairing_database": "uniprot.fasta"}, "MMseqs2 pairs from UniRef"),
        ({"msa_mode": "mmseqs2_uniref_env"}, "--database is searched only with"),
        ({"msa_mode": "jackhmmer"}, "is a folder.*local_uniref_env"),
    ],
)
def test_flags_that_do_not_go_together_are_refused(fields, message, lab):
    with pytest.raises(InputError, match=message):
        check_options([lab.jobs["AB"]], replace(lab.options, **fields))


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL, "fails", "is killed"])
def test_an_ended_search_leaves_nothing(ending, lab, wrap, tmp_path):
    last = {"fails": "echo No space left; exit 1", "is killed": "kill -9 $$"}.get(
        ending, "sleep 600 & echo $! > ../../child; wait"
    )
    wrap(f'[ "$1 $2" != "search q" ] || {{ mkdir hits_work; {last}; }}')
    (scratch := tmp_path / "scratch").mkdir()
    environment = {**os.environ, "TMPDIR": str(scratch), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    flags = "--msa-mode", "local_uniref", "--database", lab.databases
    process = start("msa", fasta(tmp_path, lab.chains["A"]), tmp_path / "out", *flags, env=environment)
    if isinstance(ending, str):
        assert ("No space left" if ending == "fails" else "memory ran out") in finish(process, 1)
    else:
        wait_until(lambda: (tmp_path / "child").exists() and (tmp_path / "child").read_text(), process)
        child = psutil.Process(int((tmp_path / "child").read_text()))
        helpers = psutil.Process(process.pid).children()
        process.send_signal(ending)
        finish(process, -ending if ending == signal.SIGKILL else 75)
        _, alive = psutil.wait_procs([child, *helpers], timeout=10)
        assert all(each.status() == psutil.STATUS_ZOMBIE for each in alive)
    assert not list(scratch.iterdir()) and not (tmp_path / "out").exists()
    assert [path for path in (tmp_path / "cache").rglob("*") if path.is_file() and path.suffix != ".lease"] == []


@pytest.mark.parametrize(("cuda", "padded", "gpus"), [(1, 1, 1), (0, 1, 1), (1, 0, 1), (1, 1, 0)])
def test_the_gpu_is_tried_only_where_all_allow_it(cuda, padded, gpus, lab, wrap, tmp_path, monkeypatch, caplog):
    """The script fails every search, and shows its flags. No real build with CUDA has been run."""
    flags = f'--mask-n-repeat --gpu INT Use GPU "[$(({cuda} * MMSEQS_FORCE_GPU))]"'
    wrap(f'[ "$2" != -h ] || exec echo {flags}\n[ "$1" != search ] || {{ echo "$@"; exit 1; }}')
    folder = shutil.copytree(lab.databases, tmp_path / "db", symlinks=True)
    (folder / f"{UNIREF}.dbtype").write_bytes((0x80000 * padded).to_bytes(4, "little"))
    monkeypatch.setattr(mmseqs, "visible_gpus", lambda: gpus)
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "20000")
    options = AlignmentOptions(msa_mode="local_uniref", databases=folder, cache_dir=tmp_path)
    with pytest.raises(FoldchunkError, match="--k-score") as on_cpus:
        search_batch([lab.jobs["AB"]], options, None)
    assert int(re.search(r"--split-memory-limit (\d+)M", str(on_cpus.value))[1]) <= 16_000
    tried = "untested" in caplog.text and "--gpu 1 --prefilter-mode 1" in caplog.text
    assert tried == bool(cuda and padded and gpus) and "--gpu" not in str(on_cpus.value)
