"""Note in a PNG file what it was drawn from, so that a current picture can be told from a stale or edited one."""

import zlib
from contextlib import suppress
from pathlib import Path

from PIL import Image

SOURCE = "Source"


def source_note(picture: Image.Image, source: str) -> str:
    return f"{source} {zlib.crc32(picture.tobytes()):08x}"


def drawn_from(path: Path) -> str | None:
    """Return the source that a picture's note names, or None if the file is missing or is not as it was drawn."""
    with suppress(OSError, ValueError, SyntaxError), Image.open(path) as picture:
        note = picture.info.get(SOURCE, "")
        source = note.partition(" ")[0]
        return source if note == source_note(picture, source) else None
    return None
