"""Test what `plan --sbatch` prints. Here srun and scontrol are stand-ins that write down their arguments."""

import logging
import os
import re
import subprocess
import sys

import pytest

import foldchunk
from foldchunk.base.units import GIB, parse_duration, parse_size
from tests.commands import fasta, run

CARD = "--gpu", "a100-80gb", "--msa-mode", "single_sequence"


@pytest.fixture
def source(tmp_path):
    return fasta(tmp_path, "ACD" * 1000, "EFG" * 700)


@pytest.fixture
def script(source, capfdbinary, tmp_path):
    def printed(*flags, source=source, outdir=tmp_path / "out"):
        assert run("plan", source, "--sbatch", outdir, *flags) == 0
        assert not os.path.lexists(outdir)
        return os.fsdecode(capfdbinary.readouterr().out)

    return printed


def directives(text):
    return dict(re.findall(r"^#SBATCH --([\w-]+)=?(.*)$", text.partition("\nsrun ")[0], re.MULTILINE))


def calls(text, folder, status, **variables):
    """Return the arguments of each command that the script starts."""
    stand_in = '{0}() {{ printf "%s\\0" {0} "$@" END; return {1}; }}\n'
    (folder / "fold.sh").write_bytes(
        os.fsencode(stand_in.format("srun", status) + stand_in.format("scontrol", 0) + text)
    )
    variables = {"SLURM_CPUS_PER_TASK": "4", "SLURM_JOB_ID": "7", **variables}
    ended = subprocess.run(["bash", folder / "fold.sh"], env={**os.environ, **variables}, capture_output=True)
    assert (ended.returncode, ended.stderr) == (status, b"")
    return [call.split("\0")[:-1] for call in os.fsdecode(ended.stdout).split("END\0")[:-1]]


def test_resources_come_from_the_plan(script, source):
    settings = foldchunk.Settings(gpus=2, search=foldchunk.AlignmentOptions(msa_mode="single_sequence"))
    (plan,) = foldchunk.plan(source, settings, gpu="a100-80gb")
    asked = directives(script(*CARD, "--gpus", 2))
    assert (asked["nodes"], asked["ntasks"], asked["gres"], asked["requeue"]) == ("1", "2", "gpu:2", "")
    assert "array" not in asked and plan.host_bytes <= parse_size(asked["mem"]) <= plan.host_bytes + 4 * GIB
    wait = plan.estimated_seconds_per_pass * plan.max_passes
    assert 1.5 * wait < parse_duration(asked["time"]) < 1.5 * wait + 1800
    assert plan.stopping_seconds < int(asked["signal"].removeprefix("USR1@")) < 600

    array = directives(script(*CARD, "--gpus", 2, "--workers", 5))
    assert array["array"] == "1-5" and parse_duration(array["time"]) < 1.5 * wait / 5 + 1800
    assert directives(script(*CARD, "--time-limit", "1h"))["time"] == "01:00:00"
    assert directives(script(*CARD, "--gpus", 2, "--time-limit", "7d")) == asked
    assert "gres" not in directives(
        script("--device", "cpu", *CARD[2:], "--gpus", 2, source=fasta(source.parent, "ACD", name="b"))
    )


@pytest.mark.parametrize(("gpus", "in_a_node", "nodes"), [(16, 8, 2), (8, 4, 2), (12, 8, 2), (9, 8, 3), (3, 4, 1)])
def test_gpus_are_spread_evenly_over_the_fewest_nodes(script, gpus, in_a_node, nodes):
    asked = directives(script(*CARD, "--gpus", gpus, "--gpus-per-node", in_a_node))
    assert (asked["nodes"], asked["ntasks"], asked["gres"]) == (str(nodes), str(gpus), f"gpu:{gpus // nodes}")


