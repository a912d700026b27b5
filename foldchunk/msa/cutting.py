"""From the alignments and templates of whole chains to those of constructs."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from foldchunk.msa.a3m import sort_rows
from foldchunk.msa.alignment import Alignment, Evidence, Template, has_residues
from foldchunk.msa.merging import spans_of
from foldchunk.protein.constructs import Construct
from foldchunk.protein.features import Features, Msa, MsaBlock, Templates, residue_indices
from foldchunk.protein.residues import GAP, encode_sequence


def cut_evidence(constructs: Sequence[Construct], evidence: Evidence, *, pair: bool) -> Evidence:
    """Return the evidence keyed by the fragments, as if the alignments had been cut before they were read."""
    distinct = list({each.fragment: each for each in reversed(constructs)}.values())
    distinct.sort(key=constructs.index)
    templates = {
        each.fragment: list(_cut_templates(each, evidence.templates[each.whole]))
        for each in distinct
        if each.whole in evidence.templates
    }
    wholes = {each.whole for each in distinct}
    by_species = not evidence.prepaired and len(wholes) > 1
    if len(distinct) == 1 or not pair or by_species or (not evidence.pairing and len(wholes) == len(distinct)):
        unpaired, pairing = (_each_cut(distinct, part) for part in (evidence.unpaired, evidence.pairing))
        return replace(evidence, unpaired=unpaired, pairing=pairing, templates=templates)
    return replace(sort_rows([each.fragment for each in distinct], _rows(distinct, evidence)), templates=templates)


def _rows(distinct: Sequence[Construct], evidence: Evidence) -> Iterator[tuple[str, list[bytes]]]:
    """Yield each row, with a piece for every construct. Two parts of one chain are paired by that chain's own rows."""
    groups = [{whole: evidence.unpaired[whole]} for whole in dict.fromkeys(each.whole for each in distinct)]
    blanks = [b"-" * len(each.fragment) for each in distinct]
    if len(groups) > 1 and evidence.pairing:
        groups.insert(0, dict(evidence.pairing))
    for group in groups:
        for index, name in enumerate(max(group.values(), key=len).names):
            rows = {whole: alignment.rows[index] for whole, alignment in group.items() if index < len(alignment)}
            pieces = zip(distinct, blanks, strict=True)
            yield name, [_cut_row(each, rows[each.whole]) if each.whole in rows else blank for each, blank in pieces]


def _each_cut(distinct: Sequence[Construct], alignments: Mapping[str, Alignment]) -> dict[str, Alignment]:
    cut = {each.fragment: Alignment() for each in distinct if each.whole in alignments}
    for each in distinct:
        whole = alignments.get(each.whole, Alignment())
        for name, row in zip(whole.names, whole.rows, strict=True):
            if has_residues(piece := _cut_row(each, row)):
                cut[each.fragment].append(name, piece)
    return cut


def _cut_row(construct: Construct, row: bytes) -> bytes:
    """Cut a row to the ranges. An insertion belongs to the column after it, where the network counts it."""
    if not construct.ranges:
        return row
    ends = [0, *(np.flatnonzero(np.frombuffer(row, np.uint8) < ord("a")) + 1).tolist()]
    return b"".join(row[ends[first - 1] : ends[last]] for first, last in construct.ranges)


def _cut_templates(construct: Construct, templates: Sequence[Template]) -> Iterator[Template]:
    kept = residue_indices(len(construct.whole), construct.ranges)
    for each in templates:
        if each.mask[kept].any() or not construct.ranges:
            yield replace(each, aatype=each.aatype[kept], positions=each.positions[kept], mask=each.mask[kept])


def cut_features(constructs: Sequence[Construct], features: Features) -> Features:
    """Cut features that were merged elsewhere, and keep their own numbering."""
    starts = np.cumsum([0, *(len(each.whole) for each in constructs)])[:-1]
    kept = np.concatenate(
        [at + residue_indices(len(c.whole), c.ranges) for at, c in zip(starts, constructs, strict=True)]
    )
    tokens, deletions = (part[:, kept] for part in features.msa.take(np.arange(features.msa.depth)))
    rows = (tokens != GAP).any(1)
    return Features(
        replace(features.residues, **{name: ids[kept] for name, ids in vars(features.residues).items()}),
        Msa((MsaBlock(tokens[rows], deletions[rows], np.arange(len(kept))),)),
        Templates(*(array[:, kept] for array in vars(features.templates).values())),
    )


def with_mutations(constructs: Sequence[Construct], msa: Msa) -> Msa:
    """Mutate the query, and no other row. A block of one chain's rows may begin with that chain's query again."""
    query, spans = msa.take(np.array([0]))[0][0], spans_of([each.fragment for each in constructs])
    mutants = [(each, span) for each, span in zip(constructs, spans, strict=True) if each.mutations]
    return Msa(tuple(_mutated_block(block, query, mutants) for block in msa.blocks))


def _mutated_block(block: MsaBlock, query: np.ndarray, mutants: Sequence[tuple[Construct, slice]]) -> MsaBlock:
    """Give each mutant columns of its own, since an unchanged copy of its chain may read the same ones."""
    tokens, deletions, columns = [block.tokens], [block.deletions], block.columns.copy()
    stored: dict[tuple[Construct, int], np.ndarray] = {}
    for mutant, span in mutants:
        own = block.columns[span]
        if own[0] < 0 or not np.array_equal(block.tokens[0, own], query[span]):
            continue
        if (mutant, own[0]) not in stored:
            stored[mutant, own[0]] = sum(part.shape[1] for part in tokens) + np.arange(len(own))
            tokens.append(block.tokens[:, own])
            deletions.append(block.deletions[:, own])
            new, old = encode_sequence(mutant.sequence), encode_sequence(mutant.fragment)
            tokens[-1][0, new != old] = new[new != old]
        columns[span] = stored[mutant, own[0]]
    if not stored:
        return block
    read = np.unique(columns[columns >= 0])
    new_tokens, new_deletions = (np.concatenate(parts, axis=1).take(read, axis=1) for parts in (tokens, deletions))
    return MsaBlock(new_tokens, new_deletions, np.where(columns < 0, -1, read.searchsorted(columns)))
