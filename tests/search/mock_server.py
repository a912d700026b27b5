"""An MMseqs2 server on the loopback interface, which can be told to misbehave."""

import base64
import gzip
import hashlib
import io
import json
import tarfile
import threading
from collections import defaultdict, deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

from foldchunk.settings.alignments import AlignmentOptions
from tests.search.support import mutated

UNIREF, ENVIRONMENTAL, PAIRED = "uniref.a3m", "bfd.mgnify30.metaeuk30.smag30.a3m", "pair.a3m"


def archive(members):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode="w") as tar:
        for name, text in members.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text.encode())
            tar.addfile(entry, io.BytesIO(text.encode()))
    return gzip.compress(content.getvalue(), compresslevel=1)


def blocks(chains, hits, seed=0):
    """One NUL-ended block for each chain, holding its query and `hits` made-up relatives."""
    return [
        f">{101 + index}\n{chain}\n"
        + "".join(f">hit{row}\t80\t0.7\n{mutated(chain, 0.3, seed + row)}\n" for row in range(hits))
        + "\0"
        for index, chain in enumerate(chains)
    ]


def made_up(endpoint, chains):
    """Members for any query: 5 UniRef hits and 3 environmental ones in reverse order, or 2 paired."""
    if endpoint == "pair":
        return {PAIRED: "".join(blocks(chains, 2, seed=200))}
    return {
        UNIREF: "".join(reversed(blocks(chains, 5))),
        ENVIRONMENTAL: "".join(blocks(chains, 3, seed=100)),
        "pdb70.m8": "",
    }


def replaying(folder):
    """Members from a recorded search."""
    return lambda endpoint, _: {
        name: (folder / name).read_text() for name in ([PAIRED] if endpoint == "pair" else [UNIREF, ENVIRONMENTAL])
    }


class MockServer:
    """Use in a `with` block. `members(endpoint, chains)` gives the files of a search.

    `faults[stage]` holds what to do in place of the next replies at "submit", "poll" or "download":
    "stall", "cut off", "hang up", or (HTTP status, body). When none is left, `trouble(stage)` may give one.
    `status(endpoint, chains)` answers a poll. `at_once` spares a command its wait of five seconds before the first.
    """

    def __init__(self, members=made_up, structures=None, at_once=False):
        self.members, self.structures, self.at_once = members, structures or {}, at_once
        self.faults, self.trouble = defaultdict(deque), lambda stage: None
        self.status = lambda endpoint, chains: "COMPLETE"
        self.requests, self.submissions, self.headers = [], [], []
        self.tickets, self.closing = {}, threading.Event()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.mock = self
        self.url = f"http://127.0.0.1:{self._http.server_port}/api"

    def tickets_for(self, endpoint="msa"):
        """The chains of each submission."""
        return [query.split()[1::2] for kind, _, query in self.submissions if kind == endpoint]

    def options(self, cache_dir, **changes):
        settings = {"msa_mode": "mmseqs2_uniref_env", "host_url": self.url, "poll_interval": 0.001}
        return AlignmentOptions(**{**settings, "timeout": 30, "cache_dir": cache_dir, **changes})

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._http.shutdown()
        self._http.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        mock, endpoint = self.server.mock, self.path.removeprefix("/api/ticket/")
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        (query,), (mode,) = form["q"], form["mode"]
        ticket = base64.urlsafe_b64encode(hashlib.sha224((query + mode).encode()).digest()).decode()[:38]
        mock.tickets[ticket] = endpoint, query.split()[1::2]
        mock.submissions.append((endpoint, mode, query))
        self._answer("submit", 200, {"id": ticket, "status": "COMPLETE" if mock.at_once else "PENDING"})

    def do_GET(self):
        mock, last = self.server.mock, self.path.rpartition("/")[2]
        if self.path.startswith("/api/ticket/"):
            self._answer("poll", 200, {"id": last, "status": mock.status(*mock.tickets[last])})
        elif self.path.startswith("/api/result/download/"):
            self._answer("download", 200, archive(mock.members(*mock.tickets[last])))
        elif self.path.startswith("/api/template/") and last[:4] in mock.structures:
            self._answer("template", 200, archive({f"{last[:4]}.cif": mock.structures[last[:4]]}))
        elif self.path.startswith("/api/template/"):
            # The real server has begun its gzip stream by the time it misses the entry.
            self._answer("template", 200, archive({})[:10] + b"open: no such file or directory\n")
        else:
            self._answer("other", 404, b"404 page not found")

    def _answer(self, stage, status, body):
        mock = self.server.mock
        mock.requests.append(stage)
        mock.headers.append(self.headers)
        fault = mock.faults[stage].popleft() if mock.faults[stage] else mock.trouble(stage)
        if fault == "stall":
            mock.closing.wait(30)
        if fault in ("stall", "hang up"):
            return
        if fault and fault != "cut off":
            status, body = fault
        body = body if isinstance(body, bytes) else json.dumps(body).encode()
        if fault == "cut off":
            body = body[:-6]  # inside the checksum, so that every member still unpacks
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
