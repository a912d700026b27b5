"""Name the release, and the versions of what it runs on."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cache

__version__ = "0.4.0"


@cache
def versions_of(*packages: str) -> Mapping[str, str]:
    """Return the versions of foldchunk, Python, and those of the packages that are installed."""
    import platform
    from importlib import metadata  # Slow to import, and every command passes through this module.

    found = {"foldchunk": __version__, "python": platform.python_version()}
    for package in packages:
        with suppress(metadata.PackageNotFoundError):
            found[package] = metadata.version(package)
    return found
