"""Pairing, cropping and the layout of the merged MSA."""

import logging

import numpy as np

from foldchunk.msa.alignment import Alignment, Evidence
from foldchunk.msa.merging import merge_msa
from foldchunk.protein.residues import decode_sequence
from tests.search.support import mutated, random_sequence


def alignment(query, *rows):
    """Each row is letters, or (species, letters)."""
    named = [row if isinstance(row, tuple) else (None, row) for row in rows]
    names = [f"tr|A0A000|GENE_{species}/1-9" if species else "UniRef90_X" for species, _ in named]
    return Alignment(["query", *names], [query.encode(), *(letters.encode() for _, letters in named)])


def by_query(*alignments):
    return {item.query: item for item in alignments}


def merged(chains, evidence, monomer=False):
    msa = merge_msa(chains, evidence, monomer=monomer)
    return [decode_sequence(row) for row in msa.take(np.arange(msa.depth))[0]]


def by_species(*alignments, complete=False):
    return Evidence(by_query(*alignments), by_query(*alignments), prepaired=False, complete=complete)


def test_rows_of_a_species_pair_by_similarity():
    first = alignment("AAA", ("HUMAN", "AKK"), ("HUMAN", "AAK"), ("HUMAN", "KKK"), ("YEAST", "AAY"))
    second = alignment("CC", ("HUMAN", "CD"), ("HUMAN", "DD"), "EE")
    expected = ["AAACC", "AAKCD", "AKKDD", "KKK--", "AAY--", "---EE"]
    assert merged(["AAA", "CC"], by_species(first, second)) == expected


def test_rows_that_cover_more_chains_come_first():
    chains = (
        alignment("AA", ("ECOLI", "AE"), ("YEAST", "AY")),
        alignment("CC", ("ECOLI", "CE"), ("YEAST", "CY")),
        alignment("DD", ("YEAST", "DY")),
    )
    assert merged(["AA", "CC", "DD"], by_species(*chains)) == ["AACCDD", "AYCYDY", "AECE--"]
    complete = merged(["AA", "CC", "DD"], by_species(*chains, complete=True))
    assert complete == ["AACCDD", "AYCYDY", "AE----", "--CE--"]


def test_species_with_over_600_rows_is_not_paired():
    for count, second_row in ((600, "AKCD"), (601, "AK--")):
        first = alignment("AA", *[("HUMAN", "AK")] * count)
        assert merged(["AA", "CC"], by_species(first, alignment("CC", ("HUMAN", "CD"))))[1] == second_row


def test_query_stays_first_when_the_row_product_overflows():
    first = alignment("A", *["K"] * 7, ("HUMAN", "R"))  # row 8, and 8 ** 21 is 2 ** 63
    rows = merged(["A"] * 21 + ["C"], by_species(first, alignment("C", ("HUMAN", "D"))))
    assert rows[:2] == ["A" * 21 + "C", "R" * 21 + "D"]


def test_interleaved_copies_keep_their_input_order():
    evidence = Evidence(
        by_query(alignment("AA", "AK"), alignment("C", "D")),
        by_query(alignment("AA", "AR"), alignment("C", "E")),
    )
    expected = ["AACAAC", "AREARE", "AA-AA-", "AK-AK-", "--C--C", "--D--D"]
    assert merged(["AA", "C", "AA", "C"], evidence) == expected


def test_monomer_weights_get_a_block_for_every_copy():
    evidence = Evidence(
        by_query(alignment("AA", "AK"), alignment("C", "D")),
        by_query(alignment("AA", "AR"), alignment("C", "E")),
    )
    expected = ["AACAA", "AACAA", "AREAR", "AA---", "AK---", "---AA", "---AK", "--C--", "--D--"]
    assert merged(["AA", "C", "AA"], evidence, monomer=True) == expected


def test_only_multimer_features_are_cropped_and_the_log_says_so(caplog):
    caplog.set_level(logging.INFO)
    a, b = random_sequence(12, 1), random_sequence(9, 2)
    deep = by_query(*(alignment(chain, *[mutated(chain, 0.5, 3)] * 2499) for chain in (a, b)))
    half_absent = {**deep, b: alignment(b, *[b, "-" * 9] * 1249, b)}
    assert merge_msa([a, b], Evidence(deep, half_absent), monomer=False).depth == 1024 + 1024 + 2048 - 513
    assert "1024 paired rows (of 2500 found), 1024 unpaired (of 2500 found)" in caplog.text
    assert merge_msa([a, a], Evidence(deep), monomer=False).depth == 2048
    assert merge_msa([a], Evidence(deep), monomer=True).depth == 2500
