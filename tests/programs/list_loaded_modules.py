"""Imports modules, or runs a foldchunk command, and then prints all the modules that are loaded on one line."""

import sys
from importlib import import_module

if sys.argv[1] == "import":
    for name in sys.argv[2:]:
        import_module(name)
else:
    from foldchunk.cli import main

    assert main() == 0
print(*sys.modules)
