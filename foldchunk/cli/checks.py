"""`doctor` and `selfcheck`."""

import json
from dataclasses import asdict
from typing import Any

from foldchunk.cli.display import display, display_for_ranks, stdout
from foldchunk.cli.options import settings_from, with_flags
from foldchunk.cli.planning import AsJson
from foldchunk.errors import FoldchunkError

_STYLES = {"ok": "green", "warning": "yellow", "failed": "red"}


@with_flags("data", "device", "gpus", "rank_timeout")
def doctor(as_json: AsJson = False, **flags: Any) -> None:
    """Check this machine: PyTorch, the driver, memory, weights, Triton, and the links between all its GPUs."""
    from foldchunk.checks.doctor import examine

    with display(bar=False):
        findings = examine(settings_from(flags))
    failed = [finding.check for finding in findings if finding.status == "failed"]
    if as_json:
        print(json.dumps({"ok": not failed, "checks": [asdict(finding) for finding in findings]}, indent=2))
    for finding in [] if as_json else findings:
        stdout().print(f"{finding.status:<8}{finding.check}: {finding.detail}", style=_STYLES[finding.status])
        if finding.remedy:
            stdout().print(f"        {finding.remedy}")
    if failed:
        raise FoldchunkError(f"Failed: {', '.join(failed)}.")


@with_flags("data", "model_type", "model_order", "num_recycle", "untrained", "Devices")
def selfcheck(**flags: Any) -> None:
    """Fold a small protein of known structure, and say whether the weights and this machine get it right.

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
            "The self-check failed. `foldchunk weights --list` verifies the weights. If they are official, compare "
            "`--kernels torch`, `--precision fp32` and `--device cpu` to find the part at fault."
        )
