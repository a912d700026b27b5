"""Declare and check the options that say where alignments and templates come from."""

import datetime
import json
import math
import os
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from urllib.parse import urlsplit

from foldchunk.base.errors import InputError
from foldchunk.settings.flags import as_path, declared, normalize, setting, spellings_of

SERVER_MODES = ("mmseqs2_uniref_env", "mmseqs2_uniref_env_envpair", "mmseqs2_uniref")
MMSEQS_MODES = ("local_uniref_env", "local_uniref")
MSA_MODES = (*SERVER_MODES, *MMSEQS_MODES, "jackhmmer", "single_sequence")
PUBLIC_SERVER = "https://api.colabfold.com"
PAIR_MODES = ("unpaired_paired", "paired", "unpaired")
PAIR_STRATEGIES = ("greedy", "complete")
SAVED_SUFFIX, SAVED_MANIFEST = ".msa.zip", "manifest.json"  # what `foldchunk msa` writes
SEARCH_ONLY = "msa_mode", "databases", "pairing_database", "template_database", "pdb_hit_file"  # needless once saved
ALIGNMENTS = "Alignments and templates"


@dataclass(frozen=True, kw_only=True)
class AlignmentOptions:
    alignments: Path | None = setting(
        None,
        ALIGNMENTS,
        "Use the alignments in this folder, which `foldchunk msa` or another program made.",
        metavar="DIR",
    )
    msa_mode: str | None = setting(
        None,
        ALIGNMENTS,
        "Where to search for alignments. Modes that start with mmseqs2_ send your sequences to a server. Those that "
        "start with local_, and jackhmmer, search your own --database. single_sequence uses no alignment.",
        choices=MSA_MODES,
    )
    pair_mode: str = setting(
        "unpaired_paired",
        ALIGNMENTS,
        "Whether to use rows that pair the chains by species, rows of single chains, or both.",
        choices=PAIR_MODES,
    )
    pair_strategy: str = setting(
        "greedy",
        ALIGNMENTS,
        "greedy pairs a species that two or more chains have, and complete one that all have.",
        choices=PAIR_STRATEGIES,
    )

    host_url: str = setting(
        None,
        ALIGNMENTS,
        "The server of the mmseqs2 modes, which may include user:password@. "
        f"Default: $FOLDCHUNK_HOST_URL, or {PUBLIC_SERVER}.",
        metavar="URL",
    )
    timeout: float = setting(
        7200.0, ALIGNMENTS, "The seconds that each search on the server may take.", spellings=("--msa-timeout",)
    )
    poll_interval: float = 5.0  # the first wait between requests; later ones grow
    cache_dir: Path | None = None  # for the results of searches; None means the user's cache folder

    databases: tuple[Path, ...] = setting(
        (),
        ALIGNMENTS,
        "The folder of ColabFold's databases, for the local modes. Default: $FOLDCHUNK_DATABASE. "
        "For jackhmmer, give the flag once for each FASTA database.",
        metavar="PATH",
        spellings=("--database",),
    )
    pairing_database: Path | None = setting(
        None, ALIGNMENTS, "A UniProt FASTA for jackhmmer, to pair chains by species.", metavar="FILE"
    )

    templates: bool = setting(False, ALIGNMENTS, "Use the known structures that the search finds as templates.")
    custom_template_path: Path | None = setting(
        None,
        ALIGNMENTS,
        "Use your own PDB or mmCIF file, or a folder of them, as templates of single chains.",
        metavar="PATH",
    )
    template_mmcif_dir: Path | None = setting(
        None,
        ALIGNMENTS,
        "The folder of PDB entries from which template hits are read, as 1abc.cif or ab/1abc.cif.gz.",
        metavar="DIR",
        spellings=("--template-mmcif-dir", "--local-pdb-path"),
    )
    template_database: Path | None = setting(
        None, ALIGNMENTS, "The PDB's pdb_seqres.txt, in which hmmsearch finds templates.", metavar="FILE"
    )
    pdb_hit_file: Path | None = setting(
        None,
        ALIGNMENTS,
        "A file of template hits, as .m8, .hhr or .sto. One .m8 can serve a whole batch.",
        metavar="FILE",
    )
    max_template_hits: int = setting(
        20, ALIGNMENTS, "The most hits to try for each chain. The network reads up to four templates."
    )
    max_template_date: str | None = setting(None, ALIGNMENTS, "Skip templates released later.", metavar="YYYY-MM-DD")

    def __post_init__(self) -> None:
        """Take paths as text too, one database without a tuple, and a site's defaults from the environment."""
        normalize(self)
        databases: Sequence[str | Path] = [self.databases] if isinstance(self.databases, str | Path) else self.databases
        if self.uses_mmseqs and not databases and (folder := os.environ.get("FOLDCHUNK_DATABASE")):
            databases = [folder]
        if self.host_url is None:  # An empty address is refused later, and never stands for the public server.
            object.__setattr__(self, "host_url", os.environ.get("FOLDCHUNK_HOST_URL", PUBLIC_SERVER))
        object.__setattr__(self, "databases", tuple(as_path("--database", each) for each in databases))

    @property
    def searches(self) -> bool:
        return self.msa_mode not in (None, "single_sequence")

    @property
    def uses_server(self) -> bool:
        return self.msa_mode in SERVER_MODES

    @property
    def uses_mmseqs(self) -> bool:
        return self.msa_mode in MMSEQS_MODES

    @property
    def wants_template_hits(self) -> bool:
        """Return whether hits are wanted. As in ColabFold, `templates` with the user's structures starts no search."""
        return self.template_mmcif_dir is not None or (self.templates and self.custom_template_path is None)

    def once_saved(self, folder: Path) -> "AlignmentOptions":
        """Return the options that read what `foldchunk msa` has saved in the folder with these."""
        unset: dict = dict.fromkeys(SEARCH_ONLY)
        return replace(self, alignments=folder, **unset)

    @cached_property
    def may_add_templates(self) -> bool:
        """Return whether features may hold templates that the job's own file does not bring."""
        return (
            self.wants_template_hits
            or self.custom_template_path is not None
            or (self.alignments is not None and any(map(_holds_templates, self.alignments.glob(f"*{SAVED_SUFFIX}"))))
        )


