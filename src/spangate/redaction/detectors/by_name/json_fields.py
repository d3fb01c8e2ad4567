"""What one part of parsed JSON says about another.

A label makes a value sensitive, a header a column, a question its reply, and a tool call its
result.
"""

from __future__ import annotations

from collections.abc import Container, Mapping
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Final

from msgspec.structs import replace

from spangate.jsonutil import Json, iter_scalars
from spangate.redaction.detectors.by_name.name_classifier import (
    classify_form_label,
    classify_name,
    classify_value_name,
    is_descriptive_name,
    split_name,
)
from spangate.redaction.detectors.by_name.sensitivity import (
    KEY,
    LIKELY_SECRET,
    LOGIN_HINT,
    SECRET,
    TOKEN,
    Sensitivity,
)
from spangate.redaction.detectors.by_name.tables import (
    SensitiveColumns,
    classify_headings,
    is_heading,
)
from spangate.redaction.detectors.value_heuristics import (
    is_hex_key,
    is_passphrase,
    is_random_key,
    is_unmistakable_password,
)
from spangate.redaction.replacement_markers import PSEUDONYM, has_pseudonym
from spangate.text import lazy_regex

MAX_LABEL_CHARS: Final = 200
MAX_LABELS: Final = 16  # per object
MAX_REPLY_CHARS: Final = 64  # of a reply that may be nothing but a secret
MAX_REQUEST_CHARS: Final = 600  # of arguments that may ask for a secret

_NAME: Final = lazy_regex(r"[\w.-]+")


# ---- Fields of one object

# A field's role goes by the last word of its name, so that `ParameterValue` is a value.
_WORDS_BY_ROLE: Final = {
    "value": "value values val default text keys input new answer number",
    "result": "content result results output stdout response data payload plaintext rows",
    "form field": "selector element locator field label placeholder",
    "label": "name key target id type header variable var param parameter setting option"
    " property attribute xpath css ref path description question prompt loc command cmd",
}
_ROLES: Final = {word: role for role, words in _WORDS_BY_ROLE.items() for word in words.split()}
_HEADER_WORDS: Final = ("columns", "cols", "header", "headers", "fields", "names", "description")
_COOKIE_FIELDS: Final = frozenset({"domain", "httpOnly", "sameSite", "http_only"})
_JOINED_WORDS: Final = lazy_regex(r"[A-Za-z]{1,24}(?:[_/-][A-Za-z]{1,24}){1,6}")


class JsonObject:
    """A JSON object, and what its fields say about each other. Each fact is worked out once."""

    def __init__(self, fields: Mapping[str, Json], parent: JsonObject | None) -> None:
        self._fields, self._parent = fields, parent

    @cached_property
    def labels(self) -> list[str]:
        """The texts that say what the object holds, such as its `name` or its `selector`."""
        texts: list[Json] = []
        for name, value in self._fields.items():
            if _get_role(name) in ("label", "form field"):
                texts += iter_scalars(value) if _is_small_and_flat(value) else [value]
        labels = [text for text in texts if type(text) is str and len(text) <= MAX_LABEL_CHARS]
        return labels[:MAX_LABELS]

    @cached_property
    def header(self) -> Json:
        """The list that names the columns of the object's rows, or None."""
        schema = self._fields.get("schema")
        for name, value in (schema if isinstance(schema, dict) else self._fields).items():
            if isinstance(value, (list, tuple)) and _get_last_word(name) in _HEADER_WORDS:
                return value
        return None

    def classify_by_labels(self, name: str) -> Sensitivity | None:
        """Return how sensitive the labels make a field, as in `{"name": ..., "value": ...}`."""
        levels = list(filter(None, map(classify_form_label, self.labels)))
        sensitivity = SECRET if SECRET in levels else next(iter(levels), None)
        word, value = _get_last_word(name), self._fields.get(name)
        if word == "value":
            return sensitivity or self._classify_by_flags()
        if sensitivity is None or sensitivity.value_format:
            return sensitivity
        if word == "data" and isinstance(value, dict):
            return sensitivity.as_nearby()
        if word == "number" or not isinstance(value, str):
            return None
        is_typed_in = _get_role(name) == "value" and self._is_form_field and not _is_caption(value)
        return sensitivity if is_typed_in else sensitivity.as_linked()

    def is_kubernetes_secret_data(self, name: str) -> bool:
        """Return whether a field is the data of a Kubernetes Secret, all of which is secret."""
        is_data = name in ("data", "stringData") and isinstance(self._fields[name], dict)
        return is_data and self._fields.get("kind") == "Secret"

    def is_unnamed_password(self, name: str, value: str) -> bool:
        """Return whether a field with a harmless name holds a password that the object mentions."""
        if not 8 <= len(value) <= 64 or is_descriptive_name(name):
            return False
        if not is_value_field(name):
            return is_unmistakable_password(value) and self._mentions_secret
        if not (is_unmistakable_password(value) or is_hex_key(value)):
            return False
        # What an agent types is a level or two below the goal that it typed it for.
        enclosing = (self, self._parent, self._parent and self._parent._parent)
        return any(each and each._mentions_secret for each in enclosing)

    @cached_property
    def _mentions_secret(self) -> bool:
        texts = (each for each in self._fields.values() if type(each) is str)
        short_texts = (text for text in texts if len(text) <= MAX_LABEL_CHARS)
        return any(SECRET in map(classify_name, _NAME.findall(text)) for text in short_texts)

    @cached_property
    def _is_form_field(self) -> bool:
        return "form field" in map(_get_role, self._fields)

    def _classify_by_flags(self) -> Sensitivity | None:
        """Recognize an AWS parameter, a Terraform output and a browser's cookie."""
        fields = self._fields
        if fields.get("Type") == "SecureString" or True in map(fields.get, ("sensitive", "secret")):
            return LIKELY_SECRET
        return TOKEN if self.labels and not _COOKIE_FIELDS.isdisjoint(fields) else None


