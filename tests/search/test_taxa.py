"""Pairing by taxon. mmseqs18/ holds what MMseqs2 release 18 gave for the tiny databases, with its greedy pairaln."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foldchunk.msa.a3m import read_a3m
from foldchunk.msa.alignment import Alignment, Evidence
from foldchunk.msa.pairing import never_paired, paired_by_taxon, with_taxa

RECORDED = Path(__file__).with_name("mmseqs18")


def recorded_candidates(name):
    (rows,) = read_a3m(RECORDED / f"{name}.candidates.a3m").evidence.unpaired.values()
    return with_taxa(rows, map(int, (RECORDED / f"{name}.taxa.tsv").read_text().split()[1::2]))


def evidence_of(candidates, **fields):
    by_chain = {rows.query: rows for rows in candidates}
    return Evidence(by_chain, by_chain, prepaired=False, **fields)


@pytest.mark.parametrize("names", ["AB", "CD", "AE", "ABC"])
def test_greedy_pairing_gives_the_recorded_rows(names):
    paired = paired_by_taxon(evidence_of(map(recorded_candidates, names)))
    theirs = [line for line in (RECORDED / f"{names}.greedy.a3m").read_bytes().splitlines() if b">" not in line]
    assert paired.prepaired and [row for rows in paired.pairing.values() for row in rows.rows] == theirs


@given(st.lists(st.lists(st.integers(0, 120), unique=True), min_size=1, max_size=4), st.booleans())
def test_each_shared_taxon_gives_one_row_in_rising_order(taxa, complete):
    queries = ["ACDE"[number] * 3 for number in range(len(taxa))]
    candidates = [
        with_taxa(Alignment(["query", *["hit"] * len(own)], [query.encode(), *(b"%03d" % taxon for taxon in own)]), own)
        for query, own in zip(queries, taxa, strict=True)
    ]
    pairing = paired_by_taxon(evidence_of(candidates, complete=complete)).pairing
    expected = [[query.encode() for query in queries]]
    for taxon in range(121):
        row = [b"%03d" % taxon if taxon in own else b"---" for own in taxa]
        if len(row) - row.count(b"---") >= 2 and not (complete and b"---" in row):
            expected.append(row)
    assert list(map(list, zip(*(rows.rows for rows in pairing.values()), strict=True))) == expected


def test_a_chain_with_no_candidates_leaves_the_others_to_pair_by_species():
    others = [Alignment(["query", "sp|P69905|HBA_HUMAN"], [query, b"ACDEG"]) for query in (b"ACDEF", b"ACDEH")]
    evidence = evidence_of([*others, recorded_candidates("E")])
    assert never_paired(evidence) == [] and paired_by_taxon(evidence) is evidence


def test_taxa_are_never_taken_to_pair_with_species():
    by_species = Alignment(["query", "sp|P69905|HBA_HUMAN"], [b"ACDEF", b"ACDEG"])
    assert never_paired(evidence_of([recorded_candidates("A"), by_species])) == ["ACDEF"]
    assert never_paired(evidence_of(map(recorded_candidates, "AB"))) == []
