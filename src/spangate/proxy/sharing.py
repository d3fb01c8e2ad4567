"""Gives a candidate's trial the replies that the baseline's got, while their requests are equal.

Whether a reply is shared never depends on what it says. Each is therefore as good as a new one,
and the candidate's outcomes have the distribution that they would have alone.
"""

from __future__ import annotations

import asyncio
import re
from collections import defaultdict, deque
from contextlib import suppress
from itertools import pairwise
from typing import Final

import msgspec

from spangate.dialects.attributes import as_dict, as_list
from spangate.jsonutil import Json, canonical_json, dump
from spangate.proxy.apis import ModelApi
from spangate.proxy.http_messages import BODY_HEADERS, HOP_BY_HOP_HEADERS, ProxyRequest
from spangate.proxy.recordings import RecordedReply, Recording, RecordingKey, SharingKey
from spangate.proxy.replay import move_reply

_TRANSPORT_HEADERS: Final = HOP_BY_HOP_HEADERS | {*BODY_HEADERS, b"host", b"date", b"expect"}
_CREDENTIAL_OR_ID: Final = re.compile(
    rb"auth|api-?key|subscription-key|token$|secret|cookie|signature|idempotency|retry-count"
    rb"|(request|correlation|invocation|session|span)[-_]?id|trace|baggage|^(x-)?b3|^x-datadog-"
)
# Besides model calls, the requests that leave nothing behind at the provider.
_STATELESS_PATH: Final = re.compile(
    r"(embeddings|embedContents?|completions|moderations|rerank|tokens|/(images|audio)/\w+)/*$",
    re.IGNORECASE,
)
# With these a model call acts on state outside the trial, as a shared reply would not. A thread's
# reply can be continued only once.
_STATEFUL_FIELDS: Final = ("conversation", "container", "mcp_servers", "thread")
_MESSAGE_FIELDS: Final = ("messages", "input", "contents")


class SharedReplies:
    """Answers the n-th equal request with the paired trial's n-th reply, until a request differs.

    Args:
        paired: The baseline's recording. Without one, nothing is shared.
        folder: This trial's own.
        keeps_pace: Whether each reply takes as long as it did, since time may decide the outcome.
    """

    def __init__(self, paired: Recording | None, folder: str, *, keeps_pace: bool = False) -> None:
        self._paired_folder, self._folder = paired.folder if paired else "", folder
        self._replies: defaultdict[str, deque[RecordedReply]] = defaultdict(deque)
        self._failed: set[str] = set()  # the requests that got an error
        self._has_diverged, self._has_live_reply = paired is None, False
        keys = []
        for reply in paired.replies if paired else ():
            keys.append(key := reply.sharing or SharingKey())
            if key.is_error:
                self._failed.add(key.request)
            else:
                self._replies[key.request].append(reply)
        self._not_asked = set(self._failed)
        # An agent may go by the order in which concurrent calls end.
        is_concurrent = any(b.start_s < a.start_s + a.duration_s / 2 for a, b in pairwise(keys))
        self._keeps_pace = keeps_pace or is_concurrent

    @property
    def has_same_requests(self) -> bool:
        """Whether the trial has made the paired trial's requests, and got no reply of its own."""
        is_left = self._not_asked or any(self._replies.values())
        return not (self._has_diverged or self._has_live_reply or is_left)

    async def find_reply(self, key: SharingKey) -> RecordedReply | None:
        """Return the reply to the next request, or None to send that to the provider."""
        replies = self._replies.get(key.request)
        is_known = bool(key.request) and (bool(replies) or key.request in self._failed)
        if not is_known or (key.needs_same_folder and self._folder != self._paired_folder):
            self._has_diverged = True
        self._not_asked.discard(key.request)
        if self._has_diverged or not replies:
            return None
        reply = replies.popleft()
        if self._keeps_pace and reply.sharing:
            await asyncio.sleep(reply.sharing.duration_s)
        return move_reply(reply, self._paired_folder, self._folder)

    def record_live_reply(self) -> None:
        """Note that the provider has answered a request, and not with an error."""
        self._has_live_reply = True


def make_sharing_key(request: ProxyRequest, folder: str, secret: RecordingKey) -> SharingKey:
    """Return a request's key, which leaves out credentials, per-request ids and the folder."""
    body, fields = request.body, dict[str, Json]()
    with suppress(ValueError, RecursionError):
        fields = msgspec.json.decode(request.decode_body(), type=dict[str, Json])
        body = canonical_json(
            {k: v if k in _MESSAGE_FIELDS else _keep_property_order(v) for k, v in fields.items()}
        )
    if not _is_stateless(request, fields):
        return SharingKey()
    headers = sorted(
        (name, value.decode("latin-1"))
        for name, value in ((name.lower(), value) for name, value in request.headers)
        if name not in _TRANSPORT_HEADERS and not _CREDENTIAL_OR_ID.search(name)
    )
    target = [request.method, request.upstream, request.path, request.query_without_key, headers]
    whole = dump(target).encode() + body
    placeless = whole.replace(dump(folder)[1:-1].encode(), b"\0") if folder else whole
    # Signed reasoning and a response that the provider keeps cannot be given another path.
    is_fixed = request.api not in (None, ModelApi.CHAT_COMPLETIONS)
    return SharingKey(secret.sign(placeless), needs_same_folder=is_fixed and placeless != whole)


def _is_stateless(request: ProxyRequest, fields: dict[str, Json]) -> bool:
    if request.api is None:
        return request.method == "GET" or bool(_STATELESS_PATH.search(request.path))
    has_remote_tools = any(as_dict(t).get("type") == "mcp" for t in as_list(fields.get("tools")))
    return not (has_remote_tools or any(map(fields.get, _STATEFUL_FIELDS)))


def _keep_property_order(value: Json) -> Json:
    """Make a list of each schema's properties, as a model fills them in in that order."""
    if isinstance(value, list):
        return list(map(_keep_property_order, value))
    if not isinstance(value, dict):
        return value
    kept = {key: _keep_property_order(item) for key, item in value.items()}
    if isinstance(properties := kept.get("properties"), dict):
        kept["properties"] = list(properties.items())
    return kept
