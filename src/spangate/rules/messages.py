"""How findings name calls and values."""

from __future__ import annotations

from spangate.analysis.expectations.call_matcher import ExpectedCall
from spangate.jsonutil import Json, dump
from spangate.redaction.truncation import truncate_text
from spangate.trajectory import Step


def format_value(value: Json) -> str:
    return truncate_text(dump(value), 100)


def format_expected_call(wanted: ExpectedCall) -> str:
    return f"{wanted.tool}({format_value(wanted.arguments) if wanted.arguments else ''})"


def format_failure(step: Step) -> str:
    code = f" with {step.error_code}" if step.error_code else ""
    detail = f": {truncate_text(step.error_message, 160)}" if step.error_message else ""
    return f"{step.name} failed{code}{detail}"