def _holds_templates(saved: Path) -> bool:
    try:
        with zipfile.ZipFile(saved) as archive:
            return any(chain["templates"] for chain in json.loads(archive.read(SAVED_MANIFEST))["chains"])
    except (OSError, EOFError, zlib.error, zipfile.BadZipFile, LookupError, ValueError, TypeError):
        return False  # A job that needs this file reports the damage.


def check_values(options: AlignmentOptions) -> None:
    for each, flag in declared(options):
        if flag.choices and (value := getattr(options, each.name)) is not None and value not in flag.choices:
            raise InputError(f"{spellings_of(each)[0]} cannot be {value!r}. Choose from {', '.join(flag.choices)}.")
    if not (0 < options.timeout < math.inf and 0 < options.poll_interval < math.inf):
        raise InputError("--msa-timeout and the polling interval must be numbers of seconds above 0.")
    if options.max_template_date is not None and not _is_date(options.max_template_date):
        raise InputError(f"--max-template-date must be like 2021-09-30, not {options.max_template_date!r}.")
    if not isinstance(options.max_template_hits, int) or options.max_template_hits < 0:
        raise InputError(f"--max-template-hits must be a whole number, at least 0; got {options.max_template_hits!r}.")
    if options.uses_server and not _is_address(options.host_url):
        raise InputError("--host-url, or FOLDCHUNK_HOST_URL, must be an address that starts with https:// or http://.")


def _is_date(text: str) -> bool:
    try:
        return datetime.date.fromisoformat(text).isoformat() == text  # Dates are compared as text.
    except ValueError:
        return False


def _is_address(text: str) -> bool:
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0 and text.isprintable()
    except ValueError:
        return False
