"""Driving the command line, in this process or in another."""

import json
import signal
import subprocess
import sys
import time
from functools import partial

import numpy as np

from foldchunk import AlignmentOptions, Settings, read_results
from foldchunk.cli import main
from tests.paths import PROGRAMS, REFERENCE

HETEROMER = REFERENCE / "heteromer"
COMMAND = [sys.executable, "-m", "foldchunk"]
QUICK = ["--device", "cpu", "--num-models", "1", "--num-recycle", "0"]
NO_PLOTS = ["--skip-output", "plots"]  # They take as long as a small fold.


def run(*words):
    return main([str(word) for word in words])


def modules_loaded_by(*words):
    """In a new process. The words are a command's, or "import" and the names of modules."""
    printed = subprocess.check_output(
        [sys.executable, PROGRAMS / "list_loaded_modules.py", *map(str, words)], text=True
    )
    return set(printed.splitlines()[-1].split())


def start(*words, prefix=COMMAND, **options):
    """The command hears Ctrl-C even if the tests run as a shell's background job, which ignores it."""
    hearing = partial(signal.signal, signal.SIGINT, signal.default_int_handler)
    command = [*prefix, *map(str, words)]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True, preexec_fn=hearing, **options)


def finish(process, status=0, timeout=900):
    _, errors = process.communicate(timeout=timeout)
    assert process.returncode == status, errors
    return errors


def wait_until(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.01)


def in_its_second_pass(outdir):
    return lambda: (outdir / "log.txt").exists() and "pass 1 of" in (outdir / "log.txt").read_text()


def fasta(folder, *chains, name="job"):
    path = folder / f"{name}.fasta"
    path.write_text("".join(f">chain{index}\n{chain}\n" for index, chain in enumerate(chains)))
    return path


def fold_sequences(folder, data, *chains, flags=(), out="out"):
    """Exit status of a single-sequence fold into folder/out."""
    source = fasta(folder, *chains)
    return run("fold", source, folder / out, "--data", data, "--msa-mode", "single_sequence", *QUICK, *flags)


def heteromer_fold(outdir, data, *flags):
    """The words of a fold with MSA noise on."""
    inputs = [HETEROMER / "input.fasta", outdir, "--alignments", HETEROMER / "msas", "--data", data]
    return ["fold", *inputs, *QUICK, "--max-msa", "14:21", "--recycle-early-stop-tolerance", "0", *flags]


def best(outdir):
    (job,) = read_results(outdir)
    assert job.finished
    return job.models[0]


def run_of(model):
    return json.loads(model.record_path.read_text())["run"]


def record_of(outdir):
    return run_of(best(outdir))


def quick_settings(data, **changes):
    usual = {"device": "cpu", "num_models": 1, "skip_output": ["plots"]}
    return Settings(data=data, search=AlignmentOptions(msa_mode="single_sequence"), **usual | changes)


def random_sequence(length, seed=0):
    return "".join(np.random.default_rng(seed).choice(list("ACDEFGHIKLMNPQRSTVWY"), length))
