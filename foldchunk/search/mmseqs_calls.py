"""One search of many chains, with the calls and settings of ColabFold 1.6's `colabfold_search`."""

import logging
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum

from foldchunk.base.units import MIB, counted
from foldchunk.protein.prediction import Progress
from foldchunk.runtime.memory import host_free_bytes, host_granted_bytes
from foldchunk.runtime.processors import cpu_cores
from foldchunk.search.hits import FIRST_QUERY_NUMBER
from foldchunk.search.mmseqs_files import ENVIRONMENTAL, PDB, UNIREF, Database, DatabaseKind, Program
from foldchunk.search.programs import Scratch

log = logging.getLogger(__name__)

# A database whose table does not fit is searched in parts, which can change the hits.
_SHARE_OF_MEMORY = 0.8  # for the k-mer table. Left alone, MMseqs2 counts on the whole node's, whatever the job has.
_EXPAND = "--expansion-mode 0 -e inf"
_HIT_COLUMNS = "query,target,fident,alnlen,mismatch,gapopen,qstart,qend,tstart,tend,evalue,bits,cigar"
_STARTS_A_ROUND = re.compile(r"(ungapped)?prefilter ")


class SearchPart(Enum):
    """These are what a search can find for a chain. Each is cached by itself."""

    UNIREF_ROWS = "uniref", UNIREF, 3
    CANDIDATES = "candidates", UNIREF, 0  # the best row of each taxon
    ENVIRONMENTAL_ROWS = "environmental", ENVIRONMENTAL, 3
    TEMPLATE_HITS = "templates", PDB, 1

    def __init__(self, file: str, kind: DatabaseKind, rounds: int) -> None:
        self.file, self.kind, self.rounds = file, kind, rounds


