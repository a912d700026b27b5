"""Make the rows that a finished job gives to results.csv and pairs.csv."""

import csv
import io
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean
from typing import Any

from foldchunk.outputs.results import changes_of, names_with_changes
from foldchunk.outputs.scoring.interfaces import supplied_pairs

# Beside its columns, a row has under "earlier" the cells that release 0.3 filled otherwise.
TableRow = dict[str, Any]
Summary = Mapping[str, Any]
_KINDS = "ipsae_mean", "supplied_ipsae_mean", "multimer", "iptm", "ptm", "plddt"
_PLACE_OF_KIND = {kind: place for place, kind in enumerate(_KINDS)}


@dataclass(frozen=True)
class BatchTable:
    name: str
    earlier_columns: tuple[str, ...]  # up to release 0.3
    added_columns: tuple[str, ...]
    order: Callable[[TableRow], tuple]  # It must also take a row that was read back as text, with the earlier columns.
    earlier_order: Callable[[TableRow], tuple] | None = None  # of release 0.2

    @property
    def columns(self) -> tuple[str, ...]:
        return self.earlier_columns + self.added_columns


RESULTS = BatchTable(
    "results.csv",
    (
        *("job", "residues", "chains", "score", "plddt", "ptm", "iptm", "ipsae", "structure"),
        *("archive", "model", "seed", "rank_by", "names", "description"),
    ),
    ("ipsae_mean", "iptm_mean", "supplied"),
    # Scores of different kinds cannot be compared, so each kind stands by itself.
    lambda row: (
        _PLACE_OF_KIND.get(row["rank_by"], len(_KINDS)),
        -float(row["score"]),
        -float(row.get("iptm_mean") or 0),
        row["job"],
    ),
    lambda row: (-float(row["score"]), row["job"]),
)
PAIRS = BatchTable(
    "pairs.csv",
    ("job", "name_a", "name_b", "ipsae", "ipsae_mean", "iptm", "iptm_mean", "models", "models_in_contact"),
    ("supplied", "clashes", "structure"),
    lambda row: (bool(row.get("supplied")), -float(row["ipsae_mean"]), -float(row["iptm_mean"]), row["job"]),
)


def result_row(summary: Summary, pairs: Sequence[TableRow]) -> TableRow:
    """Return the job's row. With a bait, its score is that of the first of its `pairs`, as pairs.csv orders them."""
    best, given = summary["models"][0], supplied_pairs(summary.get("supplied", {}))
    ipsae = {(a, b): best["chain_pair_ipsae"][a][b] for a, b in _chain_pairs(summary)}
    of_model = {"score": float(best["ranking_score"]), "rank_by": summary["rank_by"]}
    row = {
        "job": summary["job"],
        "residues": sum(map(len, summary["chains"].values())),
        "chains": len(summary["chains"]),
        **of_model,
        "plddt": best["mean_plddt"],
        "ptm": best["ptm"],
        "iptm": best["iptm"],
        "ipsae": max((value for pair, value in ipsae.items() if pair not in given), default=None),
        "structure": best["file"],
        "model": best["number"],
        "seed": best["seed"],
        "names": with_copies(_changed_names(summary)),
        "description": summary["description"],
        "ipsae_mean": None,
        "iptm_mean": None,
        "supplied": _flags(given, ipsae),
        "earlier": {**of_model, "ipsae": max(ipsae.values(), default=None), "names": with_copies(_names(summary))},
    }
    if "bait_chains" in summary and pairs:
        first = min(pairs, key=PAIRS.order)
        row |= {"ipsae_mean": first["ipsae_mean"], "iptm_mean": first["iptm_mean"]}
        row["score"] = round(100 * first["ipsae_mean"], 2)
        row["rank_by"] = "supplied_ipsae_mean" if first["supplied"] else "ipsae_mean"
    return row


def pair_rows(summary: Summary, interfaces: str) -> list[TableRow]:
    """Return a row for each pair of chain names, from the job's summary and the text of its table of `interfaces`.

    A model's value is that of its best pair of copies, so the row counts as supplied if any pair of copies was.
    """
    letters, models, given = list(summary["chains"]), summary["models"], supplied_pairs(summary.get("supplied", {}))
    names, earlier = _or_letters(summary, _changed_names(summary)), _or_letters(summary, _names(summary))
    place = {name: index for index, name in reversed(list(enumerate(names)))}
    copies = defaultdict(list)
    for a, b in _chain_pairs(summary):
        in_order = summary.get("bait_chains") or place[names[a]] <= place[names[b]]
        copies[(names[a], names[b]) if in_order else (names[b], names[a])].append((a, b))
    touching, clashes = defaultdict(set), Counter[tuple[str, str]]()
    for row in csv.DictReader(io.StringIO(interfaces)):
        touching[row["chain_a"], row["chain_b"]].add(row["rank"])
        clashes[row["chain_a"], row["chain_b"]] += int(row["clashes"]) if row["rank"] == "1" else 0
    rows = []
    for (name_a, name_b), pairs in copies.items():
        row = {"job": summary["job"], "name_a": name_a, "name_b": name_b, "models": len(models)}
        row["earlier"] = {"name_a": earlier[place[name_a]], "name_b": earlier[place[name_b]]}
        for score in "ipsae", "iptm":
            values = [max(model[f"chain_pair_{score}"][a][b] for a, b in pairs) for model in models]
            row |= {score: values[0], f"{score}_mean": round(fmean(values), 4)}
        ranks = set().union(*(touching.get((letters[a], letters[b]), ()) for a, b in pairs))
        row |= {"clashes": sum(clashes[letters[a], letters[b]] for a, b in pairs), "structure": models[0]["file"]}
        rows.append({**row, "models_in_contact": len(ranks), "supplied": _flags(given, pairs)})
    return rows


def _chain_pairs(summary: Summary) -> Iterator[tuple[int, int]]:
    """Yield the pairs of chains. With a bait, only bait with prey: the bait's own interfaces say nothing of prey."""
    bait = summary.get("bait_chains", 0)
    return ((a, b) for a, b in combinations(range(len(summary["chains"])), 2) if not bait or a < bait <= b)


def _flags(given: Mapping[tuple[int, int], str], pairs: Iterable[tuple[int, int]]) -> str:
    """Return the flags that showed any of these pairs to the network."""
    return " ".join(dict.fromkeys(flag for pair in pairs for flag in given.get(pair, "").split()))


def _names(summary: Summary) -> list[str]:
    return [summary.get("chain_names", {}).get(letter, "") for letter in summary["chains"]]


def _changed_names(summary: Summary) -> Sequence[str]:
    changes = changes_of(lambda key: summary.get(f"chain_{key}", {}).values())
    return names_with_changes(_names(summary), list(summary["chains"].values()), changes)


def with_copies(names: Sequence[str]) -> str:
    copies = Counter(filter(None, names))
    return " + ".join(name if count == 1 else f"{count} x {name}" for name, count in copies.items())


def _or_letters(summary: Summary, names: Sequence[str]) -> list[str]:
    """Return the names. A chain with none goes by the letter of its first copy."""
    first = {sequence: letter for letter, sequence in reversed(summary["chains"].items())}
    return [name or first[sequence] for name, sequence in zip(names, summary["chains"].values(), strict=True)]
