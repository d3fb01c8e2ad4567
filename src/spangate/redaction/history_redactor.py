"""Redacts each message of a conversation once, however many model calls send it again."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import compress, count
from operator import itemgetter, not_
from typing import Final, TypeAlias

from spangate.message_history import (
    History,
    MessagePool,
    is_assistant_message,
    join_json_array,
    split_json_array,
)
from spangate.redaction.keyed_hashing import KeyedHash
from spangate.redaction.known_secrets import may_contain_secret
from spangate.trajectory import Span

MAX_CACHED_BYTES: Final = 64 * 2**20
_BYTES_PER_ENTRY: Final = 200
_MAX_BATCH_CHARS: Final = 2**20  # well under the size at which a payload is cut
_MAX_CONTEXT_MESSAGES: Final = 32  # earlier ones that are redacted along with a new one

_SecretSet: TypeAlias = frozenset[str]
_NO_SECRETS: Final[_SecretSet] = frozenset()
# The key is the message before, which may have asked for a secret, and the message itself.
_Cache: TypeAlias = dict[tuple[str, str], "_Redacted"]
_Redacted: TypeAlias = tuple[str, str]  # a message's text and digest


class HistoryRedactor:
    """Redacts a model call with a long input, and moves its messages to `Span.history`.

    A redacted message is cached under the secrets that its run knew at the time. So a secret that
    turns up late is removed from the whole history too, and no run misses a secret because
    another run found it first.

    Args:
        redact_span: Redacts a span whose input is plain text, in place.
        get_known_secrets: Returns the environment's secrets, and those of a span's run.
        keyed_hash: Makes digests.
    """

    def __init__(
        self,
        redact_span: Callable[[Span], Span],
        get_known_secrets: Callable[[Span], tuple[_SecretSet, _SecretSet]],
        keyed_hash: KeyedHash,
    ) -> None:
        self._redact_span = redact_span
        self._get_known_secrets = get_known_secrets
        self._hash = keyed_hash
        self._clear()

    def redact(self, span: Span) -> Span:
        """Redact a model call in place. An input that is not a list of messages stays text."""
        raw = span.history.messages() if span.history else split_json_array(span.input_json or "")
        if not raw:
            return self._redact_span(span)
        span.history = span.input_json = None
        redacted = self._redact_messages(span, raw)
        if redacted is None:
            span.input_json = join_json_array(raw)
            return self._redact_span(span)
        span.history = History.of(list(map(itemgetter(0), redacted)))
        digests = "".join(map(itemgetter(1), redacted))
        span.input_digest = span.input_digest or self._hash(digests.encode())
        return span

    def _clear(self) -> None:
        self._caches: dict[tuple[_SecretSet, _SecretSet], _Cache] = {}  # by the secrets known
        self._secrets_at_last_call: dict[str, _SecretSet] = {}  # by run
        self._cache_room = MAX_CACHED_BYTES

    def _redact_messages(self, span: Span, raw: list[str]) -> list[_Redacted] | None:
        """Return the redacted messages, and redact the rest of the span on the way.

        Return None if they cannot be kept apart, as when one has to be cut.
        """
        if self._cache_room < 0:
            self._clear()
        run, previous = span.run_id or span.trace_id, ["", *raw]
        environment, secrets = self._get_known_secrets(span)
        applied = self._secrets_at_last_call.get(run, _NO_SECRETS)
        if not applied <= secrets:  # the run has forgotten some, and must find them again
            applied = _NO_SECRETS
        cache = self._caches.setdefault((environment, applied), {})
        results = list(map(cache.get, zip(previous, raw, strict=False)))
        uncached = self._fill_missing(results, raw, span)
        if uncached is None:
            return None

        _, secrets = self._get_known_secrets(span)
        if secrets != applied:
            _discard_stale(results, secrets - applied)
            self._secrets_at_last_call[run] = secrets
            if self._fill_missing(results, raw, span) is None:
                return None
            cache = self._caches.setdefault((environment, secrets), {})
            uncached = range(len(raw))

        redacted = list(filter(None, results))
        shared_cache = self._caches.setdefault((environment, _NO_SECRETS), {})
        for index in uncached:
            key = previous[index], raw[index]
            cache[key] = redacted[index]
            if redacted[index][0] == raw[index]:  # it is harmless, so any run may use it
                shared_cache[key] = redacted[index]
        self._cache_room -= _BYTES_PER_ENTRY * len(uncached)
        return redacted

    def _fill_missing(
        self, results: list[_Redacted | None], raw: list[str], span: Span
    ) -> Sequence[int] | None:
        """Redact the messages that `results` lacks. Return their indexes, or None on failure."""
        missing = list(compress(count(), map(not_, results)))
        # With nothing missing, an empty batch still redacts the rest of the span.
        for batch in list(_iter_batches(raw, missing)) or [[]]:
            texts = self._redact_batch([raw[index] for index in batch], span)
            if len(texts) != len(batch):
                return None
            for index, text in zip(batch, texts, strict=True):
                if results[index] is None:
                    text = raw[index] if text == raw[index] else text  # keep one copy in memory
                    results[index] = text, self._hash(text.encode())
                    self._cache_room -= len(text)
        return missing

    def _redact_batch(self, messages: list[str], span: Span) -> list[str]:
        """Redact the span as if these messages were its whole input, and return them."""
        text, was_cut, digest = join_json_array(messages), span.input_cut, span.input_digest
        span.input_json, span.input_cut, span.input_digest = text, False, "unused"
        self._redact_span(span)
        redacted = None if span.input_cut else span.input_json
        span.input_json, span.input_cut, span.input_digest = None, was_cut, digest
        return messages if redacted == text else split_json_array(redacted or "")


def list_history_messages(spans: Iterable[Span]) -> list[str]:
    """Return the distinct messages in the histories of these spans, as JSON texts."""
    messages: dict[str, None] = {}
    for span in spans:
        if span.history is not None:
            messages.update(dict.fromkeys(span.history.messages()))
    return list(messages)


def edit_history_messages(spans: Sequence[Span], edit: Callable[[str], str]) -> None:
    """Replace each message in the histories of these spans, calling `edit` once per message."""
    edited = {old: new for old in list_history_messages(spans) if (new := edit(old)) != old}
    if not edited:
        return
    pool = MessagePool()
    for span in spans:
        if span.history is not None:
            messages = span.history.messages()
            span.history = pool.share(list(map(edited.get, messages, messages)))


def _discard_stale(results: list[_Redacted | None], new_secrets: _SecretSet) -> None:
    """Set to None the messages that may hold a secret that was unknown when they were redacted."""
    texts = [result[0] if result else "" for result in results]
    everything = "".join(texts)
    for secret in new_secrets:
        if may_contain_secret(everything, secret):
            for index, text in enumerate(texts):
                if may_contain_secret(text, secret):
                    results[index] = None


def _iter_batches(raw: list[str], missing: list[int]) -> Iterator[list[int]]:
    """Yield batches of the missing indexes, each with the earlier messages of its turn."""
    batch: list[int] = []
    size, last = 0, -1
    for index in missing:
        start, earliest = index, max(last + 1, index - _MAX_CONTEXT_MESSAGES)
        while start > earliest and not is_assistant_message(raw[start]):
            start -= 1
        added = sum(map(len, raw[start : index + 1]))
        # A batch should end between turns, so it may grow larger to finish one.
        max_size = _MAX_BATCH_CHARS * (1 if is_assistant_message(raw[start]) else 3)
        if batch and size + added > max_size:
            yield batch
            batch, size = [], 0
        batch += range(start, index + 1)
        size, last = size + added, index
    if batch:
        yield batch
