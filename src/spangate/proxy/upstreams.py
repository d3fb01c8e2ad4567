"""The providers that the proxy forwards to: their URLs, their keys, and a client for them."""

from __future__ import annotations

import os
import re
import ssl
from base64 import b64encode
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Final, NamedTuple
from urllib.request import getproxies, proxy_bypass

import aiohttp
import certifi
from yarl import URL

from spangate.errors import InputError
from spangate.proxy.http_messages import (
    CREDENTIAL_HEADERS,
    HOP_BY_HOP_HEADERS,
    READABLE_ENCODINGS,
    Headers,
    ProxyReply,
    ProxyRequest,
    drop_headers,
    get_header,
)

MAX_CONNECT_S: Final = 30
MAX_HEADER_BYTES: Final = 64 * 2**10
PLACEHOLDER_KEY: Final = "spangate-placeholder"


class _Provider(NamedTuple):
    name: str  # as the GenAI conventions have it
    url: str
    url_variables: tuple[str, ...]  # the official client's, then those of LangChain and LiteLLM
    key_headers: dict[str, str]  # by variable, the header that carries that key


_PROVIDERS: Final = (
    _Provider(
        "openai",
        "https://api.openai.com/v1",
        ("OPENAI_BASE_URL", "OPENAI_API_BASE"),
        {"OPENAI_API_KEY": "authorization"},
    ),
    _Provider(
        "anthropic",
        "https://api.anthropic.com",
        ("ANTHROPIC_BASE_URL", "ANTHROPIC_API_BASE", "ANTHROPIC_API_URL"),
        {"ANTHROPIC_API_KEY": "x-api-key", "ANTHROPIC_AUTH_TOKEN": "authorization"},
    ),
    _Provider(
        "gcp.gemini",
        "https://generativelanguage.googleapis.com",
        ("GOOGLE_GEMINI_BASE_URL", "GEMINI_API_BASE"),
        dict.fromkeys(
            ("GOOGLE_API_KEY", "GEMINI_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"), "x-goog-api-key"
        ),
    ),
)
URL_VARIABLES: Final = tuple(name for each in _PROVIDERS for name in each.url_variables)
_KEY_VARIABLES: Final = tuple(name for each in _PROVIDERS for name in each.key_headers)
_USUAL_KEY_VARIABLES: Final = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "GEMINI_API_KEY")
_CERTIFICATE_VARIABLES: Final = ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
_MIN_KEY_CHARS: Final = 8  # a shorter one, such as "EMPTY", may be part of any other value
_NOT_FORWARDED: Final = HOP_BY_HOP_HEADERS | {b"host", b"content-length", b"expect"}
_PLAIN_PATH: Final = re.compile(r"(?:[\w/.:@-]|%3[Aa])+")  # no server reads it in another way


@dataclass(frozen=True)
class Upstream:
    """Where the requests go that an agent sends to the URL in one variable."""

    provider: str
    url: URL = field(repr=False)  # it may hold a password
    key_header: tuple[bytes, bytes] | None = field(repr=False)  # with the user's key
    http_proxy: str | None = field(repr=False)

    @property
    def suffix(self) -> str:
        """What the proxy's URL has to end with, since some clients add it if it is absent."""
        return "/v1" if self.url.raw_path.rstrip("/").endswith("/v1") else ""


def find_upstreams(environment: Mapping[str, str]) -> dict[str, Upstream]:
    """Return an upstream for each variable that a trial gets: its URL here, or the provider's."""
    upstreams = {}
    for provider in _PROVIDERS:
        urls = {n: u for n in provider.url_variables if (u := environment.get(n, "").strip())}
        urls.setdefault(provider.url_variables[0], next(iter(urls.values()), provider.url))
        for variable, text in urls.items():
            url = _parse_url(variable, text)
            key_header = _find_key_header(provider, environment)
            upstreams[variable] = Upstream(provider.name, url, key_header, _find_http_proxy(url))
    return upstreams


