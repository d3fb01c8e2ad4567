"""Connects a trial's process to the model proxy, which runs in the runner's."""

from __future__ import annotations

import os
import socket
import threading
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path
from socketserver import BaseRequestHandler, ThreadingTCPServer
from typing import Any, Final

import msgspec

from spangate.redaction import get_default_redactor
from spangate.redaction.detectors.environment import read_environment_secrets
from spangate.runner.project_modules import digest_command_files, digest_modules, uses_names
from spangate.runner.protocol import AgentSettings, ProxyAccess, TrialJob
from spangate.tracing import state

_HOST: Final = "127.0.0.1"
_CHUNK_BYTES: Final = 2**18


def enter_proxy(access: ProxyAccess, *, has_imported_agent: bool) -> None:
    """Point this process, and all that it starts, at its trial's session."""
    environment = access.environment
    if has_imported_agent:
        _connect_from(access.source, access.port)
        # A URL that the agent has set for itself is where it means its key to go.
        ours = f"http://{_HOST}:{access.port}/"
        environment = {k: v for k, v in environment.items() if os.getenv(k, "").startswith(ours)}
    os.environ.update(environment)
    if access.unix_socket:
        _SocketRelay(access.port, access.unix_socket)


def post_settings(job: TrialJob, access: ProxyAccess) -> None:
    """Tell the proxy what only this process knows. It holds secrets, so no file may carry it."""
    pipeline = state.pipeline
    redactor = pipeline.redactor if pipeline else get_default_redactor()
    has_risky_tools = any(tool.risk == "high" for tool in job.suite.tools.values())
    settings = AgentSettings(
        patterns=tuple(redactor.patterns.items()),
        exempt=redactor.exempt,
        secrets=read_environment_secrets(),
        tier=pipeline.store.tier if pipeline and pipeline.store else "full",
        asks_approval=has_risky_tools and _may_ask_approval(job),
    )
    with closing(HTTPConnection(_HOST, access.port)) as connection:
        connection.request("POST", access.settings_path, msgspec.msgpack.encode(settings))
        connection.getresponse()


def _may_ask_approval(job: TrialJob) -> bool:
    home = Path(job.home)
    if job.agent:
        files = digest_modules(job.agent, home)
    else:
        files = digest_command_files(job.command or "", home)
    sources = [home / name for name in files if name.endswith(".py") and (home / name).is_file()]
    return state.has_approvals or uses_names(sources, ("approval",))


def _connect_from(source: str, port: int) -> None:
    """Give each connection to the proxy this trial's own address.

    A client that was made at import has the URL that all forks share, so that cannot tell.
    """
    connect = socket.socket.connect

    def connect_from_source(self: socket.socket, address: Any) -> None:
        if address == (_HOST, port):
            with suppress(OSError):  # it is bound already
                self.bind((source, 0))
        connect(self, address)

    socket.socket.connect = connect_from_source  # type: ignore[method-assign, assignment]


class _SocketRelay(ThreadingTCPServer):
    """In the sandbox, which has no network: relays a loopback port to the proxy's Unix socket."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, port: int, unix_socket: str) -> None:
        super().__init__((_HOST, port), _RelayHandler)
        self.unix_socket = unix_socket
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _RelayHandler(BaseRequestHandler):
    server: _SocketRelay

    def handle(self) -> None:
        self.request.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with socket.socket(socket.AF_UNIX) as proxy:
            proxy.connect(self.server.unix_socket)
            requests = threading.Thread(target=_copy, args=(self.request, proxy), daemon=True)
            requests.start()
            _copy(proxy, self.request)
            requests.join()


def _copy(source: socket.socket, target: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(_CHUNK_BYTES):
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)
