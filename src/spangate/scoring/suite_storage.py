"""Stores with a run the suite that grades it, so that later commands give the same verdict."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Final

from msgspec import field
from msgspec.structs import asdict, replace

from spangate.analysis.context import ContextBuilder
from spangate.assembly.runs import assemble_runs
from spangate.jsonutil import Json
from spangate.outcomes import read_declared_verdict
from spangate.rules.policy.forbidden_action import ForbiddenAction
from spangate.rules.policy.out_of_scope import OutOfScope
from spangate.rules.registry import load_rules, load_suite_rules
from spangate.scoring.verdicts import run_rules
from spangate.suite import Case, Suite
from spangate.suite.stored import StoredFinding, StoredSuite, extract_for_case, make_comparison_key
from spangate.trajectory import Span

_POLICY: Final = (ForbiddenAction.code, OutOfScope.code)


class _RecordingSuite(Suite, frozen=True, dict=True):
    """Notes what each `same_args` function answers."""

    comparisons: dict[str, bool] = field(default_factory=dict)

    def load_comparator(self, reference: str) -> Callable[[Json, Json], object]:
        compare = super().load_comparator(reference)

        def compare_and_note(expected: Json, actual: Json) -> bool | None:
            if (same := read_declared_verdict(compare(expected, actual)).ok) is not None:
                self.comparisons[make_comparison_key(reference, expected, actual)] = same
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
            part = extract_for_case(self._suite, case)
            text = part.redacted_json()
            self._parts[case.id] = part, text, _policy_survives(part, text)
        part, text, policy_survives = self._parts[case.id]
        if self._has_code or not policy_survives:
            codes = [rule.code for rule in load_suite_rules(self._suite)]
            text = self._with_results(part, spans, case, *codes, *_POLICY * (not policy_survives))
        root.suite_json = text

    def _with_results(
        self, part: StoredSuite, spans: Sequence[Span], case: Case, *codes: str
    ) -> str:
        suite = _RecordingSuite(**asdict(replace(self._suite, cases=(), defaults=case)))
        run = ContextBuilder(suite).build_context(next(assemble_runs(spans)))
        rules = load_rules(suite)
        findings, unchecked = run_rules(run, rules)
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
