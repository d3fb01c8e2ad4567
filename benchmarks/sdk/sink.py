"""Where spans arrive: a loopback OTLP/HTTP collector, or a store."""

import gzip
import threading
import zlib
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import msgspec
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from spangate.store import Store


class Arrived(NamedTuple):
    name: str
    span_id: str
    parent_id: str
    status: str


class Collector(ThreadingHTTPServer):
    """Holds its port and refuses connections until `listen`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self.server_bind()
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.bodies, self.requests = [], []
        self.statuses = []  # for the next requests; after them, 200
        self.reply_headers = {}
        self._listening = False

    def listen(self):
        self.server_activate()
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        self._listening = True
        return self

    def __exit__(self, *error):
        if self._listening:
            self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Senders are killed on purpose."""

    def messages(self):
        return [
            span
            for body in self.bodies
            for resource in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in resource.scope_spans
            for span in scope.spans
        ]

    def spans(self):
        statuses = "unset", "OK", "error"
        return [
            Arrived(s.name, s.span_id.hex(), s.parent_span_id.hex(), statuses[s.status.code])
            for s in self.messages()
        ]

    def content(self):
        return b"".join(self.bodies)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        if encoding := self.headers.get("content-encoding"):
            body = (gzip if encoding == "gzip" else zlib).decompress(body)
        status = self.server.statuses.pop(0) if self.server.statuses else 200
        self.server.requests.append((self.path, self.headers))
        if status == 200 and self.path.endswith("/v1/traces"):
            self.server.bodies.append(body)
        self.send_response(status)
        self.send_header("content-length", "0")
        for name, value in self.server.reply_headers.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *args):
        pass


class StoreSink:
    def __init__(self, folder):
        self.folder = Path(folder)

    def spans(self):
        return [
            Arrived(s.name, s.span_id, s.parent_id or "", "OK" if s.ok else "error")
            for s in Store(self.folder).spans()
        ]

    def content(self):
        """Every span decoded, since Parquet is compressed, and every file as it lies."""
        files = (path.read_bytes() for path in self.folder.rglob("*") if path.is_file())
        return msgspec.json.encode(list(Store(self.folder).spans())) + b"".join(files)
