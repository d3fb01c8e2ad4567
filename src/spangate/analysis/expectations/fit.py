"""What a case, or else the record around a run, expects, and whether the run met it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from typing import Final

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from spangate.analysis.calls.arguments import make_arguments_key, parse_arguments
from spangate.analysis.calls.resources import is_file_write
from spangate.analysis.calls.tool_config import explain_unknown_outcome, is_inconclusive, may_write
from spangate.analysis.equality import all_true, to_canonical_json
from spangate.analysis.expectations.call_matcher import CallMatcher, ExpectedCall, prepare_calls
from spangate.analysis.expectations.path_matcher import PathMatch, PathMismatch, match_path
from spangate.analysis.expectations.required_statements import check_statements
from spangate.outcomes import guess_access
from spangate.redaction import get_default_redactor
from spangate.suite import Case, Expected, Suite
from spangate.suite.sections import Match
from spangate.text import lazy_regex
from spangate.trajectory import Run, Step

_PER_REQUEST: Final = lazy_regex(r"(?i)idempoten|nonce|(?:request|correlation|trace)_?id|timestamp")
_SAYS_DOUBT: Final = (
    "what the agent told the user is unknown: its replies were cut or redacted, or `says` stands "
    "only in a model's output, and not in the answer"
)


class Expectation(Struct, frozen=True):
    """The calls and statements that are due, made ready once for all the runs of a case."""

    calls: Sequence[ExpectedCall] | None
    says: Sequence[str]  # redacted
    key_id: str | None
    reference: Sequence[ExpectedCall] | None = None


class PathFit(Struct, frozen=True):
    """How a run compares with what was expected of it, or with a reference."""

    ok: bool | None
    differences: Sequence[PathMismatch] = ()
    missing_statements: Sequence[str] = ()
    doubt: str | None = None  # why `ok` is unknown
    calls_due: int = 0
    says_due: int = 0
    right_tools: int | None = None  # of `tools_judged`, the choices that named the right tool
    tools_judged: int | None = None
    required: Sequence[bool | None] = ()  # the answers to what the case demands; a reference is not
    writes_differ: bool = False  # from the reference's, so no look-up is to blame

    @property
    def unknown_reason(self) -> str | None:  # TEMP
        return self.doubt

    @property
    def mismatches(self) -> Sequence[PathMismatch]:  # TEMP
        return self.differences


def prepare_expectation(case: Case, suite: Suite, key_id: str | None = None) -> Expectation | None:
    """What the case expects. With a `key_id`, its values have been redacted under that key."""
    if case.expected is None and case.reference is None and not case.says:
        return None
    redactor = get_default_redactor()
    calls, reference = (
        None if steps is None else prepare_calls(steps, case.args_match, suite, key_id)
        for steps in (case.expected, case.reference)
    )
    says = [redactor.text(text) for text in case.says]
    return Expectation(calls, says, key_id or redactor.key_id, reference)


def compare_with_expectation(
    run: Run, case: Case, suite: Suite, expectation: Expectation | None
) -> PathFit | None:
    """Compare the run with its case and, where that has no path, with its record's reference."""
    demands = expectation or Expectation(None, (), None)
    record = _recorded(run, case, suite) if demands.calls is demands.reference is None else None
    if expectation is None and record is None:
        return None
    is_demanding = demands.calls is not None or bool(demands.says)
    if not run.path_known:
        return PathFit(None, doubt="the record holds no calls", required=[None] * is_demanding)

    required: list[bool | None] = []
    reference = record.reference if record else demands.reference
    if demands.calls is not None:
        path = _expected_path(run, case.match, suite, demands.calls)
        required.append(path.ok)
    elif reference is not None:
        path = _reference_path(run, case.match, suite, reference)
    elif record is _LOST:
        path = PathFit(None, doubt="the record's reference path was cut or pruned")
    else:
        path = PathFit(True)

    source = record if record and not demands.says else demands
    if not source.says:
        return replace(path, required=required)
    said = check_statements(run, source.says, source.key_id)
    missing_statements = [text for text, found in said.items() if found is False]
    ok = all_true([path.ok, *said.values()])
    only_lookups_differ = demands.calls is None and not path.writes_differ
    return replace(
        path,
        ok=ok,
        differences=() if missing_statements and only_lookups_differ else path.differences,
        missing_statements=missing_statements,
        doubt=path.doubt or (_SAYS_DOUBT if None in said.values() else None),
        says_due=len(said),
        required=[*required, *said.values()] if demands.says else required,
    )


