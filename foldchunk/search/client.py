"""The HTTP side of an MMseqs2 server: tickets, polling and downloads. Each search has its own deadline."""

import json
import logging
import random
import re
import time
from collections.abc import Callable, Iterator
from functools import cache

import httpx
import tenacity

from foldchunk.base.errors import FoldchunkError, InputError
from foldchunk.base.offline import offline
from foldchunk.base.text import MAX_DOCUMENT_BYTES, quoted
from foldchunk.base.units import MIB
from foldchunk.base.version import __version__
from foldchunk.search.cache import Parsed
from foldchunk.settings.alignments import AlignmentOptions

log = logging.getLogger(__name__)

MAX_ATTEMPTS = 4  # to reach a server that has not yet answered, and for a download that arrives unusable
_MAX_SILENCE = 60.0
_MAX_WAIT = 60.0
_WAIT_GROWTH = 1.3
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_TICKET_ID = re.compile(r"[A-Za-z0-9_=-]{1,200}")
_STATUSES = ("PENDING", "RUNNING", "COMPLETE", "ERROR", "UNKNOWN", "RATELIMIT", "MAINTENANCE")
_REMEDY = (
    "Run the same command later. On a node with no network, run `foldchunk msa` elsewhere and "
    "pass its folder to --alignments."
)

_certificates = cache(httpx.create_ssl_context)  # Loading them takes longer than a cached job's search.


class BadReplyError(FoldchunkError):
    """The server answered, but not with what was asked for."""


class SearchEndedError(FoldchunkError):
    """The server took a search, and ended it without a result."""

    def __init__(self, status: str, running_seconds: float) -> None:
        super().__init__(status)
        self.running_seconds = running_seconds  # since it was last seen in the queue


class DeadlineError(FoldchunkError):
    """--msa-timeout has passed."""


class _TransitError(Exception):
    """Trouble that may pass: a broken connection, silence, or an error from a gateway."""


