"""Every flag of colabfold_batch 1.6.3 has its meaning here, is not needed, or is refused with the reason."""

from operator import attrgetter
from pathlib import Path

import pytest

from foldchunk.cli.foreign_flags import COLABFOLD_FLAGS
from tests.commands import run

# The words; where they end up; their value there; and ColabFold's default, where ours is the same.
OURS = object()
SHARED = [
    ("--amber", "num_relax", 5, 0),
    ("--calc-extra-ptm", "calc_extra_ptm", True, False),
    ("--custom-template-path my_dir", "search.custom_template_path", Path("my_dir"), None),
    ("--data my_weights", "data", Path("my_weights"), None),
    ("--host-url http://127.0.0.1:9/my_api", "search.host_url", "http://127.0.0.1:9/my_api", OURS),
    ("--initial-guess my_model.pdb", "initial_guess", Path("my_model.pdb"), None),
    ("--local-pdb-path pdb_mirror", "search.template_mmcif_dir", Path("pdb_mirror"), None),
    ("--max-extra-seq 32", "max_msa", (None, 32), None),
    ("--max-msa 16:32", "max_msa", (16, 32), None),
    ("--max-seq 16", "max_msa", (16, None), None),
    ("--max-template-date 2021-09-30", "search.max_template_date", "2021-09-30", OURS),
    ("--max-template-hits 2", "search.max_template_hits", 2, 20),
    ("--model-order 3,1", "model_order", (3, 1), (1, 2, 3, 4, 5)),
    ("--model-type alphafold2_multimer_v2", "model_type", "alphafold2_multimer_v2", "auto"),
    ("--msa-mode mmseqs2_uniref_env_envpair", "search.msa_mode", "mmseqs2_uniref_env_envpair", OURS),
    ("--no-use-probs-extra", "use_probs_extra", False, True),
    ("--num-models 2", "num_models", 2, 5),
    ("--num-recycle 6", "num_recycle", 6, None),
    ("--num-relax 1", "num_relax", 1, 0),
    ("--num-seeds 3", "num_seeds", 3, 1),
    ("--overwrite-existing-results", "overwrite_existing_results", True, False),
    ("--pair-mode unpaired", "search.pair_mode", "unpaired", "unpaired_paired"),
    ("--pair-strategy complete", "search.pair_strategy", "complete", "greedy"),
    ("--pdb-hit-file my_hits.m8", "search.pdb_hit_file", Path("my_hits.m8"), None),
    ("--random-seed 7", "random_seed", 7, 0),
    ("--rank iptm", "rank", "iptm", "auto"),
    ("--recycle-early-stop-tolerance 0.25", "recycle_early_stop_tolerance", 0.25, None),
    ("--relax-max-iterations 0", "relax_max_iterations", 0, 2000),
    ("--relax-max-outer-iterations 1", "relax_max_outer_iterations", 1, 3),
    ("--relax-stiffness 5", "relax_stiffness", 5, 10),
    ("--relax-tolerance 1.5", "relax_tolerance", 1.5, 2.39),
    ("--save-all", "save_distogram", True, False),
    ("--save-pair-representations", "save_pair_representations", True, False),
    ("--save-recycles", "save_recycles", True, False),
    ("--save-single-representations", "save_single_representations", True, False),
    ("--skip-output plots,pae_json", "skip_output", ("plots", "pae_json"), ()),
    ("--stop-at-score 85", "stop_at_score", 85, 100),
    ("--templates", "search.templates", True, False),
    ("--use-dropout", "use_dropout", True, False),
    ("--zip", "zip", True, False),
]
NEEDLESS = [
    "--compile-mode fast",
    "--custom-template-cache-path my_cache",
    "--disable-unified-memory",
    "--kernel-backend cuda_legacy",
    "--no-use-fast-kernels",
    "--recompile-padding=10",
    "--sort-queries-by msa_depth",
    "--use-fast-kernels",
    "--use-gpu-relax",
    "--use-pallas",
    "--use-pallas off",
]
REFUSED = [
    ("--af3-json", "prepares no input"),
    ("--disable-cluster-profile", "trained with"),
    ("--num-ensemble 8", "multiplies the time"),
    ("--model-type alphafold2", "no aligned error"),
    ("--model-type alphafold2_multimer_v1", "clash"),
    ("--model-type deepfold_v1", "Only DeepMind's"),
]
TESTED_ALONE = ["--debug-logging", "--jobname-prefix", "--msa-only"]


