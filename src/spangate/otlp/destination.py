"""The collector to send to, as the standard OTEL_EXPORTER_OTLP_* variables describe it.

As OpenTelemetry's specification asks, a choice is case-insensitive, and an invalid value gets a
warning and counts as unset. The warning never quotes the value, which may hold a password.
"""

from __future__ import annotations

import logging
import os
import re
from collections.abc import Callable
from functools import partial
from typing import Final, Literal, NamedTuple, TypeVar
from urllib.parse import unquote, urlsplit

from spangate.errors import InputError

T = TypeVar("T")
Signal = Literal["traces", "logs"]

_PREFIX: Final = "OTEL_EXPORTER_OTLP_"
_GRPC_PORT: Final = 4317
_DEFAULT_TIMEOUT_S: Final = 10.0
_SOCKETS: Final = ("unix:", "unix-abstract:")  # gRPC's names for a Unix socket
_OTLP_EXPORTERS: Final = frozenset({"otlp", "otlp_proto_grpc", "otlp_proto_http"})
_OTHER_EXPORTERS: Final = frozenset(
    {"none", "console", "logging", "otlp/stdout", "zipkin", "jaeger"}
)
_HEADER: Final = re.compile(r"[\w!#$%&'*+.^`|~-]+=[\t -~]*", re.ASCII)
_log: Final = logging.getLogger("spangate")


class PermanentSendError(Exception):
    """The collector will never accept this batch."""


class RetryableSendError(Exception):
    """The collector may accept this batch later, after at least `wait_s` seconds."""

    def __init__(self, cause: str, wait_s: float = 0) -> None:
        super().__init__(cause)
        self.wait_s = wait_s


class Destination(NamedTuple):
    """A collector's address, with the settings for connecting to it."""

    url: str
    grpc: bool
    headers: tuple[tuple[str, str], ...]
    compression: str | None
    timeout_s: float
    certificate: str | None
    client_key: str | None
    client_certificate: str | None
    signal: Signal = "traces"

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
        """The endpoint that OpenTelemetry's own exporter would have for this collector."""
        return self.address if self.grpc else self.url


def find_destination(endpoint: str | None, signal: Signal = "traces") -> Destination | None:
    """Return the collector at `endpoint` or else the one in the environment, if there is one.

    Raises InputError if `endpoint` is not a valid URL, but never for a variable.
    """
    parse_url = partial(_parse_url, signal=signal)
    try:
        url = parse_url(endpoint) if endpoint else None
    except ValueError as error:
        raise InputError(f"the OTLP endpoint {error}") from None
    own_url = None if url else _read_variable(f"{_PREFIX}{signal.upper()}_ENDPOINT", parse_url)
    url = url or own_url or _read_variable(f"{_PREFIX}ENDPOINT", parse_url)
    if url is None or not (endpoint or _is_otlp_chosen()):
        return None
    protocol = _read_choice(signal, "PROTOCOL", "http/protobuf", "http/json", "grpc")
    parts = urlsplit(url)
    grpc = protocol == "grpc" or url.startswith(_SOCKETS)
    grpc = grpc or (protocol is None and parts.port == _GRPC_PORT)
    if not (grpc or own_url or parts.path.endswith(f"/v1/{signal}")):
        url = parts._replace(path=parts.path.rstrip("/") + f"/v1/{signal}").geturl()
    compression = _read_choice(signal, "COMPRESSION", "none", "gzip", "deflate")
    return Destination(
        url,
        grpc,
        _read_setting(signal, "HEADERS", _parse_headers) or (),
        None if compression == "none" else compression,
        _read_setting(signal, "TIMEOUT", _parse_timeout) or _DEFAULT_TIMEOUT_S,
        _read_setting(signal, "CERTIFICATE", str),
        _read_setting(signal, "CLIENT_KEY", str),
        _read_setting(signal, "CLIENT_CERTIFICATE", str),
        signal,
    )


def _read_variable(name: str, parse: Callable[[str], T]) -> T | None:
    """Return a variable's value. `parse` raises a ValueError that says what is wrong with it."""
    if text := os.environ.get(name, "").strip():
        try:
            return parse(text)
        except ValueError as error:
            _log.warning("Ignoring %s, which %s.", name, error)
    return None


def _read_setting(signal: Signal, name: str, parse: Callable[[str], T]) -> T | None:
    """Return a setting from the signal's own variable, or else from the general one."""
    own = _read_variable(f"{_PREFIX}{signal.upper()}_{name}", parse)
    return _read_variable(_PREFIX + name, parse) if own is None else own


def _read_choice(signal: Signal, name: str, *choices: str) -> str | None:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"must be one of: {', '.join(choices)}")
        return text.lower()

    return _read_setting(signal, name, parse)


def _parse_url(text: str, signal: Signal) -> str:
    if text.startswith(_SOCKETS):
        return text
    url = text.removeprefix("dns:///")  # gRPC's long form of HOST:PORT
    if "://" not in url:
        is_insecure = _read_choice(signal, "INSECURE", "true", "false") == "true"
        url = f"{'http' if is_insecure else 'https'}://{url}"
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return url
    except ValueError:
        pass
    raise ValueError("must be a URL such as http://HOST:4318")


def _parse_timeout(text: str) -> float:
    if not re.fullmatch(r"[0-9]{1,10}(\.[0-9]*)?", text):
        raise ValueError("must be a number without a unit")
    # The specification counts in milliseconds and OpenTelemetry's Python exporters in seconds.
    return float(text) if float(text) <= 120 else float(text) / 1000


def _parse_headers(text: str) -> tuple[tuple[str, str], ...]:
    headers = []
    for number, entry in enumerate(text.split(","), 1):
        name, equals, value = (unquote(part).strip() for part in entry.partition("="))
        if _HEADER.fullmatch(name + equals + value) and "=" not in name:
            headers.append((name.lower(), value))
        elif entry.strip():
            _log.warning("Ignoring OTLP header %d, which must be NAME=VALUE in ASCII.", number)
    return tuple(headers)


def _is_otlp_chosen() -> bool:
    """Return whether the list in OTEL_TRACES_EXPORTER names OTLP, or no exporter at all."""
    listed = os.environ.get("OTEL_TRACES_EXPORTER", "").lower().split(",")
    names = {name.strip() for name in listed} - {""}
    if unknown := names - _OTLP_EXPORTERS - _OTHER_EXPORTERS:
        from importlib.metadata import entry_points

        if unknown := unknown - entry_points(group="opentelemetry_traces_exporter").names:
            _log.warning("Ignoring an exporter in OTEL_TRACES_EXPORTER that is not installed.")
            names -= unknown
    return not names or not names.isdisjoint(_OTLP_EXPORTERS)
