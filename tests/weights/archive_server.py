"""Stand in for the storage server on loopback, with the faults that real servers and proxies have."""

import io
import re
import tarfile
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def make_tar(members, tar_format=tarfile.GNU_FORMAT):
    """Return the archive's bytes, and the offset of each member's data."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tar_format) as tar:
        for name, data in members.items():
            header = tarfile.TarInfo(name)
            header.size, header.mtime = len(data), 1.5  # a fraction makes the pax format add a header
            tar.addfile(header, io.BytesIO(data))
    with tarfile.open(fileobj=io.BytesIO(buffer.getvalue())) as tar:
        return buffer.getvalue(), {member.name: member.offset_data for member in tar}


class ArchiveServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.archives = {}
        self.ignore_range = False
        self.range_shift = 0  # answers with a range that starts this much later
        self.cut_after = None  # bytes of each body before the connection drops
        self.extra_headers = {}
        self.statuses = []  # answers to the next requests; None serves the request as usual
        self.requests = []  # the headers of each
        self.bytes_sent = 0

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server = self.server
        server.requests.append(self.headers)
        if server.statuses and (status := server.statuses.pop(0)):
            return self.send_error(status)
        archive = server.archives.get(self.path.lstrip("/"))
        if archive is None:
            return self.send_error(404)
        headers = {"ETag": f'"{zlib.crc32(archive):08x}"', **server.extra_headers}
        if self.headers.get("If-Match", headers["ETag"]) != headers["ETag"]:
            return self.send_error(412)
        body = archive
        if not server.ignore_range:
            first, last = (int(number) + server.range_shift for number in re.findall(r"\d+", self.headers["Range"]))
            if first >= len(archive):
                return self.send_error(416)
            body = archive[first : last + 1]
            headers["Content-Range"] = f"bytes {first}-{first + len(body) - 1}/{len(archive)}"
        self.send_response(200 if server.ignore_range else 206)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        server.bytes_sent += len(body[: server.cut_after])
        try:
            return self.wfile.write(body[: server.cut_after])
        except ConnectionError:  # the client had all that it wanted
            return None

    def log_message(self, *_):
        pass
