"""Reads a reply as it arrives, and tells how much of it is known to ask for no tool."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Final

from spangate.dialects.attributes import as_dict, decode_json
from spangate.jsonutil import Json, as_text
from spangate.proxy.http_messages import (
    BODY_HEADERS,
    MAX_BODY_BYTES,
    BodyDecoder,
    Headers,
    drop_headers,
    get_header,
)
from spangate.tracing.calls.stream_chunks import StreamAccumulator

END_OF_EVENT: Final = re.compile(rb"\r\n\r\n|\n\r\n|\r\n\n|\n\n|\r\r")
_LAST_EVENTS: Final = ("message_stop", "response.completed", "response.incomplete")
_MAY_BE_A_CALL: Final = re.compile(r'(?i)"[^"]*(?:tool|function|call|arguments)[^"]*"')
# What the code that reads a reply raises for a value of the wrong type.
SHAPE_ERRORS: Final = (ValueError, TypeError, AttributeError, LookupError, RecursionError)


def read_event_data(event: bytes) -> str:
    """Return the data of a server-sent event. Raise `ValueError` if it is not one."""
    data = []
    for line in event.removeprefix(b"\xef\xbb\xbf").splitlines():
        name, _, value = line.partition(b":")
        if name == b"data":
            data.append(value)
        elif name not in (b"", b"event", b"id", b"retry"):  # Gemini ends a stream with bare JSON
            data.append(line)
    return b"\n".join(data).decode(errors="replace").strip()


class ReplyReader:
    """Collects one reply. Nothing is parsed until `release` or `finish` is called."""

    def __init__(self, status: int, headers: Headers) -> None:
        self.status, self.headers = status, headers
        self.content_type = get_header(headers, b"content-type").decode(errors="replace")
        self.is_stream = status < 300 and "event-stream" in self.content_type.lower()
        self.raw = bytearray()  # as it was sent, and only its start if it is too large
        self.body = bytearray()  # uncompressed, as far as it has been read
        self.is_decoded = True  # whether all of `raw` can be uncompressed
        self.response: dict[str, Json] = {}  # in the form of a reply that is not streamed
        self.problem: str | None = None  # why it cannot be read
        self.error: str | None = None  # what the provider says went wrong
        self.has_ended = False  # its last event has come
        self._decoder, self._chunks = BodyDecoder(headers), StreamAccumulator()
        self._decoded_bytes = self._parsed_bytes = self._released_bytes = 0

    @property
    def is_too_large(self) -> bool:
        """Whether the reply is past the limit, so that only its start is kept."""
        return len(self.raw) > MAX_BODY_BYTES

    @property
    def asks_for_tools(self) -> bool:
        """Whether the events so far have begun a call that the agent is to run."""
        return self._chunks.asks_for_tools

    @property
    def held_headers(self) -> Headers:
        """The headers that go with what `release` and `get_rest` return."""
        return drop_headers(self.headers, BODY_HEADERS) if self.is_stream else self.headers

    def add(self, chunk: bytes) -> None:
        """Add the next piece of the reply."""
        if not self.is_too_large:
            self.raw += chunk

    def release(self) -> bytes:
        """Return a stream's next whole events, up to the first that may be part of a tool call."""
        start = self._released_bytes
        if self.is_stream:
            self._read_events(searched=self._decode())
        return bytes(self.body[start : self._released_bytes])

    def get_rest(self) -> bytes:
        """Return all that `release` has not. Call `finish` first."""
        return bytes(self.body[self._released_bytes :] if self.is_stream else self.raw)

    def finish(self, *, is_whole: bool = True) -> None:
        """Read all that has come, and set `response`, `error` and `problem`."""
        released, searched = self._released_bytes, self._decode()
        is_json = self.body.lstrip().startswith((b"{", b"[")) and not self._parsed_bytes
        if self.status >= 400:
            text = self.body.decode(errors="replace").strip()
            self.error = _describe_error(as_dict(text).get("error") or text)
        elif is_json:
            self._read_json(decode_json(self.body.decode(errors="replace")))
        else:
            self._read_events(searched)
            if is_whole:  # some clients take an event that lacks its blank line
                self._read_event(bytes(self.body[self._parsed_bytes :]))
        self._released_bytes = released
        with suppress(*SHAPE_ERRORS):
            self.response = self.response or as_dict(self._chunks.response())
        if self.status < 400 and not (self.response or self.error):
            self.problem = self.problem or "it is in no known format"
        if 300 <= self.status < 400:
            self.problem = "it is a redirect, which leads past the proxy"
        elif self.response.get("status") in ("queued", "in_progress"):
            self.problem = "it runs in the background"

    def decode_body(self) -> bytes | None:
        """Return the whole body uncompressed, or None if that cannot be done."""
        self._decode()
        return bytes(self.body) if self.is_decoded else None

    def _decode(self) -> int:
        """Add to `body` what is new in `raw`. Return how long it was before."""
        length, new = len(self.body), bytes(self.raw[self._decoded_bytes :])
        self._decoded_bytes = len(self.raw)
        try:
            if self.is_too_large:
                raise ValueError(f"it is over {MAX_BODY_BYTES // 2**20} MiB")
            self.body += self._decoder.decode(new) if new and self.is_decoded else b""
        except ValueError as error:
            self.is_decoded, self.problem = False, str(error)
        return length

    def _read_json(self, value: Json) -> None:
        if isinstance(value, list):  # Gemini's stream, unless events were asked for
            for chunk in value:
                self._add_chunk(chunk)
        elif not isinstance(value, dict):
            self.problem = "it is not valid JSON"
        elif value.get("error"):
            self.error, self.response = _describe_error(value["error"]), value
        elif _is_whole_reply(value):
            self.response = value

    def _read_events(self, searched: int) -> None:
        """Read the whole events that end after the first `searched` bytes."""
        position = max(searched - 3, self._parsed_bytes)
        while found := END_OF_EVENT.search(self.body, position):
            self._read_event(bytes(self.body[self._parsed_bytes : found.start()]))
            self._parsed_bytes = position = found.end()
            if not (self.problem or self.asks_for_tools):
                self._released_bytes = position

    def _read_event(self, event: bytes) -> None:
        if (data := read_event_data(event)) == "[DONE]":
            self.has_ended = True
        elif data:
            self._add_chunk(decode_json(data))

    def _add_chunk(self, chunk: Json) -> None:
        if not isinstance(chunk, dict):
            self.problem = "one of its events is not a JSON object"
            return
        self.has_ended |= chunk.get("type") in _LAST_EVENTS
        if is_error := bool(chunk.get("error")) or chunk.get("type") == "error":
            self.error = _describe_error(chunk.get("error") or chunk)
        try:
            is_known = self._chunks.add(chunk)
        except SHAPE_ERRORS:
            self.problem = "one of its events is malformed"
            return
        # Providers add kinds of events, such as pings, which clients are told to ignore.
        if not (is_known or is_error) and _MAY_BE_A_CALL.search(as_text(chunk)):
            self.problem = "one of its events is of no known kind"


def _is_whole_reply(value: dict[str, Json]) -> bool:
    """Return whether a body has the list of choices, items, blocks or candidates of a known API."""
    key = next((k for k in ("choices", "output", "content", "candidates") if k in value), None)
    if key is None:
        return "promptFeedback" in value or "usageMetadata" in value  # Gemini declined to answer
    items = value[key]
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        return False
    return key != "choices" or all(_is_chat_message(item.get("message")) for item in items)


def _is_chat_message(message: Json) -> bool:
    calls = message.get("tool_calls") or [] if isinstance(message, dict) else None
    return isinstance(calls, list) and all(isinstance(call, dict) for call in calls)


def _describe_error(error: Json) -> str:
    fields = error if isinstance(error, dict) else {}
    kind = fields.get("status") or fields.get("code") or fields.get("type")
    return ": ".join(as_text(each) for each in (kind, fields.get("message") or error) if each)
