"""Write a model's files again from its arrays and record, with no prediction."""

import logging
from dataclasses import replace

from foldchunk.outputs.archive import extent_of
from foldchunk.outputs.file_names import RELAXED, Kind
from foldchunk.outputs.folder import edits
from foldchunk.outputs.folder.transaction import Transaction
from foldchunk.outputs.formats.damage import is_whole
from foldchunk.outputs.formats.job_files import Heading
from foldchunk.outputs.formats.model_files import text_writer
from foldchunk.outputs.formats.scores import fits_in_json, holds_pae
from foldchunk.outputs.results import StoredModel

log = logging.getLogger(__name__)


def faulty_kinds(stored: StoredModel, heading: Heading, pae_json: bool) -> list[Kind]:
    """Return the kinds of the model's files that are cut short or out of date."""
    small = fits_in_json(sum(map(len, stored.chains)))
    for_ipsae = [] if small else [Kind.IPSAE_PLDDT, Kind.IPSAE_CONFIDENCE]
    faulty = [kind for kind in for_ipsae if (kind, None) not in stored.files]
    for kind in Kind.CIF, Kind.PDB, Kind.SCORES, *RELAXED, *for_ipsae:
        if (file := stored.files.get((kind, None))) and not is_whole(file.path, stored.chains):
            extent_of(file.path)  # Raises if another copy has only renamed it.
            faulty.append(kind)
    if pae_json and not small and not holds_pae(stored.result.scores_path):
        faulty.append(Kind.SCORES)
    if "names" in stored.record and stored.names != heading.names_of(stored.chains):
        faulty += [Kind.CIF, Kind.RECORD]
    return list(dict.fromkeys(faulty))


def mend(stored: StoredModel, heading: Heading, pae_json: bool, own: Transaction) -> None:
    if not (kinds := faulty_kinds(stored, heading, pae_json)):
        return
    content = heading.content(stored).with_record(names=heading.names_of(stored.chains))
    writers = content.derived_writers(stored.result.arrays_path.name, pae_json)
    record, checksums = stored.files[Kind.RECORD, None], dict(edits.checksums_in(stored.record))
    for kind in (kind for kind in kinds if kind is not Kind.RECORD):
        file = stored.files.get((kind, None)) or replace(record, kind=kind)
        if file.path.exists() and not is_whole(file.path, stored.chains):
            remedy = "--num-relax makes it again" if kind in RELAXED else "writing it again"
            log.warning("%s is damaged, probably cut short; %s", file.name, remedy)
        if kind in RELAXED:
            both = [replace(file, kind=relaxed) for relaxed in RELAXED]
            edits.keep_changed_files(stored, both, own)
            for each in both:
                own.discard(each.path)
        else:
            checksums[file.part_name] = edits.checksum_of(own.write(file.name, writers[kind, None]))
            edits.keep_changed_files(stored, [file], own)
            own.publish(file.name)
    # A record with no checksums dates its model's files, so it is written again only if it must be.
    if Kind.RECORD in kinds or (edits.checksums_in(stored.record) not in ({}, checksums)):
        edits.keep_changed_files(stored, [record], own)
        own.put(record.name, text_writer(edits.sealed(content.full_record, checksums)))
