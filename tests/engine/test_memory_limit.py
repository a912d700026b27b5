"""Resident memory of real folds on the CPU."""

import sys

import pytest

from foldchunk.units import MIB
from tests.cases import rms
from tests.commands import QUICK, best, fasta, finish, random_sequence, record_of, start

REPORTING_ITS_PEAK = """
import sys
from foldchunk.cli import main
from foldchunk.runtime.memory import peak_resident_bytes
status = main()
print(peak_resident_bytes(), file=sys.stderr)
sys.exit(status)
"""


@pytest.mark.exhaustive
def test_a_limited_fold_stays_within_its_limit_and_gives_the_same_answer(small_data, tmp_path):
    residues, limit = 1021, 1000

    def peak(name, length, *flags):
        source = fasta(tmp_path, random_sequence(length // 2), random_sequence(length - length // 2, 1))
        words = [
            "fold",
            source,
            tmp_path / name,
            "--data",
            small_data,
            "--msa-mode",
            "single_sequence",
            "--max-msa",
            "8:8",
        ]
        return int(finish(start(*words, *QUICK, *flags, prefix=[sys.executable, "-c", REPORTING_ITS_PEAK])).split()[-1])

    extra = peak("limited", residues, "--memory-limit", f"{limit}MiB") - peak("tiny", 10)
    peak("unlimited", residues)
    error = rms(best(tmp_path / "limited").positions(), best(tmp_path / "unlimited").positions())
    schedule = record_of(tmp_path / "limited")["plan"]["schedule"]
    print(f"{schedule}: {extra / MIB:.0f} MiB above a tiny fold, {error:.1e} Å from the unlimited one")
    assert schedule.startswith("shells")
    assert extra <= 1.1 * limit * MIB
    assert error <= 0.005
