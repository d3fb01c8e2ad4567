"""Reads the result of a verifier, a `python` check or an approval.

Each has a few documented forms. Anything else is unknown: truthiness decides nothing.
"""

from __future__ import annotations

from typing import Final, NamedTuple

from spangate.jsonutil import Json
from spangate.outcomes.failure_signals import (
    find_exit_code,
    find_failure_signal,
    is_failed_status,
    normalize_keys,
)
from spangate.outcomes.testrun_summaries import confirm_success, extract_output
from spangate.redaction import to_jsonable

# For messages about a result that has none of these forms.
VERDICT_FORMS: Final = (
    "return True or False, a pair (bool, reason), a finished process, or a record with a "
    "boolean `passed`"
)
APPROVAL_FORMS: Final = (
    'return True or False, a pair (bool, reason), "yes" or "no", or a record with a boolean '
    "`approved`"
)

_PASS_FIELDS: Final = ("passed",)
_APPROVAL_FIELDS: Final = ("approved", "granted", "allowed")
# These may only say that a request went through, while the answer is elsewhere in the record.
_GENERIC_FIELDS: Final = frozenset({"ok", "success"})
_ANSWER_FIELDS: Final = _GENERIC_FIELDS.union(_PASS_FIELDS, _APPROVAL_FIELDS)
# Under these, False is good news.
_PROBLEM_FIELDS: Final = frozenset({"error", "iserror", "failed", "timedout", "truncated"})
# An approval's own fields, which may have the name of an argument and yet another value.
_METADATA_FIELDS: Final = ("reason", "message", "id", "user", "comment")

_YES_WORDS: Final = "yes y true approve approved allow allowed granted confirmed 是 同意 批准"
_NO_WORDS: Final = "no n false deny denied reject rejected declined 否 拒绝"
_ANSWER_BY_WORD: Final = dict.fromkeys(_YES_WORDS.split(), True) | dict.fromkeys(
    _NO_WORDS.split(), False
)


class DeclaredVerdict(NamedTuple):
    """Yes, no or unknown, with the reason that was given or, if unknown, what to return instead."""

    ok: bool | None
    reason: str | None = None


def read_declared_verdict(result: object) -> DeclaredVerdict:
    """Return whether a verifier or a `python` check passed."""
    return _read_verdict(to_jsonable(result), is_approval=False)


def read_approval(result: object, asked: Json = None) -> DeclaredVerdict:
    """Return whether approval was granted, for the arguments that it was `asked` about."""
    value = to_jsonable(result)
    if name := _find_changed_argument(value, asked):
        reason = f"the approval is for a different `{name}` than was requested; ask again for that"
        return DeclaredVerdict(None, reason)
    return _read_verdict(value, is_approval=True)


def _find_changed_argument(answer: Json, asked: Json) -> str | None:
    """Return an argument that the answer, or a record in it, repeats with a different value."""
    if not (isinstance(answer, dict) and isinstance(asked, dict)):
        return None
    for record in (answer, *answer.values()):
        if not isinstance(record, dict):
            continue
        for name, value in asked.items():
            if name in record and name not in _METADATA_FIELDS and record[name] != value:
                return str(name)
    return None


def _read_verdict(value: Json, *, is_approval: bool) -> DeclaredVerdict:
    ok = reason = None
    match value:
        case dict():
            fields = normalize_keys(value)
            ok = _read_record(value, fields, is_approval=is_approval)
            reason = fields.get("reason") or fields.get("message")
        case bool():
            ok = value
        case [bool(), str() | None]:
            ok, reason = value
        case str() if is_approval:
            ok = _ANSWER_BY_WORD.get(value.strip().rstrip(".!。！").casefold())
    if ok is None:
        forms = APPROVAL_FORMS if is_approval else VERDICT_FORMS
        return DeclaredVerdict(None, f"its result is neither yes nor no; {forms}")
    return DeclaredVerdict(ok, reason if isinstance(reason, str) else None)


def _read_record(
    record: dict[str, Json], fields: dict[str, Json], *, is_approval: bool
) -> bool | None:
    """Return a record's answer. Any no decides, while a yes must stand undisputed."""
    exit_code = find_exit_code(record)
    if exit_code or any(fields[name] is False for name in _ANSWER_FIELDS.intersection(fields)):
        return False
    names = _APPROVAL_FIELDS if is_approval else _PASS_FIELDS
    answers = [fields[name] for name in names if name in fields]
    if answers:
        is_yes = all(answer is True for answer in answers)
        return True if is_yes and not find_failure_signal(record) else None
    if not any(fields.get(name) is True for name in _GENERIC_FIELDS):
        return confirm_success(extract_output(record)) if exit_code == 0 else None
    if is_approval:
        return True if fields.keys() <= _GENERIC_FIELDS else None
    return None if _contains_no(record) or find_failure_signal(record) else True


def _contains_no(value: Json) -> bool:
    if isinstance(value, dict):
        value = [
            item for name, item in normalize_keys(value).items() if name not in _PROBLEM_FIELDS
        ]
    if isinstance(value, list):
        return any(map(_contains_no, value))
    return value is False or is_failed_status(value)
