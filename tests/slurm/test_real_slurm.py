"""Run the script of `plan --sbatch`, unedited, on a real Slurm of two nodes."""

import re
import shlex
import subprocess
import sys

import numpy as np
import pytest

from foldchunk import read_results
from tests.commands import fasta, random_sequence, record_of, run
from tests.search.colabfold_search import needs_mmseqs
from tests.search.databases import build_databases, needs_hmmer
from tests.search.tiny_databases import build
from tests.slurm.cluster import PRIVATE_SLURM, skip_without_slurm

pytestmark = pytest.mark.exhaustive

# Submit, do what the test adds, wait for the queue to empty, and print a line for each job.
SESSION = """
{submit}
job=$(cat job) || exit
{meanwhile}
while [ -n "$(squeue -h)" ]; do sleep 1; done
scontrol --oneliner show job
"""
WARN_AFTER_A_PASS = """
until grep -qs 'recycle=0' slurm-{task}.out || [ -z "$(squeue -h)" ]; do sleep 0.1; done
scancel --signal=USR1 {task}
"""
SBATCH = "sbatch --parsable fold.sh > job"
# The shell keeps its core until the job has another. The nodes claim more cores than there are, so a job that took
# several could be given the shell's own.
IN_THE_SHELL = """
sbatch --parsable --cpus-per-task=1 fold.sh > job
while [ -n "$(squeue -h -t pending)" ]; do sleep 0.2; done
"""
AT_A_TERMINAL = sys.executable, "-c", "import pty, sys; pty.spawn(sys.argv[1:])"
WITH_MEMORY_BY_CORE = "salloc --mem-per-cpu=100 srun --pty"  # From Slurm 23.02, srun alone exports that too.
AWKWARD = "it's 100% $HOME `id` #1 é"


@pytest.fixture
def cluster(tmp_path, small_data, capfd):
    skip_without_slurm()

    class Cluster:
        outdir = tmp_path / f"out {AWKWARD}"
        source = fasta(tmp_path, "ACDEFGHIK", "LMNPQRS", name=AWKWARD)
        flags = ("--data", small_data, "--msa-mode", "single_sequence", "--device", "cpu")
        flags += ("--recycle-early-stop-tolerance", 0)

        def submit(self, *flags, meanwhile="", shell=""):
            """Submit the script, and return what Slurm says of each job once all have ended."""
            assert run("plan", self.source, "--sbatch", self.outdir, *self.flags, *flags) == 0
            (tmp_path / "fold.sh").write_text(capfd.readouterr().out)
            inside = shlex.join([*AT_A_TERMINAL, *shell.split(), "bash", "-c", IN_THE_SHELL]) + " >&2 < /dev/null"
            session = [
                *PRIVATE_SLURM,
                "bash",
                "-c",
                SESSION.format(submit=inside if shell else SBATCH, meanwhile=meanwhile),
            ]
            ended = subprocess.run(session, cwd=tmp_path, capture_output=True, text=True, timeout=900)
            self.logs = [path.read_text() for path in sorted(tmp_path.glob("slurm-*.out"))]
            jobs = [dict(re.findall(r"(\S+?)=(\S*)", line)) for line in ended.stdout.splitlines()]
            jobs = [job for job in jobs if job["BatchFlag"] != "0"]
            assert jobs and all(job["JobState"] == "COMPLETED" for job in jobs), (ended, self.logs)
            return jobs

        def passes(self):
            """Return the model and recycle of every pass that was run."""
            return sorted(re.findall(r"(model_\d_seed_\d+) recycle=(\d+)", "".join(self.logs)))

        def assert_as_one_command(self, *flags):
            assert run("fold", self.source, tmp_path / "alone", *self.flags, *flags) == 0
            (ours,), (alone,) = read_results(self.outdir), read_results(tmp_path / "alone")
            assert ours.finished and [each.model for each in ours.models] == [each.model for each in alone.models]
            for got, expected in zip(ours.models, alone.models, strict=True):
                np.testing.assert_allclose(got.pae(), expected.pae(), atol=0.02)

    return Cluster()


