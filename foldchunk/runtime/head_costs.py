"""Compute the workspace of the heads that read the finished pair tensor. Like runtime.costs, this needs no torch."""

from dataclasses import dataclass

from foldchunk.runtime.chunks import Cost
from foldchunk.runtime.sizes import MSA, PAIR

BINS = 64  # of the PAE and of the distogram
# A chunk that is sent also passes through host memory, so it stays small. Reasoned, not measured.
_SENT_BYTES = {True: 2**27, False: 2**22}


@dataclass(frozen=True)
class HeadCosts:
    """These formulas count floats, since heads work in fp32: for each pair of residues, and each row and chain."""

    residues: int
    chains: int
    ranks: int
    span: int
    itemsize: int
    gpu: bool
    chunk_bytes: int  # larger chunks are no faster

    def tm_scores(self) -> Cost:
        per_row = self.residues * self._logits + 3 * BINS * self.chains
        return self._loop(0, per_row, fixed=self._tables(2 + self.chains))

    def aligned_error(self) -> Cost:
        return self._loop(self.residues, self.residues * (self._widened + 2 * BINS))

    def single(self) -> Cost:
        return self._loop(MSA, 0)

    def pair(self) -> Cost:
        return self._loop(self.residues * PAIR, self.residues * self._widened)

    def distogram(self) -> Cost:
        return self._loop(self.residues * BINS, self.residues * self._symmetric_logits, mirrored=True)

    def contacts(self) -> Cost:
        return self._loop(self.residues, self.residues * self._symmetric_logits, mirrored=True)

    def interface_scores(self) -> Cost:
        per_row = self.residues * (PAIR + self._logits + 2) + 8 * self.chains
        return self._loop(0, per_row, fixed=self._tables(1 + 3 * self.chains), mirrored=True)

    def loops(self) -> list[Cost]:
        """Return all loops, whatever is asked for: at its least, each needs less than a triangle multiplication."""
        asked_for = self.single(), self.pair(), self.distogram(), self.contacts(), self.interface_scores()
        return [self.tm_scores(), self.aligned_error(), *asked_for]

    @property
    def _widened(self) -> int:
        """Count the fp32 copy of a 16-bit pair."""
        return 0 if self.itemsize == 4 else PAIR

    @property
    def _logits(self) -> int:
        """Count the head's input and logits, or its logits and their softmax."""
        return BINS + max(self._widened, BINS)

    @property
    def _symmetric_logits(self) -> int:
        """Count the sum of a pair and its mirror image, logits and their softmax. A CPU widens a copy to add it."""
        return PAIR + 2 * BINS + 1

    def _tables(self, columns: int) -> int:
        """Return the bytes of each residue's scores, its chain's number, and that as a one-hot row."""
        return 4 * self.span * self.ranks * columns + self.residues * (8 + 5 * self.chains)

    def _loop(self, sent: int, held: int, fixed: int = 0, mirrored: bool = False) -> Cost:
        """Return the cost when each row sends `sent` floats to rank 0, and has `held` ones while the head runs."""
        mirror = 2 * self.ranks * self.span * PAIR * self.itemsize if mirrored and self.ranks > 1 else 0
        buffered = 4 * self.ranks * sent + mirror
        preferred = max(1, (_SENT_BYTES[self.gpu] if buffered else self.chunk_bytes) // max(buffered, 4 * held))
        inner = Cost(lambda rows: 4 * held * rows, self.span, preferred)
        return Cost(lambda rows: fixed + rows * buffered, self.span, preferred, inner=inner)