class BatchSearch:
    def __init__(
        self,
        program: Program,
        databases: Mapping[DatabaseKind, Database],
        scratch: Scratch,
        progress: Progress | None,
        *,
        on_gpu: bool,
    ) -> None:
        self._program, self._scratch, self._progress, self._on_gpu = program, scratch, progress, on_gpu
        self._names = {kind: database.path.name for kind, database in databases.items()}
        self._indexed = [kind for kind, database in databases.items() if database.has_index(for_gpu=on_gpu)]
        # An index that is larger than the memory is slower than none.
        too_large = sum(databases[kind].data_bytes(".idx") for kind in self._indexed) > host_granted_bytes()
        if too_large or "MMSEQS_IGNORE_INDEX" in os.environ:
            self._indexed = []
        for kind, database in databases.items():
            database.link_into(scratch.folder, with_index=kind in self._indexed)
        self._round = self._rounds = self._chains = 0

    def run(self, chains: Sequence[str], parts: Sequence[SearchPart]) -> None:
        """Search UniRef, whose profiles all else starts from, and then work out these parts."""
        folder, self._chains = self._scratch.folder, len(chains)
        self._rounds = sum(part.rounds for part in {SearchPart.UNIREF_ROWS, *parts})
        (folder / "q.fasta").write_text("".join(f">{FIRST_QUERY_NUMBER}\n{chain}\n" for chain in chains))
        self._call("createdb q.fasta q --shuffle 0 --dbtype 1")
        self._search("q", UNIREF, "hits")
        self._call("mvdb hits_work/latest/profile_1 profile")
        self._call("lndb q_h profile_h")
        finders = self._find_uniref, self._find_candidates, self._find_environmental, self._find_templates
        for part, find in zip(SearchPart, finders, strict=True):
            if part in parts:
                find()
        self._show_progress(self._rounds)

    def entries(self, file: str) -> Iterator[bytes]:
        """Yield what one of the results holds for each chain, in the chains' order."""
        index = (self._scratch.folder / f"{file}.index").read_text().splitlines()
        with (self._scratch.folder / file).open("rb") as data:
            for _, start, size in sorted(tuple(map(int, line.split())) for line in index):
                data.seek(start)
                yield data.read(size - 1)  # A NUL ends it.

    def _find_uniref(self) -> None:
        self._expand("q", UNIREF, "hits", "uniref_all", "--expand-filter-clusters 1 --max-seq-id 0.95")
        self._filter_rows("profile", UNIREF, "uniref")

    def _find_environmental(self) -> None:
        self._search("profile", ENVIRONMENTAL, "env_hits")
        self._expand("profile", ENVIRONMENTAL, "env_hits", "environmental_all")
        self._filter_rows("env_hits_work/latest/profile_1", ENVIRONMENTAL, "environmental")

    def _find_templates(self) -> None:
        self._search("profile", PDB, "pdb_hits")
        columns = f"--format-output {_HIT_COLUMNS} --db-output 1"
        self._call(f"convertalis profile {self._file_of(PDB, '')} pdb_hits templates {columns}", PDB)

    def _find_candidates(self) -> None:
        """Pair each chain with nothing but itself, which keeps its best row in every taxon, and name the taxa."""
        folder, name, members = self._scratch.folder, self._names[UNIREF], self._file_of(UNIREF, "_seq")
        (folder / "q.lookup").write_text("".join(f"{key}\tchain\t{key}\n" for key in range(self._chains)))
        # The taxa are the members'. A padded database numbers its own entries and their headers otherwise.
        for suffix in "_mapping", "_taxonomy":
            if not (link := folder / f"{members}{suffix}").is_symlink():
                link.symlink_to(name + suffix)
        complete = "--pairing-mode 1" if self._program.release >= 15 else ""  # Release 14 has no other.
        self._expand("q", UNIREF, "hits", "members", "--expand-filter-clusters 0 --max-seq-id 0.95")
        self._call(f"align profile {members} members scored --alignment-mode 1 -e 0.001 --max-accept 1000000", UNIREF)
        self._call(f"pairaln q {name} scored best {complete}", UNIREF)
        self._call(f"align profile {members} best best_aligned -e inf -a", UNIREF)
        self._call(f"result2msa q {members} best_aligned candidates --msa-format-mode 5", UNIREF)
        self._call(f"convertalis q {members} best_aligned taxa --format-output taxid --db-output 1", UNIREF)

    def _search(self, queries: str, kind: DatabaseKind, hits: str) -> None:
        name, memory = self._names[kind], int(_SHARE_OF_MEMORY * host_free_bytes() / MIB)
        depth, on_cpus = "--num-iterations 3 --max-seqs 10000", "--k-score seq:96,prof:80"
        if kind is PDB:
            depth, on_cpus = "", "-s 7.5"
        how = "--gpu 1 --prefilter-mode 1" if self._on_gpu else f"{on_cpus} --split-memory-limit {memory}M"
        self._call(f"search {queries} {name} {hits} {hits}_work -a -e 0.1 {depth} {how}", kind)

    def _expand(self, queries: str, kind: DatabaseKind, hits: str, members: str, flags: str = "") -> None:
        """Go from the clusters that were hit to their members."""
        sequences, alignments = self._file_of(kind, "_seq"), self._file_of(kind, "_aln")
        self._call(f"expandaln {queries} {sequences} {hits} {alignments} {members} {_EXPAND} {flags}", kind)

    def _filter_rows(self, profile: str, kind: DatabaseKind, rows: str) -> None:
        members = self._file_of(kind, "_seq")
        self._call(
            f"align {profile} {members} {rows}_all {rows}_aligned -e 10 --max-accept 100000 --alt-ali 10 -a", kind
        )
        by_score = "--qid 0 --qsc 0.8 --diff 0 --max-seq-id 1.0 --filter-min-enable 100"
        self._call(f"filterresult q {members} {rows}_aligned {rows}_kept {by_score}", kind)
        diverse = "--filter-min-enable 1000 --diff 3000 --qid 0.0,0.2,0.4,0.6,0.8,1.0 --qsc 0 --max-seq-id 0.95"
        self._call(f"result2msa q {members} {rows}_kept {rows} --msa-format-mode 6 --filter-msa 1 {diverse}", kind)

    def _file_of(self, kind: DatabaseKind, suffix: str) -> str:
        """Return the name by which MMseqs2 finds a part of a database. An index holds them all."""
        return self._names[kind] + (".idx" if kind in self._indexed else suffix)

    def _show_progress(self, rounds_done: int) -> None:
        if self._progress:
            self._progress("Searching", rounds_done, self._rounds)

    def _call(self, line: str, kind: DatabaseKind | None = None) -> None:
        def follow(output: str) -> None:
            log.debug("%s", output)
            if kind and _STARTS_A_ROUND.match(output):
                self._round += 1
                chains = counted(self._chains, "chain")
                log.info(
                    "MMseqs2, round %d of %d: searching %s for %s.",
                    self._round,
                    self._rounds,
                    self._names[kind],
                    chains,
                )
                self._show_progress(self._round - 1)

        load_mode = ["--db-load-mode", 2 if kind in self._indexed else 0] if kind else []
        variables = {
            "MMSEQS_FORCE_MERGE": "1",
            "MMSEQS_NUM_THREADS": os.environ.get("MMSEQS_NUM_THREADS", str(cpu_cores())),
        }
        words, subject = [*line.split(), *load_mode], self._names[kind] if kind else "the queries"
        self._scratch.run(self._program.path, *words, subject=subject, variables=variables, on_line=follow)