def hide_keys(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the environment without the providers' URLs, and with a placeholder for their keys."""
    hidden = {name: value for name, value in environment.items() if name not in URL_VARIABLES}
    for variable in _KEY_VARIABLES:
        if len(key := environment.get(variable, "").strip()) >= _MIN_KEY_CHARS:
            hidden = {name: value.replace(key, PLACEHOLDER_KEY) for name, value in hidden.items()}
        if key:
            hidden[variable] = PLACEHOLDER_KEY
    return hidden


def fill_missing_keys(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the environment with a placeholder for each key, as clients do not start without."""
    keys = {name: environment.get(name) or PLACEHOLDER_KEY for name in _USUAL_KEY_VARIABLES}
    return {**environment, **keys}


class UpstreamClient:
    """Sends requests to the upstreams, and nowhere else. Make and use it in one event loop."""

    def __init__(self, upstreams: Mapping[str, Upstream], *, adds_keys: bool) -> None:
        self._upstreams, self._adds_keys = upstreams, adds_keys
        self._session = aiohttp.ClientSession(
            # An idle connection is dropped before a server is likely to drop it.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=4),
            timeout=aiohttp.ClientTimeout(sock_connect=MAX_CONNECT_S),  # the rest is the agent's
            cookie_jar=aiohttp.DummyCookieJar(),
            auto_decompress=False,
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            max_field_size=MAX_HEADER_BYTES,
        )

    @asynccontextmanager
    async def send(self, request: ProxyRequest) -> AsyncIterator[ProxyReply]:
        """Yield the upstream's reply. Raise `ConnectionError` if there is none or it breaks."""
        upstream = self._upstreams[request.upstream]
        if not (upstream.http_proxy or "http").lower().startswith("http"):
            remedy = "Set HTTPS_PROXY to an HTTP proxy, or list the provider under NO_PROXY"
            raise InputError("--proxy cannot reach the model through a SOCKS proxy", remedy=remedy)
        adds_key = self._adds_keys and request.api and _PLAIN_PATH.fullmatch(request.path)
        key_header = upstream.key_header if adds_key else None
        headers = _build_headers(request, upstream.url, key_header)
        try:
            async with self._session.request(
                request.method,
                _build_url(request, upstream.url, drops_key=key_header is not None),
                headers=[(k.decode(), v.decode(errors="replace")) for k, v in headers],
                data=request.body or None,
                allow_redirects=False,
                proxy=upstream.http_proxy,
                ssl=self._certificates if upstream.url.scheme == "https" else True,
            ) as response:
                headers = drop_headers(list(response.raw_headers), HOP_BY_HOP_HEADERS)
                yield ProxyReply(response.status, headers, response.content.iter_any())
        except aiohttp.ClientError as error:
            # Only these are known to quote no URL, in which there may be a key.
            is_plain = isinstance(error, aiohttp.ClientConnectorError)
            why = error if is_plain else type(error).__name__
            raise ConnectionError(f"the connection to {upstream.url.host} failed: {why}") from None

    def list_keys(self, request: ProxyRequest) -> list[str]:
        """Return the keys that the provider may quote in an error about this request."""
        values = [get_header(request.headers, name) for name in CREDENTIAL_HEADERS]
        keys = [value.decode(errors="replace").rpartition(" ")[2] for value in values]
        keys += [self.find_hidden_key(request), *re.findall(r"\bkey=([^&]+)", request.query)]
        return [key for key in keys if len(key) >= _MIN_KEY_CHARS]

    def find_hidden_key(self, request: ProxyRequest) -> str:
        """Return the key for this request that the agent must not learn, or "" if there is none."""
        key_header = self._upstreams[request.upstream].key_header if self._adds_keys else None
        key = key_header[1].decode().rpartition(" ")[2] if key_header else ""
        return key if len(key) >= _MIN_KEY_CHARS else ""

    async def close(self) -> None:
        """Close all connections."""
        await self._session.close()

    @cached_property
    def _certificates(self) -> ssl.SSLContext:
        """The authorities that the agent's own client would have trusted."""
        context = ssl.create_default_context()  # the system's, or SSL_CERT_FILE and SSL_CERT_DIR
        if not (os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR")):
            context.load_verify_locations(certifi.where())
        for variable in filter(os.environ.get, _CERTIFICATE_VARIABLES):
            path = os.environ[variable]
            try:
                context.load_verify_locations(*((None, path) if os.path.isdir(path) else (path,)))  # noqa: PTH112
            except OSError:
                raise InputError(f"{variable} names no file of certificates", file=path) from None
        return context


def _parse_url(variable: str, text: str) -> URL:
    try:
        url = URL(text)
        if url.scheme in ("http", "https") and url.host:
            return url
    except ValueError:
        pass
    raise InputError(f"{variable} is not an http:// or https:// URL", remedy="Correct or unset it")


def _find_key_header(
    provider: _Provider, environment: Mapping[str, str]
) -> tuple[bytes, bytes] | None:
    for variable, header in provider.key_headers.items():
        if key := environment.get(variable, "").strip():
            return header.encode(), (f"Bearer {key}" if header == "authorization" else key).encode()
    return None


def _find_http_proxy(url: URL) -> str | None:
    """Return the proxy that the user's settings, such as HTTPS_PROXY, name for a URL."""
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(f"{url.host}:{url.port}"):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _build_url(request: ProxyRequest, base: URL, *, drops_key: bool) -> URL:
    path = base.raw_path.rstrip("/") + request.path
    if path == "/messages" and base.host == "api.anthropic.com":
        path = "/v1/messages"  # the Vercel AI SDK takes the version for a part of the base URL
    own = [p for p in request.query.split("&") if not (drops_key and p.startswith("key="))]
    query = "&".join(filter(None, [base.raw_query_string, *own]))
    origin = base.origin().raw_authority
    return URL.build(
        scheme=base.scheme, authority=origin, path=path, query_string=query, encoded=True
    )


def _build_headers(
    request: ProxyRequest, base: URL, key_header: tuple[bytes, bytes] | None
) -> Headers:
    headers = drop_headers(request.headers, _NOT_FORWARDED)
    if key_header:
        headers = [*drop_headers(headers, CREDENTIAL_HEADERS), key_header]
    if base.user:  # as the clients do
        login = b64encode(f"{base.user}:{base.password or ''}".encode())
        headers = [
            *drop_headers(headers, [b"authorization"]),
            (b"authorization", b"Basic " + login),
        ]
    if request.api and (accepted := get_header(headers, b"accept-encoding")):
        # A model's reply has to be read, so it is asked for only in a compression that can be.
        offers = accepted.split(b",")
        kept = [o for o in offers if o.partition(b";")[0].strip().lower() in READABLE_ENCODINGS]
        narrowed = b"accept-encoding", b",".join(kept).strip() or b"identity"
        headers = [*drop_headers(headers, [b"accept-encoding"]), narrowed]
    return headers
