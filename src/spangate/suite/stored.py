"""The suite as it is stored with a run: data only, with the results of its code."""

from __future__ import annotations

from collections.abc import Callable
from hashlib import blake2b
from typing import Any, Final

import msgspec
from msgspec import Struct, field
from msgspec.structs import asdict, replace

from spangate.jsonutil import Json, dump, parse
from spangate.redaction import get_default_redactor
from spangate.suite.sections import Case, Check, Suite

# Stored as pairs, or redaction would take all that stands under a name such as `get_password`.
_NAMED: Final = ("tools", "patterns", "checks", "prices")


class StoredFinding(Struct, frozen=True, omit_defaults=True):
    """What a rule that cannot be run again found."""

    code: str
    layer: str
    severity: str
    message: str
    span_id: str | None = None
    recovered: bool = False
    unchecked: bool = False


class StoredSuite(Suite, frozen=True, dict=True):
    """The part of a suite that grades one case, which is its `defaults`. It never imports code."""

    source: str = ""  # the fingerprint of that part, from before it was redacted
    settled: tuple[str, ...] = ()  # the codes of the rules for which `findings` speaks
    findings: tuple[StoredFinding, ...] = ()
    # What `same_args` said, by a digest of its arguments.
    comparisons: dict[str, bool] = field(default_factory=dict)

    def load_comparator(self, reference: str) -> Callable[[Json, Json], object]:
        return lambda *pair: self.comparisons.get(make_comparison_key(reference, *pair))

    def redacted_json(self) -> str:
        """The text that is stored."""
        return get_default_redactor().json(dump(_as_data(self)))

    @staticmethod
    def from_json(text: str) -> StoredSuite | None:
        """Read what was stored; None if it has been cut or damaged on the way."""
        try:
            data = parse(text)
            data |= {name: dict(data[name]) for name in _NAMED if name in data}
            return replace(msgspec.convert(data, StoredSuite), rules=(), cases=())
        except (ValueError, TypeError):
            return None


def make_comparison_key(reference: str, expected: Json, actual: Json) -> str:
    """Names one call of a `same_args` function, whose arguments are redacted already."""
    return _digest([reference, expected, actual])


def extract_for_case(suite: Suite, case: Case) -> StoredSuite:
    """All that grading this case needs. How a trial is set up is left out."""
    case = replace(case, goal=None, initial_snapshot=None, faults=(), replay=None, live=())
    part = replace(
        suite,
        cases=(),
        defaults=replace(case, id="", clock=None),
        checks={name: Check(run="") for name in suite.checks if name in case.acceptance},
        case_attribute=None,
        trial_attribute=None,
        folder=".",
    )
    return StoredSuite(**asdict(part), source=_digest(part))


def _as_data(suite: StoredSuite) -> dict[str, Any]:
    data: dict[str, Any] = msgspec.to_builtins(suite)
    return data | {name: list(data[name].items()) for name in _NAMED if name in data}


def _digest(value: object) -> str:
    return blake2b(msgspec.json.encode(value, order="sorted"), digest_size=8).hexdigest()
