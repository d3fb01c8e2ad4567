"""The proxy's HTTP server: one thread that hands each request to the session of its trial."""

from __future__ import annotations

import asyncio
import os
import secrets
import socket
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from ipaddress import IPv4Address
from itertools import count
from pathlib import Path
from typing import Final, NamedTuple
from urllib.parse import unquote

import uvicorn
from starlette.types import Receive, Scope, Send

from spangate.errors import InputError
from spangate.proxy.apis import ProxyError, find_api
from spangate.proxy.http_messages import MAX_BODY_BYTES, AgentConnection, ProxyRequest
from spangate.proxy.session import ProxySession
from spangate.proxy.upstreams import UpstreamClient, find_upstreams

MAX_IDLE_S: Final = 3600  # of a connection; the client should be the one to drop it
MAX_SHUTDOWN_S: Final = 5

_HOST: Final = "127.0.0.1"
_FIRST_SOURCE: Final = IPv4Address("127.1.0.1")
_NOT_FOUND: Final = ProxyError(404, "this is not the URL of a running trial")
_UNKNOWN_TRIAL: Final = (
    "a model client that was made at import has called the proxy in a way that does not show for "
    "which trial, as from another process or under uvloop"
)


class SessionAddress(NamedTuple):
    """How a trial reaches its session."""

    environment: dict[str, str]  # the providers' URL variables
    source: str  # it connects from this address, if it has the URLs that all trials share
    settings_path: str  # where it posts what only its own process knows


@dataclass
class _OpenSession:
    session: ProxySession
    source: str
    on_settings: Callable[[bytes], None] | None = None
    tasks: set[asyncio.Task[None]] = field(default_factory=set)
    error: BaseException | None = None  # ours or the user's, and raised when it is closed


