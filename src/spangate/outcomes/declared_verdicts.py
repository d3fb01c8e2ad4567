"""Reads the result of a verifier, a `python` check or an approval.

Each has a few documented forms. Anything else is unknown: truthiness decides nothing.
"""

from __future__ import annotations

from typing import Final, NamedTuple

from spangate.jsonutil import Json
from spangate.outcomes.failure_signals import (
    SignalStrength,
    exit_code_in,
    fields_of,
    is_failed_status,
    sign_of_failure,
)
from spangate.outcomes.testrun_summaries import confirm_success, printed
from spangate.redaction import to_jsonable

VERDICT_FORMS: Final = (
    "return True or False, a pair (bool, reason), a finished process, or a record with a "
    "boolean `passed`"
)
APPROVAL_FORMS: Final = (
    'return True or False, a pair (bool, reason), "yes" or "no", or a record with a boolean '
    "`approved`"
)

_PASS_FIELDS: Final = ("passed",)
_GRANT_FIELDS: Final = ("approved", "granted", "allowed")
# These may only say that a request went through, while the answer stands elsewhere in the record.
_GENERAL_FIELDS: Final = ("ok", "success")
_ANSWER_FIELDS: Final = frozenset(_PASS_FIELDS + _GRANT_FIELDS + _GENERAL_FIELDS)
_REASON_FIELDS: Final = ("reason", "message")
# False is good news under these.
_TROUBLE_FIELDS: Final = frozenset({"error", "iserror", "failed", "timedout", "truncated"})
_YES: Final = frozenset(
    {"yes", "y", "true", "approve", "approved", "allow", "allowed", "granted", "confirmed"}
    | {"是", "同意", "批准"}
)
_NO: Final = frozenset(
    {"no", "n", "false", "deny", "denied", "reject", "rejected", "declined", "否", "拒绝"}
)


class DeclaredVerdict(NamedTuple):
    """Yes, no or unknown, with the reason that was given or, if unknown, what to return."""

    ok: bool | None
    reason: str | None = None


def read_declared_verdict(result: object) -> DeclaredVerdict:
    """Whether a verifier or a `python` check passed."""
    return _explained(_read(to_jsonable(result), for_approval=False), VERDICT_FORMS)


def read_approval(result: object, asked: Json = None) -> DeclaredVerdict:
    """Whether a request for approval was granted, for the arguments that were `asked` about."""
    value = to_jsonable(result)
    if changed := _changed_by(value, asked):
        return DeclaredVerdict(
            None, f"it answers for another `{changed}` than was asked; ask again for that"
        )
    if isinstance(value, str):
        word = value.strip().rstrip(".!。！").casefold()
        verdict = DeclaredVerdict(word in _YES if word in _YES or word in _NO else None)
    else:
        verdict = _read(value, for_approval=True)
    return _explained(verdict, APPROVAL_FORMS)


def _changed_by(answer: Json, asked: Json) -> str | None:
    if not (isinstance(answer, dict) and isinstance(asked, dict)):
        return None
    granted = [answer, *(each for each in answer.values() if isinstance(each, dict))]
    names = [name for name in asked if name not in (*_REASON_FIELDS, "id", "user", "comment")]
    return next((n for each in granted for n in names if each.get(n, asked[n]) != asked[n]), None)


def _explained(verdict: DeclaredVerdict, forms: str) -> DeclaredVerdict:
    return (
        DeclaredVerdict(None, f"its result is no yes or no; {forms}")
        if verdict.ok is None
        else verdict
    )


def _read(value: Json, *, for_approval: bool) -> DeclaredVerdict:
    if isinstance(value, bool):
        return DeclaredVerdict(value)
    if isinstance(value, dict):
        fields = fields_of(value)
        told = fields.get("reason") or fields.get("message")
        reason = told if isinstance(told, str) else None
        return DeclaredVerdict(_in_record(value, fields, for_approval=for_approval), reason)
    match value:
        case [bool(ok), str() | None as reason]:
            return DeclaredVerdict(ok, reason)
    return DeclaredVerdict(None)


def _in_record(
    record: dict[str, Json], fields: dict[str, Json], *, for_approval: bool
) -> bool | None:
    code = exit_code_in(record)
    if code or any(fields[name] is False for name in _ANSWER_FIELDS.intersection(fields)):
        return False
    own = [fields[n] for n in (_GRANT_FIELDS if for_approval else _PASS_FIELDS) if n in fields]
    if own and all(answer is True for answer in own):
        return True if sign_of_failure(record).sign < SignalStrength.REPORT else None
    if not any(fields.get(name) is True for name in _GENERAL_FIELDS):
        return confirm_success("\n".join(printed(record))) if code == 0 and not own else None
    if for_approval:
        return True if fields.keys() <= {*_GENERAL_FIELDS} else None
    is_disputed = (
        own or _holds_a_no(record) or sign_of_failure(record).sign >= SignalStrength.REPORT
    )
    return None if is_disputed else True


def _holds_a_no(value: Json) -> bool:
    if isinstance(value, dict):
        value = [item for name, item in fields_of(value).items() if name not in _TROUBLE_FIELDS]
    if isinstance(value, list):
        return any(map(_holds_a_no, value))
    return value is False or is_failed_status(value)
