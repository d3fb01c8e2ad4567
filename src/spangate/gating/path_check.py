"""The trajectory checker: what the matcher and the forbidden rule find, as kinds of finding."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from spangate.analysis.context import RunContext
from spangate.analysis.expectations.call_matcher import prepare_calls
from spangate.analysis.expectations.fit import Expectation, compare_with_expectation
from spangate.analysis.expectations.path_matcher import PathMismatch
from spangate.conventions import ERRORED
from spangate.errors import InputError
from spangate.gating.trial_sources import Where, select_by_labels, sorted_out
from spangate.gating.trials import NO_CASE, trial_of_row
from spangate.gating.verdict import names
from spangate.jsonutil import Json, dump
from spangate.outcomes import find_infrastructure_failure
from spangate.readers.formats.results import read_call
from spangate.readers.input_file import File
from spangate.readers.result_rows import ResultRow, read_results
from spangate.rules import Unchecked
from spangate.rules.policy.forbidden_action import ForbiddenAction
from spangate.suite import Case, Suite
from spangate.suite.stored import StoredSuite
from spangate.text import pluralize
from spangate.trajectory import Run, Span, Step

EXIT_CODES = {"ALL_MATCH": 0, "DEVIATIONS": 2, "FORBIDDEN_TOOL_CALLED": 4}
_RAW = "raw"  # stands for a key id: a row's arguments meet the spec's as they are, unredacted


class Deviation(Struct, frozen=True):
    kind: str
    detail: str  # names tools and arguments, never an argument's value


class CheckedTrial(Struct, frozen=True):
    case_id: str
    trial: int | None
    ok: bool
    findings: Sequence[Deviation]
    run_id: str | None = None


class PathReport(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Its fields are the keys of `spangate check --output json`."""

    verdict: str
    trials_checked: int
    trials_deviating: int
    finding_counts: dict[str, int]
    cases_not_run: Sequence[str]
    unknown_case_ids: Sequence[str]
    trials: Sequence[CheckedTrial]
    notes: list[str] = []

    @property
    def exit_code(self) -> int:
        return EXIT_CODES[self.verdict]


def check_sources(
    sources: Iterable[File], suite: Suite, where: Where, *, is_spec: bool
) -> PathReport:
    """Check the runs against `suite` or, if that is empty, against the one stored with each."""
    runs: list[RunContext] = []
    with sorted_out(sources) as (results, traces):
        for file in results if is_spec else ():
            runs += examine_rows(read_results(file), suite, file, list(where))
        if recorded := traces if is_spec else results + traces:
            from spangate.analysis.context import ContextBuilder
            from spangate.sources.runs import load

            runs += map(ContextBuilder(suite).build_context, load(*recorded))
    runs = select_by_labels(runs, where)
    if suite.is_empty and not any(isinstance(run.suite, StoredSuite) for run in runs):
        raise InputError(
            "no case was evaluated: none is given, and no suite is stored with these runs",
            remedy="Give --spec or --suite",
        )
    report = check_paths(runs, suite)
    if is_spec:  # which has no way to define a name
        return report
    met = ((name for call in run.tool_calls for name in (call.name, *call.tags)) for run in runs)
    notes = suite.forbidden_notes(met)
    if regraded := sum(run.regraded for run in runs):
        notes.append(f"{pluralize(regraded, 'run')} got another suite than `spangate run` stored.")
    return replace(report, notes=notes)


def examine_rows(
    rows: Iterable[ResultRow], suite: Suite, file: File | None = None, labels: Sequence[str] = ()
) -> Iterator[RunContext]:
    """Just enough of a run for this check, without the cost of rebuilding one."""
    expectations = {
        case.id: Expectation(prepare_calls(case.expected, case.args_match, suite, _RAW), (), None)
        for case in suite.cases
        if case.expected is not None
    }
    for row in rows:
        case, expectation = suite.case(row.case_id), expectations.get(row.case_id)
        if row.case_id in suite.by_id and row.trajectory is None:
            remedy = 'Write it as [{"tool": "search", "args": {"query": "shoes"}}].'
            raise InputError("the row has no `trajectory`", file=file, line=row.line, remedy=remedy)
        calls = [_step(call, number) for number, call in enumerate(row.trajectory or (), 1)]
        trial = trial_of_row(row, labels)
        run = Run(run_id="", steps=calls, tool_calls=calls)
        yield RunContext(
            run_id=trial.run_id or "",
            steps=calls,
            tool_calls=calls,
            spans=[_lost_root(row.errored)] if row.errored else (),
            case_id=row.case_id,
            trial=row.trial,
            labels=trial.labels,
            case=case,
            suite=suite,
            path=compare_with_expectation(run, case, suite, expectation),
        )


