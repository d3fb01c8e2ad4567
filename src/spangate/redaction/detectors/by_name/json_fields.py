"""What one part of a JSON value says of another: a label of a value, a header of a column."""

from __future__ import annotations

from collections.abc import Container, Mapping
from functools import cached_property, lru_cache
from itertools import pairwise
from typing import Final

from spangate.jsonutil import Json, iter_scalars
from spangate.redaction.detectors.by_name.sensitive_names import (
    HINT,
    KEY,
    LIKELY,
    SECRET,
    TOKEN,
    Sensitivity,
    classify_name,
    is_descriptive,
    telling_field,
    words_of,
)
from spangate.redaction.detectors.by_name.tables import Columns, is_heading, telling_columns
from spangate.redaction.detectors.value_heuristics import (
    is_bare_key,
    is_opaque,
    is_passphrase,
    is_unlike_an_id,
)
from spangate.redaction.markers import PSEUDONYM
from spangate.text import lazy_regex

MAX_QUESTION: Final = 600  # characters of arguments that may ask for a secret
MAX_LABEL: Final = 200
MAX_REPLY: Final = 64

# Fields go by the last word of their name, so that `ParameterValue` is a `value`.
_ROLES: Final = {
    word: role
    for role, words in {
        "value": "value values val default text keys input new answer number",
        "result": "content result results output stdout response data payload plaintext rows",
        "form field": "selector element locator field label placeholder",
        "label": "name key target id type header variable var param parameter setting option"
        " property attribute xpath css ref path description question prompt loc command cmd",
    }.items()
    for word in words.split()
}
_HEADERS: Final = ("columns", "cols", "header", "headers", "fields", "names", "description")
_COOKIE_FIELDS: Final = frozenset({"domain", "httpOnly", "sameSite", "http_only"})
_READS: Final = lazy_regex(
    r"\b(?:get|read|fetch|lookup|retrieve|reveal|show|load|access|decrypt|generate|print)\b"
)
_WRITES: Final = lazy_regex(
    r"\b(?:create|send|post|write|add|update|open|submit|save|list|search)\b"
)
_NOT_ASKED: Final = lazy_regex(rf'"\w+":|\\[nrt]|[\w-]{{0,64}}\W{{0,4}}{PSEUDONYM.pattern}')
_PRINTS_VARIABLE: Final = lazy_regex(r'"(?:printenv |echo (?:\\")?\$\{?)(\w+)\}?(?:\\")?"')
_SENTENCE: Final = lazy_regex(r"[^.?!]+\??")
_NAME: Final = lazy_regex(r"[\w.-]+")
_JOINED_WORDS: Final = lazy_regex(r"[A-Za-z]{1,24}(?:[_/-][A-Za-z]{1,24}){1,6}")


class JsonObject:
    """A JSON object, with what its fields say of each other worked out at most once."""

    def __init__(self, fields: Mapping[str, Json], outer: JsonObject | None) -> None:
        self._fields, self._outer = fields, outer

    @cached_property
    def labels(self) -> list[str]:
        """The texts that say what the record holds, such as its `name` or its `selector`."""
        fields = self._fields.items()
        labels = (value for name, value in fields if _role(name) in ("label", "form field"))
        texts = (
            text for each in labels for text in (iter_scalars(each) if _is_small(each) else [each])
        )
        return [text for text in texts if type(text) is str and len(text) <= MAX_LABEL][:16]

    @cached_property
    def header(self) -> Json:
        """The field that names the columns of the record's rows, if there is one."""
        schema = self._fields.get("schema")
        fields = schema if isinstance(schema, dict) else self._fields
        lists = (name for name, value in fields.items() if isinstance(value, (list, tuple)))
        return next((fields[name] for name in lists if _last_word(name) in _HEADERS), None)

    def labelled(self, name: str) -> Sensitivity | None:
        """Return what the labels say of a field, as in `{name: ..., value: ...}`."""
        verdicts = list(filter(None, map(telling_field, self.labels)))
        verdict = SECRET if SECRET in verdicts else next(iter(verdicts), None)
        word, value = _last_word(name), self._fields.get(name)
        if word == "value":
            return verdict or self._marked_secret()
        if verdict is None or verdict.spelling:
            return verdict
        if word == "data" and isinstance(value, dict):
            return if_password_like(verdict)
        if word == "number" or not isinstance(value, str):
            return None
        is_typed = _role(name) == "value" and self._is_form_field
        return verdict if is_typed and not _is_page_text(value) else if_no_word(verdict)

    def is_secret_data(self, name: str) -> bool:
        """Return whether a field is the data of a Kubernetes Secret, all of which is secret."""
        is_data = name in ("data", "stringData") and isinstance(self._fields[name], dict)
        return is_data and self._fields.get("kind") == "Secret"

    def is_password(self, name: str, value: str) -> bool:
        """Return whether a field with no telling name holds a password that the record is about."""
        if not 8 <= len(value) <= 64 or is_descriptive(name):
            return False
        if not is_value_field(name):
            return is_unlike_an_id(value) and self._speaks_of_password
        # What an agent types stands a level or two below the goal that it typed it for.
        around = (self, self._outer, self._outer and self._outer._outer)
        looks_the_part = is_unlike_an_id(value) or is_bare_key(value)
        return looks_the_part and any(each and each._speaks_of_password for each in around)

    @cached_property
    def _speaks_of_password(self) -> bool:
        texts = (each for each in self._fields.values() if type(each) is str)
        names = (name for text in texts if len(text) <= MAX_LABEL for name in _NAME.findall(text))
        return SECRET in map(classify_name, names)

    @cached_property
    def _is_form_field(self) -> bool:
        return "form field" in map(_role, self._fields)

    def _marked_secret(self) -> Sensitivity | None:
        """As AWS, Terraform and browsers mark a parameter, an output and a cookie."""
        fields = self._fields
        if fields.get("Type") == "SecureString" or True in map(fields.get, ("sensitive", "secret")):
            return LIKELY
        return TOKEN if self.labels and not _COOKIE_FIELDS.isdisjoint(fields) else None


