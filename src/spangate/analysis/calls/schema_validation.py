"""Checks a call's arguments against its tool's JSON Schema."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NoReturn

from spangate.jsonutil import dump, parse
from spangate.redaction import has_pseudonym
from spangate.trajectory import Step

if TYPE_CHECKING:
    from jsonschema_rs import Validator


def validate_arguments(calls: Sequence[Step]) -> list[tuple[Step, str | None]]:
    """Each call that can be checked, and what is wrong with its arguments, if anything."""
    checked: list[tuple[Step, str | None]] = []
    for call in calls:
        if call.schema_json is None or call.input_json is None or call.input_cut:
            continue
        if (validator := _validator(call.schema_json)) is None:
            continue
        arguments = call.input
        if validator.is_valid(arguments):
            checked.append((call, None))
            continue
        # A pseudonym has neither the form nor the type of the value that it stands for.
        errors = (
            error
            for error in validator.iter_errors(arguments)
            if not (isinstance(error.instance, str) and has_pseudonym(dump(error.instance)))
        )
        if error := next(errors, None):
            where = ".".join(map(str, error.instance_path))
            checked.append((call, f"`{where}`: {error.message}" if where else error.message))
    return checked


@lru_cache(maxsize=1024)
def _validator(schema_json: str) -> Validator | None:
    import jsonschema_rs

    try:
        return jsonschema_rs.validator_for(parse(schema_json), retriever=_refuse)
    except (ValueError, jsonschema_rs.ReferencingError):
        return None  # a trace's schema may be broken or cut; the calls then stay unchecked


def _refuse(uri: str) -> NoReturn:
    raise ValueError(f"a schema may not fetch {uri}")
