"""The `Redactor`, which every span passes through before it is stored, sent or shown."""

from __future__ import annotations

import json
import logging
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property, partial
from itertools import chain
from operator import attrgetter
from time import monotonic
from typing import Final

from spangate.jsonutil import Json, dump, iter_scalars
from spangate.message_history import MAX_PLAIN_CHARS
from spangate.redaction.detectors.by_name.json_fields import classify_tool_result
from spangate.redaction.detectors.by_name.name_classifier import classify_name
from spangate.redaction.detectors.by_name.sensitivity import Sensitivity
from spangate.redaction.detectors.environment import make_exact_detector, read_environment_secrets
from spangate.redaction.detectors.user_patterns import make_user_detector
from spangate.redaction.history_redactor import (
    HistoryRedactor,
    edit_history_messages,
    list_history_messages,
)
from spangate.redaction.keyed_hashing import canonicalize, get_redaction_key, make_keyed_hash
from spangate.redaction.known_secrets import (
    SECRET_PREFIX,
    KnownSecrets,
    SecretsByRun,
    collect_secrets,
    keep_last,
    may_contain_secret,
    may_recover,
    recover_secrets,
    replace_known_secrets,
    select_distinctive,
)
from spangate.redaction.prefilter import Prefilter
from spangate.redaction.replacement_markers import DROPPED, PSEUDONYM
from spangate.redaction.scanner import SecretScanner
from spangate.redaction.serialization import replace_surrogates, to_jsonable
from spangate.redaction.truncation import MAX_FULL_TIER_CHARS, truncate_json, truncate_text
from spangate.redaction.value_redactor import ValueRedactor
from spangate.text import lazy_regex
from spangate.trajectory import Span

MAX_CACHED_SCHEMAS: Final = 1024
MAX_ARGUMENT_SECRETS: Final = 32
MAX_ANSWER_CHARS: Final = 65_536  # of a result that may be nothing but a secret
MAX_ENVIRONMENT_AGE_S: Final = 1.0

# The fields of `Span`, by how they are redacted.
_TYPES: Final = Span.__annotations__
_ID_FIELDS: Final = ("trace_id", "span_id", "parent_id", "run_id", "process")
_OWN_FIELDS: Final = ("dialect", "input_digest", "output_digest", "thread_digest", "key_id")
_JSON_FIELDS: Final = tuple(field for field in _TYPES if field.endswith("_json"))
_LIST_FIELDS: Final = tuple(field for field in _TYPES if _TYPES[field] == "tuple[str, ...]")
# All other strings, so that a new field is redacted without anyone having to think of it.
_TEXT_FIELDS: Final = tuple(
    field
    for field in _TYPES
    if _TYPES[field] in ("str", "str | None")
    and field not in (*_ID_FIELDS, *_OWN_FIELDS, *_JSON_FIELDS, "case_id")
)
_QUOTING_FIELDS: Final = ("error_message", "guard_message", "resource")  # may quote a payload

_SHORT_FIELDS: Final = ("run_id", "process", *_TEXT_FIELDS, "case_id")
_get_short_texts: Final = attrgetter(*_SHORT_FIELDS)
# A tool's schema is the same in every call, so it is checked apart, and only once.
_get_all_texts: Final = attrgetter(
    *_SHORT_FIELDS, *(field for field in _JSON_FIELDS if field != "schema_json")
)
_get_lists: Final = attrgetter(*_LIST_FIELDS)
_NO_LISTS: Final = ((),) * len(_LIST_FIELDS)
_get_payloads: Final = attrgetter(*_JSON_FIELDS, *_QUOTING_FIELDS)
_HEX_ID: Final = lazy_regex(r"[0-9a-f]{16}|[0-9a-f]{32}")


