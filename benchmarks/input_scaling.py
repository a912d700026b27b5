"""Time and host memory of making features from large alignments.

python benchmarks/input_scaling.py            # everything
python benchmarks/input_scaling.py complex    # only 20 chains at full depth, as JSON
"""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from foldchunk.inputs import read_jobs
from foldchunk.residues import ALPHABET, UNKNOWN
from foldchunk.search import AlignmentOptions, prepare_features

LETTERS = np.frombuffer(ALPHABET[:UNKNOWN].encode(), np.uint8)
CHAINS, LENGTH = 20, 300
# AlphaFold's limits on each search. BFD has none; 5,000 rows stands for a deep result.
DEPTHS = {
    "uniref90_hits.sto": 10_000,
    "bfd_uniref_hits.a3m": 5_000,
    "mgnify_hits.sto": 501,
    "uniprot_hits.sto": 50_000,
}
SPECIES = 5_000


def family(query: np.ndarray, depth: int, rng: np.random.Generator) -> list[bytes]:
    """The query, then rows in which two letters in three are redrawn."""
    draws = rng.integers(0, 30, (depth, len(query)), np.uint8)
    rows = np.where(draws < len(LETTERS), LETTERS[draws % len(LETTERS)], query)
    rows[0] = query
    return [row.tobytes() for row in rows]


def write_complex(folder: Path) -> Path:
    """AlphaFold's folders for 20 distinct chains, every search at full depth."""
    rng, records = np.random.default_rng(0), []
    for chain in range(CHAINS):
        query = rng.choice(LETTERS, LENGTH)
        records.append(b">chain%d\n%b\n" % (chain, query.tobytes()))
        (folder / f"chain{chain}").mkdir()
        for name, depth in DEPTHS.items():
            stockholm = name.endswith(".sto")
            pattern = b"tr|A%05d|A_S%d %b\n" if stockholm else b">hit%d_%d\n%b\n"
            lines = (pattern % (i, i % SPECIES, row) for i, row in enumerate(family(query, depth, rng)))
            (folder / f"chain{chain}" / name).write_bytes(b"".join(lines) + b"//\n" * stockholm)
    (folder / "complex.fasta").write_bytes(b"".join(records))
    return folder / "complex.fasta"


def write_a3m(folder: Path, depth: int) -> Path:
    """A ColabFold A3M for two chains, a third of it paired, with an insertion in each hit."""
    rng = np.random.default_rng(0)
    query, *rows = family(rng.choice(LETTERS, 2 * LENGTH), depth, rng)
    gaps, path = b"-" * LENGTH, folder / f"{depth}.a3m"
    with path.open("wb") as file:
        file.write(b"#%d,%d\t1,1\n>101\t102\n%b\n" % (LENGTH, LENGTH, query))
        for index, row in enumerate(rows):
            first, second = row[:9] + b"ak" + row[9:LENGTH], row[LENGTH:]
            file.write(b">hit%d\n%b\n" % (index, (first + second, first + gaps, gaps + second)[index % 3]))
    return path


def peak_mib() -> float:
    """From /proc, since `getrusage` reports the parent's peak if that was higher."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024


def measure_here(path: Path, monomer: bool) -> dict[str, float]:
    before, start = peak_mib(), time.process_time()
    (job,) = read_jobs(path)
    options = AlignmentOptions(alignments=path.parent if job.needs_search else None)
    features = prepare_features(job, options, monomer=monomer)
    return {
        "residues": len(features.residues),
        "rows": features.msa.depth,
        "cpu_seconds": round(time.process_time() - start, 2),
        "peak_mib": round(peak_mib()),
        "added_mib": round(peak_mib() - before),
    }


def measure(path: Path, model: str = "multimer") -> dict[str, float]:
    """In a fresh process, so that the peak is this job's alone."""
    command = [sys.executable, __file__, "measure", str(path), model]
    return json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)


def main(arguments: list[str]) -> None:
    if arguments[:1] == ["measure"]:
        print(json.dumps(measure_here(Path(arguments[1]), arguments[2] == "monomer")))
        return
    if arguments != ["complex"]:
        for model in ("multimer", "monomer"):
            for depth in (10_000, 100_000):
                with tempfile.TemporaryDirectory() as scratch:
                    print(f"A3M of {depth:,} rows, {model}:", measure(write_a3m(Path(scratch), depth), model))
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(measure(write_complex(Path(scratch)))))


if __name__ == "__main__":
    main(sys.argv[1:])
