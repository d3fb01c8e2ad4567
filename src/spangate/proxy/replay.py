"""Serves a trial recorded replies in place of the provider's."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import AsyncIterator, Iterable, Iterator
from itertools import accumulate
from typing import Protocol, TypeAlias

from msgspec.structs import replace

from spangate.dialects.attributes import decode_json
from spangate.jsonutil import Json, dump
from spangate.proxy.http_messages import ProxyReply
from spangate.proxy.recordings import RecordedReply, Recording
from spangate.proxy.replies import END_OF_EVENT, read_event_data

# A string in a JSON value: what holds it, and its key or index there.
_Place: TypeAlias = tuple[Json, str | int]


class NotRecordedError(Exception):
    """A request has no reply, and must not go to the provider either."""


class ReplySource(Protocol):
    """Decides for one trial which requests are answered without the provider."""

    async def find_reply(self, digest: str) -> RecordedReply | None:
        """Return the reply to the next request, or None to send that to the provider."""


class ExactReplay:
    """Answers the n-th equal request with the n-th reply, and refuses any other request.

    It keeps to the first of the `recordings` that knows the trial's first request.
    """

    def __init__(self, recordings: Iterable[Recording], folder: str) -> None:
        self._recordings, self._folder = iter(recordings), folder
        self._recorded_folder = ""
        self._replies: defaultdict[str, deque[RecordedReply]] = defaultdict(deque)

    async def find_reply(self, digest: str) -> RecordedReply:
        """Return the recorded reply, or raise `NotRecordedError`."""
        if not self._recorded_folder:
            self._choose_recording(digest)
        if not (replies := self._replies.get(digest)):
            raise NotRecordedError
        # A last reply that failed stays, for the client's retries.
        is_kept = len(replies) == 1 and (replies[0].status >= 400 or replies[0].is_cut)
        reply = replies[0] if is_kept else replies.popleft()
        return move_reply(reply, self._recorded_folder, self._folder)

    def _choose_recording(self, digest: str) -> None:
        for recording in self._recordings:
            if any(reply.request == digest for reply in recording.replies):
                self._recorded_folder = recording.folder
                for reply in recording.replies:
                    self._replies[reply.request].append(reply)
                return


class KeptReplies:
    """Answers a re-run's first model calls with a recording's first replies, whatever they ask.

    Concurrent calls may arrive in another order, so a reply to an equal request goes first.
    """

    def __init__(self, recording: Recording, count: int, folder: str) -> None:
        self._recorded_folder, self._folder = recording.folder, folder
        replies = recording.model_replies
        self._kept, self._dropped = replies[:count], {reply.request for reply in replies[count:]}
        self._errors: dict[str, RecordedReply] = {}  # by request, for the client's retries
        self.is_live = False  # a call has gone to the provider

    def find_reply(self, digest: str) -> RecordedReply | None:
        """Return the reply to the next model call, or None to send that to the provider."""
        reply = next((each for each in self._kept if each.request == digest), None)
        if reply is None and digest in self._errors and digest not in self._dropped:
            return self._errors[digest]
        if reply is None and (digest in self._dropped or not self._kept):
            self.is_live = True
            return None
        self._kept.remove(reply := reply or self._kept[0])
        if reply.status >= 400 or reply.is_cut:
            self._errors[digest] = reply
        return move_reply(reply, self._recorded_folder, self._folder)


def as_proxy_reply(recorded: RecordedReply) -> ProxyReply:
    """Return a recorded reply as if it arrived now, all at once."""

    async def iter_chunks() -> AsyncIterator[bytes]:
        yield recorded.body
        if recorded.is_cut:
            raise ConnectionError("the connection failed, as it did in the recording")

    fields = {
        "content-type": recorded.content_type,
        "content-encoding": recorded.encoding,
        "content-length": "" if recorded.is_cut else str(len(recorded.body)),
    }
    headers = [(name.encode(), value.encode()) for name, value in fields.items() if value]
    return ProxyReply(recorded.status, headers, iter_chunks())


def move_reply(reply: RecordedReply, old: str, new: str) -> RecordedReply:
    """Return a reply that names the folder `new` wherever it named `old`."""
    if reply.encoding or not old:
        return reply
    body = reply.body.replace(dump(old)[1:-1].encode(), dump(new)[1:-1].encode())
    if "event-stream" in reply.content_type:
        body = _replace_across_events(body, old, new)
    return replace(reply, body=body)


def _replace_across_events(stream: bytes, old: str, new: str) -> bytes:
    """Replace a text that a stream sends in pieces, each in the same field of another event."""
    ends = [found.end() for found in END_OF_EVENT.finditer(stream)]
    events = [stream[start:end] for start, end in zip([0, *ends], [*ends, None], strict=True)]
    texts = list(map(read_event_data, events))
    values = list(map(decode_json, texts))
    fields: defaultdict[str, list[_Place]] = defaultdict(list)
    for value in values:
        for path, place in _iter_strings(value):
            fields[path].append(place)
    if not sum(_replace_across(places, old, new) for places in fields.values()):
        return stream
    return b"".join(
        event if value == decode_json(text) else event.replace(text.encode(), dump(value).encode())
        for event, text, value in zip(events, texts, values, strict=True)
    )


def _iter_strings(value: Json, path: str = "") -> Iterator[tuple[str, _Place]]:
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(item, str):
                yield f"{path}/{key}", (value, key)
            else:
                yield from _iter_strings(item, f"{path}/{key}")


def _replace_across(places: list[_Place], old: str, new: str) -> bool:
    """Replace `old` in what the pieces add up to, and cut that at the same offsets again."""
    pieces = [holder[key] for holder, key in places]
    if old not in (whole := "".join(pieces)):
        return False
    whole, starts = whole.replace(old, new), [0, *accumulate(map(len, pieces[:-1]))]
    for (holder, key), start, end in zip(places, starts, [*starts[1:], None], strict=True):
        holder[key] = whole[start:end]
    return True
