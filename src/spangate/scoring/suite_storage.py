"""Stores with a run the suite that graded it, so that later commands give the same verdict."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from msgspec import field
from msgspec.structs import asdict, replace

from spangate.analysis.context import RunContext
from spangate.assembly.runs import assemble_runs
from spangate.jsonutil import Json
from spangate.outcomes import read_declared_verdict
from spangate.rules import Trait, list_codes
from spangate.rules.registry import load_rules, load_suite_rules
from spangate.scoring.scores import Scorer
from spangate.scoring.scores.scorer_set import list_case_scorers
from spangate.suite import Case, Suite
from spangate.suite.stored import StoredFinding, StoredSuite, extract_for_case, make_comparison_key
from spangate.trajectory import Span


class _CaseSuite(NamedTuple):
    """The part of the suite that one case needs."""

    suite: StoredSuite
    redacted_json: str
    has_redacted_policy: bool  # a pattern or scope held a secret, and so no longer matches


class SuiteStorage:
    """Writes a suite onto the root spans of its runs.

    Opening a store never runs code from it. So what the suite's own rules and `same_args`
    functions say about a run is worked out now, and stored as data.
    """

    def __init__(self, suite: Suite, scorers: Collection[Scorer] = ()) -> None:
        self._suite, self._scorers = suite, scorers
        self._has_code = bool(suite.rules) or any(tool.same_args for tool in suite.tools.values())
        self._by_case: dict[str, _CaseSuite] = {}

    def attach(self, spans: Sequence[Span], case: Case) -> None:
        """Set `suite_json` on the root among one run's redacted spans."""
        root = next(span for span in spans if span.kind == "run")
        if case.id not in self._by_case:
            self._by_case[case.id] = _extract_case_suite(self._suite, case, self._scorers)
        case_suite = self._by_case[case.id]
        if self._has_code or case_suite.has_redacted_policy:
            root.suite_json = self._add_results(case_suite, spans, case).redacted_json()
        else:
            root.suite_json = case_suite.redacted_json

    def _add_results(self, stored: _CaseSuite, spans: Sequence[Span], case: Case) -> StoredSuite:
        """Return the stored suite with the results of the rules that cannot be run again later."""
        codes = [rule.code for rule in load_suite_rules(self._suite)]
        if stored.has_redacted_policy:
            codes += list_codes(Trait.ENFORCEABLE)
        suite = _RecordingSuite(**asdict(replace(self._suite, cases=(), defaults=case)))
        rules = load_rules(suite)
        found, unchecked = rules.check(RunContext.build(next(assemble_runs(spans)), suite))
        findings = tuple(
            StoredFinding(
                f.code,
                f.layer,
                f.severity,
                f.message,
                f.span_id,
                f.recovered,
                unchecked=group is unchecked,
                subject=f.subject or None,
            )
            for group in (found, unchecked)
            for f in group
            if f.code in codes or f.code not in rules
        )
        return replace(
            stored.suite, settled=tuple(codes), findings=findings, comparisons=suite.comparisons
        )


class _RecordingSuite(Suite, frozen=True, dict=True):
    """A suite that records what each `same_args` function answers."""

    comparisons: dict[str, bool] = field(default_factory=dict)

    def load_comparator(self, reference: str) -> Callable[[Json, Json], object]:
        """Return the function that `reference` names, wrapped so that its answers are recorded."""
        compare = super().load_comparator(reference)

        def compare_and_record(expected: Json, actual: Json) -> bool | None:
            if (same := read_declared_verdict(compare(expected, actual)).ok) is not None:
                self.comparisons[make_comparison_key(reference, expected, actual)] = same
            return same

        return compare_and_record


def _extract_case_suite(suite: Suite, case: Case, scorers: Collection[Scorer]) -> _CaseSuite:
    scorers = [*scorers, *list_case_scorers(case)]
    plain = replace(
        extract_for_case(suite, case),
        # With the limits that code declares, and without what only its functions need.
        scores={each.name: replace(each.score, options={}) for each in scorers},
        definitions=tuple(each.digest_definition(case) for each in scorers),
    )
    text = plain.redacted_json()
    redacted = StoredSuite.from_json(text) or plain
    before, after = (
        (each.patterns, each.defaults.scope, each.defaults.forbidden) for each in (plain, redacted)
    )
    return _CaseSuite(plain, text, before != after)
