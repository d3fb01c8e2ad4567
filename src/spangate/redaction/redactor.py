"""The door that every span passes before it is stored, sent or shown."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, cached_property, partial
from itertools import chain
from operator import attrgetter
from time import monotonic
from typing import Final

from spangate.jsonutil import Json, dump, iter_scalars
from spangate.message_history import MAX_PLAIN_CHARS
from spangate.redaction import known_secrets as echoes
from spangate.redaction.detectors.by_name.json_fields import asked_for, if_no_word
from spangate.redaction.detectors.by_name.sensitive_names import Sensitivity, classify_name
from spangate.redaction.detectors.environment import environment_secrets
from spangate.redaction.hashing import canonical, get_redaction_key, make_keyed_hash
from spangate.redaction.history_redactor import HistoryRedactor, change_messages, messages_of
from spangate.redaction.known_secrets import Secrets, without_echoes
from spangate.redaction.markers import DROPPED, PSEUDONYM
from spangate.redaction.scanner import SecretScanner, users_shape
from spangate.redaction.serialization import replace_surrogates, to_jsonable
from spangate.redaction.truncation import MAX_FULL_TIER_CHARS, truncate_json, truncate_text
from spangate.redaction.value_redactor import ValueRedactor
from spangate.text import lazy_regex
from spangate.trajectory import Span

_LINKS: Final = ("trace_id", "span_id", "parent_id")
_IDS: Final = (*_LINKS, "run_id", "process")
_DOCUMENTS: Final = tuple(field for field in Span.__annotations__ if field.endswith("_json"))
_APART: Final = ("case_id",)
_MESSAGES: Final = ("error_message", "guard_message", "resource")  # texts that may quote a payload
_OURS: Final = ("dialect", "input_digest", "output_digest", "thread_digest", "key_id")
# Whatever is left, so that a new field of `Span` is redacted without anyone thinking of it.
_TEXTS: Final = tuple(
    field
    for field, annotation in Span.__annotations__.items()
    if annotation in ("str", "str | None") and field not in (*_IDS, *_DOCUMENTS, *_APART, *_OURS)
)
_LISTS: Final = tuple(
    field for field, annotation in Span.__annotations__.items() if annotation == "tuple[str, ...]"
)
_SHORT: Final = (*_IDS[len(_LINKS) :], *_TEXTS, *_APART)
_NO_LISTS: Final = ((),) * len(_LISTS)
_from_hex: Final = bytes.fromhex
_all_lists: Final = attrgetter(*_LISTS)
_all_documents: Final = attrgetter(*_DOCUMENTS, *_MESSAGES)
_all_short: Final = attrgetter(*_SHORT)
_all_text: Final = attrgetter(*_SHORT, *(field for field in _DOCUMENTS if field != "schema_json"))
_HEX_ID: Final = lazy_regex(r"[0-9a-f]{16}|[0-9a-f]{32}")
_ENVIRONMENT_AGE_S: Final = 1.0
MAX_SCHEMAS: Final = 1024
MAX_ARGUMENTS: Final = 32
MAX_ANSWER: Final = 65_536  # characters of a result that may be all one secret


class Redactor:
    """Swaps secrets for keyed pseudonyms. No method raises: what cannot be redacted is dropped.

    `patterns` maps a name to an RE2 pattern of further secrets. The values of the JSON fields
    named in `exempt` are left as they are.
    """

    def __init__(
        self,
        *,
        key: str | None = None,
        patterns: Mapping[str, str] | None = None,
        exempt: Iterable[str] = (),
    ) -> None:
        self._sign = make_keyed_hash(key or get_redaction_key())
        self.key_id = self._sign(b"key id")[:8]
        self._shapes = [users_shape(name, pattern) for name, pattern in (patterns or {}).items()]
        self._exempt = frozenset([exempt] if isinstance(exempt, str) else exempt)
        self._arguments: dict[str, str] = {}  # secrets of recent calls, for errors that quote them
        self._runs = echoes.RunSecrets()  # those that can be told from any word
        self._exact = environment_secrets()
        self._scrubber = self._new_scrubber()
        self._histories = HistoryRedactor(self._span, self.known_secrets, self._sign)
        self._variables, self._fresh_until = len(os.environ), monotonic() + _ENVIRONMENT_AGE_S

    def text(self, text: str) -> str:
        """Return a text with pseudonyms for its secrets."""
        try:
            redacted = self._current().text(text)
            if redacted != text and (secrets := self._repeatable(redacted)):
                redacted = without_echoes(redacted, secrets)
            return redacted
        except Exception as error:
            return _dropped(type(error).__name__)

    def value(self, value: Json) -> Json:
        """Return a JSON value with pseudonyms for its secrets."""
        try:
            redacted = self._current().value(value)
            if redacted != value and (secrets := self._repeatable(dump(redacted))):
                redacted = without_echoes(redacted, secrets, self._exempt)
            return redacted
        except Exception as error:
            return _dropped(type(error).__name__)

    def json(self, json_text: str) -> str:
        """Text with nothing to redact comes back as it is; anything else as valid JSON."""
        redacted = self._json(json_text)
        if redacted == json_text:
            return json_text
        return self._json_without(redacted, self._repeatable(redacted))

    def case_id(self, case_id: str) -> str:
        """As `text`, but with no key, so that cases pair across machines."""
        try:
            return self._keyless.text(case_id)
        except Exception as error:
            return _dropped(type(error).__name__)

    def digest(self, json_text: str) -> str:
        """Equal for equal JSON values, whatever their key order, spacing or number spelling."""
        return self._sign(canonical(json_text))

    def span(self, span: Span) -> Span:
        """Redact every text of a span in place, cap its payloads and set their digests."""
        is_long_call = span.kind == "model" and len(span.input_json or "") > MAX_PLAIN_CHARS
        return self._histories.span(span) if is_long_call or span.history else self._span(span)

    def spans(self, spans: list[Span]) -> list[Span]:
        """Redact spans in place. What any shows to be a secret goes from the earlier ones too."""
        for span in spans:
            self.span(span)
        if len(spans) > 1:
            self.redact_repeats(spans)
        return spans

    def redact_repeats(self, spans: Sequence[Span]) -> None:
        """Take each secret that redacted spans found out of all the spans of its run, in place.

        A span is redacted knowing only those before it. This goes back over the earlier ones.
        """
        if not self._runs.by_id and not any("<secret:" in text for text in _texts_of(spans)):
            return
        run_of = {span.trace_id: span.run_id for span in spans if span.run_id}
        runs: dict[str, list[Span]] = {}
        for span in spans:
            run = span.run_id or run_of.get(span.trace_id, span.trace_id)
            runs.setdefault(run, []).append(span)
        for members in runs.values():
            known = self._runs.of(members[-1])
            if secrets := known | self._recovered(members, known):
                change_messages(members, partial(self._json_without, secrets=secrets))
                for span in members:
                    self._remove_late(span, secrets)

    def known_secrets(self, span: Span) -> tuple[frozenset[str], frozenset[str]]:
        """Return the environment's secrets, and the spellings of those of this span's run."""
        self._current()
        return self._exact, frozenset(self._runs.of(span))

    def _span(self, span: Span) -> Span:
        suspect = self._may_hold_secrets(_all_text(span), span)
        if span.schema_json not in self._clean_schemas:  # a tool's is the same in every call
            suspect |= not self._is_clean_schema(span.schema_json or "")
        if suspect:
            self._redact(span)
        if self._arguments and span.error_message:
            self._remove_echoes(span, self._arguments, ("attributes_json",))
        if self._runs.by_id and (secrets := self._runs.of(span)):
            self._remove_echoes(span, secrets, _DOCUMENTS)
        self._set_digests(span)
        if suspect:
            _cap(span)
        span.key_id = span.key_id or self.key_id
        return span

    def _is_clean_schema(self, schema: str) -> bool:
        is_clean = self._json(schema) == schema
        if is_clean and len(self._clean_schemas) < MAX_SCHEMAS:
            self._clean_schemas.add(schema)
        return is_clean

    def _json(self, json_text: str) -> str:
        try:
            scrubber = self._current()
            try:
                return scrubber.json(json_text)
            except (ValueError, RecursionError):
                return dump(scrubber.value(_lenient_parse(json_text)))
        except Exception as error:
            return dump(_dropped(type(error).__name__))

    def _set_digests(self, span: Span) -> None:
        # Nobody compares a model's messages as values, and they are most of all text.
        spell = str.encode if span.kind == "model" else canonical
        if span.input_json is not None:
            span.input_digest = span.input_digest or self._sign(spell(span.input_json))
        if span.output_json is not None:
            span.output_digest = span.output_digest or self._sign(spell(span.output_json))

    def _redact(self, span: Span) -> None:
        raw = _all_documents(span)
        for field in _DOCUMENTS:
            if (text := getattr(span, field)) and (
                field != "schema_json" or text not in self._clean_schemas
            ):
                setattr(span, field, self._json(text))
        if span.kind == "tool":
            self._redact_what_was_asked(span)
        _forget_dropped(span)
        if self._may_hold_secrets(_all_short(span), span):
            self._redact_fields(span)
        changed = [new for old, new in zip(raw, _all_documents(span), strict=True) if new != old]
        if changed:
            self._learn(span, changed)

    def _redact_what_was_asked(self, span: Span) -> None:
        """The result of `get_secret()`, and the value given to `set_password()`."""
        if span.ok is not False and (verdict := asked_for(span.name, span.input_json or "")):
            span.output_json = self._answer(span.output_json, verdict)
        if verdict := classify_name(span.name):
            span.input_json = self._answer(span.input_json, if_no_word(verdict))

    def _answer(self, json_text: str | None, verdict: Sensitivity) -> str | None:
        if not json_text or len(json_text) > MAX_ANSWER:
            return json_text
        try:
            value = _lenient_parse(json_text)
            redacted = self._scrubber.answer(value, verdict)
            return json_text if redacted == value else dump(redacted)
        except Exception as error:
            return dump(_dropped(type(error).__name__))

    def _may_hold_secrets(self, texts: tuple[str | None, ...], span: Span) -> bool:
        try:
            # Ids in hex are random: they hold no secret, and would only slow the scan down.
            if len(_from_hex(span.trace_id + span.span_id + (span.parent_id or ""))) % 8:
                return True
            if (lists := _all_lists(span)) != _NO_LISTS:
                texts = sum(lists, texts)
            joined = "\n".join(filter(None, texts)).encode()
            return self._current().finder.is_suspect_span(joined)
        except Exception:  # taken field by field, only what is at fault is dropped
            return True

    def _redact_fields(self, span: Span) -> None:
        for field in _TEXTS:
            if text := getattr(span, field):
                setattr(span, field, self.text(text))
        for field in _IDS:
            # One span id in some thousands is all digits, and a few of those pass for cards.
            if (text := getattr(span, field)) and not _HEX_ID.fullmatch(str(text)):
                setattr(span, field, self.text(text))
        if span.case_id:
            span.case_id = self.case_id(span.case_id)
        for field in _LISTS:
            if texts := getattr(span, field):
                setattr(span, field, tuple(map(self.text, texts)))

    def _repeatable(self, redacted: str) -> Secrets:
        return echoes.distinctive(echoes.found_in([redacted], self._scrubber))

    def _learn(self, span: Span, redacted: list[str | None]) -> None:
        secrets = echoes.found_in(redacted, self._scrubber)
        if not secrets:
            return
        if span.kind != "model" and span.input_json:
            # Even a plain word goes from the result of the call that took it, and from errors.
            taken = {raw: shown for raw, shown in secrets.items() if shown in span.input_json}
            self._arguments = echoes.latest(self._arguments | taken, MAX_ARGUMENTS)
            self._remove_echoes(span, taken, ("output_json", "attributes_json"))
        if distinctive := echoes.distinctive(secrets):
            self._runs.add(span, distinctive)

    def _recovered(self, spans: list[Span], known: Secrets) -> dict[str, str]:
        """The secrets of spans that another process redacted, where one is still in the clear."""
        texts = _texts_of(spans)
        marked = (text for text in texts if "<secret:" in text)
        pseudonyms = {each for text in marked for each in PSEUDONYM.findall(text)}
        pseudonyms -= set(known.values())
        if not any(each.startswith("<secret:") for each in pseudonyms):
            return {}
        strings = {
            leaf
            for text in texts
            for leaf in iter_scalars(_lenient_parse(text))
            if type(leaf) is str
        }
        return echoes.recovered(strings, pseudonyms, self._scrubber)

    def _remove_late(self, span: Span, secrets: Secrets) -> None:
        before = span.input_json, span.output_json
        self._remove_echoes(span, secrets, _DOCUMENTS)
        if span.input_json != before[0] and not span.input_cut:
            span.input_digest = None
        if span.output_json != before[1] and not span.output_cut:
            span.output_digest = None
        self._set_digests(span)

    def _remove_echoes(self, span: Span, secrets: Secrets, fields: Iterable[str]) -> None:
        for field in _MESSAGES:
            setattr(span, field, without_echoes(getattr(span, field), secrets))
        for field in fields:
            if text := getattr(span, field):
                setattr(span, field, self._json_without(text, secrets))

    def _json_without(self, json_text: str, secrets: Secrets) -> str:
        try:
            if not (echoed := echoes.echoed_in(json_text, secrets)):
                return json_text
            value = _lenient_parse(json_text)
            cleaned = without_echoes(value, echoed, self._exempt)
            return json_text if cleaned == value else dump(cleaned)
        except Exception as error:
            return dump(_dropped(type(error).__name__))

    def _new_scrubber(self) -> ValueRedactor:
        self._clean_schemas: set[str | None] = {None}
        return ValueRedactor(
            SecretScanner(self._shapes, self._exact, self._exempt), self._exempt, self._sign
        )

    @cached_property
    def _keyless(self) -> ValueRedactor:
        return ValueRedactor(self._scrubber.finder, self._exempt, make_keyed_hash(""))

    def _current(self) -> ValueRedactor:
        """Programs load their `.env` file or rotate a token long after this was made."""
        if len(os.environ) != self._variables or monotonic() > self._fresh_until:
            variables = len(os.environ)
            if new := environment_secrets() - self._exact:
                self._exact |= new
                self._scrubber = self._new_scrubber()
            self._variables, self._fresh_until = variables, monotonic() + _ENVIRONMENT_AGE_S
        return self._scrubber


def _texts_of(spans: Sequence[Span]) -> list[str]:
    documents = filter(None, chain.from_iterable(map(_all_documents, spans)))
    return [*documents, *messages_of(spans)]


def _lenient_parse(text: str) -> Json:
    """What Python's own encoder writes (NaN, half an emoji) as a value; other text as a string."""
    import json

    try:
        return to_jsonable(json.loads(text))
    except (ValueError, RecursionError):
        return replace_surrogates(text)


@cache
def _dropped(cause: str) -> str:
    """Says so once for each cause, and without the error's text, which may quote the secret."""
    logging.getLogger("spangate").warning(
        "Redaction failed with %s, so the text was dropped.", cause
    )
    return DROPPED


def _forget_dropped(span: Span) -> None:
    dropped = dump(DROPPED)
    if span.input_json == dropped:
        span.input_json, span.input_cut = None, True
    if span.output_json == dropped:
        span.output_json, span.output_cut = None, True
    if span.attributes_json and span.attributes_json.startswith('"'):
        span.attributes_json, span.dropped = None, True
    if span.schema_json and span.schema_json.startswith('"'):
        span.schema_json = None


def _cap(span: Span) -> None:
    if span.input_json and len(span.input_json) > MAX_FULL_TIER_CHARS:
        span.input_json, span.input_cut = truncate_json(span.input_json, MAX_FULL_TIER_CHARS), True
    if span.output_json and len(span.output_json) > MAX_FULL_TIER_CHARS:
        span.output_json, span.output_cut = (
            truncate_json(span.output_json, MAX_FULL_TIER_CHARS),
            True,
        )
    if span.error_message:
        span.error_message = truncate_text(span.error_message, MAX_FULL_TIER_CHARS)
