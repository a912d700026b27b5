"""How long a screen takes to pair its jobs once MMseqs2's results are cached. It should be in line with the jobs.

From the repository root, with mmseqs on PATH: python -m benchmarks.pairing
The cache is filled with made-up rows: 5,000 candidates and 3,000 unpaired rows for each chain of 300 residues.
Each job is a pair of chains, and is timed up to its finished features.
"""

import argparse
import gzip
import math
import tempfile
import time
from itertools import combinations, islice
from pathlib import Path

import numpy as np

from benchmarks.input_scaling import LENGTH, LETTERS, family
from foldchunk.msa.alignment import Alignment
from foldchunk.msa.pairing import with_taxa
from foldchunk.protein.sequences import job_from_sequences
from foldchunk.search.mmseqs import Mmseqs
from foldchunk.search.mmseqs_calls import SearchPart
from foldchunk.search.modes import search_batch
from foldchunk.search.pipeline import prepare_features, save_alignments
from foldchunk.settings.alignments import AlignmentOptions
from tests.search.tiny_databases import build

CANDIDATES, UNPAIRED, TAXA = 5000, 3000, 20_000


def cached_chains(options: AlignmentOptions, count: int) -> list[str]:
    random, searcher, chains = np.random.default_rng(0), Mmseqs(options), []
    for _ in range(count):
        rows = family(random.choice(LETTERS, LENGTH), 1 + CANDIDATES, random)
        found = Alignment([f"UniRef100_{number}" for number in range(len(rows))], rows)
        contents = {
            SearchPart.UNIREF_ROWS: Alignment(found.names[:UNPAIRED], rows[:UNPAIRED]),
            SearchPart.CANDIDATES: with_taxa(found, random.choice(TAXA, CANDIDATES, replace=False)),
        }
        chains.append(found.query)
        for part, alignment in contents.items():
            searcher._cache.write(searcher._path(part, found.query), gzip.compress(alignment.as_a3m(), 1))
    return chains


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--jobs", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--save", action="store_true", help="save each job, as `foldchunk msa` does")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        build(databases := Path(folder, "databases"))
        options = AlignmentOptions(msa_mode="local_uniref", databases=(databases,), cache_dir=Path(folder))
        for count in arguments.jobs:
            pairs = combinations(cached_chains(options, math.ceil(math.sqrt(2 * count)) + 1), 2)
            jobs = [job_from_sequences("pair", pair) for pair in islice(pairs, count)]
            started, cpu = time.perf_counter(), time.process_time()
            search_batch(jobs, options, None)
            for job in jobs:
                if arguments.save:
                    save_alignments(job, options, Path(folder, f"saved{count}"))
                else:
                    prepare_features(job, options, monomer=False)
            seconds, cpu = time.perf_counter() - started, time.process_time() - cpu
            print(f"{count:,} jobs: {seconds:.1f} s, {cpu:.1f} s of CPU time, {1000 * cpu / count:.0f} ms for each")
