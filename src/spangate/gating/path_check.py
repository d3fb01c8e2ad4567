"""`spangate check`: did each trial make the calls that its case expects, and no forbidden one?

The matcher and the forbidden-action rule are those that `eval` uses. This module only reports
their results as the kinds of deviation that docs/gate.md lists.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Final

from msgspec import Struct
from msgspec.structs import replace

from spangate.analysis.context import RunContext
from spangate.analysis.expectations.path_matcher import PathMismatch
from spangate.errors import ExitCode, InputError
from spangate.files import StrPath
from spangate.gating.trial_sources import LabelFilter, select_by_labels
from spangate.gating.trials import NO_CASE, read_trial
from spangate.gating.verdict_types import format_names
from spangate.jsonutil import dump
from spangate.outcomes import find_infrastructure_failure
from spangate.readers.formats.eval_harnesses.results import build_steps
from spangate.readers.result_rows import ResultRow, read_results
from spangate.rules import Unchecked
from spangate.rules.policy.forbidden_action import ForbiddenAction
from spangate.sources.paths import copy_pipes, resolve_paths
from spangate.stored_names import ERRORED
from spangate.suite import Case, Suite
from spangate.suite.stored import StoredSuite
from spangate.text import pluralize
from spangate.trajectory import Run, Span

_FORBIDDEN_TOOL: Final = "FORBIDDEN_TOOL"
_EXIT_CODES: Final = {
    "ALL_MATCH": ExitCode.OK,
    "DEVIATIONS": ExitCode.WARNING,
    "FORBIDDEN_TOOL_CALLED": ExitCode.BLOCK,
}


class Deviation(Struct, frozen=True):
    """One way in which a trial's calls differ from the expected ones."""

    kind: str
    detail: str  # names tools and arguments, never an argument's value


class CheckedTrial(Struct, frozen=True):
    """A trial with its deviations."""

    case_id: str
    trial: int | None
    ok: bool
    findings: Sequence[Deviation]
    run_id: str | None = None

    @property
    def called_forbidden_tool(self) -> bool:
        """Whether one of its deviations is a forbidden call."""
        return any(finding.kind == _FORBIDDEN_TOOL for finding in self.findings)


