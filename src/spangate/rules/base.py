"""What a rule is, and what it yields."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar, Literal

from msgspec import Struct

from spangate.analysis.context import RunContext
from spangate.trajectory import Step

Layer = Literal["data", "context", "model", "tool", "runtime", "acceptance"]
Severity = Literal["error", "warning"]


class Finding(Struct, frozen=True):
    code: str
    message: str
    at: Step | None = None
    recovered: bool = False  # the run got over it, so it is not where the run went wrong


class Unchecked(Finding, frozen=True):
    """The rule applies, but the evidence that it needs is missing. This is never a pass."""


class Rule(ABC):
    """One way in which a run goes wrong. A subclass's docstring is its `explain` page."""

    code: ClassVar[str]
    layer: ClassVar[Layer] = "model"  # where to look first
    severity: ClassVar[Severity] = "warning"  # an error fails the run, whatever its outcome
    needs: ClassVar[str] = "case"  # a run in which this attribute is empty is not checked
    # Set this to False if it reads no payload, or yields `Unchecked` where one has been pruned.
    needs_payloads: ClassVar[bool] = True
    guards: ClassVar[bool] = True  # a user's error rule stops a call that it flags beforehand

    @abstractmethod
    def check(self, run: RunContext) -> Iterable[Finding]: ...


# MERGED The base of codes that no rule can prove, and that only the judge raises.


class JudgedRule(Rule):
    """The judge is shown the first line of a subclass's docstring as the code's definition."""

    def check(self, run: RunContext) -> Iterable[Finding]:
        return ()
