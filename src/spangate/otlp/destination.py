"""The two ways in which a collector can fail to take a batch."""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Callable
from typing import Final, NamedTuple, TypeVar
from urllib.parse import unquote, urlsplit

from spangate.errors import InputError


class PermanentSendError(Exception):
    """It will never take this batch."""


class RetryableSendError(Exception):
    """It may take the batch later."""

    def __init__(self, cause: str, wait_s: float = 0) -> None:
        super().__init__(cause)
        self.wait_s = wait_s


# MERGED Where and how to send, from the standard OTEL_EXPORTER_OTLP_* variables.
# MERGED
# MERGED As OpenTelemetry's specification asks, case does not matter in a choice, and a value that i
# MERGED recognised gets a warning and counts as unset. A warning never quotes it: it may hold a pas


T = TypeVar("T")

_PREFIX: Final = "OTEL_EXPORTER_OTLP_"
_GRPC_PORT: Final = 4317
_PATH: Final = "/v1/traces"
_TIMEOUT_S: Final = 10.0
_SOCKETS: Final = ("unix:", "unix-abstract:")  # gRPC's names for a Unix socket
_OTLP_EXPORTERS: Final = frozenset({"otlp", "otlp_proto_grpc", "otlp_proto_http"})
_OTHER_EXPORTERS: Final = frozenset(
    {"none", "console", "logging", "otlp/stdout", "zipkin", "jaeger"}
)
_HEADER: Final = re.compile(r"[\w!#$%&'*+.^`|~-]+=[\t -~]*", re.ASCII)
_log: Final = logging.getLogger("spangate")


class Destination(NamedTuple):
    """A collector, and all that is needed to send to it."""

    url: str
    grpc: bool
    headers: tuple[tuple[str, str], ...]
    compression: str | None
    timeout_s: float
    certificate: str | None
    client_key: str | None
    client_certificate: str | None

    def __repr__(self) -> str:
        return f"Destination({self.address})"  # headers hold credentials

    @property
    def address(self) -> str:
        """The host and port, or the Unix socket, without any credentials."""
        if self.url.startswith(_SOCKETS):
            return self.url
        return urlsplit(self.url).netloc.rpartition("@")[2]

    @property
    def endpoint(self) -> str:
        """What OpenTelemetry's own exporter for this collector would hold as its endpoint."""
        return self.address if self.grpc else self.url


def find_destination(endpoint: str | None) -> Destination | None:
    """Return the collector at `endpoint` or else the one in the environment, if there is one.

    Raises InputError for an `endpoint` that is no URL, but never for a variable.
    """
    try:
        url = _url(endpoint) if endpoint else None
    except ValueError as error:
        raise InputError(f"the OTLP endpoint {error}") from None
    exact = None if url else _variable(f"{_PREFIX}TRACES_ENDPOINT", _url)
    url = url or exact or _variable(f"{_PREFIX}ENDPOINT", _url)
    if url is None or not (endpoint or _otlp_is_chosen()):
        return None
    protocol = _choice("PROTOCOL", "http/protobuf", "http/json", "grpc")
    parts = urlsplit(url)
    grpc = protocol == "grpc" or url.startswith(_SOCKETS)
    grpc = grpc or (protocol is None and parts.port == _GRPC_PORT)
    if not (grpc or exact or parts.path.endswith(_PATH)):
        url = parts._replace(path=parts.path.rstrip("/") + _PATH).geturl()
    compression = _choice("COMPRESSION", "none", "gzip", "deflate")
    return Destination(
        url,
        grpc,
        _setting("HEADERS", _headers) or (),
        None if compression == "none" else compression,
        _setting("TIMEOUT", _timeout_s) or _TIMEOUT_S,
        _setting("CERTIFICATE", str),
        _setting("CLIENT_KEY", str),
        _setting("CLIENT_CERTIFICATE", str),
    )


def _variable(name: str, read: Callable[[str], T]) -> T | None:
    """`read` raises a ValueError that says what is wrong with the value."""
    if text := os.environ.get(name, "").strip():
        try:
            return read(text)
        except ValueError as error:
            _log.warning("Ignoring %s, which %s.", name, error)
    return None


def _setting(name: str, read: Callable[[str], T]) -> T | None:
    for_traces = _variable(f"{_PREFIX}TRACES_{name}", read)
    return _variable(_PREFIX + name, read) if for_traces is None else for_traces


def _choice(name: str, *choices: str) -> str | None:
    def read(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"must be one of: {', '.join(choices)}")
        return text.lower()

    return _setting(name, read)


def _url(text: str) -> str:
    if text.startswith(_SOCKETS):
        return text
    url = text.removeprefix("dns:///")  # gRPC's long form of HOST:PORT
    if "://" not in url:
        url = f"{'http' if _choice('INSECURE', 'true', 'false') == 'true' else 'https'}://{url}"
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    except ValueError:
        pass
    raise ValueError("must be a URL such as http://HOST:4318")


def _timeout_s(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,10}(\.[0-9]*)?", text):
        raise ValueError("must be a number without a unit")
    # The specification counts in milliseconds and OpenTelemetry's Python exporters in seconds.
    return float(text) if float(text) <= 120 else float(text) / 1000


def _headers(text: str) -> tuple[tuple[str, str], ...]:
    headers = []
    for number, entry in enumerate(text.split(","), 1):
        name, equals, value = (unquote(part).strip() for part in entry.partition("="))
        if _HEADER.fullmatch(name + equals + value) and "=" not in name:
            headers.append((name.lower(), value))
        elif entry.strip():
            _log.warning("Ignoring OTLP header %d, which must be NAME=VALUE in ASCII.", number)
    return tuple(headers)


def _otlp_is_chosen() -> bool:
    """Whether OTEL_TRACES_EXPORTER, a list, names OTLP or no exporter at all."""
    listed = os.environ.get("OTEL_TRACES_EXPORTER", "").lower().split(",")
    names = {name.strip() for name in listed} - {""}
    if unknown := names - _OTLP_EXPORTERS - _OTHER_EXPORTERS:
        from importlib.metadata import entry_points

        if unknown := unknown - entry_points(group="opentelemetry_traces_exporter").names:
            _log.warning("Ignoring a name in OTEL_TRACES_EXPORTER that is no installed exporter's.")
            names -= unknown
    return not names or not names.isdisjoint(_OTLP_EXPORTERS)