class Client:
    def __init__(self, options: AlignmentOptions) -> None:
        self._url = httpx.URL(options.host_url)
        self.address = str(self._url.copy_with(userinfo=b"")).rstrip("/")  # safe to log
        self._timeout, self._first_wait = options.timeout, options.poll_interval
        self._has_answered = False
        self._start_clock()

    def refuse_if_offline(self) -> None:
        if offline():
            raise FoldchunkError(
                f"The MSA server {self.address} is not asked, because FOLDCHUNK_OFFLINE is set. "
                "Unset it, or run `foldchunk msa` elsewhere and pass its folder to --alignments."
            )

    def search(self, endpoint: str, query: str, mode: str, parse: Callable[[bytes], Parsed]) -> tuple[bytes, Parsed]:
        """Return a search's archive, as sent and parsed.

        The server names a ticket by its query and mode, so a rerun rejoins a search that was left running.
        """
        self._start_clock()
        return self._download(f"result/download/{self._completed_ticket(endpoint, query, mode)}", parse)

    def template(self, name: str, parse: Callable[[bytes], object]) -> bytes:
        self._start_clock()
        return self._download(f"template/{name}", parse)[0]

    def _start_clock(self) -> None:
        self._deadline, self._last_event = time.monotonic() + self._timeout, "no answer"

    def _seconds_left(self) -> float:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise self._timed_out(self._last_event)
        return left

    def _timed_out(self, event: str) -> DeadlineError:
        return DeadlineError(
            f"The MSA server {self.address} did not finish within {self._timeout:g} s ({event}). "
            f"Raise --msa-timeout if it is only slow; a rerun takes up the same search. {_REMEDY}"
        )

    def _completed_ticket(self, endpoint: str, query: str, mode: str) -> str:
        ticket, waits, shown, queued = None, self._waits(), None, time.monotonic()
        while True:
            form = None if ticket else {"q": query, "mode": mode}
            reply, retry_after = self._with_retries(self._ticket, f"ticket/{ticket or endpoint}", form)
            status = reply["status"]
            reason = f": {quoted(str(reply['reason']))}" if reply.get("reason") else ""
            self._last_event = f"last status {status}{reason}"
            if status in ("PENDING", "RUNNING", "COMPLETE"):
                ticket = str(reply.get("id") or ticket or "")
                if not _TICKET_ID.fullmatch(ticket):
                    raise self._bad_reply("sent no valid ticket id")
                if status == "COMPLETE":
                    return ticket
            elif status == "UNKNOWN":
                ticket = None  # The server lost it; the same query gets the same ticket again.
            elif status == "MAINTENANCE":
                raise self._bad_reply(f"is down for maintenance{reason}")
            elif status != "RATELIMIT":
                raise SearchEndedError(f"status {quoted(status)}{reason}", time.monotonic() - queued)
            if status != "RUNNING":
                queued = time.monotonic()
            if status != shown:
                log.info("MSA server: %s%s.", status, reason)
                shown = status
            self._sleep(max(next(waits), retry_after))

    def _download(self, path: str, parse: Callable[[bytes], Parsed]) -> tuple[bytes, Parsed]:
        """Download and parse a file. The server sends no length, so only parsing shows that it was cut off."""

        def receive() -> bytes:
            response, content = self._request(path, None)
            if _is_temporary(response):
                raise _TransitError(f"HTTP {response.status_code}")
            if response.status_code != httpx.codes.OK:
                raise self._unexpected(response, content)
            return content

        def attempt() -> tuple[bytes, Parsed]:
            content = self._with_retries(receive)
            parsed, self._has_answered = parse(content), True
            return content, parsed

        try:
            return self._retrying(InputError, tenacity.stop_after_attempt(MAX_ATTEMPTS))(attempt)
        except InputError as error:
            problem = str(error).rstrip(".")
            raise self._bad_reply(f"sent an unusable download {MAX_ATTEMPTS} times: {problem}") from error

    def _ticket(self, path: str, form: dict[str, str] | None) -> tuple[dict, float]:
        response, content = self._request(path, form)
        try:
            reply = json.loads(content)
        except (ValueError, RecursionError):
            reply = None
        status = reply.get("status") if isinstance(reply, dict) else None
        if status in _STATUSES:
            self._has_answered = True
        elif response.status_code == httpx.codes.TOO_MANY_REQUESTS:
            reply = {"status": "RATELIMIT"}
        elif _is_temporary(response) or form is None:
            # The search goes on, whatever answers a poll in the server's place.
            raise _TransitError(_described(response, content))
        else:
            raise self._unexpected(response, content)
        retry_after = response.headers.get("Retry-After", "")
        return reply, float(retry_after) if retry_after.isdecimal() else 0.0

    def _with_retries(self, request: Callable[..., Parsed], *arguments: object) -> Parsed:
        """Repeat a request until the deadline, or only a few times if the server has never answered."""
        stop = tenacity.stop_never if self._has_answered else tenacity.stop_after_attempt(MAX_ATTEMPTS)
        try:
            return self._retrying(_TransitError, stop)(request, *arguments)
        except _TransitError as error:
            raise FoldchunkError(
                f"The connection to the MSA server {self.address} failed {MAX_ATTEMPTS} times ({error}). {_REMEDY}"
            ) from error

    def _retrying(self, trouble: type[Exception], stop: tenacity.stop.stop_base) -> tenacity.Retrying:
        def report(state: tenacity.RetryCallState) -> None:
            self._last_event = str(state.outcome and state.outcome.exception()).rstrip(".")
            log.warning("MSA server: %s. Trying again.", self._last_event)

        waits = self._waits()
        return tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(trouble),
            stop=stop,
            wait=lambda _: next(waits),
            sleep=self._sleep,
            before_sleep=report,
            reraise=True,
        )

    def _request(self, path: str, form: dict[str, str] | None) -> tuple[httpx.Response, bytes]:
        self.refuse_if_offline()
        exchange = httpx.stream(
            "GET" if form is None else "POST",
            f"{self.address}/{path}",
            data=form,
            auth=(self._url.username, self._url.password) if self._url.username else None,
            headers={"User-Agent": f"foldchunk/{__version__}"},
            timeout=min(_MAX_SILENCE, self._seconds_left()),
            follow_redirects=form is None,  # Sequences go only where the user sent them.
            trust_env=self._url.host not in _LOOPBACK,  # A proxy cannot reach this machine's own ports.
            verify=_certificates(),
        )
        content = bytearray()
        try:
            with exchange as response:
                for piece in response.iter_bytes():
                    content += piece
                    if len(content) > MAX_DOCUMENT_BYTES:
                        raise self._bad_reply(f"sent more than the limit of {MAX_DOCUMENT_BYTES // MIB:,} MiB")
                    if time.monotonic() > self._deadline:
                        raise self._timed_out("the reply was still arriving")
        except httpx.RequestError as error:
            raise _TransitError(f"{type(error).__name__}: {error}") from error
        return response, bytes(content)

    def _waits(self) -> Iterator[float]:
        wait = self._first_wait
        while True:
            # Jitter keeps the tasks of a job array from asking in step.
            yield wait * random.SystemRandom().uniform(1, 1.25)
            wait = min(wait * _WAIT_GROWTH, max(_MAX_WAIT, self._first_wait))

    def _sleep(self, seconds: float) -> None:
        time.sleep(min(seconds, self._seconds_left()))

    def _unexpected(self, response: httpx.Response, content: bytes) -> BadReplyError:
        advice = "Run the same command again" if self._has_answered else "Check --host-url"
        return self._bad_reply(f"answered {_described(response, content)}. {advice}")

    def _bad_reply(self, what: str) -> BadReplyError:
        return BadReplyError(f"The MSA server {self.address} {what}.")


def _is_temporary(response: httpx.Response) -> bool:
    busy = httpx.codes.REQUEST_TIMEOUT, httpx.codes.TOO_MANY_REQUESTS
    return response.is_server_error or response.status_code in busy


def _described(response: httpx.Response, content: bytes) -> str:
    if response.has_redirect_location:
        body = f"a redirect to {quoted(response.headers['Location'])}"
    elif content.lstrip().startswith(b"<"):
        body = "an HTML page, as a proxy or a login page would"
    else:
        body = quoted(content[:200].decode(errors="replace").strip())
    return f"HTTP {response.status_code} with {body}"
