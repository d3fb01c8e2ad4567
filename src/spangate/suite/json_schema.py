"""The JSON Schema of a suite file, drawn from the types that validate it."""

from __future__ import annotations

import msgspec

from spangate.jsonutil import Json
from spangate.suite.sections import Case, Suite


def build_json_schema() -> Json:
    (suite, case), definitions = msgspec.json.schema_components([Suite, Case])
    definitions["Case"]["properties"]["id"] = {"type": ["string", "integer"]}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "spangate suite",
        "anyOf": [suite, case, {"type": "array", "items": case}],
        "$defs": definitions,
    }
