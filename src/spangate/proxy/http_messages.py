"""A request as the proxy got it, a reply as it arrives, and the connection to the agent."""

from __future__ import annotations

import re
import zlib
from collections.abc import AsyncIterator, Container
from dataclasses import dataclass, replace
from typing import Final, NamedTuple, TypeAlias

from starlette.types import Send

from spangate.proxy.apis import ModelApi, ProxyError

MAX_BODY_BYTES: Final = 128 * 2**20  # of a request or a model's reply, compressed or not

Headers: TypeAlias = list[tuple[bytes, bytes]]

READABLE_ENCODINGS: Final = (b"identity", b"gzip", b"x-gzip", b"deflate")
# These describe one connection, so they are not passed on (RFC 9110, section 7.6.1).
HOP_BY_HOP_HEADERS: Final = frozenset(
    {b"connection", b"keep-alive", b"te", b"trailer", b"transfer-encoding", b"upgrade"}
    | {b"proxy-authenticate", b"proxy-authorization", b"proxy-connection"}
)
BODY_HEADERS: Final = (b"content-encoding", b"content-length")
CREDENTIAL_HEADERS: Final = (b"authorization", b"x-api-key", b"x-goog-api-key", b"api-key")

_KEY_PARAMETER: Final = re.compile(r"(?:^|&)key=[^&]*")


def get_header(headers: Headers, name: bytes) -> bytes:
    """Return the value of a header, or b"" if there is none. `name` is in lower case."""
    return next((value for key, value in headers if key.lower() == name), b"")


def drop_headers(headers: Headers, names: Container[bytes]) -> Headers:
    """Return the headers without those of these names, which are in lower case."""
    return [(name, value) for name, value in headers if name.lower() not in names]


class BodyDecoder:
    """Undoes a body's `Content-Encoding` piece by piece."""

    def __init__(self, headers: Headers) -> None:
        self._encoding = get_header(headers, b"content-encoding").strip().lower() or b"identity"
        self._inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)  # with either kind of header
        self._room = MAX_BODY_BYTES

    def decode(self, data: bytes) -> bytes:
        """Return the next piece of the body. Raise `ValueError` if it cannot be read."""
        if self._encoding not in READABLE_ENCODINGS:
            raise ValueError("its compression is not gzip or deflate")
        if self._encoding != b"identity":
            data = self._inflate(data)
        self._room -= len(data)
        if self._room < 0:
            raise ValueError(f"it is over {MAX_BODY_BYTES // 2**20} MiB")
        return data

    def _inflate(self, data: bytes) -> bytes:
        plain = bytearray()
        while data and len(plain) <= self._room:
            if self._inflater.eof:  # gzip may have several members
                self._inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
            try:
                plain += self._inflater.decompress(data, self._room - len(plain) + 1)
            except zlib.error:
                raise ValueError("its compression is damaged") from None
            data = self._inflater.unused_data
        return bytes(plain)


@dataclass(frozen=True, repr=False)  # it holds a key
class ProxyRequest:
    """An agent's request for one of the upstreams."""

    method: str
    upstream: str  # the variable that holds its URL
    provider: str
    path: str  # below the upstream's URL, and percent-encoded as it came, as is the query
    query: str
    headers: Headers
    body: bytes
    api: ModelApi | None = None  # None if it does not call a model
    model: str | None = None  # if the path names it

    @property
    def query_without_key(self) -> str:
        """The query, less the parameter in which Gemini takes a key."""
        return _KEY_PARAMETER.sub("", self.query).lstrip("&")

    def decode_body(self) -> bytes:
        """Return the body uncompressed. Raise `ValueError` if it cannot be read."""
        return BodyDecoder(self.headers).decode(self.body)

    def with_body(self, body: bytes) -> ProxyRequest:
        """Return the request with another body, which is not compressed."""
        return replace(self, headers=drop_headers(self.headers, BODY_HEADERS), body=body)


class ProxyReply(NamedTuple):
    """A reply whose body is still to come. That raises `ConnectionError` if it breaks off."""

    status: int
    headers: Headers
    chunks: AsyncIterator[bytes]


class AgentConnection:
    """Sends one reply to the agent. The connection is cut if that is begun and not ended."""

    def __init__(self, send: Send, *, keeps_alive: bool = True) -> None:
        self.has_started = self.has_ended = False
        self._send = send
        self._own_headers = [] if keeps_alive else [(b"connection", b"close")]

    async def start(self, status: int, headers: Headers) -> None:
        """Send the status and the headers, unless that has been done."""
        if not self.has_started:
            self.has_started, headers = True, headers + self._own_headers
            await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def write(self, data: bytes) -> None:
        """Send a piece of the body."""
        await self._send({"type": "http.response.body", "body": data, "more_body": True})

    async def end(self, data: bytes = b"") -> None:
        """Send the last piece of the body."""
        self.has_ended = True
        await self._send({"type": "http.response.body", "body": data})

    async def fail(self, error: ProxyError, api: ModelApi | None = None) -> None:
        """Answer with an error or, if a stream has begun, end that with it."""
        if self.has_started:
            return await self.end(error.encode_event(api))
        body = error.encode(api)
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        if error.status == 429:
            headers.append((b"retry-after", b"0"))
        elif error.status < 500:
            headers.append((b"x-should-retry", b"false"))
        await self.start(error.status, headers)
        return await self.end(body)
