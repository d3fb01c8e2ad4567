"""`@spangate.score`, which declares a score in code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Final, TypeAlias, TypeVar, overload

from spangate.suite import Score

ScoreFunction: TypeAlias = Callable[..., Any]
F = TypeVar("F", bound=ScoreFunction)

_ATTRIBUTE: Final = "__spangate_score__"


@overload
def score(function: F, /) -> F: ...
@overload
def score(
    *,
    name: str | None = None,
    min: float | None = None,
    max: float | None = None,
    higher_is_better: bool = True,
    store: bool = False,
) -> Callable[[F], F]: ...
def score(function: Any = None, /, *, name: str | None = None, **settings: Any) -> Any:
    """Declare a function as a score. It stays an ordinary function.

    It may take `run`, `answer`, `case`, `data` and `workspace`, by those names. It returns a
    finite number, a boolean, None for unknown, or a pair of one of these and a reason.

    Args:
        name: By default, the function's.
        min, max: Either makes the score a requirement. Both are inclusive.
        higher_is_better: Which way the gate and alerts take for a fall.
        store: Keep each result with its run, for a function that is slow or costs money.
    """
    if function is not None and not callable(function):
        raise TypeError('give a score its name as @spangate.score(name="...")')

    def declare(function: F) -> F:
        default_name, plain = read_declaration(function)
        setattr(function, _ATTRIBUTE, (name or default_name, Score(plain.python, **settings)))
        return function

    return declare if function is None else declare(function)


def read_declaration(function: ScoreFunction) -> tuple[str, Score]:
    """Return a function's name as a score, and its settings. It need not have been decorated."""
    named = getattr(function, "func", function)  # behind a `partial`
    name = getattr(named, "__name__", type(named).__name__)
    return getattr(function, _ATTRIBUTE, None) or (name, Score(f"{named.__module__}:{name}"))
