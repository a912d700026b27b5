"""The oracle for local searches: MMseqs2 called as by `colabfold_search`, with its own pairing of each complex."""

import os
import shutil
import subprocess

import pytest

from tests.search.tiny_databases import ENVIRONMENTAL, TEMPLATES, UNIREF

needs_mmseqs = pytest.mark.skipif(shutil.which("mmseqs") is None, reason="MMseqs2 is not installed")

SEARCH = "--num-iterations 3 -a -e 0.1 --max-seqs 10000 --k-score seq:96,prof:80"
EXPAND = "--expansion-mode 0 -e inf"
CLUSTERS = "--expand-filter-clusters 1 --max-seq-id 0.95"
SCORES = "--qid 0 --qsc 0.8 --diff 0 --max-seq-id 1.0 --filter-min-enable 100"
THIN = "--filter-msa 1 --filter-min-enable 1000 --diff 3000 --qid 0.0,0.2,0.4,0.6,0.8,1.0 --qsc 0 --max-seq-id 0.95"
COLUMNS = "query,target,fident,alnlen,mismatch,gapopen,qstart,qend,tstart,tend,evalue,bits,cigar"


def has_flag(module, flag):
    return flag in subprocess.run(["mmseqs", module, "-h"], capture_output=True, text=True).stdout


def rows_in(a3m):
    return [line.encode() for line in a3m.splitlines() if not line.startswith(">")]


class ColabfoldSearch:
    """Each chain of each complex is a query. A method returns a text for each, in a list for each complex."""

    def __init__(self, databases, folder, complexes):
        self.folder, self.complexes = folder, complexes
        folder.mkdir()
        (folder / "db").symlink_to(databases)
        (folder / "q.fasta").write_text("".join(f">101\n{chain}\n" for chains in complexes for chain in chains))
        self.run("createdb q.fasta q --shuffle 0 --dbtype 1")
        groups = [number for number, chains in enumerate(complexes) for _ in chains]
        (folder / "q.lookup").write_text("".join(f"{key}\tjob\t{group}\n" for key, group in enumerate(groups)))
        self.run(f"search q db/{UNIREF} hits tmp {SEARCH}", "mvdb tmp/latest/profile_1 profile", "lndb q_h profile_h")

    def run(self, *lines):
        environment = {**os.environ, "MMSEQS_NUM_THREADS": "1", "MMSEQS_IGNORE_INDEX": "1"}
        for line in lines:
            done = subprocess.run(["mmseqs", *line.split()], cwd=self.folder, env=environment, capture_output=True)
            assert done.returncode == 0, done

    def read(self, name):
        data = (self.folder / name).read_bytes()
        index = sorted(
            tuple(map(int, line.split())) for line in (self.folder / f"{name}.index").read_text().splitlines()
        )
        texts = (data[start : start + size - 1].decode() for _, start, size in index)
        return [[next(texts) for _ in chains] for chains in self.complexes]

    def unpaired(self, name):
        members, alignments, profile = f"db/{name}_seq", f"db/{name}_aln", "profile"
        if name == ENVIRONMENTAL:
            profile = "tmp_env/latest/profile_1"
            self.run(f"search profile db/{name} env tmp_env {SEARCH}")
            self.run(f"expandaln profile {members} env {alignments} {name}.1 {EXPAND}")
        else:
            self.run(f"expandaln q {members} hits {alignments} {name}.1 {EXPAND} {CLUSTERS}")
        self.run(
            f"align {profile} {members} {name}.1 {name}.2 -e 10 --max-accept 100000 --alt-ali 10 -a",
            f"filterresult q {members} {name}.2 {name}.3 {SCORES}",
            f"result2msa q {members} {name}.3 {name}.4 --msa-format-mode 6 {THIN}",
        )
        return self.read(f"{name}.4")

    def templates(self):
        self.run(f"search profile db/{TEMPLATES} pdb tmp_pdb -s 7.5 -a -e 0.1")
        self.run(f"convertalis profile db/{TEMPLATES} pdb m8 --format-output {COLUMNS} --db-output 1")
        return self.read("m8")

    def paired(self, strategy):
        members, out = f"db/{UNIREF}_seq", strategy
        mode = f"--pairing-mode {int(strategy == 'complete')} --pairing-dummy-mode"
        first, second = (f"{mode} 0", f"{mode} 1") if has_flag("pairaln", "--pairing-mode") else ("", "")
        self.run(
            f"expandaln q {members} hits db/{UNIREF}_aln {out}.1 {EXPAND} --expand-filter-clusters 0 --max-seq-id 0.95",
            f"align profile {members} {out}.1 {out}.2 --alignment-mode 1 -e 0.001 --max-accept 1000000",
            f"pairaln q db/{UNIREF} {out}.2 {out}.3 {first}",
            f"align profile {members} {out}.3 {out}.4 -e inf -a",
            f"pairaln q db/{UNIREF} {out}.4 {out}.5 {second}",
            f"result2msa q {members} {out}.5 {out} --msa-format-mode 5",
        )
        return self.read(out)
