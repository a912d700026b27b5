"""Define the commands `doctor` and `selfcheck`."""

import json
import logging
import sys
from dataclasses import asdict
from typing import Any

from foldchunk.base.errors import FoldchunkError
from foldchunk.cli.display import display_for_ranks, notice, stdout
from foldchunk.cli.options import settings_from, with_flags
from foldchunk.cli.planning import AsJson
from foldchunk.settings.fold import DEVICES

_STYLES = {"ok": "green", "warning": "yellow", "failed": "red"}


@with_flags("data", "device", "gpus", "rank_timeout", "msa_mode", "databases", "templates", "template_mmcif_dir")
def doctor(as_json: AsJson = False, **flags: Any) -> None:
    """Check that this machine is ready to fold.

    It checks the driver, each GPU, their links, the fast GPU code, limits, weights and databases.
    The output is what a bug report needs. It holds no sequences, user names or passwords.
    """
    from foldchunk.checks.doctor import examine
    from foldchunk.checks.versions import environment, versions

    if sys.stderr.isatty():
        notice("Checking. The first time on a GPU, compiling the kernels takes a few minutes.")
    # Whatever would be logged, with its paths in full, is also a finding.
    logger, silence = logging.getLogger("foldchunk"), logging.NullHandler()
    logger.addHandler(silence)
    try:
        findings = examine(settings_from(flags))
    finally:
        logger.removeHandler(silence)
    failed = [finding.check for finding in findings if finding.status == "failed"]
    facts = {"versions": versions(), "environment": environment()}
    if as_json:
        print(json.dumps({"ok": not failed, "checks": [asdict(finding) for finding in findings], **facts}, indent=2))
    else:
        for heading, values in facts.items():
            listed = ", ".join(f"{name} {value}" for name, value in values.items())
            stdout().print(f"{heading}: {listed or 'nothing of note'}")
        for finding in findings:
            stdout().print(f"{finding.status:<8}{finding.check}: {finding.detail}", style=_STYLES[finding.status])
            if finding.remedy:
                stdout().print(f"        {finding.remedy}")
    if failed:
        raise FoldchunkError(f"Failed: {', '.join(failed)}.")


@with_flags("data", "model_type", "model_order", "num_recycle", "untrained", DEVICES)
def selfcheck(**flags: Any) -> None:
    """Check the weights by folding a known protein.

    It runs one model, with 3 recycles unless --num-recycle says otherwise.
    """
    from foldchunk.checks.selfcheck import PASSING_RMSD, PROTEIN, distance_from_known_structure

    rmsd, plddt = distance_from_known_structure(settings_from(flags), display_for_ranks())
    passed = rmsd <= PASSING_RMSD
    print(
        f"{'PASS' if passed else 'FAIL'}: {PROTEIN} is {rmsd:.2f} Å from its known structure "
        f"(limit {PASSING_RMSD} Å); pLDDT {plddt:.1f}."
    )
    if not passed:
        raise FoldchunkError(
            "The self-check failed. First see whether `foldchunk weights --list` calls the weights official. If it "
            "does, run the check three more times, with `--kernels torch`, `--precision fp32` and `--device cpu` in "
            "turn. A flag that makes it pass shows which part is at fault.\n"
            "The check has never been seen to pass, because foldchunk has not been run with trained weights. So its "
            f"limit of {PASSING_RMSD} Å may also be too strict."
        )
