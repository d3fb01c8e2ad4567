"""What a column of a data file means: the key that it fills in a case, and its cells' type."""

from __future__ import annotations

import re
from contextlib import suppress
from difflib import SequenceMatcher
from typing import Final, NamedTuple

from spangate.errors import InputError
from spangate.json_record import MAX_DEPTH, JsonRecord
from spangate.jsonutil import Json, as_text, parse_python_literal
from spangate.readers.csv_table import TRANSLATED_BOOLEANS, parse_boolean, parse_number
from spangate.suite.sections import Budget, Case, SimulatedUser
from spangate.text import lazy_regex

MIN_TYPO_SIMILARITY: Final = 0.85  # `say` is a typo of `says`, and `score` is none of `scope`

FREE_FORM_KEYS: Final = ("input", "data")
_NUMBER_SUFFIX: Final = ":number"
_SUBKEYS: Final = {"budget": Budget.__struct_fields__, "user": SimulatedUser.__struct_fields__}
_NUMBER_KEYS: Final = ("max_retries", "max_turns", *Budget.__struct_fields__)
_NAME_LIST_KEYS: Final = ("acceptance", "tools", "forbidden", "scope", "must_not_recur", "live")
_TEXT_LIST_KEYS: Final = ("says", "user")
_OBJECT_LIST_KEYS: Final = ("expected", "reference", "must_not_call", "faults")

# If a misspelling of one of these became data, the case would quietly ask or require less.
_ESSENTIAL_KEYS: Final = (
    *("goal", "input", "acceptance", "forbidden", "expected", "says", "scope", "budget"),
    *("critical", "must_not_recur", "max_retries", "args_match", "initial_snapshot"),
)
_KEY_BY_SYNONYM: Final = {
    **dict.fromkeys(("forbid", "forbidden_tool", "forbidden_tools"), "forbidden"),
    **{limit: f"budget.{limit}" for limit in Budget.__struct_fields__},
    "must_say": "says",
}
_CAMEL_CASE: Final = lazy_regex(r"(?<=[a-z])(?=[A-Z])")
_START_OF_JSON: Final = lazy_regex(r"""\[\s*[\[{]|[\[{]\s*["'“‘„]""")


class Column(NamedTuple):
    """A column's name, and the keys that lead to its value in a case."""

    name: str
    path: tuple[str, ...]
    holds_numbers: bool = False


def normalize_heading(heading: str) -> str:
    """Return `order_id` for `Order ID`. A heading such as `orderId` keeps its capitals."""
    name = "_".join(heading.lstrip("\ufeff").split()).replace(":_", ":")
    return name if _CAMEL_CASE.search(name) else name.lower()


def spell_as_key(name: str) -> str:
    """Return `task_type` for `Task type`, `task-type` or `taskType`."""
    return "_".join(_CAMEL_CASE.sub(" ", name).replace("-", " ").lower().split())


def interpret_column(row: JsonRecord, name: str) -> Column:
    """Return what a column means. An error names `row`, where the column first appears."""
    bare = name.removesuffix(_NUMBER_SUFFIX)
    first, *rest = bare.split(".", MAX_DEPTH)
    key = spell_as_key(first)
    if key in FREE_FORM_KEYS:
        return Column(name, (key, *rest), holds_numbers=bare != name)
    if key in _SUBKEYS and rest:
        if (subkey := spell_as_key(".".join(rest))) not in _SUBKEYS[key]:
            choices = ", ".join(f"{key}.{each}" for each in _SUBKEYS[key])
            raise row.error(f"unknown column `{name}`", f"Use one of: {choices}")
        return Column(name, (key, subkey), holds_numbers=subkey in _NUMBER_KEYS)
    if key in Case.__struct_fields__ and not rest:
        return Column(name, (key,), holds_numbers=key in _NUMBER_KEYS)
    if meant := _find_misspelled_key(key):
        remedy = f"Name it `{meant}`, or `data.{name}` if it is for checks and scores"
        raise row.error(f"the column `{name}` looks like `{meant}`", remedy)
    return Column(name, ("data", bare), holds_numbers=bare != name)