def test_users_words_stay_text(script, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # xdist cannot pass on a captured log that holds a name which is not UTF-8.
    monkeypatch.setattr(logging.getLogger("foldchunk"), "propagate", False)
    odd = 'it\'s "$HOME" `id` %j {x} \\ \udce9\n#SBATCH --mem=1'
    source = fasta(tmp_path, "ACD", "EFG", name=odd)
    flags = "--data", odd, "--jobname_prefix", "-a b", "--num-recycle", 0, "--save-all", "--workers", 2
    text = script(*CARD, *flags, source=f"./{source.name}", outdir=f"out {odd}")
    assert all(re.fullmatch(r"[\w.:@-]*", value) for value in directives(text).values())
    ((_, _, *command),) = calls(text, tmp_path, 0)
    assert command[:6] == [sys.executable, "-m", "foldchunk", "fold", str(source), f"{tmp_path}/out {odd}"]
    given = f"--data={tmp_path}/{odd}", "--jobname-prefix=-a b", "--num-recycle=0", "--save-all"
    assert sorted(command[6:]) == sorted([*given, "--msa-mode=single_sequence", "--device=cuda"])


def test_only_a_stopped_task_is_requeued(script, tmp_path):
    text = script(*CARD)
    assert calls(text, tmp_path, 1)[1:] == []
    assert calls(text, tmp_path, 75)[1:] == [["scontrol", "requeue", "7"]]
    task = {"SLURM_ARRAY_JOB_ID": "7", "SLURM_ARRAY_TASK_ID": "3"}
    assert calls(text, tmp_path, 75, **task)[1:] == [["scontrol", "requeue", "7_3"]]
    assert calls(text, tmp_path, 75, **task, SLURM_JOB_ID="9")[1:] == [["scontrol", "requeue", "9"]]


def test_a_job_submitted_from_within_an_array_requeues_itself_and_not_that_array(script, tmp_path):
    inherited = {"SLURM_ARRAY_JOB_ID": "2", "SLURM_ARRAY_TASK_ID": "3"}
    assert calls(script(*CARD), tmp_path, 75, **inherited)[1:] == [["scontrol", "requeue", "7"]]


def seen_by_srun(text, variables):
    shell = ["bash", "-c", f"srun() {{ env; }}\n{text}"]
    ended = subprocess.run(shell, env={"PATH": os.environ["PATH"], **variables}, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (0, "")
    return dict(re.findall(r"^((?:SLURM|FOLDCHUNK)_\w+)=(.*)$", ended.stdout, re.MULTILINE))


def test_srun_gets_the_jobs_variables_and_not_those_of_the_shell_that_submitted_it(script):
    job = {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "2", "SLURM_CPUS_PER_TASK": "4", "SLURM_MEM_PER_NODE": "9000"}
    user = {"SLURM_CONF": "/site/slurm.conf", "SLURM_MPI_TYPE": "none", "FOLDCHUNK_DATA": "/weights"}
    names = "MEM_PER_CPU MEM_PER_GPU CPU_BIND MEM_BIND GPU_BIND TRES_BIND GPUS GPUS_PER_NODE GPUS_PER_TASK "
    names += "CPUS_PER_GPU TRES_PER_TASK NTASKS_PER_NODE NTASKS_PER_GPU THREADS_PER_CORE DISTRIBUTION EXPORT_ENV"
    shell = {f"SLURM_{name}": "1" for name in names.split()}
    assert seen_by_srun(script(*CARD, "--gpus", 2), shell | job | user) == job | user


def test_srun_keeps_the_jobs_own_tasks_for_a_node_and_memory_for_a_core(script, monkeypatch):
    """The memory for a core is set if sbatch is given --mem-per-cpu."""
    monkeypatch.delenv("FOLDCHUNK_DATA")  # The script would set it.
    job = {"SLURM_NTASKS_PER_NODE": "2", "SLURM_MEM_PER_CPU": "4000"}
    assert seen_by_srun(script(*CARD, "--gpus", 4, "--gpus-per-node", 2), job) == job


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        (["--memory-limit", "4GiB"], 3, "What would fit"),
        (["--time-limit", "1m"], 2, "too short"),
        (["--time-limit", "soon"], 2, "not a length of time"),
        (["--overwrite-existing-results"], 2, "its own results"),
        (["--json"], 2, "--json"),
    ],
)
def test_no_script_is_printed_that_cannot_work(source, tmp_path, capsys, flags, status, cause):
    assert run("plan", source, "--sbatch", tmp_path / "out", *CARD, *flags) == status
    out, err = capsys.readouterr()
    assert out == "" and cause in err


def test_an_array_has_no_more_tasks_than_predictions(script):
    assert directives(script(*CARD, "--workers", 9))["array"] == "1-5"


