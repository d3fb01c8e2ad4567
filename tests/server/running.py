"""Real processes on free ports of loopback."""

import http.client
import os
import re
import socket
import subprocess
import sys
import time
from contextlib import closing, contextmanager, suppress
from types import SimpleNamespace

from prometheus_client.parser import text_string_to_metric_families

from tests.alerts.traffic import as_json

PORTS = iter(range(10_000 + os.getpid() % 200 * 100, 32_768))


def eventually(look, within_s=60):
    deadline = time.monotonic() + within_s
    while time.monotonic() < deadline:
        with suppress(ConnectionError):
            if found := look():
                return found
        time.sleep(0.05)
    raise TimeoutError


def free_port():
    """Return a port that stays free: the system assigns none this low, and workers share none."""
    for port in PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise OSError("no free port")


def ask(port, method, path, body=None, headers=None):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=120)) as link:
        link.request(method, path, body, headers or {})
        reply = link.getresponse()
        return SimpleNamespace(status=reply.status, headers=reply.headers, body=reply.read())


@contextmanager
def process(*command, **options):
    with subprocess.Popen(list(map(str, command)), **options) as child:
        try:
            yield child
        finally:
            child.kill()


class Server:
    def __init__(self, child, store, log, token):
        self.child, self.store, self.log = child, store, log
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        eventually(lambda: "gRPC)" in log.read_text() or child.poll() is not None)
        ports = re.findall(r"127\.0\.0\.1:(\d+) \(", log.read_text())
        assert ports, log.read_text()
        self.port, self.grpc_port = map(int, ports)

    def ask(self, method, path, body=None, **headers):
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        return ask(self.port, method, path, body, self.headers | headers)

    def send(self, spans, **headers):
        body = as_json(spans)
        return self.ask("POST", "/v1/traces", body, Content_Type="application/json", **headers)

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.ask("GET", "/metrics").body.decode())
        samples = [sample for family in families for sample in family.samples]
        return sum(
            s.value for s in samples if s.name == name and labels.items() <= s.labels.items()
        )


@contextmanager
def serving(folder, *options, token="", port=0):
    store, log = folder / "store", folder / "log.txt"
    command = [sys.executable, "-m", "spangate", "serve", store, "--port", port, "--grpc-port", 0]
    env = os.environ | {"SPANGATE_TOKEN": token, "SPANGATE_WEBHOOK": ""}
    with log.open("w") as errors, process(*command, *options, stderr=errors, env=env) as child:
        yield Server(child, store, log, token)
