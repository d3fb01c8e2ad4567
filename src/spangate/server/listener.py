"""The HTTP port that `serve` and `view` listen on."""

from __future__ import annotations

import signal
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from http import HTTPStatus
from typing import Final

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from spangate.errors import InputError
from spangate.otlp.receiver import RequestError
from spangate.server.access import AccessMiddleware, build_error_response, is_loopback

SHUTDOWN_GRACE_S: Final = 3


@dataclass(frozen=True)
class ListenAddress:
    """Where the server listens, and its token, which any host but loopback requires."""

    host: str
    port: int
    grpc_port: int | None
    token: str | None

    def __post_init__(self) -> None:
        if self.token is None and not is_loopback(self.host):
            raise InputError(
                f"listening on '{self.host}' would open the store to the network without a token",
                remedy="Set SPANGATE_TOKEN, for example from: openssl rand -hex 32",
            )

    def format(self, port: int) -> str:
        """Return "host:port", with brackets around an IPv6 host."""
        return f"[{self.host}]:{port}" if ":" in self.host else f"{self.host}:{port}"


def listen(address: ListenAddress) -> socket.socket:
    """Return a socket that listens on the HTTP port."""
    family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
    try:
        listener = socket.create_server((address.host, address.port), family=family)
    except OSError as error:
        raise InputError(
            f"cannot listen on {address.format(address.port)}: {error.strerror}",
            remedy="Choose another --port or --host",
        ) from None
    # Connections inherit this. Without it, each reply waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def build_http_server(routes: Sequence[Route], token: str | None) -> uvicorn.Server:
    """Return a server for these routes, which SIGINT and SIGTERM stop."""
    app = Starlette(routes=routes, exception_handlers={404: _answer_unknown_path})
    server = uvicorn.Server(
        uvicorn.Config(
            AccessMiddleware(app, token),
            lifespan="off",
            ws="none",
            log_level="error",
            server_header=False,
            timeout_keep_alive=120,  # longer than a Collector keeps an idle connection
            timeout_graceful_shutdown=SHUTDOWN_GRACE_S,
        )
    )
    # uvicorn raises the signal again once it has stopped, which must not cut our cleanup short.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, server.handle_exit)
    return server


def _answer_unknown_path(request: Request, error: Exception) -> Response:
    refusal = RequestError(HTTPStatus.NOT_FOUND, "there is nothing at this address")
    return build_error_response(refusal, request.headers)