@pytest.fixture
def parsed(monkeypatch):
    """What a command line hands to the fold: its settings, input and keywords for reading."""

    def parse(*words):
        calls = []
        monkeypatch.setattr("foldchunk.engine.launch.run_fold", lambda *args, **options: calls.append((args, options)))
        assert run("fold", *words) == 0
        (((source, _, settings), options),) = calls
        return settings, source, options

    return parse


def test_the_lists_are_complete():
    lines = [*(row[0] for row in SHARED + REFUSED), *NEEDLESS, *TESTED_ALONE]
    assert {line.split()[0].partition("=")[0] for line in lines} == set(COLABFOLD_FLAGS)
    assert len(COLABFOLD_FLAGS) == 56


@pytest.mark.parametrize(("line", "field", "value", "default"), SHARED)
def test_shared_flags(line, field, value, default, parsed):
    flag, *given = line.split()
    underscored = "=".join([f"--{flag[2:].replace('-', '_')}", *given])
    assert attrgetter(field)(parsed("in", "out", flag, *given)[0]) == value
    assert attrgetter(field)(parsed(underscored, "in", "out")[0]) == value


def test_defaults(parsed):
    settings = parsed("in", "out")[0]
    assert [line for line, field, _, default in SHARED if default not in (OURS, attrgetter(field)(settings))] == []


@pytest.mark.parametrize("line", NEEDLESS)
def test_needless_flags_change_nothing_and_say_so(line, parsed, capsys):
    assert parsed(*line.split(), "in", "out")[:2] == parsed("in", "out")[:2]
    assert "is not needed: " in capsys.readouterr().err


@pytest.mark.parametrize(("line", "reason"), REFUSED)
def test_refusals_say_why(line, reason, capsys):
    assert run("fold", "in", "out", *line.split()) == 2
    assert reason in capsys.readouterr().err


@pytest.mark.parametrize("value", ["my_run", "--num_recycle", "--debug", "--af3-json", "--use-pallas", "a=b_c"])
def test_values_are_never_rewritten(value, parsed):
    for words in ["--jobname_prefix", value], [f"--jobname-prefix={value}"]:
        _, source, options = parsed("my_in", "out", *words)
        assert (source, options["jobname_prefix"]) == (Path("my_in"), value)
    assert parsed("--", value, "out")[1] == Path(value)


def test_other_forms(parsed, capsys):
    line = (
        "in out --num-rec 2 --overwrite --use-gpu --template --debug_logging --num-ensemble 1 --max-seq 4 --max-msa 8:9"
    )
    settings = parsed(*line.split(), "--skip-output", "msa, pickles")[0]
    assert (settings.num_recycle, settings.max_msa, settings.skip_output) == (2, (8, 9), ("msa",))
    assert settings.overwrite_existing_results and settings.search.templates
    assert capsys.readouterr().err.count("ignored, as in ColabFold") == 2
    assert run("fold", "in", "out", "--num", "2") == 2


def test_save_all_turns_on_every_save_and_names_the_pickle(parsed, capsys):
    saves = [value for name, value in vars(parsed("in", "out", "--save-all")[0]).items() if name.startswith("save_")]
    assert saves == [True] * 4
    assert "replace ColabFold's pickle" in capsys.readouterr().err


def test_a_bare_initial_guess_is_the_input(parsed, capsys):
    for line in "dock.pdb out --initial-guess", "--initial_guess --num-models 1 dock.pdb out":
        assert parsed(*line.split())[0].initial_guess == Path("dock.pdb")
    assert run("fold", "job.fasta", "out", "--initial-guess") == 2
    assert "needs a PDB or mmCIF file" in capsys.readouterr().err


def test_msa_only_folds_nothing(tmp_path):
    (tmp_path / "job.fasta").write_text(">a\nACDEF\n")
    assert run("fold", tmp_path / "job.fasta", tmp_path / "out", "--msa-only", "--msa-mode", "single_sequence") == 0
    assert [path.suffix for path in (tmp_path / "out").glob("[!.]*")] == [".zip"]


@pytest.mark.parametrize("command", ["", "fold", "plan", "msa", "weights", "bench", "doctor", "selfcheck"])
def test_help_shows_whole_flags_and_no_types_for_switches(command, capsys):
    assert run(*command.split(), "--help") == 0
    shown = capsys.readouterr().out
    assert "--help" in shown
    assert "<bool>" not in shown and "…" not in shown
