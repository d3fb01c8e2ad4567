"""Validates a call's arguments against its tool's JSON Schema."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, NoReturn

from spangate.jsonutil import Json, dump, parse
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
        if (validator := build_validator(call.schema_json)) is None:
            continue
        arguments = call.input
        if validator.is_valid(arguments):
            results.append((call, None))
        elif error := find_schema_error(validator, arguments):
            results.append((call, error))
    return results


def find_schema_error(validator: Validator, value: Json) -> str | None:
    """Return the first error in a redacted value that redaction cannot have caused."""
    for error in validator.iter_errors(value):
        # A pseudonym has neither the format nor the type of the value that it replaced.
        if not (isinstance(error.instance, str) and has_pseudonym(dump(error.instance))):
            where = ".".join(map(str, error.instance_path))
            return f"`{where}`: {error.message}" if where else error.message
    return None


@lru_cache(maxsize=1024)
def build_validator(schema_json: str) -> Validator | None:
    """Return the validator for a JSON Schema, or None if the schema is not valid."""
    import jsonschema_rs

    try:
        return jsonschema_rs.validator_for(parse(schema_json), retriever=_refuse_fetch)
    except (ValueError, jsonschema_rs.ReferencingError):
        return None  # a trace's schema may be broken or cut; its calls are then not validated


def _refuse_fetch(uri: str) -> NoReturn:
    raise ValueError(f"a schema may not fetch {uri}")