def _lost_root(reason: str) -> Span:
    return Span("", "", kind="run", attributes_json=dump({ERRORED: reason}))


def _step(call: Mapping[str, Json], number: int) -> Step:
    step = Step("", "", None, "tool", call["tool"], number=number)
    read_call(step, call)
    step.input_digest = step.input_json  # raw text serves as its own digest
    return step


def check_paths(runs: Iterable[RunContext], suite: Suite) -> PathReport:
    trials, unknown = [], set()
    has_defaults = suite.defaults != Case()
    for run in runs:
        case_id = run.case_id or NO_CASE
        if case_id in suite.by_id or has_defaults or isinstance(run.suite, StoredSuite):
            found = list(find_deviations(run))
            trials.append(CheckedTrial(case_id, run.trial, not found, found, run.run_id or None))
        else:
            unknown.add(case_id)
    if not trials:
        raise InputError(
            "no case was evaluated: no trial is of a listed case",
            remedy=f"The trials are of {names(sorted(unknown))}" if unknown else None,
        )
    kinds = Counter(finding.kind for trial in trials for finding in trial.findings)
    not_run = sorted(suite.by_id.keys() - {trial.case_id for trial in trials})
    verdict = "DEVIATIONS" if kinds or not_run else "ALL_MATCH"
    return PathReport(
        verdict="FORBIDDEN_TOOL_CALLED" if "FORBIDDEN_TOOL" in kinds else verdict,
        trials_checked=len(trials),
        trials_deviating=sum(not trial.ok for trial in trials),
        finding_counts=dict(kinds),
        cases_not_run=not_run,
        unknown_case_ids=sorted(unknown),
        trials=trials,
    )


def find_deviations(run: RunContext) -> Iterator[Deviation]:
    """UNCHECKED stands for missing evidence, which is never a match."""
    doubts, forbidden = list(run.gaps), list[str]()
    for finding in ForbiddenAction().check(run):
        (doubts if isinstance(finding, Unchecked) else forbidden).append(finding.message)
    if forbidden:
        yield Deviation("FORBIDDEN_TOOL", names(list(dict.fromkeys(forbidden))))
    calls, limit = len(run.tool_calls), run.case.budget.max_calls
    if limit is not None and calls > limit:
        yield Deviation("TOO_MANY_CALLS", f"{pluralize(calls, 'call')}; the limit is {limit}")
    path = run.path
    if path and not path.ok and (lost := find_infrastructure_failure(run)):
        doubts.append(f"the trial errored: {lost}")
    elif path:
        if run.case.match != "strict":
            # To expect nothing is to allow no call, in any mode.
            mode = "unordered" if run.case.expected == () else run.case.match
            yield from _unordered(path.differences, mode)
        elif path.differences:
            yield from _strict(path.differences, calls, path.calls_due)
        if path.missing_statements:
            yield Deviation("UNSAID", f"never said {names(path.missing_statements)}")
        doubts += filter(None, [path.doubt])
    if doubts:
        yield Deviation("UNCHECKED", names(list(dict.fromkeys(doubts))))


def _strict(differences: Sequence[PathMismatch], calls: int, due: int) -> Iterator[Deviation]:
    if calls != due:
        yield Deviation("LENGTH", f"{pluralize(calls, 'call')} in place of {due}")
    for each in differences:
        if each.call and each.kind == "arguments":
            yield Deviation("ARGS", f"step {each.call.number}: {_tool(each, each.call.name)}")
        elif each.call and each.wanted:
            wrong = f"{each.call.name} in place of {each.wanted.tool}"
            yield Deviation("ORDER", f"step {each.call.number}: {wrong}")


def _unordered(differences: Sequence[PathMismatch], mode: str) -> Iterator[Deviation]:
    """A call with wrong arguments both leaves a step unmet and is itself one too many."""
    missing, extra = [], []
    for each in differences:
        if each.kind == "order" and each.call and each.wanted:
            early = f"{each.call.name} comes too early, before {each.wanted.tool}"
            yield Deviation("ORDER", f"step {each.call.number}: {early}")
            continue
        if each.kind == "repeated" and each.call:
            extra.append(f"{each.call.name} again")
            continue
        if each.wanted and mode != "subset":
            missing.append(_tool(each, each.wanted.tool))
        if each.call and mode not in ("superset", "ordered"):
            extra.append(_tool(each, each.call.name))
    if missing:
        yield Deviation("MISSING", f"no call fits {names(missing)}")
    if extra:
        yield Deviation("EXTRA", f"no step expects {names(extra)}")


def _tool(difference: PathMismatch, name: str) -> str:
    return f"{name} (differs in {names(difference.names)})" if difference.names else name
