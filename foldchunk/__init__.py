"""foldchunk runs AlphaFold2 and AlphaFold-Multimer on complexes too large for other tools.

The names in __init__.pyi and those of `foldchunk.ops` are the public API. Everything else may change.
"""

import lazy_loader

# Each name is imported at first use. The command line passes through here, and must hear signals before a slow import.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__.remove("ops")  # It imports PyTorch.