class PathReport(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The answer of `spangate check`. Its fields are the keys of the JSON output."""

    verdict: str
    trials_checked: int
    trials_deviating: int
    finding_counts: dict[str, int]
    cases_not_run: Sequence[str]
    unknown_case_ids: Sequence[str]
    trials: Sequence[CheckedTrial]
    notes: list[str] = []

    @property
    def exit_code(self) -> ExitCode:
        """The code that `spangate check` exits with."""
        return _EXIT_CODES[self.verdict]


def check_sources(
    sources: Iterable[StrPath],
    suite: Suite,
    where: LabelFilter,
    *,
    is_spec: bool,
    join_sessions: bool = False,
) -> PathReport:
    """Check the runs against `suite` or, if that is empty, against the one stored with each."""
    runs = _load_contexts(sources, suite, list(where), is_spec=is_spec, join_sessions=join_sessions)
    runs = select_by_labels(runs, where)
    if suite.is_empty and not any(isinstance(run.suite, StoredSuite) for run in runs):
        raise InputError(
            "no case was evaluated: none is given, and no suite is stored with these runs",
            remedy="Give --spec or --suite",
        )
    report = check_paths(runs, suite)
    if is_spec:  # a spec cannot declare tools, so a forbidden name that none has is normal
        return report
    notes = suite.forbidden_notes(
        (name for call in run.tool_calls for name in (call.name, *call.tags)) for run in runs
    )
    if regraded := sum(run.regraded for run in runs):
        notes.append(f"{pluralize(regraded, 'run')} got another suite than `spangate run` stored.")
    return replace(report, notes=notes)


def build_row_contexts(
    rows: Iterable[ResultRow], spec: Suite, file: StrPath | None = None, labels: Sequence[str] = ()
) -> Iterator[RunContext]:
    """Yield each row as a run to check against a spec.

    The report shows no argument's value, so this skips redaction, and the cost of assembly.
    """
    for row in rows:
        if row.case_id in spec.by_id and row.trajectory is None:
            remedy = 'Write it as [{"tool": "search", "args": {"query": "shoes"}}].'
            raise InputError("the row has no `trajectory`", file=file, line=row.line, remedy=remedy)
        trial, calls = read_trial(row, labels), build_steps(row)
        for call in calls:
            call.input_digest = call.input_json  # unredacted text serves as its own digest
        spans = []
        if row.errored:
            spans.append(Span("", "", kind="run", attributes_json=dump({ERRORED: row.errored})))
        run = Run(
            run_id=trial.run_id or "",
            steps=calls,
            tool_calls=calls,
            spans=spans,
            case_id=row.case_id,
            trial=row.trial,
            labels=trial.labels,
        )
        yield RunContext.build(run, spec, raw=True)


def check_paths(runs: Iterable[RunContext], suite: Suite) -> PathReport:
    """Check each run that the suite has a case or defaults for."""
    trials, unlisted = [], set()
    has_defaults = suite.defaults != Case()
    for run in runs:
        case_id = run.case_id or NO_CASE
        if case_id in suite.by_id or has_defaults or isinstance(run.suite, StoredSuite):
            found = list(find_deviations(run))
            trials.append(CheckedTrial(case_id, run.trial, not found, found, run.run_id or None))
        else:
            unlisted.add(case_id)
    if not trials:
        raise InputError(
            "no case was evaluated: no trial is of a listed case",
            remedy=f"The trials are of {format_names(sorted(unlisted))}" if unlisted else None,
        )
    kinds = Counter(finding.kind for trial in trials for finding in trial.findings)
    not_run = sorted(suite.by_id.keys() - {trial.case_id for trial in trials})
    verdict = "DEVIATIONS" if kinds or not_run else "ALL_MATCH"
    return PathReport(
        verdict="FORBIDDEN_TOOL_CALLED" if _FORBIDDEN_TOOL in kinds else verdict,
        trials_checked=len(trials),
        trials_deviating=sum(not trial.ok for trial in trials),
        finding_counts=dict(kinds),
        cases_not_run=not_run,
        unknown_case_ids=sorted(unlisted),
        trials=trials,
    )


def find_deviations(run: RunContext) -> Iterator[Deviation]:
    """Yield a run's deviations. Missing evidence is never a match: it yields UNCHECKED."""
    unknown, forbidden = list(run.gaps), list[str]()
    for finding in ForbiddenAction().check(run):
        (unknown if isinstance(finding, Unchecked) else forbidden).append(finding.message)
    if forbidden:
        yield Deviation(_FORBIDDEN_TOOL, format_names(list(dict.fromkeys(forbidden))))
    calls, limit = len(run.tool_calls), run.case.budget.max_calls
    if limit is not None and calls > limit:
        yield Deviation("TOO_MANY_CALLS", f"{pluralize(calls, 'call')}; the limit is {limit}")
    path = run.path
    if path and not path.ok and (error := find_infrastructure_failure(run)):
        unknown.append(f"the trial errored: {error}")
    elif path:
        if run.case.match != "strict":
            # `expected: []` allows no call, in any mode.
            mode = "unordered" if run.case.expected == () else run.case.match
            yield from _describe_loose_mismatches(path.mismatches, mode)
        elif path.mismatches:
            yield from _describe_strict_mismatches(path.mismatches, calls, path.calls_due)
        if path.missing_statements:
            yield Deviation("UNSAID", f"never said {format_names(path.missing_statements)}")
        if path.unknown_reason:
            unknown.append(path.unknown_reason)
    if unknown:
        yield Deviation("UNCHECKED", format_names(list(dict.fromkeys(unknown))))


def _load_contexts(
    sources: Iterable[StrPath],
    suite: Suite,
    labels: Sequence[str],
    *,
    is_spec: bool,
    join_sessions: bool,
) -> list[RunContext]:
    runs: list[RunContext] = []
    with copy_pipes(sources) as paths:
        found = resolve_paths(paths)
        if is_spec:
            for file in found.results_files:
                runs += build_row_contexts(read_results(file), suite, file, labels)
        if rest := found.trace_paths if is_spec else found.results_files + found.trace_paths:
            # A spec on results files needs neither.
            from spangate.assembly.session_grouping import SessionGrouping
            from spangate.sources.run_loader import load

            grouping = SessionGrouping(suite.case_attribute, suite.trial_attribute, join_sessions)
            runs += [RunContext.build(run, suite) for run in grouping.apply(load(*rest))]
    return runs


def _describe_strict_mismatches(
    mismatches: Sequence[PathMismatch], calls: int, expected_calls: int
) -> Iterator[Deviation]:
    if calls != expected_calls:
        yield Deviation("LENGTH", f"{pluralize(calls, 'call')} in place of {expected_calls}")
    for each in mismatches:
        if each.call and each.kind == "arguments":
            yield Deviation("ARGS", f"step {each.call.number}: {_name_tool(each.call.name, each)}")
        elif each.call and each.expected:
            wrong = f"{each.call.name} in place of {each.expected.tool}"
            yield Deviation("ORDER", f"step {each.call.number}: {wrong}")


def _describe_loose_mismatches(
    mismatches: Sequence[PathMismatch], mode: str
) -> Iterator[Deviation]:
    """Describe the other modes, where a call with wrong arguments is both missing and extra."""
    missing, extra = [], []
    for each in mismatches:
        if each.kind == "order" and each.call and each.expected:
            early = f"{each.call.name} comes too early, before {each.expected.tool}"
            yield Deviation("ORDER", f"step {each.call.number}: {early}")
        elif each.kind == "repeated" and each.call:
            extra.append(f"{each.call.name} again")
        else:
            if each.expected and mode != "subset":
                missing.append(_name_tool(each.expected.tool, each))
            if each.call and mode not in ("superset", "ordered"):
                extra.append(_name_tool(each.call.name, each))
    if missing:
        yield Deviation("MISSING", f"no call fits {format_names(missing)}")
    if extra:
        yield Deviation("EXTRA", f"no step expects {format_names(extra)}")


def _name_tool(tool: str, mismatch: PathMismatch) -> str:
    return f"{tool} (differs in {format_names(mismatch.names)})" if mismatch.names else tool
