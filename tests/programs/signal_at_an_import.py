"""Runs a foldchunk command that gets a signal just as it imports a given module."""

import os
import runpy
import signal
import sys
from contextlib import suppress

number, module = int(sys.argv.pop(1)), sys.argv.pop(1)
signal.signal(signal.SIGINT, signal.default_int_handler)


class Sender:
    def find_spec(self, name, *rest):
        if name == module:
            with suppress(BaseException):  # as libraries do round optional imports
                os.kill(os.getpid(), number)


sys.meta_path.insert(0, Sender())
runpy.run_module("foldchunk", run_name="__main__")
