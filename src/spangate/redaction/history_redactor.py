"""Redacts each message of a conversation once, however many model calls send it again."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from itertools import compress, count
from operator import itemgetter, not_
from typing import Any, Final

from spangate.message_history import (
    History,
    MessagePool,
    is_assistant_message,
    join_json_array,
    split_json_array,
)
from spangate.redaction.known_secrets import echoed_in
from spangate.trajectory import Span

MAX_REMEMBERED_BYTES: Final = 64 * 2**20
_MAX_BATCH_CHARACTERS: Final = 2**20  # well under the size at which a payload is cut
_MAX_CONTEXT: Final = 32  # earlier messages that are redacted along with a new one
_ENTRY_BYTES: Final = 200
_NONE: Final[frozenset[str]] = frozenset()

# A message is known by the one before it too, which may have asked for a secret.
_Key = tuple[str, str]
_Redacted = tuple[str, str]  # its text and digest


class HistoryRedactor:
    """Takes a model call with a long input, and leaves its messages in `history`, redacted.

    A redacted message is remembered with the secrets that its run knew. So one that turns up late
    goes from the whole history too, and no run misses a secret because another found it first.
    `known_secrets` gives a pair: those of the environment, and the set of those of a span's run.
    """

    def __init__(
        self,
        redact: Callable[[Span], Span],
        known_secrets: Callable[[Span], Any],
        sign: Callable[[bytes], str],
    ) -> None:
        self._redact, self._known_secrets, self._sign = redact, known_secrets, sign
        self._forget()

    def span(self, span: Span) -> Span:
        """Redact a model call in place. An input that is no list of messages stays text."""
        raw = span.history.messages() if span.history else split_json_array(span.input_json or "")
        if not raw:
            return self._redact(span)
        span.history = span.input_json = None
        redacted = self._redact_with(span, raw)
        if not redacted:  # redaction could not keep them apart, as when it has to cut one
            span.input_json = join_json_array(raw)
            return self._redact(span)
        span.history = History.of(list(map(itemgetter(0), redacted)))
        digests = "".join(map(itemgetter(1), redacted))
        span.input_digest = span.input_digest or self._sign(digests.encode())
        return span

    def _forget(self) -> None:
        self._remembered: dict[Hashable, dict[_Key, _Redacted]] = {}  # by the secrets known
        self._applied: dict[str, frozenset[str]] = {}  # by run, those at its last call
        self._room = MAX_REMEMBERED_BYTES

    def _redact_with(self, span: Span, raw: list[str]) -> list[_Redacted]:
        """Redacts the rest of the span too, and returns the messages; nothing if it cannot."""
        if self._room < 0:
            self._forget()
        run, before = span.run_id or span.trace_id, ["", *raw]
        environment, secrets = self._known_secrets(span)
        applied = self._applied.get(run, _NONE)
        if not applied <= secrets:  # the run has forgotten some, and must find them again
            applied = _NONE
        remembered = self._remembered.setdefault((environment, applied), {})
        found = list(map(remembered.get, zip(before, raw, strict=False)))
        new = self._fill(found, raw, span)
        secrets = self._known_secrets(span)[1]
        if new is not None and secrets != applied:
            _forget_echoes(found, secrets - applied)
            new = None if self._fill(found, raw, span) is None else range(len(raw))
            remembered = self._remembered.setdefault((environment, secrets), {})
            self._applied[run] = secrets
        if new is None:
            return []
        redacted = list(filter(None, found))
        harmless = self._remembered.setdefault((environment, _NONE), {})
        for position in new:
            key = before[position], raw[position]
            remembered[key] = redacted[position]
            if redacted[position][0] == raw[position]:
                harmless[key] = redacted[position]
        self._room -= _ENTRY_BYTES * len(new)
        return redacted

    def _fill(
        self, found: list[_Redacted | None], raw: list[str], span: Span
    ) -> Sequence[int] | None:
        """Redacts the messages that `found` lacks, and gives their positions; None if it fails."""
        missing = list(compress(count(), map(not_, found)))
        for batch in list(_batches(raw, missing)) or [[]]:
            texts = self._batch([raw[position] for position in batch], span)
            if len(texts) != len(batch):
                return None
            for position, text in zip(batch, texts, strict=True):
                if found[position] is None:
                    text = raw[position] if text == raw[position] else text  # one copy
                    found[position] = text, self._sign(text.encode())
                    self._room -= len(text)
        return missing

    def _batch(self, messages: list[str], span: Span) -> list[str]:
        """Redacts the span as if these messages were all of its input."""
        text, cut, digest = join_json_array(messages), span.input_cut, span.input_digest
        span.input_json, span.input_cut, span.input_digest = text, False, "unused"
        self._redact(span)
        redacted = None if span.input_cut else span.input_json
        span.input_json, span.input_cut, span.input_digest = None, cut, digest
        return messages if redacted == text else split_json_array(redacted or "")


def messages_of(spans: Iterable[Span]) -> list[str]:
    """Return the messages in the histories of spans, as JSON texts, each once."""
    messages: dict[str, None] = {}
    for span in spans:
        if span.history is not None:
            messages.update(dict.fromkeys(span.history.messages()))
    return list(messages)


def change_messages(spans: Sequence[Span], change: Callable[[str], str]) -> None:
    """Change the JSON text of each message in the histories of spans, calling once for each."""
    changed = {old: new for old in messages_of(spans) if (new := change(old)) != old}
    pool = MessagePool()
    for span in spans if changed else ():
        if span.history is not None:
            messages = span.history.messages()
            span.history = pool.share(list(map(changed.get, messages, messages)))


def _forget_echoes(found: list[_Redacted | None], secrets: frozenset[str]) -> None:
    texts = [redacted[0] if redacted else "" for redacted in found]
    if echoed := echoed_in("".join(texts), dict.fromkeys(secrets, "")):
        for position, text in enumerate(texts):
            if echoed_in(text, echoed):
                found[position] = None


def _batches(raw: list[str], missing: list[int]) -> Iterator[list[int]]:
    """The positions of the new messages, each after the rest of its turn."""
    batch: list[int] = []
    size, last = 0, -1
    for position in missing:
        start = position
        while start > max(last + 1, position - _MAX_CONTEXT) and not is_assistant_message(
            raw[start]
        ):
            start -= 1
        added = sum(map(len, raw[start : position + 1]))
        most = _MAX_BATCH_CHARACTERS * (1 if is_assistant_message(raw[start]) else 3)
        if batch and size + added > most:
            yield batch
            batch, size = [], 0
        batch += range(start, position + 1)
        size, last = size + added, position
    if batch:
        yield batch
