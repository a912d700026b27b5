"""Small sequence databases for real jackhmmer searches."""

import shutil

import pytest

from foldchunk.settings.alignments import AlignmentOptions
from tests.search.support import mutated, random_sequence

SPECIES = ("HUMAN", "MOUSE", "YEAST", "ECOLI")
RELATIVES = 6

needs_hmmer = pytest.mark.skipif(shutil.which("jackhmmer") is None, reason="HMMER is not installed")


def homologue(chain, species):
    return mutated(chain, 0.15, 1000 + SPECIES.index(species))


def build_databases(folder, chains):
    """Options for a search in which each chain (40 residues or more) has relatives among decoys."""
    decoys = "".join(f">decoy{seed}\n{random_sequence(80, 5000 + seed)}\n" for seed in range(30))
    uniref = uniprot = decoys
    for index, chain in enumerate(dict.fromkeys(chains)):
        for seed in range(RELATIVES):
            uniref += f">UniRef90_{index}_{seed}\n{mutated(chain, 0.2, seed)}\n"
        # Each chain lists the species in another order, so that pairing by position would be wrong.
        for species in SPECIES[index % 4 :] + SPECIES[: index % 4]:
            uniprot += f">sp|P{index:03d}{species[:2]}|GENE{index}_{species}\n{homologue(chain, species)}\n"
    (folder / "uniref.fasta").write_text(uniref)
    (folder / "uniprot.fasta").write_text(uniprot)
    return AlignmentOptions(
        msa_mode="jackhmmer",
        databases=(folder / "uniref.fasta",),
        pairing_database=folder / "uniprot.fasta",
        cache_dir=folder / "cache",
    )
