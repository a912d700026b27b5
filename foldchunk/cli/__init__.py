"""Turn a command line into an exit status. Nothing slow is imported until signals are being heard."""

import logging
import sys
import traceback
from collections.abc import Sequence

from foldchunk.base.errors import FoldchunkError, StoppedError
from foldchunk.cli.process import INTERRUPTED, outlive_stderr, stopping_on_signals


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status. With no arguments, act as the whole program and read sys.argv."""
    logger = logging.getLogger("foldchunk")
    logger.setLevel(logging.INFO)
    try:
        with stopping_on_signals(until_exit=arguments is None):
            outlive_stderr()
            from foldchunk.cli.app import command_for

            command_for(list(sys.argv[1:] if arguments is None else arguments))()
    except SystemExit as finished:
        if finished.code == 130:  # Typer's answer to Ctrl-C
            return _report(StoppedError(INTERRUPTED), debug=False)
        return int(finished.code or 0)
    except FoldchunkError as error:
        return _report(error, logger.level == logging.DEBUG)
    except Exception as error:  # noqa: BLE001  The last resort: a few lines in place of a traceback.
        advice = "Run again with --debug for the traceback."
        return _report(FoldchunkError(f"{type(error).__name__}: {error}\n{advice}"), logger.level == logging.DEBUG)


def _report(error: FoldchunkError, debug: bool) -> int:
    if str(error):
        if debug:
            traceback.print_exc()
        print(f"error: {error}", file=sys.stderr)
    return error.exit_status