class _Record(Struct):
    expected: tuple[Expected, ...] | None = None
    says: tuple[str, ...] = ()


_LOST: Final = Expectation(None, (), None)


def _recorded(run: Run, case: Case, suite: Suite) -> Expectation | None:
    if (span := run.expectation) is None:
        return None
    if span.input_json is None or span.input_cut:
        return _LOST
    record = msgspec.convert(span.input, _Record)
    if record.expected is None:
        return Expectation(None, record.says, span.key_id) if record.says else None
    reference = prepare_calls(record.expected, case.args_match, suite, span.key_id)
    return Expectation(None, record.says, span.key_id, reference)


def _expected_path(run: Run, mode: Match, suite: Suite, wanted: Sequence[ExpectedCall]) -> PathFit:
    if not wanted and mode != "writes":
        mode = "strict"  # to expect nothing is to allow no call
    path = _path(run, mode, suite, wanted)
    if not path.ok:
        return path
    if mode in ("superset", "ordered"):
        repeats = list(_repeated_writes(run.tool_calls, wanted, suite))
        if sure := [call for call in repeats if call.writes and call.ok and call.input_digest]:
            differences = [PathMismatch("repeated", call=call) for call in sure]
            return replace(path, ok=False, differences=differences)
        suspects = [call.name for call in repeats]
        if not suspects and (again := _repeated_under_a_new_id(run.tool_calls, wanted, suite)):
            doubt = (
                f"step {again.number} may repeat a write, as only its request's id or time "
                "differs: list that under `ignore_args`, or expect both calls"
            )
            return replace(path, ok=None, doubt=doubt)
    elif mode == "writes":
        calls = run.tool_calls
        uncalled = {step.tool for step in wanted} - {call.name for call in calls}
        suspects = [call.name for call in calls if _is_undeclared_write(call, suite)]
        suspects += sorted(n for n in uncalled if not suite.tool(n) and guess_access(n) != "reads")
    else:
        suspects = []
    if not suspects:
        return path
    doubt = (
        f"the path does not fit if {suspects[0]} writes: say under `tools` if it reads or writes"
    )
    return replace(path, ok=None, doubt=doubt)


def _is_undeclared_write(call: Step, suite: Suite) -> bool:
    tool = suite.tool(call.name)
    is_declared = call.access is not None or (tool is not None and tool.writes is False)
    return not is_declared and call.ok is not False and may_write(call)


def _repeated_writes(
    calls: Sequence[Step], wanted: Sequence[ExpectedCall], suite: Suite
) -> Iterator[Step]:
    """The writes that did again what had been done, more often than the path lists."""
    writes = [
        call
        for call in calls
        if (call.writes and call.ok is not False) or _is_undeclared_write(call, suite)
    ]
    if len({call.name for call in writes}) == len(writes):
        return
    fits = CallMatcher(writes, optimistic=True)
    listed: Counter[int] = Counter()
    for step, *others in _grouped(wanted):
        listed.update(dict.fromkeys(fits.candidates(step), 1 + len(others)))
    expected_tools = {step.tool for step in wanted}
    times: Counter[tuple[str, Hashable]] = Counter()
    latest: dict[Hashable, tuple[str, Hashable]] = {}  # the last write to each thing
    unknown_arguments = {call.name for call in writes if call.input_json is None}
    for position, call in enumerate(writes):
        key = None if call.name in unknown_arguments else make_arguments_key(call, suite)
        action = (call.name, key)
        # To put back what another write has changed is new work, as it is to stage or to save
        # after each edit.
        thing = call.resource if is_file_write(call) else (call.name, call.resource or key)
        if latest.get(thing if call.name in expected_tools else None, action) != action:
            times[action] = 0
        latest[thing] = latest[None] = action
        times[action] += 1
        if times[action] > max(listed[position], 1):
            yield call if key is not None else replace(call, input_digest=None)


def _repeated_under_a_new_id(
    calls: Sequence[Step], wanted: Sequence[ExpectedCall], suite: Suite
) -> Step | None:
    if not any(_PER_REQUEST.search(call.input_json or "") for call in calls if call.writes):
        return None

    def without_ids(call: Step) -> Step:
        given = parse_arguments(call) or {}
        kept = {name: value for name, value in given.items() if not _PER_REQUEST.search(name)}
        return call if kept == given else replace(call, input_digest=to_canonical_json(kept))

    return next(_repeated_writes([without_ids(call) for call in calls], wanted, suite), None)