def search_and_fold(text, folder, status=0, *flags):
    """Return the search's words, and those of sbatch with the script that it is given. Python is a stand-in too."""
    stand_ins = f'python() {{ printf "%s\\0" "$@" > search; return {status}; }}\n'
    stand_ins += 'sbatch() { printf "%s\\0" "$@" > flags; cat > fold; }\n'
    (folder / "both.sh").write_text(stand_ins + text.replace(f"\n{sys.executable} -m", "\npython -m", 1))
    variables = {"PATH": os.environ["PATH"], "SLURM_JOB_ACCOUNT": "my lab"}
    assert subprocess.run(["bash", "both.sh", *flags], cwd=folder, env=variables).returncode == status
    search, flags, fold = (
        path.read_text() if (path := folder / name).exists() else "" for name in ("search", "flags", "fold")
    )
    return search.split("\0")[2:-1], flags.split("\0")[:-1], fold


@pytest.mark.parametrize("mode", ["local_uniref_env", "jackhmmer"])
def test_a_local_search_runs_on_cpus_and_then_submits_the_fold(mode, script, source, tmp_path, monkeypatch):
    outdir, databases = tmp_path / "$(id)\nEND_OF_FOLD\n", tmp_path / "not made yet"
    monkeypatch.setenv("FOLDCHUNK_DATABASE", str(databases))
    own = [f"--database={databases}", f"--pairing-database={databases}"] if mode == "jackhmmer" else []
    both = "--pair-strategy=complete", "--copies=1:2"
    for_the_fold = "--num-recycle=3", "--workers=2", "--host-url=http://me:unused@127.0.0.1:9"
    text = script(*CARD[:2], "--msa-mode", mode, *own, *both, *for_the_fold, outdir=outdir)
    asked = directives(text.partition("\n\n")[0])
    assert "gres" not in asked and "array" not in asked and parse_size(asked["mem"]) > 32 * GIB
    assert search_and_fold(text, tmp_path, 1)[1:] == ([], "")

    search, flags, fold = search_and_fold(text, tmp_path, 0, "--partition=gpu")
    assert search[:3] == ["msa", str(source), f"{outdir}/alignments"] and flags == [
        "--account=my lab",
        "--partition=gpu",
    ]
    assert set(search[3:]) == {f"--msa-mode={mode}", f"--database={databases}", *own, *both}
    assert (directives(fold)["gres"], directives(fold)["array"]) == ("gpu:1", "1-2")
    (command,) = [call[5:] for call in calls(fold, tmp_path, 0)]
    assert command[:3] == ["fold", str(source), str(outdir)]
    assert set(command[3:]) == {f"--alignments={outdir}/alignments", *both, "--num-recycle=3", "--device=cuda"}


def test_a_search_keeps_to_the_queues_limit_and_says_so(source, tmp_path, capfd):
    flags = "--msa-mode", "local_uniref", "--database", tmp_path / "not made yet", "--time-limit", "2h"
    assert run("plan", source, "--sbatch", tmp_path / "out", *CARD[:2], *flags) == 0
    text, errors = capfd.readouterr()
    assert re.findall(r"--time=(.*)", text) == ["02:00:00"] * 2 and "The search gets 2" in errors


def test_a_sites_server_stays_out_of_the_script_which_cannot_run_without_it(script, tmp_path, monkeypatch):
    monkeypatch.setenv("FOLDCHUNK_HOST_URL", "http://me:secret@127.0.0.1:9")
    text = script(*CARD[:2], "--msa-mode", "mmseqs2_uniref_env")
    assert "secret" not in text and len(calls(text, tmp_path, 0)) == 1
    monkeypatch.delenv("FOLDCHUNK_HOST_URL")
    ended = subprocess.run(["bash", tmp_path / "fold.sh"], capture_output=True, text=True)
    assert ended.returncode and not ended.stdout and "public server" in ended.stderr


@pytest.mark.parametrize("submitted_with", [{}, {"FOLDCHUNK_DATA": "/other"}])
def test_a_new_shell_keeps_the_weights_and_the_offline_switch(script, tmp_path, monkeypatch, submitted_with):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FOLDCHUNK_DATA", weights := "it's $HOME `id`\n#SBATCH --x")
    monkeypatch.setenv("FOLDCHUNK_OFFLINE", "yes")
    text = 'srun() { printf "%s\\0" "$(printenv FOLDCHUNK_DATA)" "$(printenv FOLDCHUNK_OFFLINE)"; }\n' + script(*CARD)
    shell = {"PATH": os.environ["PATH"], **submitted_with}
    ended = subprocess.run(["bash", "-c", text], env=shell, capture_output=True, text=True, check=True)
    assert ended.stdout.split("\0")[:2] == [submitted_with.get("FOLDCHUNK_DATA", str(tmp_path / weights)), "1"]
