"""Peak memory, CPU time and disk space of writing every output of a made-up result.

The time leaves out making the result up. The peak is the resident memory of the whole process.

From the repository root: python -m benchmarks.output_memory OUTDIR --residues 15000 --chains 30
"""

import argparse
import json
import re
import time
from pathlib import Path

from foldchunk.outputs.folder.result_folder import ResultFolder
from foldchunk.outputs.formats.job_files import Heading
from foldchunk.settings.fold import Settings
from tests.outputs.synthetic import make_msa, make_prediction, model_id, random_sequence


def peak_rss_bytes() -> int:
    # getrusage would count the memory of the process that started this one.
    match = re.search(r"VmHWM:\s+(\d+) kB", Path("/proc/self/status").read_text())
    assert match
    return 1024 * int(match[1])


def random_chains(residues: int, count: int) -> list[str]:
    return [random_sequence(residues // count + (index < residues % count), index) for index in range(count)]


def measure(outdir: Path, residues: int, chain_count: int, model_count: int, msa_depth: int) -> dict[str, float]:
    chains = random_chains(residues, chain_count)
    models = [model_id(number + 1) for number in range(model_count)]
    msa, seconds = make_msa(chains, msa_depth), 0.0
    outdir.mkdir(parents=True, exist_ok=True)
    with ResultFolder(outdir, Settings()) as folder:
        writer = folder.writer(Heading("synthetic", "A made-up result", (), untrained=False))
        for model in models:
            prediction = make_prediction(outdir, chains, seed=model.number)
            start = time.process_time()
            writer.write(model, "key", prediction, {})
            seconds += time.process_time() - start
        start = time.process_time()
        writer.finish(models, msa=msa)
        seconds += time.process_time() - start
    return {
        "peak_rss_bytes": peak_rss_bytes(),
        "disk_bytes": sum(path.stat().st_size for path in outdir.iterdir()),
        "cpu_seconds": round(seconds, 1),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("outdir", type=Path, help="an empty or new folder")
    parser.add_argument("--residues", type=int, default=15_000)
    parser.add_argument("--chains", type=int, default=30)
    parser.add_argument("--models", type=int, default=1)
    parser.add_argument("--msa-depth", type=int, default=2048, help="rows per chain")
    options = parser.parse_args()
    print(json.dumps(measure(options.outdir, options.residues, options.chains, options.models, options.msa_depth)))
