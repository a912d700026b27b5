"""Time and host memory of reading large inputs, and of refusing those past a limit.

python benchmarks/input_scaling.py            # everything
python benchmarks/input_scaling.py complex    # only 20 chains at full depth, as JSON
python benchmarks/input_scaling.py growth     # each format at a usual size and at ten times that
python benchmarks/input_scaling.py limits     # refusals under a cap of 1 GiB, as JSON

The inputs are made up. Times are CPU time, up to the finished features. The peak of an A3M or of the complex is that
of a fresh process, Python and its libraries included. `growth` counts only what Python and NumPy allocate.
"""

import gzip
import json
import resource
import subprocess
import sys
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np

from foldchunk.base.errors import InputError
from foldchunk.inputs.reading import read_jobs
from foldchunk.protein.residues import ALPHABET, UNKNOWN
from foldchunk.search.pipeline import prepare_features
from foldchunk.settings.alignments import AlignmentOptions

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


def write_list(folder: Path, kind: str, jobs: int) -> Path:
    """A screen of pairs."""
    rng, path = np.random.default_rng(0), folder / f"{jobs}.{kind}"
    pairs = [[rng.choice(LETTERS, LENGTH).tobytes().decode() for _ in range(2)] for _ in range(jobs)]
    if kind == "json":
        entries = [[{"protein": {"id": ["A", "B"], "sequence": chain}} for chain in pair] for pair in pairs]
        path.write_text(json.dumps([{"name": f"job{i}", "sequences": entry} for i, entry in enumerate(entries)]))
    else:
        top, row = (
            ("id,sequence,copies\n", "job{},{}:{},2:2\n") if kind == "csv" else ("", ">job{} copies=2:2\n{}:{}\n")
        )
        path.write_text(top + "".join(row.format(i, *pair) for i, pair in enumerate(pairs)))
    return path


def cost(path: Path) -> tuple[float, float]:
    """The least CPU seconds of three tries, and the peak MiB that Python and NumPy allocate."""

    def work() -> float:
        start = time.process_time()
        jobs = read_jobs(path)
        if not jobs[0].needs_search:
            prepare_features(jobs[0], AlignmentOptions(), monomer=False)
        return time.process_time() - start

    seconds = min(work() for _ in range(3))
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds, peak / 2**20


def growth(folder: Path) -> None:
    writers: dict[str, Callable[[int], Path]] = {
        "FASTA, 1,000 jobs": lambda times: write_list(folder, "fasta", 1000 * times),
        "CSV, 1,000 jobs": lambda times: write_list(folder, "csv", 1000 * times),
        "JSON, 1,000 jobs": lambda times: write_list(folder, "json", 1000 * times),
        "A3M, 10,000 rows": lambda times: write_a3m(folder, 10_000 * times),
    }
    for name, write in writers.items():
        (seconds, mib), (more_seconds, more_mib) = cost(write(1)), cost(write(10))
        print(
            f"{name}: {seconds:.2f} s, {mib:.1f} MiB. "
            f"Ten times that: {more_seconds / seconds:.1f} times the time, {more_mib / mib:.1f} times the memory"
        )


# A file's name, its start, a piece that it then repeats, and how many MiB of that.
PAST_A_LIMIT = [
    ("colons.fasta.gz", b">a\n", b"A:", 8),
    ("colon_lines.fasta.gz", b">a\n", b"A:\n", 24),
    ("short_lines.fasta.gz", b">a\n", b"A\n", 24),
    ("records.fasta.gz", b"", b">a\nA\n", 24),
    ("chains.fasta.gz", b"", b">a\nA\n", 4),
    ("copies.csv.gz", b"sequence,copies\n", b"AA,10000\n", 1),
    ("rows.csv.gz", b"sequence\n", b"AA\n", 24),
    ("cell.csv.gz", b"sequence\n", b"A:", 24),
    ("line.a3m.gz", b">a\n", b"A", 24),
    ("query.a3m.gz", b">a\n", b"A\n", 24),
    ("expands.a3m.gz", b"", b">a\nAAAA\n", 256),
    ("expands.json.gz", b"[", b" ", 256),
    ("expands.pkl.gz", b"", b"\0", 256),
]


def limits(folder: Path) -> dict[str, dict]:
    resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))
    results = {}
    for name, top, piece, mib in PAST_A_LIMIT:
        (folder / name).write_bytes(gzip.compress(top) + gzip.compress(piece * (2**20 // len(piece))) * mib)
        start, refusal = time.process_time(), None
        try:
            read_jobs(folder / name)
        except InputError as error:
            refusal = str(error).replace(f"{folder}/", "")
        results[name] = {"cpu_seconds": round(time.process_time() - start, 2), "refusal": refusal}
    return results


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
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        if not arguments:
            for model in ("multimer", "monomer"):
                for depth in (10_000, 100_000):
                    print(f"A3M of {depth:,} rows, {model}:", measure(write_a3m(folder, depth), model))
        if arguments in ([], ["complex"]):
            (folder / "complex").mkdir()
            print(json.dumps(measure(write_complex(folder / "complex"))))
        if arguments in ([], ["growth"]):
            growth(folder)
        if arguments in ([], ["limits"]):  # Last, since the cap stays.
            print(json.dumps(limits(folder), indent=1))


if __name__ == "__main__":
    main(sys.argv[1:])