def is_value_field(name: str) -> bool:
    """Return whether a field's name only says that it holds a value or a result, not of what."""
    return _get_role(name) in ("value", "result")


def is_name_of_secret(item: Json) -> bool:
    """Return whether an item in a list of `secrets` only names one, like `db-password`."""
    if type(item) is not str or not _JOINED_WORDS.fullmatch(item):
        return False
    return classify_name(item) in (SECRET, TOKEN, KEY)


@lru_cache(maxsize=4096)
def _get_last_word(name: object) -> str:
    return "".join(split_name(str(name))[-1:])


def _get_role(name: object) -> str | None:
    return _ROLES.get(_get_last_word(name))


def _is_caption(value: str) -> bool:
    """Return whether a form displays this text, like `Forgot Password`, and no one typed it."""
    if " " not in value:
        return value.istitle()
    return not (value[0].islower() or value[-1].isdigit() or is_passphrase(value))


def _is_small_and_flat(value: Json) -> bool:
    """Return whether a value is a container as small as a locator or the path of a field."""
    items = value.values() if type(value) is dict else value if type(value) is list else None
    return items is not None and len(items) <= 4 and all(type(item) in (str, int) for item in items)


# ---- A header and its rows


def classify_columns(header: Json, exempt: Container[str]) -> SensitiveColumns:
    """Return the sensitive columns of a header, which lists names or describes each column."""
    names = list(map(_get_column_name, header)) if isinstance(header, (list, tuple)) else []
    is_header = all(isinstance(name, str) and len(name) < 64 and is_heading(name) for name in names)
    return classify_headings(names, exempt) if is_header else {}


def _get_column_name(column: Json) -> Json:
    if isinstance(column, dict):
        return column.get("name")
    return column[0] if column and isinstance(column, list) else column  # a cursor's description


# ---- A question and its reply

_SENTENCE: Final = lazy_regex(r"[^.?!]+\??")


def classify_reply(question: Json, reply: Json) -> list[Sensitivity]:
    """Return what a message asks for, if the user's reply to it may be nothing but that."""
    if not (type(question) is type(reply) is dict and reply.get("role") == "user"):
        return []
    answer = _get_last_text(reply)
    is_words = (answer.isalpha() or " " in answer) and not answer[-1:].isdigit()
    if is_words or len(answer) > MAX_REPLY_CHARS:
        return []
    sentences = _SENTENCE.findall(_get_last_text(question)[-MAX_LABEL_CHARS:])
    questions = [sentence for sentence in sentences if "?" in sentence] or sentences[-1:]
    word_pairs = pairwise(["", *_NAME.findall(" ".join(questions))])
    levels = dict.fromkeys(classify_value_name(f"{first} {second}") for first, second in word_pairs)
    return [sensitivity.as_nearby() for sensitivity in levels if sensitivity]


def _get_last_text(message: dict[str, Json]) -> str:
    content = message.get("parts") or message.get("content")
    part = content[-1] if content and isinstance(content, list) else content
    text = (part.get("content") or part.get("text")) if isinstance(part, dict) else part
    return text.strip() if isinstance(text, str) else ""


# ---- A tool call and its result

_READ_VERB: Final = lazy_regex(
    r"\b(?:get|read|fetch|lookup|retrieve|reveal|show|load|access|decrypt|generate|print)\b"
)
_OTHER_VERB: Final = lazy_regex(
    r"\b(?:create|send|post|write|add|update|open|submit|save|list|search)\b"
)
_PRINTS_VARIABLE: Final = lazy_regex(  # `"printenv DB_PASSWORD"`, `"echo $DB_PASSWORD"`
    r'"(?:printenv |echo (?:\\")?\$\{?)(?P<name>\w+)\}?(?:\\")?"'
)
# In arguments, these ask for nothing: a key, an escape, and a name with its secret beside it.
_KEY_OR_ESCAPE: Final = r'"\w+":|\\[nrt]'
_SYNTAX: Final = lazy_regex(_KEY_OR_ESCAPE)
_SYNTAX_OR_SECRET: Final = lazy_regex(  # far slower
    rf"{_KEY_OR_ESCAPE}|[\w-]{{0,64}}\W{{0,4}}{PSEUDONYM.pattern}"
)
_SESSION_KEY: Final = replace(KEY, accepts_assigned=is_random_key)  # what a login returns


def classify_tool_result(tool: str, arguments_json: str) -> Sensitivity | None:
    """Return how sensitive a call's result is, as that of `get_secret()` or `printenv TOKEN`."""
    words = " ".join(split_name(tool))
    reads = _READ_VERB.search(words) is not None
    sensitivity = classify_name(tool)
    if sensitivity is LOGIN_HINT:
        return _SESSION_KEY
    if sensitivity is SECRET and reads:
        return SECRET
    variable = _PRINTS_VARIABLE.search(arguments_json)
    if variable and classify_name(variable["name"]) is SECRET:
        return SECRET
    if sensitivity is None or sensitivity is KEY:  # go by the first sensitive word in the arguments
        if _OTHER_VERB.search(words) or len(arguments_json) > MAX_REQUEST_CHARS:
            return None
        ignored = _SYNTAX_OR_SECRET if has_pseudonym(arguments_json) else _SYNTAX
        names = _NAME.findall(ignored.sub(" ", arguments_json))
        sensitivity = next(filter(None, map(classify_value_name, names)), None)
    if sensitivity is None:
        return None
    return sensitivity.as_linked() if reads or sensitivity is KEY else sensitivity.as_nearby()