def _find_misspelled_key(name: str) -> str | None:
    name = re.sub(r"[\W\d_]+$", "", name[:100])  # as in `says 2` or `critical?`
    for key in _ESSENTIAL_KEYS:
        has_more_words = name.count("_") > key.count("_")  # as `expected_id` has
        is_similar = SequenceMatcher(None, name, key).ratio() >= MIN_TYPO_SIMILARITY
        if (is_similar and not has_more_words) or sorted(name) == sorted(key):
            return key
    return _KEY_BY_SYNONYM.get(name)


def parse_cell(row: JsonRecord, column: Column, text: str, mark: str | None) -> Json:
    """Return the value of a cell that is not empty. `mark` is the file's decimal mark."""
    key = column.path[-1]
    if column.holds_numbers:
        number = parse_number(row, column.name, text, mark)
        return int(number) if key in _NUMBER_KEYS and number == int(number) else number
    if column.path[0] in FREE_FORM_KEYS and len(column.path) > 1:
        return _parse_free_form(text)
    if key == "critical":
        return parse_boolean(row, column.name, text)
    if key in _NAME_LIST_KEYS:
        names = _parse_json(row, column, text)
        return _split_names(names) if isinstance(names, str) else names
    if key in _TEXT_LIST_KEYS:
        texts = _parse_json(row, column, text)
        return _split(r"\n", texts) if isinstance(texts, str) else convert_value(column, texts)
    if key in (*_OBJECT_LIST_KEYS, *FREE_FORM_KEYS, "budget"):
        return convert_value(column, _parse_json(row, column, text))
    return text


def convert_value(column: Column, value: Json) -> Json:
    """Return a JSON value in the form that its key takes, such as a list for a single item."""
    key = column.path[0]
    if key in _OBJECT_LIST_KEYS and isinstance(value, dict):
        return [value]
    if key in _TEXT_LIST_KEYS and len(column.path) == 1 and not isinstance(value, dict):
        return list(map(_spell_number, value if isinstance(value, list) else [value]))
    return _spell_number(value) if key in ("id", "goal", "task_type", "difficulty") else value


def _spell_number(value: Json) -> Json:
    return as_text(value) if type(value) in (int, float) else value


def _parse_free_form(text: str) -> Json:
    """Return a boolean, a list or a mapping, or else the text. So `007` and `1.10` lose nothing."""
    if text.lower() in ("true", "false"):
        return text.lower() == "true"
    value = _decode(text)
    return TRANSLATED_BOOLEANS.get(text, text) if value is None else value


def _parse_json(row: JsonRecord, column: Column, text: str) -> Json:
    """Return the list or mapping in a cell, or its text if it is not meant as JSON."""
    if (value := _decode(text)) is not None:
        return value
    if not _START_OF_JSON.match(text):  # such as "[urgent] Refund me"
        return text
    remedy = 'Close each bracket, put commas between items, and use straight double quotes (")'
    raise row.error(f"the column `{column.name}` does not hold valid JSON", remedy)


def _decode(text: str) -> Json:
    """Return a list or mapping in JSON, or as pandas writes it, or else None."""
    if not text.startswith(("[", "{")):
        return None
    with suppress(InputError):
        return JsonRecord(None, None, text.encode()).value()
    value = parse_python_literal(text)
    # Python would also take a set, and would join the items of NumPy's ['a' 'b'].
    return value if repr(value).replace(" ", "") == text.replace(" ", "") else None


def _split_names(text: str) -> list[str]:
    is_bracketed = text.startswith("[") and text.endswith("]")  # as in a suite file
    return [name.strip("\"'") for name in _split(r"[\n,;|]", text[1:-1] if is_bracketed else text)]


def _split(separator: str, text: str) -> list[str]:
    return [item for part in re.split(separator, text) if (item := part.strip())]
