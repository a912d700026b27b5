"""Laying the chains' alignments and templates out over a whole complex."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from foldchunk.msa.alignment import Evidence, Template, encode_rows, has_relatives, has_residues, tokens_of
from foldchunk.msa.pairing import paired_rows
from foldchunk.protein.chain_names import label_of
from foldchunk.protein.features import MAX_TEMPLATES, Msa, MsaBlock, Templates

log = logging.getLogger(__name__)

# These are AlphaFold-Multimer's limits for each distinct chain. Monomer models take every row.
MAX_ROWS_PER_CHAIN = 2048
MAX_PAIRED_ROWS = MAX_ROWS_PER_CHAIN // 2

Rows = Mapping[str, Sequence[bytes]]


def merge_msa(chains: Sequence[str], evidence: Evidence, *, monomer: bool) -> Msa:
    """Stack the paired rows, then each distinct chain's own. Columns follow `chains`, whatever their order."""
    copies = Counter(chains)
    unpaired = {chain: evidence.unpaired[chain].rows for chain in copies}
    paired = paired_rows(evidence, copies) if len(copies) > 1 else {}
    if monomer:
        blocks = _monomer_blocks(chains, paired, unpaired, bool(evidence.pairing))
        _report(paired, unpaired, paired, unpaired)
        return Msa(tuple(blocks))

    kept_paired = {chain: rows[:MAX_PAIRED_ROWS] for chain, rows in paired.items()}
    kept = {}
    for chain, rows in unpaired.items():
        if paired and not evidence.prepaired:
            taken = set(map(tokens_of, paired[chain]))
            rows = [row for row in rows if tokens_of(row) not in taken]
        kept[chain] = rows[: MAX_ROWS_PER_CHAIN - _depth(kept_paired, chain)]
    _report(paired, unpaired, kept_paired, kept)
    blocks = [_block(chains, kept_paired)] if paired else []
    return Msa((*blocks, *(_block(chains, {chain: rows}) for chain, rows in kept.items() if rows)))


def merge_templates(chains: Sequence[str], templates: Mapping[str, Sequence[Template]]) -> Templates:
    chosen = {chain: templates.get(chain, ())[:MAX_TEMPLATES] for chain in chains}
    merged = Templates.empty(max(map(len, chosen.values())), sum(map(len, chains)))
    for chain, span in zip(chains, spans_of(chains), strict=True):
        for slot, template in enumerate(chosen[chain]):
            merged.aatype[slot, span] = template.aatype
            merged.positions[slot, span] = template.positions
            merged.mask[slot, span] = template.mask
    for chain, found in chosen.items():
        if found:
            covered = np.array([template.mask.any(1) for template in found])
            each = ", ".join(f"{t.name} {row.mean():.0%}" for t, row in zip(found, covered, strict=True))
            log.info("Chain %s: templates cover %.0f%% (%s).", label_of(chain), 100 * covered.any(0).mean(), each)
        elif chain in templates:
            log.info("Chain %s: no templates.", label_of(chain))
    return merged


def spans_of(chains: Sequence[str]) -> list[slice]:
    """Return where each chain lies when they are laid end to end."""
    ends = np.cumsum([len(chain) for chain in chains]).tolist()
    return [slice(end - len(chain), end) for chain, end in zip(chains, ends, strict=True)]


def _block(chains: Sequence[str], rows: Rows) -> MsaBlock:
    """Lay the given chains' rows side by side. Every copy reads the same columns; other chains read gaps."""
    encoded = [encode_rows(own, len(chain)) for chain, own in rows.items()]
    stored = dict(zip(rows, spans_of(list(rows)), strict=True))
    columns = [
        np.arange(stored[chain].start, stored[chain].stop) if chain in stored else np.full(len(chain), -1)
        for chain in chains
    ]
    tokens, deletions = (np.concatenate(parts, axis=1) for parts in zip(*encoded, strict=True))
    return MsaBlock(tokens, deletions, np.concatenate(columns))


def _monomer_blocks(chains: Sequence[str], paired: Rows, unpaired: Rows, has_pairing: bool) -> list[MsaBlock]:
    """Join a complex as ColabFold does: the query, the paired rows, then a block for every copy."""
    if len(chains) == 1:
        return [_block(chains, unpaired)]
    query = _block(chains, {chain: rows[:1] for chain, rows in unpaired.items()})
    blocks = [query]
    if has_pairing:
        blocks.append(_block(chains, paired) if paired else query)
    for chain, rows in unpaired.items():
        shared = _block(chains, {chain: rows})
        for other, span in zip(chains, spans_of(chains), strict=True):
            if other == chain:
                columns = np.full_like(shared.columns, -1)
                columns[span] = shared.columns[span]
                blocks.append(MsaBlock(shared.tokens, shared.deletions, columns))
    return blocks


def _depth(paired: Rows, chain: str) -> int:
    return sum(map(has_residues, paired.get(chain, ())))


def _report(paired: Rows, unpaired: Rows, used_paired: Rows, used_unpaired: Rows) -> None:
    if paired and max(map(len, paired.values())) == 1 < max(map(len, unpaired.values())):
        log.warning("Across the chains only the query is paired, so the alignments say little about interfaces.")
    for chain, rows in unpaired.items():
        log.info(
            "Chain %s: %d paired rows (of %d found), %d unpaired (of %d found).",
            label_of(chain),
            _depth(used_paired, chain),
            _depth(paired, chain),
            len(used_unpaired[chain]),
            len(rows),
        )
        if not has_relatives([*rows, *paired.get(chain, ())]):
            log.warning("Chain %s: the alignment holds only the query. Expect low accuracy.", label_of(chain))
