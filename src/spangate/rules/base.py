"""The base class of rules, the findings that they yield, and a finding as a card holds it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import TYPE_CHECKING, ClassVar, Literal

from msgspec import UNSET, Struct, UnsetType

from spangate.rules.traits import Trait

if TYPE_CHECKING:
    from spangate.analysis.context import RunContext
    from spangate.trajectory import Step

Layer = Literal["data", "context", "model", "tool", "runtime", "acceptance"]
Severity = Literal["error", "warning"]


class Finding(Struct, frozen=True):
    """One thing that went wrong in a run, and the step where it shows."""

    code: str
    message: str
    at: Step | None = None
    recovered: bool = False  # it did no lasting harm, so a warning is never the first deviation
    subject: str | None = None  # the name in the case that it is about, if not the tool's own


class Unchecked(Finding, frozen=True):
    """The rule applies, but the evidence that it needs is missing. This is never a pass."""


class Rule(ABC):
    """One way in which a run goes wrong. A subclass's docstring is its `explain` page."""

    code: ClassVar[str]  # `category.reason`
    layer: ClassVar[Layer] = "model"  # where to look first
    severity: ClassVar[Severity] = "warning"  # an error fails the run, whatever its outcome
    # The rule is skipped where this attribute of the run is empty. Every run has a `case`.
    needs: ClassVar[str] = "case"
    # Set this to False if it reads no payload, or yields `Unchecked` where one has been pruned.
    needs_payloads: ClassVar[bool] = True
    guards: ClassVar[bool] = True  # under the guard, a user's error rule stops a call that it flags
    traits: ClassVar[Trait | None] = None  # of a built-in rule, in place of its category's

    @abstractmethod
    def check(self, run: RunContext) -> Iterable[Finding]:
        """Yield a `Finding` for each fault, and `Unchecked` where the evidence is missing."""


class JudgedRule(Rule):
    """A code that no rule can prove, and that only the LLM judge raises.

    The judge is given the first line of a subclass's docstring as the definition of the code.
    """

    traits = Trait.JUDGED

    def check(self, run: RunContext) -> Iterable[Finding]:
        """Find nothing: the judge adds its findings to the card."""
        return ()


class CardFinding(Struct, frozen=True, gc=False):
    """A finding as a card holds it: plain data, with its rule's layer and severity."""

    code: str
    category: str
    layer: Layer
    severity: Severity
    step: int | None
    span_id: str | None
    message: str
    recovered: bool = False
    by_model: bool = False  # the judge's opinion, not a rule's proof
    # These two are left out of JSON unless they apply.
    crashed: bool | UnsetType = UNSET  # the rule raised an exception, so it could not check
    subject: str | UnsetType = UNSET

    @classmethod
    def from_rule(
        cls,
        rule: Rule | type[Rule],
        message: str,
        *,
        code: str | None = None,
        step: int | None = None,
        span_id: str | None = None,
        recovered: bool = False,
        by_model: bool = False,
        crashed: bool = False,
        subject: str | None = None,
    ) -> CardFinding:
        """Return a finding of this rule, under the rule's code unless another is given."""
        code = rule.code if code is None else code
        return cls(
            code,
            code.partition(".")[0],
            rule.layer,
            rule.severity,
            step,
            span_id,
            str(message),  # a user's rule may give any type, and a stored card must read back
            bool(recovered),
            by_model,
            crashed or UNSET,
            str(subject) if subject else UNSET,
        )

    def sort_key(self) -> tuple[float, bool]:
        """Order findings by step, errors first, and those at no step last."""
        return self.step or float("inf"), self.severity != "error"