class ModelProxy:
    """Serves on loopback, and on `unix_socket` if one is given, from the moment that it is made.

    A URL is `/TOKEN/VARIABLE/...`: the token is a trial's own, and the variable names an upstream.

    Args:
        environment: Where the upstreams' URLs and the user's keys are read from.
        adds_keys: Whether a model call gets the user's key in place of the agent's.
    """

    def __init__(
        self,
        environment: Mapping[str, str] = os.environ,
        *,
        unix_socket: Path | None = None,
        adds_keys: bool = False,
    ) -> None:
        self._upstreams, self._adds_keys = find_upstreams(environment), adds_keys
        self._sessions: dict[str, _OpenSession] = {}  # by token
        self._shared_token = secrets.token_hex(16)
        self._at_import: _OpenSession | None = None
        self._numbers, self._closing = count(), threading.Lock()
        listeners = [socket.create_server((_HOST, 0), backlog=1024)]
        # Connections inherit this. Without it, each reply waits 40 ms for an acknowledgement.
        listeners[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port: int = listeners[0].getsockname()[1]
        listeners += [_listen_on_file(unix_socket)] if unix_socket else []
        self._server = uvicorn.Server(
            uvicorn.Config(
                self._respond,
                interface="asgi3",
                lifespan="off",
                ws="none",
                log_config=None,
                log_level="critical",
                access_log=False,
                proxy_headers=False,
                server_header=False,
                date_header=False,
                timeout_keep_alive=MAX_IDLE_S,
            )
        )
        self._loop = asyncio.new_event_loop()
        work = self._serve(listeners)
        self._thread = threading.Thread(
            target=self._loop.run_until_complete, args=[work], name="proxy", daemon=True
        )
        self._thread.start()

    def share(self, at_import: ProxySession) -> dict[str, str]:
        """Return the URL variables for an agent that is imported once, and then forked.

        Its clients keep these URLs, so each fork has to connect from its session's `source`.
        `at_import` answers what the agent asks while no trial is running.
        """
        self._at_import = _OpenSession(at_import, _HOST)
        return self._build_environment(self._shared_token)

    @contextmanager
    def open(
        self, session: ProxySession, on_settings: Callable[[bytes], None] | None = None
    ) -> Iterator[SessionAddress]:
        """Serve a trial's session. Afterwards all its requests have ended, and none is taken.

        `on_settings` gets each body that the trial posts to its `settings_path`.
        """
        token, source = secrets.token_hex(16), str(_FIRST_SOURCE + next(self._numbers) % 2**23)
        self._sessions[token] = opened = _OpenSession(session, source, on_settings)
        try:
            yield SessionAddress(self._build_environment(token), source, f"/{token}/settings")
        finally:
            self._close_session(token)
        if opened.error:
            raise opened.error

    def close(self) -> None:
        """End all sessions, and stop serving."""
        for token in list(self._sessions):
            self._close_session(token)
        with self._closing:
            self._server.should_exit = self._server.force_exit = True
        self._thread.join(MAX_SHUTDOWN_S)
        if not self._thread.is_alive():
            self._loop.close()

    def _build_environment(self, token: str) -> dict[str, str]:
        base = f"http://{_HOST}:{self.port}/{token}"
        return {name: f"{base}/{name}{each.suffix}" for name, each in self._upstreams.items()}

    async def _serve(self, listeners: list[socket.socket]) -> None:
        self._client = UpstreamClient(self._upstreams, adds_keys=self._adds_keys)
        try:
            await self._server.serve(listeners)
        finally:
            await self._client.close()

    def _close_session(self, token: str) -> None:
        with self._closing:
            if not self._server.should_exit:  # or there is no loop to wait for
                asyncio.run_coroutine_threadsafe(self._cancel_requests(token), self._loop).result()

    async def _cancel_requests(self, token: str) -> None:
        opened = self._sessions.pop(token, None)
        tasks = list(opened.tasks) if opened else []
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def _respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        token, _, path = scope["raw_path"].decode(errors="replace")[1:].partition("/")
        try:
            opened = self._find_session(token, scope)
            body = await _read_body(receive)
            if body is None or opened is not self._find_session(token, scope):
                return None
            if path == "settings" and opened.on_settings:
                opened.on_settings(body)
                await (agent := AgentConnection(send)).start(204, [])
                return await agent.end()
            request = self._parse_request(scope, path, body)
        except ProxyError as error:
            return await AgentConnection(send, keeps_alive=False).fail(error)
        # A connection that stayed open after the import would be shared by all forks.
        agent = AgentConnection(send, keeps_alive=opened is not self._at_import)
        task = asyncio.create_task(self._handle(opened, request, agent))
        hang_up = asyncio.ensure_future(receive())
        hang_up.add_done_callback(lambda _: agent.has_ended or task.cancel())
        opened.tasks.add(task)
        await asyncio.wait([task])
        opened.tasks.discard(task)
        hang_up.cancel()
        return None

    async def _handle(
        self, opened: _OpenSession, request: ProxyRequest, agent: AgentConnection
    ) -> None:
        try:
            await opened.session.handle(request, agent, self._client)
        except Exception as error:
            opened.error = opened.error or error
            opened.session.stop()

    def _find_session(self, token: str, scope: Scope) -> _OpenSession:
        if opened := self._sessions.get(token):
            return opened
        if token != self._shared_token or self._at_import is None:
            raise _NOT_FOUND
        source, running = (scope.get("client") or [_HOST])[0], list(self._sessions.values())
        if source != _HOST:
            running = [each for each in running if each.source == source]
        elif not running:
            return self._at_import
        if len(running) == 1:
            return running[0]
        for each in running:
            remedy = "Make the client inside the agent's function, or use --jobs 1"
            each.error = InputError(_UNKNOWN_TRIAL, remedy=remedy)
        raise _NOT_FOUND

    def _parse_request(self, scope: Scope, target: str, body: bytes) -> ProxyRequest:
        variable, slash, rest = target.partition("/")
        upstream, path = self._upstreams.get(variable), slash + rest
        if upstream is None or not f"{path}/".startswith(f"{upstream.suffix}/"):
            raise _NOT_FOUND
        path = path.removeprefix(upstream.suffix)
        # Decoded twice, as a gateway and the server behind it may each do it once.
        segments = unquote(unquote(path)).replace("\\", "/").split("/")
        if any(segment.partition(";")[0] in (".", "..") for segment in segments):
            raise ProxyError(403, "a path must not lead out of the upstream's")
        method, query = scope["method"], scope["query_string"].decode(errors="replace")
        route = find_api(unquote(path)) if method == "POST" else (None, None)
        headers = list(scope["headers"])
        return ProxyRequest(method, variable, upstream.provider, path, query, headers, body, *route)


async def _read_body(receive: Receive) -> bytes | None:
    """Return a request's whole body, or None if the agent has hung up."""
    chunks, size = [], 0
    while (message := await receive())["type"] == "http.request":
        chunks.append(message.get("body", b""))
        if (size := size + len(chunks[-1])) > MAX_BODY_BYTES:
            raise ProxyError(413, f"the request is over {MAX_BODY_BYTES // 2**20} MiB")
        if not message.get("more_body"):
            return b"".join(chunks)
    return None


def _listen_on_file(file: Path) -> socket.socket:
    try:
        return socket.create_server(str(file), family=socket.AF_UNIX, backlog=1024)
    except OSError as error:
        remedy = "Set TMPDIR to a folder with a short path"
        raise InputError(f"the proxy cannot listen: {error}", file=file, remedy=remedy) from None
