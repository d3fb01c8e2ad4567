"""Stores with a run the suite that grades it, so that later commands give the same verdict."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Final

from msgspec import field
from msgspec.structs import asdict, replace

from spangate.outcomes import declared_verdict
from spangate.rebuild.runs import rebuild
from spangate.rules.policy.forbidden_action import ForbiddenAction
from spangate.rules.policy.out_of_scope import OutOfScope
from spangate.rules.registry import named_rules, rules_for
from spangate.scoring.examination import Examiner
from spangate.scoring.verdicts import diagnose
from spangate.suite import Case, Suite
from spangate.suite.stored import StoredFinding, StoredSuite, comparison_key, part_for
from spangate.trajectory import Span
from spangate.values import Json

_POLICY: Final = (ForbiddenAction.code, OutOfScope.code)


class _RecordingSuite(Suite, frozen=True, dict=True):
    """Notes what each `same_args` function answers."""

    comparisons: dict[str, bool] = field(default_factory=dict)

    def comparer(self, reference: str) -> Callable[[Json, Json], object]:
        compare = super().comparer(reference)

        def compare_and_note(expected: Json, actual: Json) -> bool | None:
            if (same := declared_verdict(compare(expected, actual)).ok) is not None:
                self.comparisons[comparison_key(reference, expected, actual)] = same
            return same

        return compare_and_note


class SuiteStorage:
    """Puts a suite on the roots of its runs."""

    def __init__(self, suite: Suite) -> None:
        self._suite = suite
        self._has_code = bool(suite.rules) or any(tool.same_args for tool in suite.tools.values())
        self._parts: dict[str, tuple[StoredSuite, str, bool]] = {}

    def attach(self, spans: Sequence[Span], case: Case) -> None:
        """Set `suite_json` on the root among one run's redacted spans."""
        root = next(span for span in spans if span.kind == "run")
        if case.id not in self._parts:
            part = part_for(self._suite, case)
            text = part.redacted_json()
            self._parts[case.id] = part, text, _policy_survives(part, text)
        part, text, policy_survives = self._parts[case.id]
        if self._has_code or not policy_survives:
            codes = [rule.code for rule in named_rules(self._suite)]
            text = self._with_results(part, spans, case, *codes, *_POLICY * (not policy_survives))
        root.suite_json = text

    def _with_results(
        self, part: StoredSuite, spans: Sequence[Span], case: Case, *codes: str
    ) -> str:
        suite = _RecordingSuite(**asdict(replace(self._suite, cases=(), defaults=case)))
        run = Examiner(suite).examine(next(rebuild(spans)))
        rules = rules_for(suite)
        findings, unchecked = diagnose(run, rules)
        stored = tuple(
            StoredFinding(
                f.code, f.layer, f.severity, f.message, f.span_id, f.recovered, group is unchecked
            )
            for group in (findings, unchecked)
            for f in group
            if f.code in codes or f.code not in rules
        )
        part = replace(part, settled=codes, findings=stored, comparisons=suite.comparisons)
        return part.redacted_json()


def _policy_survives(part: StoredSuite, text: str) -> bool:
    """A pattern or a scope that holds a secret no longer matches once that is redacted."""
    read = StoredSuite.from_json(text) or part
    before, after = ((s.patterns, s.defaults.scope, s.defaults.forbidden) for s in (part, read))
    return before == after