def _grouped(wanted: Sequence[ExpectedCall]) -> list[list[ExpectedCall]]:
    equal: dict[Hashable, list[ExpectedCall]] = {}
    for step in wanted:
        equal.setdefault((step.shape, step.key), []).append(step)
    return list(equal.values())


def _reference_path(run: Run, mode: Match, suite: Suite, wanted: Sequence[ExpectedCall]) -> PathFit:
    """The fit in the case's mode, explained by the writes if those differ."""
    path = _path(run, mode, suite, wanted)
    calls = run.tool_calls
    if suite.marks_writes or any(call.writes for call in calls):
        due, made = _expected_writes(wanted, calls, suite), [c for c in calls if c.writes]
    else:
        due = [step for step in wanted if guess_access(step.tool) != "reads"]
        made = [call for call in calls if (call.access or guess_access(call.name)) != "reads"]
    differences = match_path(made, due, "writes").differences
    return replace(path, differences=differences, writes_differ=True) if differences else path


def _path(run: Run, mode: Match, suite: Suite, wanted: Sequence[ExpectedCall]) -> PathFit:
    calls = run.tool_calls
    if mode == "writes":
        if calls and not suite.marks_writes and not any(call.access for call in calls):
            return PathFit(None, doubt="`match: writes` needs tools marked with `writes`")
        wanted = _expected_writes(wanted, calls, suite)
        calls = [call for call in calls if call.writes]
    path = match_path(calls, wanted, mode)
    if undecided := _deciding_unknown(run, calls, wanted, mode, path):
        return PathFit(None, doubt=explain_unknown_outcome(undecided))

    kinds = [each.kind for each in path.differences]
    missing, extra = kinds.count("missing"), kinds.count("unexpected")
    judged = len(calls) if mode == "subset" else len(wanted) + extra
    return PathFit(
        path.ok,
        path.differences,
        doubt=_doubt(path.in_doubt) if path.in_doubt else None,
        calls_due=0 if mode == "subset" else len(wanted),
        right_tools=judged - missing - extra,
        tools_judged=judged,
    )


def _deciding_unknown(
    run: Run, calls: Sequence[Step], wanted: Sequence[ExpectedCall], mode: Match, path: PathMatch
) -> Step | None:
    """A call of unknown outcome, if the fit depends on whether it worked."""
    if not (unknown := [call for call in calls if call.ok is None]):
        return None
    # A log of calls alone is taken at its word; among results, a missing one is unknown.
    if not any(call.ok is not None or is_inconclusive(call) for call in run.tool_calls):
        # But a conversation that stops at the request for a write does not show that it was made.
        last = unknown[-1]
        breaks_off = run.steps[-1] is last and any(step.kind == "user" for step in run.steps)
        return last if path.ok and breaks_off and may_write(last) else None
    if path.ok:
        depends = not match_path([call for call in calls if call.ok is not None], wanted, mode).ok
    else:
        failed = [replace(call, ok=False) if is_inconclusive(call) else call for call in calls]
        depends = path.ok is False and bool(match_path(failed, wanted, mode).ok)
    tools = {step.tool for step in wanted}
    return min(unknown, key=lambda call: call.name not in tools) if depends else None


def _expected_writes(
    wanted: Sequence[ExpectedCall], calls: Sequence[Step], suite: Suite
) -> list[ExpectedCall]:
    writes = {call.name: call.writes for call in calls}

    def is_write(name: str) -> bool:
        if (tool := suite.tool(name)) and (tool.writes or tool.creates or tool.reads):
            return bool(tool.writes or tool.creates)
        # Where only traces mark the writes, a tool that was never called may be one.
        return writes.get(name, not suite.marks_writes)

    return [step for step in wanted if is_write(step.tool)]


def _doubt(call: Step) -> str:
    if call.input_json is None or call.input_cut:
        return f"the arguments of step {call.number} were not captured whole"
    return (
        f"the arguments of step {call.number} cannot be compared: they are redacted, perhaps "
        "under another SPANGATE_KEY, or `same_args` returned neither True nor False"
    )