@lru_cache(maxsize=4096)
def _last_word(name: object) -> str:
    return "".join(words_of(str(name))[-1:])


def _role(name: object) -> str | None:
    return _ROLES.get(_last_word(name))


def _is_page_text(value: str) -> bool:
    """Whether a form shows this text, as it does `Forgot Password`, and no one typed it."""
    if " " not in value:
        return value.istitle()
    return not (value[0].islower() or value[-1].isdigit() or is_passphrase(value))


def _is_small(value: Json) -> bool:
    """Whether this is a short, flat container, as a locator or the path of a field is."""
    items = value.values() if type(value) is dict else value if type(value) is list else None
    return items is not None and len(items) <= 4 and all(type(item) in (str, int) for item in items)


def is_value_field(name: str) -> bool:
    """Return whether a field only says that it holds a value or a result, and not of what."""
    return _role(name) in ("value", "result")


def is_name_of_secret(item: Json) -> bool:
    """Return whether an item in a list of `secrets` only names one, as `db-password` does."""
    if type(item) is not str or not _JOINED_WORDS.fullmatch(item):
        return False
    return classify_name(item) in (SECRET, TOKEN, KEY)


def if_no_word(verdict: Sensitivity) -> Sensitivity:
    """Return a verdict that takes no plain word for a secret."""
    return verdict._replace(accepts=verdict.linked, certain=False)


def if_password_like(verdict: Sensitivity) -> Sensitivity:
    """Return a verdict that takes a value only if it would do so anywhere near the name."""
    return verdict if verdict.spelling else verdict._replace(accepts=verdict.nearby, certain=False)


def columns_of(header: Json, exempt: Container[str]) -> Columns:
    """Return the telling columns of a header, which lists names or describes each column."""
    names = list(map(_column_name, header)) if isinstance(header, (list, tuple)) else []
    is_header = all(isinstance(name, str) and len(name) < 64 and is_heading(name) for name in names)
    return telling_columns(names, exempt) if is_header else {}


def _column_name(column: Json) -> Json:
    if isinstance(column, dict):
        return column.get("name")
    return column[0] if column and isinstance(column, list) else column  # a cursor's description


def asked_in(question: Json, reply: Json) -> list[Sensitivity]:
    """Return what a model's message asks for, if the user's next one may be just that."""
    if not (type(question) is type(reply) is dict and reply.get("role") == "user"):
        return []
    answer = _last_text(reply)
    is_words = (answer.isalpha() or " " in answer) and not answer[-1:].isdigit()
    if is_words or len(answer) > MAX_REPLY:
        return []
    sentences = _SENTENCE.findall(_last_text(question)[-MAX_LABEL:])
    words = _NAME.findall(" ".join([each for each in sentences if "?" in each] or sentences[-1:]))
    verdicts = (classify_name(f"{first} {second}") for first, second in pairwise(["", *words]))
    return [if_password_like(each) for each in dict.fromkeys(verdicts) if each and each is not HINT]


def _last_text(message: dict[str, Json]) -> str:
    content = message.get("parts") or message.get("content")
    part = content[-1] if content and isinstance(content, list) else content
    text = (part.get("content") or part.get("text")) if isinstance(part, dict) else part
    return text.strip() if isinstance(text, str) else ""


def asked_for(tool: str, arguments_json: str) -> Sensitivity | None:
    """Return what a call says of its result, as `get_secret()` and `printenv DB_PASSWORD` do."""
    words = " ".join(words_of(tool))
    reads = _READS.search(words) is not None
    verdict = classify_name(tool)
    if verdict is HINT:  # a login returns a session
        return KEY._replace(accepts=is_opaque)
    if verdict is SECRET and reads:
        return SECRET
    if (variable := _PRINTS_VARIABLE.search(arguments_json)) and classify_name(
        variable[1]
    ) is SECRET:
        return SECRET
    if verdict is None or verdict is KEY:
        if _WRITES.search(words) or len(arguments_json) > MAX_QUESTION:
            return None
        names = _NAME.findall(_NOT_ASKED.sub(" ", arguments_json))
        verdict = next(
            (each for each in map(classify_name, names) if each and each is not HINT), None
        )
    if verdict is None:
        return None
    return if_no_word(verdict) if reads or verdict is KEY else if_password_like(verdict)