def test_an_array_divides_the_predictions(cluster):
    work = "--num-models", 2, "--num-seeds", 2, "--num-recycle", 1
    jobs = cluster.submit(*work, "--workers", 3, "--time-limit", "12h")
    assert sorted(job["ArrayTaskId"] for job in jobs) == ["1", "2", "3"]
    assert len(cluster.passes()) == len(set(cluster.passes())) == 8
    cluster.assert_as_one_command(*work)


def test_two_nodes_share_one_prediction(cluster):
    work = "--num-models", 1, "--num-recycle", 1
    (job,) = cluster.submit(*work, "--gpus", 2, "--gpus-per-node", 1)
    assert job["NodeList"] == "n[1-2]"
    record = record_of(cluster.outdir)
    assert record["plan"]["gpus"] == 2 and record["measured"]["received_bytes"] > 0
    cluster.assert_as_one_command(*work)


@pytest.mark.parametrize("shell", ["srun --pty", WITH_MEMORY_BY_CORE])
@pytest.mark.parametrize("gpus", [1, 2])
def test_submitted_from_an_interactive_shell(cluster, shell, gpus):
    cluster.submit("--num-models", 1, "--num-recycle", 0, "--gpus", gpus, shell=shell)
    assert record_of(cluster.outdir)["plan"]["gpus"] == gpus and read_results(cluster.outdir)[0].finished


@pytest.mark.parametrize(
    ("workers", "warned", "shell"), [(1, 1, ""), (2, 1, ""), (2, 2, ""), (1, 1, WITH_MEMORY_BY_CORE)]
)
def test_a_warned_job_requeues_itself_and_goes_on(cluster, workers, warned, shell):
    """The last task of an array has the array's own number, by which Slurm would requeue every task."""
    work = "--num-models", workers, "--num-recycle", 24
    task = f"${{job}}_{warned}" if workers > 1 else "$job"
    jobs = cluster.submit(*work, "--workers", workers, meanwhile=WARN_AFTER_A_PASS.format(task=task), shell=shell)
    restarts = {job.get("ArrayTaskId", "1"): job["Restarts"] for job in jobs}
    assert restarts == {str(number): str(int(number == warned)) for number in range(1, workers + 1)}
    assert len(cluster.passes()) == len(set(cluster.passes())) == 25 * workers
    cluster.assert_as_one_command(*work)


@pytest.mark.parametrize(
    "mode", [pytest.param("local_uniref_env", marks=needs_mmseqs), pytest.param("jackhmmer", marks=needs_hmmer)]
)
def test_a_local_search_submits_its_fold(cluster, mode, small_data, tmp_path, capfd):
    """The cluster has no network but its own loopback."""
    if mode == "jackhmmer":
        options = build_databases(tmp_path, chains := [random_sequence(45, seed) for seed in (1, 2)])
        databases = "--database", *options.databases, "--pairing-database", options.pairing_database
    else:
        queries, databases = build(tmp_path / "databases")["queries"], ("--database", tmp_path / "databases")
        chains = queries["A"], queries["D"]
    cluster.source = fasta(tmp_path, *chains, name=AWKWARD)
    cluster.flags = "--data", small_data, "--device", "cpu", "--max-msa", "8:8", "--msa-mode", mode, *databases
    work = "--num-models", 2, "--num-recycle", 0
    search, *folds = sorted(cluster.submit(*work, "--workers", 2), key=lambda job: int(job["JobId"]))
    assert search["JobName"].endswith("-search") and len(folds) == 2 and len(cluster.passes()) == 2
    assert f"in Slurm job {search['JobId']}" in cluster.logs[0] and "paired rows" in cluster.logs[0]
    assert not re.search("MMseqs2|jackhmmer against", "".join(cluster.logs[1:]))
    cluster.assert_as_one_command(*work)
    assert run("plan", cluster.source, "--sbatch", cluster.outdir, *cluster.flags, *work) == 0
    assert "Nothing is left to predict" in capfd.readouterr().err