class Redactor:
    """Replaces secrets with keyed pseudonyms. No method raises: what fails is dropped instead.

    Args:
        key: The key of the pseudonyms and digests. By default, the user's own.
        patterns: RE2 patterns of further secrets, by the name that their pseudonyms get.
        exempt: The names of JSON fields whose values are left as they are.
        secrets: Values to remove wherever they occur, beside the environment's secrets.
    """

    def __init__(
        self,
        *,
        key: str | None = None,
        patterns: Mapping[str, str] | None = None,
        exempt: Iterable[str] = (),
        secrets: Iterable[str] = (),
    ) -> None:
        self._hash = make_keyed_hash(key or get_redaction_key())
        self.key_id = self._hash(b"key id")[:8]
        self.patterns = dict(patterns or {})
        self._user_detectors = [make_user_detector(*each) for each in self.patterns.items()]
        self.exempt = frozenset([exempt] if isinstance(exempt, str) else exempt)
        self._run_secrets = SecretsByRun()
        self._argument_secrets: dict[str, str] = {}  # of recent calls, for errors that quote them
        self._has_seen_secret = False  # until then, `spans` need not look for repeats
        self._histories = HistoryRedactor(self._redact_span, self.get_known_secrets, self._hash)
        self._variable_count = len(os.environ)
        self._environment_expires = monotonic() + MAX_ENVIRONMENT_AGE_S
        self._use_environment_secrets(read_environment_secrets().union(secrets))

    def text(self, text: str) -> str:
        """Return a text with pseudonyms for its secrets."""
        try:
            self._refresh_environment()
            redacted = self._value_redactor.redact_text(text)
            if redacted != text and (secrets := self._collect_distinctive(redacted)):
                return str(replace_known_secrets(redacted, secrets))
            return redacted
        except Exception as error:
            return _drop(error)

    def value(self, value: Json) -> Json:
        """Return a JSON value with pseudonyms for its secrets."""
        try:
            self._refresh_environment()
            redacted = self._value_redactor.redact_value(value)
            if redacted != value and (secrets := self._collect_distinctive(dump(redacted))):
                return replace_known_secrets(redacted, secrets, self.exempt)
            return redacted
        except Exception as error:
            return _drop(error)

    def json(self, json_text: str) -> str:
        """Return JSON text as it is if it holds no secret, or else redacted, as valid JSON."""
        self._refresh_environment()
        redacted = self._redact_json(json_text)
        if redacted == json_text:
            return json_text
        return self._replace_in_json(redacted, self._collect_distinctive(redacted))

    def case_id(self, case_id: str) -> str:
        """Return a redacted case id. Its pseudonyms use no key, so cases pair across machines."""
        try:
            return self._keyless_redactor.redact_text(case_id)
        except Exception as error:
            return _drop(error)

    def hash_secret(self, secret: str) -> str:
        """Return the digits that a value's pseudonym has, whatever kind it was taken for."""
        return self._value_redactor.make_pseudonym("", secret.encode()).strip("<:>")

    def digest(self, json_text: str) -> str:
        """Return the keyed hash of a JSON value, whatever its key order, spacing or number form."""
        return self._hash(canonicalize(json_text))

    def span(self, span: Span) -> Span:
        """Redact a span in place, set its payloads' digests, cap their size, and return it."""
        self._refresh_environment()
        return self._histories.redact(span) if _has_long_history(span) else self._redact_span(span)

    def spans(self, spans: list[Span]) -> list[Span]:
        """Redact spans in place, and return them. A secret in one is removed from the others."""
        self._refresh_environment()
        self._value_redactor.scanner.prefilter.expect_spans(len(spans))
        for span in spans:
            if _has_long_history(span):
                self._histories.redact(span)
            else:
                self._redact_span(span)
        if len(spans) > 1 and (self._has_seen_secret or self._run_secrets.by_id):
            self.redact_repeats(spans)
        return spans

    def redact_repeats(self, spans: Sequence[Span]) -> None:
        """Remove each secret that was found in redacted spans from all of its run, in place.

        A span is redacted knowing only the spans before it. This goes back over the earlier ones.
        """
        if not self._run_secrets.by_id and not _select_with_pseudonyms(_list_payloads(spans)):
            return
        run_by_trace = {span.trace_id: span.run_id for span in spans if span.run_id}
        runs: dict[str, list[Span]] = {}
        for span in spans:
            run = span.run_id or run_by_trace.get(span.trace_id, span.trace_id)
            runs.setdefault(run, []).append(span)
        for run_spans in runs.values():
            secrets = self._run_secrets.get(run_spans[-1])
            secrets |= self._recover_secrets(run_spans, secrets)
            if secrets:
                edit_history_messages(run_spans, partial(self._replace_in_json, secrets=secrets))
                for span in run_spans:
                    self._replace_in_finished_span(span, secrets)

    def get_known_secrets(self, span: Span) -> tuple[frozenset[str], frozenset[str]]:
        """Return the environment's secrets, and the spellings of those of a span's run."""
        return self._environment_secrets, frozenset(self._run_secrets.get(span))

    # ---- One span

    def _redact_span(self, span: Span) -> Span:
        texts = _get_all_texts(span)  # the run's id comes first
        is_suspect = self._may_hold_secret(span, texts[span.run_id == span.trace_id :])
        if span.schema_json not in self._clean_schemas:
            is_suspect |= not self._check_schema(span.schema_json or "")
        if is_suspect:
            self._redact_fields(span)
        if self._argument_secrets and span.error_message:
            self._replace_in_span(span, self._argument_secrets, ("attributes_json",))
        if self._run_secrets.by_id and (secrets := self._run_secrets.get(span)):
            self._replace_in_span(span, secrets, _JSON_FIELDS)
        self._set_digests(span)
        if is_suspect:  # as every long span is
            _truncate_to_full_tier(span)
        span.key_id = span.key_id or self.key_id
        return span

    def _may_hold_secret(self, span: Span, texts: tuple[str | None, ...]) -> bool:
        """Return whether these texts of a span, its ids or its lists need a closer look."""
        try:
            # Ids in hex are random: they hold no secret, and would only slow the scan down.
            if len(bytes.fromhex(span.trace_id + span.span_id + (span.parent_id or ""))) % 8:
                return True
            if (lists := _get_lists(span)) != _NO_LISTS:
                texts = sum(lists, texts)
            joined = "\n".join(filter(None, texts)).encode()
            return self._value_redactor.scanner.prefilter.may_span_hold_secret(joined)
        except Exception:  # field by field, only the one at fault is dropped
            return True

    def _check_schema(self, schema: str) -> bool:
        """Return whether a tool's schema is clean, and remember it if so."""
        is_clean = self._redact_json(schema) == schema
        self._has_seen_secret |= SECRET_PREFIX in schema
        if is_clean and len(self._clean_schemas) < MAX_CACHED_SCHEMAS:
            self._clean_schemas.add(schema)
        return is_clean

    def _redact_fields(self, span: Span) -> None:
        before = _get_payloads(span)
        for field in _JSON_FIELDS:
            text = getattr(span, field)
            if text and not (field == "schema_json" and text in self._clean_schemas):
                setattr(span, field, self._redact_json(text))
        if span.kind == "tool":
            self._redact_by_tool_name(span)
        _clear_dropped_fields(span)
        if self._may_hold_secret(span, _get_short_texts(span)):
            self._redact_short_fields(span)
        after = _get_payloads(span)
        if not self._has_seen_secret and _select_with_pseudonyms(filter(None, after)):
            self._has_seen_secret = True
        changed = [new for old, new in zip(before, after, strict=True) if new != old]
        if changed and (secrets := collect_secrets(changed, self._value_redactor)):
            self._remember_secrets(span, secrets)

    def _redact_short_fields(self, span: Span) -> None:
        for field in _TEXT_FIELDS:
            if text := getattr(span, field):
                setattr(span, field, self.text(text))
        for field in _ID_FIELDS:
            # One span id in some thousands is all digits, and a few of those pass for cards.
            if (text := getattr(span, field)) and not _HEX_ID.fullmatch(str(text)):
                setattr(span, field, self.text(text))
        if span.case_id:
            span.case_id = self.case_id(span.case_id)
        for field in _LIST_FIELDS:
            if texts := getattr(span, field):
                setattr(span, field, tuple(map(self.text, texts)))

    def _redact_by_tool_name(self, call: Span) -> None:
        """Redact the result of `get_secret()`, and the value given to `set_password()`."""
        if call.ok is not False and (
            asked := classify_tool_result(call.name, call.input_json or "")
        ):
            call.output_json = self._redact_answer(call.output_json, asked)
        if given := classify_name(call.name):
            call.input_json = self._redact_answer(call.input_json, given.as_linked())

    def _redact_answer(self, json_text: str | None, sensitivity: Sensitivity) -> str | None:
        if not json_text or len(json_text) > MAX_ANSWER_CHARS:
            return json_text
        redactor = self._value_redactor
        return _edit_json(json_text, lambda value: redactor.redact_answer(value, sensitivity))

    def _redact_json(self, json_text: str) -> str:
        redactor = self._value_redactor
        try:
            try:
                return redactor.redact_json(json_text)
            except (ValueError, RecursionError):
                return dump(redactor.redact_value(_parse_leniently(json_text)))
        except Exception as error:
            return dump(_drop(error))

    def _set_digests(self, span: Span) -> None:
        # Nobody compares a model's messages as values, and they are most of all text.
        encode = str.encode if span.kind == "model" else canonicalize
        if span.input_json is not None:
            span.input_digest = span.input_digest or self._hash(encode(span.input_json))
        if span.output_json is not None:
            span.output_digest = span.output_digest or self._hash(encode(span.output_json))

    # ---- Secrets that recur

    def _collect_distinctive(self, redacted: str) -> KnownSecrets:
        return select_distinctive(collect_secrets([redacted], self._value_redactor))

    def _remember_secrets(self, span: Span, secrets: KnownSecrets) -> None:
        if span.kind != "model" and (arguments := span.input_json):
            # Even a plain word is removed from this call's result, and from later errors.
            given = {secret: shown for secret, shown in secrets.items() if shown in arguments}
            self._argument_secrets = keep_last(self._argument_secrets | given, MAX_ARGUMENT_SECRETS)
            self._replace_in_span(span, given, ("output_json", "attributes_json"))
        if distinctive := select_distinctive(secrets):
            self._run_secrets.add(span, distinctive)

    def _recover_secrets(self, spans: list[Span], known: KnownSecrets) -> dict[str, str]:
        """Return the secrets that another process redacted in some of these spans but not all."""
        texts = _list_payloads(spans)
        marked = _select_with_pseudonyms(texts)
        pseudonyms = {each for text in marked for each in PSEUDONYM.findall(text)}
        pseudonyms -= set(known.values())
        if not any(may_recover(each, texts, self._value_redactor) for each in pseudonyms):
            return {}
        scalars = chain.from_iterable(iter_scalars(_parse_leniently(text)) for text in texts)
        strings = {scalar for scalar in scalars if type(scalar) is str}
        return recover_secrets(strings, pseudonyms, self._value_redactor)

    def _replace_in_finished_span(self, span: Span, secrets: KnownSecrets) -> None:
        """Replace known secrets in a redacted span, and update the digests that this changes."""
        input_json, output_json = span.input_json, span.output_json
        self._replace_in_span(span, secrets, _JSON_FIELDS)
        if span.input_json != input_json and not span.input_cut:
            span.input_digest = None
        if span.output_json != output_json and not span.output_cut:
            span.output_digest = None
        self._set_digests(span)

    def _replace_in_span(self, span: Span, secrets: KnownSecrets, fields: Iterable[str]) -> None:
        """Replace known secrets in these JSON fields, and in the texts that may quote them."""
        for field in _QUOTING_FIELDS:
            setattr(span, field, replace_known_secrets(getattr(span, field), secrets))
        for field in fields:
            if text := getattr(span, field):
                setattr(span, field, self._replace_in_json(text, secrets))

    def _replace_in_json(self, json_text: str, secrets: KnownSecrets) -> str:
        present = {key: secrets[key] for key in secrets if may_contain_secret(json_text, key)}
        if not present:
            return json_text
        return _edit_json(
            json_text, lambda value: replace_known_secrets(value, present, self.exempt)
        )

    # ---- The environment's secrets

    def _refresh_environment(self) -> None:
        """Start to look for the secrets that the environment has gained, if any.

        Programs load their `.env` file, or rotate a token, long after the redactor was made.
        """
        variable_count = len(os.environ)
        if variable_count != self._variable_count or monotonic() > self._environment_expires:
            if new := read_environment_secrets() - self._environment_secrets:
                self._use_environment_secrets(self._environment_secrets | new)
            self._variable_count = variable_count
            self._environment_expires = monotonic() + MAX_ENVIRONMENT_AGE_S

    def digest_settings(self) -> str:
        """Return a digest of all that decides how a value is redacted, the key included."""
        settings = [self.patterns, sorted(self.exempt), sorted(self._environment_secrets)]
        return self._hash(ascii(settings).encode())

    def _use_environment_secrets(self, secrets: frozenset[str]) -> None:
        prefilter = Prefilter(self._user_detectors, map(make_exact_detector, secrets))
        scanner = SecretScanner(prefilter, self.exempt)
        self._clean_schemas: set[str | None] = {None}
        self._value_redactor = ValueRedactor(scanner, self.exempt, self._hash)
        self._environment_secrets = secrets

    @cached_property
    def _keyless_redactor(self) -> ValueRedactor:
        return ValueRedactor(self._value_redactor.scanner, self.exempt, make_keyed_hash(""))


