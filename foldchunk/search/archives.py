"""The archives that an MMseqs2 server sends, and that the cache keeps."""

import io
import tarfile
from collections.abc import Mapping

from foldchunk.base.errors import InputError
from foldchunk.base.text import MAX_DOCUMENT_BYTES, Embedded, open_bytes


class Archive:
    """The members of a tar file, held in memory by name."""

    def __init__(self, content: bytes) -> None:
        # Reading to the end is what checks the gzip checksum.
        with open_bytes(Embedded("the server's archive", content), MAX_DOCUMENT_BYTES) as stream:
            plain = stream.read()
        try:
            with tarfile.open(fileobj=io.BytesIO(plain), mode="r:") as archive:
                files = ((m.name.rpartition("/")[2], archive.extractfile(m)) for m in archive if m.isfile())
                self.members = {name: file.read() for name, file in files if file}
        except tarfile.TarError as error:
            kind = "an HTML page" if plain.lstrip().startswith(b"<") else f"not a whole archive ({error})"
            raise InputError(f"the download is {kind}") from error

    def __getitem__(self, name: str) -> Embedded:
        if name not in self.members:
            raise InputError(f"the archive lacks {name}")
        return Embedded(name, self.members[name])


def packed(members: Mapping[str, bytes]) -> bytes:
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w:gz", compresslevel=1) as archive:
        for name, data in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            archive.addfile(entry, io.BytesIO(data))
    return content.getvalue()
