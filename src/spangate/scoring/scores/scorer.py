"""`Scorer`: one declared score, which calls its function and reads what that returns."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, Final

from msgspec import Struct
from msgspec.structs import replace

from spangate.analysis.evaluations import MAX_MAGNITUDE, MAX_REASON_CHARS, ScoreResult
from spangate.jsonutil import digest_json
from spangate.redaction import to_jsonable
from spangate.redaction.truncation import truncate_text
from spangate.scoring.scores.built_in import BUILT_IN_RUBRICS
from spangate.scoring.scores.declaration import ScoreFunction, read_declaration
from spangate.suite import Case, Score
from spangate.suite.user_code import await_if_needed, bind_by_name

PARAMETERS: Final = ("run", "answer", "case", "data", "workspace")

_FORMS: Final = "return a finite number, a boolean, None, or a pair with a reason"


class Scorer(Struct, frozen=True):
    """A score with its function. A rubric has none, and neither has a score of a stored suite."""

    name: str
    score: Score
    function: ScoreFunction | None = None
    parameters: tuple[str, ...] = ()  # those of `PARAMETERS` that the function takes

    @staticmethod
    def from_function(name: str, score: Score, function: ScoreFunction) -> Scorer:
        """Return the scorer for a function. What `score` leaves open, its decorator may say."""
        what = f"the score `{name}`"
        parameters = bind_by_name(function, PARAMETERS, what, options=score.options)
        if "workspace" not in inspect.signature(function).parameters:  # `**kwargs` can do without
            parameters = tuple(each for each in parameters if each != "workspace")
        _, declared = read_declaration(function)
        settings = ("min", "max", "higher_is_better", "store")
        inherited = {key: getattr(declared, key) for key in settings if getattr(score, key) is None}
        return Scorer(name, replace(score, **inherited), function, parameters)

    @property
    def rubric(self) -> str | None:
        """What the judge is asked, if it is the judge that gives this score."""
        return self.score.rubric or BUILT_IN_RUBRICS.get(self.score.builtin or "")

    @property
    def needs_workspace(self) -> bool:
        """Whether it can only be computed at the end of a trial."""
        return "workspace" in self.parameters

    def call(self, values: Mapping[str, Any], redact: Callable[[str], str]) -> ScoreResult:
        """Call the function with the values that it takes. If it raises, the score is unknown."""
        assert self.function is not None
        try:
            arguments = {name: values[name] for name in self.parameters}
            value, reason = _read_returned(
                await_if_needed(self.function(**arguments, **self.score.options))
            )
        except (Exception, SystemExit) as error:
            value, reason = None, f"it raised {to_jsonable(error).removesuffix(': ')}"
        return self.make_result(value, reason and truncate_text(redact(reason), MAX_REASON_CHARS))

    def make_result(self, value: float | None, reason: str | None) -> ScoreResult:
        """Return a value, and a reason that is redacted already, with this score's limits."""
        score = self.score
        return ScoreResult(value, reason, score.min, score.max, score.higher_is_better is not False)

    def unknown(self, reason: str) -> ScoreResult:
        """Return the result that says, in our own words, why there is no value."""
        return self.make_result(None, reason)

    def digest_definition(self, case: Case) -> str:
        """Return a digest of all that decides the value, beside the run. Limits do not."""
        score, source = self.score, None
        if score.store and self.function:
            with suppress(OSError, TypeError):  # it has no source file
                source = inspect.getsource(self.function)
        data = case.data if score.rubric or "data" in self.parameters else None
        what = [self.name, score.python, score.rubric, score.builtin, score.options, source, data]
        return f"d{digest_json(what, 8)}"  # digits alone could be redacted as a card number


def _read_returned(returned: Any) -> tuple[float | None, str | None]:
    is_pair = isinstance(returned, tuple | list) and len(returned) == 2
    value, reason = (
        returned if is_pair and isinstance(returned[1], str | None) else (returned, None)
    )
    if value is None:
        return None, reason or "it returned None"
    if not hasattr(value, "__float__"):  # as NumPy's scalars and `Decimal` have, but not text
        return None, f"it returned a {type(value).__name__}; {_FORMS}"
    if not abs(number := float(value)) <= MAX_MAGNITUDE:
        return None, f"it returned {number}".replace("nan", "NaN")
    return number, reason