def _has_long_history(span: Span) -> bool:
    is_long_call = span.kind == "model" and len(span.input_json or "") > MAX_PLAIN_CHARS
    return is_long_call or span.history is not None


def _list_payloads(spans: Sequence[Span]) -> list[str]:
    payloads = filter(None, chain.from_iterable(map(_get_payloads, spans)))
    return [*payloads, *list_history_messages(spans)]


def _select_with_pseudonyms(texts: Iterable[str]) -> list[str]:
    # Looking for one character is many times quicker than looking for several.
    return [text for text in texts if "<" in text and SECRET_PREFIX in text]


def _edit_json(json_text: str, edit: Callable[[Json], Json]) -> str:
    """Return JSON text with `edit` applied to its value, or as it is if that changes nothing."""
    try:
        value = _parse_leniently(json_text)
        edited = edit(value)
        return json_text if edited == value else dump(edited)
    except Exception as error:
        return dump(_drop(error))


def _parse_leniently(text: str) -> Json:
    """Parse whatever Python's own encoder writes, such as NaN. Other text becomes a string."""
    try:
        return to_jsonable(json.loads(text))
    except (ValueError, RecursionError):
        return replace_surrogates(text)


def _drop(error: Exception) -> str:
    """Return the marker for a text whose redaction failed."""
    _warn_once(type(error).__name__)  # not the error's message, which may quote the secret
    return DROPPED


@cache
def _warn_once(error_type: str) -> None:
    logging.getLogger("spangate").warning(
        "Redaction failed with %s, so the text was dropped.", error_type
    )


def _clear_dropped_fields(span: Span) -> None:
    """Record a dropped payload as missing. Attributes and schemas are dropped if now strings."""
    dropped = dump(DROPPED)
    if span.input_json == dropped:
        span.input_json, span.input_cut = None, True
    if span.output_json == dropped:
        span.output_json, span.output_cut = None, True
    if span.attributes_json and span.attributes_json.startswith('"'):
        span.attributes_json, span.dropped = None, True
    if span.schema_json and span.schema_json.startswith('"'):
        span.schema_json = None


def _truncate_to_full_tier(span: Span) -> None:
    if span.input_json and len(span.input_json) > MAX_FULL_TIER_CHARS:
        span.input_json = truncate_json(span.input_json, MAX_FULL_TIER_CHARS)
        span.input_cut = True
    if span.output_json and len(span.output_json) > MAX_FULL_TIER_CHARS:
        span.output_json = truncate_json(span.output_json, MAX_FULL_TIER_CHARS)
        span.output_cut = True
    if span.error_message:
        span.error_message = truncate_text(span.error_message, MAX_FULL_TIER_CHARS)
