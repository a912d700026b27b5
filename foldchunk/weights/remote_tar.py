"""Read parts of an uncompressed tar archive over HTTP."""

import logging
import re
import tarfile
from collections.abc import Generator, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

import httpx
import tenacity

log = logging.getLogger(__name__)

# Attempts in a row that bring no new byte. A server that has never answered is probably out of reach.
ATTEMPTS, ATTEMPTS_BEFORE_FIRST_REPLY = 6, 2
FIRST_PAUSE_SECONDS = 0.5


class TransferError(Exception):
    """The server cannot supply what was asked for."""


class _TransientError(TransferError):
    """The request failed in a way that is worth another attempt."""


class _PastEndError(TransferError):
    """The archive is shorter than the position asked for."""


_Reply = Generator[tuple[int, bytes], None, None]


@dataclass(frozen=True)
class Member:
    name: str
    offset: int  # of the data, which follows the header
    size: int


class RemoteTar:
    """This reader asks for byte ranges. If the server sends the whole archive instead, it skips forward in that."""

    def __init__(self, client: httpx.Client, url: str) -> None:
        self._client, self._url = client, url
        self._has_replied = False
        self._etag: str | None = None
        self._reply: _Reply | None = None
        self._position, self._chunk = 0, b""  # what the reply yielded last

    def close(self) -> None:
        if self._reply:
            self._reply.close()

    def member_at(self, offset: int) -> Member | None:
        """Return the member whose data starts at `offset`, or None if no valid header comes before it."""
        try:
            block = b"".join(self.read(offset - tarfile.BLOCKSIZE, offset))
            header = tarfile.TarInfo.frombuf(block, "utf-8", "replace")
        except (_PastEndError, tarfile.HeaderError):
            return None
        if header.size < 0:
            return None
        return Member(PurePosixPath(header.name).name if header.isfile() else "", offset, header.size)

    def members(self) -> Iterator[Member]:
        """Yield every member in order, reading only the headers."""
        offset = tarfile.BLOCKSIZE
        while member := self.member_at(offset):
            yield member
            offset += member.size + -member.size % tarfile.BLOCKSIZE + tarfile.BLOCKSIZE

    def read(self, start: int, stop: int) -> Iterator[bytes]:
        """Yield the bytes from `start` up to `stop`, carrying on after dropped connections."""
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type((httpx.TransportError, _TransientError)),
            stop=lambda state: state.attempt_number >= (ATTEMPTS if self._has_replied else ATTEMPTS_BEFORE_FIRST_REPLY),
            wait=tenacity.wait_exponential(FIRST_PAUSE_SECONDS),
            before_sleep=lambda state: log.info(
                "The download was interrupted (%s); trying again", cause_of(state.outcome and state.outcome.exception())
            ),
            reraise=True,
        )
        while start < stop:
            chunk = retrying(self._bytes_from, start, stop)
            start += len(chunk)
            yield chunk

    def _bytes_from(self, start: int, stop: int) -> bytes:
        """Return one or more bytes from `start` on, out of the open reply if it reaches them, or else a new one."""
        while not self._position <= start < self._position + len(self._chunk):
            received = next(self._reply, None) if self._reply and start >= self._position else None
            if received is None:
                self.close()
                self._reply = self._request(start, stop)
                received = next(self._reply)
            self._position, self._chunk = received
        return self._chunk[start - self._position : stop - self._position]

    def _request(self, start: int, stop: int) -> _Reply:
        """Ask for a range, and yield each chunk of the reply with its position in the archive."""
        # Offsets count stored bytes, so nothing on the way may compress them.
        headers = {"Range": f"bytes={start}-{stop - 1}", "Accept-Encoding": "identity"}
        if self._etag:
            # Cloud Storage documents If-Match, but not If-Range.
            headers["If-Match"] = self._etag
        with self._client.stream("GET", self._url, headers=headers) as response:
            self._has_replied = True
            position, is_range = _first_byte_of(response, start), response.status_code == httpx.codes.PARTIAL_CONTENT
            if not is_range:
                log.warning("The server ignores Range requests, so the archive is read from its start")
            # A weak tag never satisfies If-Match.
            if (etag := response.headers.get("ETag", "")).startswith('"'):
                self._etag = etag
            for chunk in response.iter_raw():
                yield position, chunk
                position += len(chunk)
                if is_range and position >= stop:
                    return
        raise _TransientError("the reply ended early") if is_range else _PastEndError("the archive ends early")


def cause_of(error: object) -> str:
    return str(error) or type(error).__name__


def _first_byte_of(response: httpx.Response, start: int) -> int:
    """Check the reply, and return where in the archive its body begins."""
    status, codes = response.status_code, httpx.codes
    answer = f"the server answered {status} {response.reason_phrase}"
    if status in (codes.REQUEST_TIMEOUT, codes.TOO_MANY_REQUESTS) or response.is_server_error:
        raise _TransientError(answer)
    if status == codes.REQUESTED_RANGE_NOT_SATISFIABLE:
        raise _PastEndError("the archive ends early")
    if status == codes.PRECONDITION_FAILED:
        raise TransferError("the archive was replaced on the server during the download")
    if status not in (codes.OK, codes.PARTIAL_CONTENT):
        raise TransferError(answer)
    if (encoding := response.headers.get("Content-Encoding", "identity")) != "identity":
        raise TransferError(f"the server sends the archive compressed with {encoding}")
    if status == codes.OK:
        return 0
    sent = response.headers.get("Content-Range", "")
    if not re.fullmatch(rf"bytes {start}-\d+/(\d+|\*)", sent):
        raise TransferError(f"asked for bytes from {start}, the server sent the range {sent!r}")
    return start
