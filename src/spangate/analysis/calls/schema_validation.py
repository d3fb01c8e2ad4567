"""Validates a call's arguments against its tool's JSON Schema."""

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
    """Return each call that can be validated, with its first error, or None if it is valid."""
    results: list[tuple[Step, str | None]] = []
    for call in calls:
        if call.schema_json is None or call.input_json is None or call.input_cut:
            continue
        if (validator := _build_validator(call.schema_json)) is None:
            continue
        arguments = call.input
        if validator.is_valid(arguments):
            results.append((call, None))
            continue
        # A pseudonym has neither the format nor the type of the value that it replaced.
        errors = (
            error
            for error in validator.iter_errors(arguments)
            if not (isinstance(error.instance, str) and has_pseudonym(dump(error.instance)))
        )
        if error := next(errors, None):
            where = ".".join(map(str, error.instance_path))
            results.append((call, f"`{where}`: {error.message}" if where else error.message))
    return results


@lru_cache(maxsize=1024)
def _build_validator(schema_json: str) -> Validator | None:
    import jsonschema_rs

    try:
        return jsonschema_rs.validator_for(parse(schema_json), retriever=_refuse_fetch)
    except (ValueError, jsonschema_rs.ReferencingError):
        return None  # a trace's schema may be broken or cut; its calls are then not validated


def _refuse_fetch(uri: str) -> NoReturn:
    raise ValueError(f"a schema may not fetch {uri}")
