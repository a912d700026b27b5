"""Make the rows that a finished job gives to results.csv and pairs.csv."""

import csv
import io
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean
from typing import Any

TableRow = dict[str, Any]
Summary = Mapping[str, Any]
_PLACE_OF_KIND = {"multimer": 0, "iptm": 1, "ptm": 2, "plddt": 3}


@dataclass(frozen=True)
class BatchTable:
    name: str
    columns: tuple[str, ...]
    order: Callable[[TableRow], tuple]  # It must also take a row that was read back as text.
    earlier_order: Callable[[TableRow], tuple] | None = None  # of release 0.2


RESULTS = BatchTable(
    "results.csv",
    (
        *("job", "residues", "chains", "score", "plddt", "ptm", "iptm", "ipsae", "structure"),
        *("archive", "model", "seed", "rank_by", "names", "description"),
    ),
    # Scores of different kinds cannot be compared, so each kind stands by itself.
    lambda row: (_PLACE_OF_KIND.get(row["rank_by"], 4), -float(row["score"]), row["job"]),
    lambda row: (-float(row["score"]), row["job"]),
)
PAIRS = BatchTable(
    "pairs.csv",
    ("job", "name_a", "name_b", "ipsae", "ipsae_mean", "iptm", "iptm_mean", "models", "models_in_contact"),
    lambda row: (-float(row["ipsae_mean"]), -float(row["iptm_mean"]), row["job"]),
)


def result_row(summary: Summary) -> TableRow:
    best = summary["models"][0]
    copies = Counter(filter(None, summary.get("chain_names", {}).values()))
    return {
        "job": summary["job"],
        "residues": sum(map(len, summary["chains"].values())),
        "chains": len(summary["chains"]),
        "score": float(best["ranking_score"]),
        "plddt": best["mean_plddt"],
        "ptm": best["ptm"],
        "iptm": best["iptm"],
        "ipsae": max((best["chain_pair_ipsae"][a][b] for a, b in _chain_pairs(summary)), default=None),
        "structure": best["file"],
        "model": best["number"],
        "seed": best["seed"],
        "rank_by": summary["rank_by"],
        "names": " + ".join(name if count == 1 else f"{count} x {name}" for name, count in copies.items()),
        "description": summary["description"],
    }


def pair_rows(summary: Summary, interfaces: str) -> list[TableRow]:
    """Return a row for each pair of chain names, from the job's summary and the text of its table of `interfaces`.

    A model's value is that of its best pair of copies.
    """
    letters, names, models = list(summary["chains"]), _names(summary), summary["models"]
    place = {name: index for index, name in enumerate(dict.fromkeys(names))}
    copies = defaultdict(list)
    for a, b in _chain_pairs(summary):
        in_order = summary.get("bait_chains") or place[names[a]] <= place[names[b]]
        copies[(names[a], names[b]) if in_order else (names[b], names[a])].append((a, b))
    touching = defaultdict(set)
    for row in csv.DictReader(io.StringIO(interfaces)):
        touching[row["chain_a"], row["chain_b"]].add(row["rank"])
    rows = []
    for (name_a, name_b), pairs in copies.items():
        row = {"job": summary["job"], "name_a": name_a, "name_b": name_b, "models": len(models)}
        for score in "ipsae", "iptm":
            values = [max(model[f"chain_pair_{score}"][a][b] for a, b in pairs) for model in models]
            row |= {score: values[0], f"{score}_mean": round(fmean(values), 4)}
        ranks = set().union(*(touching.get((letters[a], letters[b]), ()) for a, b in pairs))
        rows.append({**row, "models_in_contact": len(ranks)})
    return rows


def _chain_pairs(summary: Summary) -> Iterator[tuple[int, int]]:
    """Yield the pairs of chains. With a bait, only bait with prey: the bait's own interfaces say nothing of prey."""
    bait = summary.get("bait_chains", 0)
    return ((a, b) for a, b in combinations(range(len(summary["chains"])), 2) if not bait or a < bait <= b)


def _names(summary: Summary) -> list[str]:
    """Return each chain's name. A chain with none goes by the letter of its first copy."""
    first = {sequence: letter for letter, sequence in reversed(summary["chains"].items())}
    given = summary.get("chain_names", {})
    return [given.get(letter) or first[sequence] for letter, sequence in summary["chains"].items()]
