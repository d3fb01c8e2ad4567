"""The suite as it is stored with a run: data only, with the results of its code.

The field names here are a stored format.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any, Final

import msgspec
from msgspec import Struct, field
from msgspec.structs import asdict, replace

from spangate.jsonutil import Json, digest_json, dump, parse
from spangate.redaction import get_default_redactor
from spangate.suite.model import Suite
from spangate.suite.sections import Case, Check

# Stored as lists of pairs, or redaction would hide the entry under a key such as `get_password`.
_NAMED_SECTIONS: Final = ("tools", "patterns", "checks", "scores", "prices")


class StoredFinding(Struct, frozen=True, omit_defaults=True):
    """A finding of a rule that cannot be run again from the stored suite."""

    code: str
    layer: str
    severity: str
    message: str
    span_id: str | None = None
    recovered: bool = False
    unchecked: bool = False
    subject: str | None = None


class StoredSuite(Suite, frozen=True, dict=True):
    """The part of a suite that grades one case, which is its `defaults`. It never imports code."""

    source: str = ""  # the fingerprint of that part, from before it was redacted
    settled: tuple[str, ...] = ()  # the codes of the rules that `findings` replaces
    findings: tuple[StoredFinding, ...] = ()
    definitions: tuple[str, ...] = ()  # of `scores`, as digests that find their stored results
    # What `same_args` answered, by `make_comparison_key`.
    comparisons: dict[str, bool] = field(default_factory=dict)

    def load_comparator(self, reference: str) -> Callable[[Json, Json], object]:
        """Return a function that gives the stored answers of a `same_args` function."""
        return lambda *pair: self.comparisons.get(make_comparison_key(reference, *pair))

    def redacted_json(self) -> str:
        """Return the text to store."""
        return get_default_redactor().json(dump(_to_stored_form(self)))

    @staticmethod
    @lru_cache(maxsize=256)  # the trials of a case store the same text
    def from_json(text: str) -> StoredSuite | None:
        """Read a stored suite, or return None if it has been cut or damaged."""
        try:
            data = parse(text)
            data |= {name: dict(data[name]) for name in _NAMED_SECTIONS if name in data}
            return replace(msgspec.convert(data, StoredSuite), rules=(), cases=())
        except (ValueError, TypeError):
            return None


def make_comparison_key(reference: str, expected: Json, actual: Json) -> str:
    """Return the key of one call of a `same_args` function, given its redacted arguments."""
    return _digest([reference, expected, actual])


def extract_for_case(suite: Suite, case: Case) -> StoredSuite:
    """Return the part of a suite that grades one case, without how its trials are set up."""
    case = replace(case, goal=None, input=None, user=None, initial_snapshot=None, review_note=None)
    if not (case.review_rubric or any(score.rubric for score in suite.scores.values())):
        case = replace(case, data={})  # only a judge can use it later, as no code is run
    part = replace(
        suite,
        cases=(),
        defaults=replace(case, id="", faults=(), replay=None, live=(), clock=None),
        checks={name: Check(run="") for name in suite.checks if name in case.acceptance},
        judge=None,  # a store must not choose where its runs are sent
        case_attribute=None,
        trial_attribute=None,
        folder=".",
        files=(),
    )
    return StoredSuite(**asdict(part), source=_digest(part))


def _to_stored_form(suite: StoredSuite) -> dict[str, Any]:
    data: dict[str, Any] = msgspec.to_builtins(suite)
    return data | {name: list(data[name].items()) for name in _NAMED_SECTIONS if name in data}


def _digest(value: object) -> str:
    return digest_json(value, 8)
