"""Runs a set of rules on one run, and collects what they found and what they could not check."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress
from operator import attrgetter
from typing import Final

from msgspec.structs import replace

from spangate.analysis.calls.tool_config import is_read_only
from spangate.analysis.context import RunContext
from spangate.redaction import get_default_redactor
from spangate.rules.base import CardFinding, Finding, Rule, Unchecked
from spangate.rules.built_in import has_trait, is_built_in
from spangate.rules.tool_selection.missing_call import MissingCall
from spangate.rules.traits import Trait
from spangate.suite.stored import StoredFinding, StoredSuite
from spangate.trajectory import Step

MAX_FINDINGS_PER_RULE: Final = 200  # on one run; more would only be more of the same

_CRASH_PREFIX: Final = "the rule crashed"  # a stored suite marks a crash by these words alone


class _RuleCrash(Unchecked, frozen=True):
    """The rule raised an exception."""


class RuleSet(dict[str, Rule]):
    """The rules that grade a run, by their codes."""

    def __init__(self, rules: Mapping[str, Rule]) -> None:
        super().__init__(rules)
        self._user_error_rules = [
            rule for rule in rules.values() if rule.severity == "error" and not is_built_in(rule)
        ]
        # Most rules have nothing to look at in most runs, and few combinations of needs occur.
        self._needs = sorted({rule.needs for rule in rules.values()})
        self._read_needs = attrgetter(*self._needs)
        self._applicable: dict[tuple[bool, ...], list[Rule]] = {}

    def applicable(self, run: RunContext) -> list[Rule]:
        """Return the rules whose `needs` the run meets, except those that only the judge raises."""
        is_met = tuple(map(bool, self._read_needs(run)))
        if is_met not in self._applicable:
            met = set(compress(self._needs, is_met))
            self._applicable[is_met] = [
                rule
                for rule in self.values()
                if rule.needs in met and not has_trait(rule.code, Trait.JUDGED)
            ]
        return self._applicable[is_met]

    def check(self, run: RunContext) -> tuple[list[CardFinding], list[CardFinding]]:
        """Return the run's findings in order of step, and what could not be checked."""
        stored = run.suite if isinstance(run.suite, StoredSuite) else None
        stored_codes = stored.settled if stored else ()
        findings: list[CardFinding] = []
        unchecked: list[CardFinding] = []
        for finding in self._find_all(run, stored_codes):
            if isinstance(finding, Unchecked):
                unchecked.append(self._convert(finding, run))
            elif finding.code not in stored_codes:
                findings.append(self._convert(finding, run))
        for each in stored.findings if stored and stored_codes else ():
            (unchecked if each.unchecked else findings).append(_restore(each, run))
        if run.path and run.path.writes_differ:
            findings = _excuse_lookups(findings, run)
        findings.sort(key=CardFinding.sort_key)
        return findings, unchecked

    def _find_all(self, run: RunContext, skipped_codes: Sequence[str]) -> list[Finding]:
        found: list[Finding] = []
        for rule in self.applicable(run):
            if rule.code not in skipped_codes:
                found += _run_rule(rule, run)
        if run.path and run.path.unknown_reason:
            found.append(Unchecked(MissingCall.code, run.path.unknown_reason))
        if blocked := [step for step in run.steps if step.guard_code]:
            found += _recall_guard_findings(blocked, found)
        if run.case.must_not_recur or self._user_error_rules:
            found += self._report_pruned_payloads(run)
        return found

    def _report_pruned_payloads(self, run: RunContext) -> Iterator[Unchecked]:
        """Mark as unchecked the error rules that may take a pruned payload for a clean one.

        Those are users' rules, and warnings that the case's `must_not_recur` turns into errors.
        """
        if (pruned := run.first_pruned_step) is None:
            return
        promoted = (self[code] for code in run.case.must_not_recur if code in self)
        for rule in {each.code: each for each in (*self._user_error_rules, *promoted)}.values():
            if rule.needs_payloads:
                message = f"the payloads of step {pruned.number} have been pruned"
                yield Unchecked(rule.code, message, pruned)

    def _convert(self, finding: Finding, run: RunContext) -> CardFinding:
        converted = CardFinding.from_rule(
            self.get(finding.code, Rule),
            finding.message,
            code=finding.code,
            step=finding.at.number if finding.at else None,
            span_id=finding.at.span_id if finding.at else None,
            recovered=finding.recovered,
            crashed=isinstance(finding, _RuleCrash),
            subject=finding.subject,
        )
        is_promoted = finding.code in run.case.must_not_recur
        return replace(converted, severity="error") if is_promoted else converted


def _run_rule(rule: Rule, run: RunContext) -> list[Finding]:
    """Return a rule's findings, and then its first `Unchecked`, so that those crowd none out."""
    findings: list[Finding] = []
    unchecked: list[Finding] = []
    try:
        for finding in rule.check(run):
            if not isinstance(finding, Finding):
                raise TypeError(f"it yielded {type(finding).__name__}, not a Finding")
            (unchecked if isinstance(finding, Unchecked) else findings).append(finding)
            if len(findings) == MAX_FINDINGS_PER_RULE:
                break
    except Exception as error:
        message = f"{_CRASH_PREFIX}: {type(error).__name__}: {error}"
        return [_RuleCrash(rule.code, get_default_redactor().text(message))]
    return findings + unchecked[:1] if unchecked else findings


def _recall_guard_findings(blocked: Sequence[Step], found: Iterable[Finding]) -> list[Finding]:
    """Return what the guard recorded and the rules missed, since it saw the raw arguments."""
    known = {(each.code, id(each.at)) for each in found if not isinstance(each, Unchecked)}
    return [
        Finding(step.guard_code, step.guard_message or "", step)
        for step in blocked
        if step.guard_code and (step.guard_code, id(step)) not in known
    ]


def _restore(stored: StoredFinding, run: RunContext) -> CardFinding:
    """Return a stored finding as it was graded then, by a rule that is not at hand now."""
    step = next((step for step in run.steps if step.span_id == stored.span_id), None)
    finding = CardFinding.from_rule(
        Rule,
        stored.message,
        code=stored.code,
        step=step.number if step else None,
        span_id=step.span_id if step else None,
        recovered=stored.recovered,
        crashed=stored.unchecked and stored.message.startswith(_CRASH_PREFIX),
        subject=stored.subject,
    )
    return replace(finding, layer=stored.layer, severity=stored.severity)


def _excuse_lookups(findings: list[CardFinding], run: RunContext) -> list[CardFinding]:
    """Mark warnings at look-ups as recovered: where the writes differ, those are to blame."""
    lookups = {call.number for call in run.tool_calls if is_read_only(call)}

    def is_excused(finding: CardFinding) -> bool:
        is_at_lookup = finding.step in lookups and not has_trait(finding.code, Trait.WHOLE_RUN)
        return is_at_lookup and finding.severity != "error"

    return [replace(each, recovered=True) if is_excused(each) else each for each in findings]
