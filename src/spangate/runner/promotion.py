"""Turns runs into cases of the suite, each of which fails until the agent is fixed."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from itertools import dropwhile, takewhile
from pathlib import Path
from typing import Final, NamedTuple, TypeAlias

import msgspec
from msgspec.structs import asdict, replace

from spangate.dialects.spangate_attributes import NATIVE_DIALECT
from spangate.errors import InputError
from spangate.jsonutil import Json, as_text, digest_json
from spangate.redaction import CUT_MARKER
from spangate.results.evaluation import evaluate
from spangate.rules import Trait, has_trait, list_codes
from spangate.runner.complaints import (
    describe_complaint,
    list_earlier_messages,
    list_rejected_calls,
)
from spangate.runner.protocol import RecordedCall
from spangate.runner.recordings import make_recording, write_recording
from spangate.scoring.card import Card
from spangate.suite import Case, Fault, Suite
from spangate.suite.editor import add_cases
from spangate.suite.stored import StoredSuite
from spangate.trajectory import Run, Step

_RECORDINGS_FOLDER: Final = "recordings"
_ADD_A_CHECK: Final = "give it `acceptance`, `expected` or `says`."

_CaseEntry: TypeAlias = dict[str, Json]  # a case, or some of its keys, as a suite file has them


class Promotion(NamedTuple):
    """A case that `promote` added."""

    case_id: str
    must_not_recur: list[str]
    must_not_call: list[Json]
    recording: Path | None  # relative to the suite's folder
    calls: int  # in the recording
    notes: list[str]


class _Draft(NamedTuple):
    """A case that is yet to be written."""

    promotion: Promotion
    entry: _CaseEntry
    calls: list[RecordedCall]


def promote(
    runs: Iterable[tuple[str, Run, Card]],
    suite: Suite,
    file: Path,
    says: Sequence[str] = (),
    *,
    is_live: bool = False,
) -> list[Promotion]:
    """Add a case of the given id for each run to `file`, which holds `suite` or does not exist yet.

    `says` is what a fixed agent has to say. With `is_live`, no tool result is replayed. If any case
    cannot be added, none is.
    """
    drafts, taken = [], {case.id for case in suite.cases}
    for name, run, card in runs:
        if name in taken:
            raise InputError(
                f"the case `{name}` already exists", file=file, remedy="Choose an --id"
            )
        taken.add(name)
        drafts.append(_draft_case(run, card, suite, name, says, is_live))
    _save(file, Path(suite.folder), drafts)
    return [draft.promotion for draft in drafts]


def name_case(card: Card, *, is_one_of_many: bool = False) -> str:
    """Return the id that a run's case gets by default. The ids of many runs may start alike."""
    name = f"{card.case_id or 'incident'}-{card.run_id[:8]}"
    return f"{name}-{digest_json(card.run_id, 3)}" if is_one_of_many else name


def _draft_case(
    run: Run, card: Card, suite: Suite, case_id: str, says: Sequence[str], is_live: bool
) -> _Draft:
    rejected = list_rejected_calls(run, card)
    calls, notes = ([], []) if is_live else _record_calls(run, rejected)
    recording = (
        Path(_RECORDINGS_FOLDER, re.sub(r"[^\w-]", "_", case_id) + ".json") if calls else None
    )
    if not run.goal or CUT_MARKER.search(run.goal):
        notes.append("The run's goal was not recorded in full: check the case's `goal`.")
    codes, original = (
        _select_banned_codes(card.without_review()),
        _find_original_case(run, card, suite),
    )
    entry = _build_entry(run, original, suite, case_id, codes, recording)
    entry |= describe_complaint(run, card, rejected, original, has_judge=suite.judge is not None)
    if says:
        entry["says"] = [*original.says, *says]
    if original.input is None and (history := list_earlier_messages(run)):
        entry["input"] = {"history": history}
        notes.append(
            "The run is a later turn of a conversation. The agent gets what came before as "
            '`task.input["history"]`; with --join-sessions it would replay all the turns.'
        )
    notes += _complete_checks(entry, run, card, original, suite, rejected)
    must_not_call = entry.get("must_not_call", [])
    promotion = Promotion(case_id, codes, must_not_call, recording, len(calls), notes)
    return _Draft(promotion, entry, calls)


def _record_calls(run: Run, rejected: Sequence[Step]) -> tuple[list[RecordedCall], list[str]]:
    """Return the calls to replay, and notes on them."""
    calls = make_recording(run)
    if lost := next((call for call in calls if call.lost and call.kind == "tool"), None):
        problem = f"The payload of {lost.tool} was pruned, cut or never captured"
        return [], [f"{problem}, so nothing is replayed: the case calls the real tools."]
    # A fixed agent may make the wrong call with other arguments, which must not really run.
    wrong = [(call.name, call.input or {}) for call in rejected]
    calls = [replace(call, any_args=(call.tool, call.args) in wrong) for call in calls]
    if any(call.dialect != NATIVE_DIALECT for call in run.tool_calls):
        return calls, [
            "To replay the calls, wrap the tools in `@spangate.tool` or `spangate.wrap_tools`. "
            "To run them for real, take `replay` off the case, as --live does."
        ]
    return calls, []


def _complete_checks(
    entry: _CaseEntry, run: Run, card: Card, original: Case, suite: Suite, rejected: Sequence[Step]
) -> list[str]:
    """Add to the entry what decides its success, if nothing does. Return what it still lacks."""
    has_rubric = "review_rubric" in entry
    decides_success = has_rubric or "says" in entry or _declares_success(original, suite)
    if not decides_success and (recorded := _read_recorded_expectation(run)):
        entry |= recorded
        decides_success = True
    key_call = {}
    if not decides_success:
        key_call = _expect_key_call(run, card, original, "replay" in entry, rejected)
    notes = []
    if not (has_rubric or _would_fail(run, entry | key_call, suite)):
        if not card.passed:
            judge = " With a `judge` in the suite, its note becomes a rubric."
            note = f"Nothing in the case can show this failure yet: {_ADD_A_CHECK}"
            return [note + judge if "review_note" in entry and not suite.judge else note]
        notes.append("The run passed, so the case only keeps that from breaking.")
    entry |= key_call
    if rejected and key_call:
        notes.append(
            "An agent that leaves that call out passes too. Add the right one to `expected`."
        )
    if not (decides_success or key_call):
        notes.append(
            f"No agent can pass this case yet, as nothing decides its success: {_ADD_A_CHECK}"
        )
    return notes


def _declares_success(case: Case, suite: Suite) -> bool:
    limits_score = any(each.has_limit for each in suite.scores.values())
    return bool(case.acceptance or case.expected is not None or case.says or limits_score)


def _select_banned_codes(card: Card) -> list[str]:
    """Return the codes of the agent's own unrecovered faults or, with none, of all its own."""
    own = [each for each in card.findings if not has_trait(each.code, Trait.NOT_AGENTS_FAULT)]
    unrecovered = [
        finding
        for finding in own
        if finding.severity == "error"
        or finding == card.first_deviation
        or not (finding.recovered or has_trait(finding.code, Trait.OFF_PATH))
    ]
    codes = [finding.code for finding in unrecovered or own]
    has_failed_call = any(finding.category == "execution" for finding in card.findings)
    if has_failed_call and any(has_trait(code, Trait.FALSE_CLAIM) for code in codes):
        codes += list_codes(Trait.IMPLIED_CLAIM)  # the same mistake, with the claim only implied
    return list(dict.fromkeys(codes))


def _find_original_case(run: Run, card: Card, suite: Suite) -> Case:
    """Return the case that the run was graded by. A stored one loses its checks and patterns."""
    text = run.spans[0].suite_json if run.spans and suite.is_empty else None
    if not (stored := text and StoredSuite.from_json(text)):
        return suite.case(card.case_id)
    case = stored.defaults
    forbidden = tuple(name for name in case.forbidden if name not in stored.patterns)
    acceptance = tuple(name for name in case.acceptance if name not in stored.checks)
    return replace(case, forbidden=forbidden, acceptance=acceptance)


def _build_entry(
    run: Run, original: Case, suite: Suite, case_id: str, codes: list[str], recording: Path | None
) -> _CaseEntry:
    """Return the new case. It keeps what the original adds to the defaults, to grade alike."""
    defaults = asdict(suite.defaults)
    entry: _CaseEntry = {"id": case_id, "goal": None}  # so that these two keys come first
    entry |= {key: value for key, value in asdict(original).items() if value != defaults[key]}
    entry |= {"id": case_id, "goal": run.goal or original.goal or ""}
    if original.user is None and (replies := _list_user_replies(run)):
        entry["user"] = replies
    entry.pop("replay", None)
    if recording is not None:
        entry["replay"] = recording.as_posix()
        entry.pop("faults", None)
    runs_real_tools = original.initial_snapshot or recording is None
    if runs_real_tools and (faults := _list_injected_faults(run)):
        entry["faults"] = faults
    entry["must_not_recur"] = list(dict.fromkeys([*original.must_not_recur, *codes]))
    plain: _CaseEntry = msgspec.json.decode(msgspec.json.encode(entry))
    return plain


def _list_user_replies(run: Run) -> list[str]:
    """Return what the user said after the agent's first step, as a script."""
    later = dropwhile(lambda step: step.kind in ("user", "context"), run.steps)
    return [as_text(step.input) for step in later if step.kind == "user" and step.input_json]


def _list_injected_faults(run: Run) -> list[Fault]:
    faults, calls = [], dict[str, int]()
    for call in run.tool_calls:
        calls[call.name] = number = calls.get(call.name, 0) + (call.error_code != "BLOCKED")
        if call.fault:
            faults.append(Fault(call.fault, call.name, number))  # type: ignore[arg-type]
    model_calls = enumerate((step for step in run.steps if step.kind == "model"), 1)
    return faults + [Fault(s.fault, call=n) for n, s in model_calls if s.fault]  # type: ignore[arg-type]


def _read_recorded_expectation(run: Run) -> _CaseEntry:
    """Return the `expected` and `says` that came with the run, as in a benchmark's record."""
    record = run.expectation
    if record is None or record.input_cut or not isinstance(record.input, dict):
        return {}
    return {key: record.input[key] for key in ("expected", "says") if record.input.get(key)}


def _expect_key_call(
    run: Run, card: Card, original: Case, has_recording: bool, rejected: Sequence[Step]
) -> _CaseEntry:
    """Return keys that expect one call, which shows that an agent got as far as the incident.

    A fixed agent has to make it too. So it is the first call that failed through no fault of the
    agent's, if replay will fail it again, or else the first that succeeded.
    """
    bad_steps = {each.step for each in card.findings if has_trait(each.code, Trait.BAD_CALL)}
    bad_steps.update(call.number for call in rejected)
    calls = list(takewhile(lambda call: call.number not in bad_steps, run.tool_calls))
    candidates: list[Json] = []
    if has_recording and not original.initial_snapshot:
        # A fixed agent may avoid a NOT_FOUND by guessing better.
        failed = (call for call in calls if call.ok is False and call.error_code != "NOT_FOUND")
        candidates += [{"tool": call.name, "ok": False} for call in failed]
    candidates += [{"tool": call.name} for call in calls if call.ok]
    if not candidates:
        return {}  # since `expected: []` would allow no call
    match = {} if original.match == "superset" else {"match": "superset"}
    return {"expected": candidates[:1], **match}


def _would_fail(run: Run, entry: _CaseEntry, suite: Suite) -> bool:
    """Return whether the case fails this run without its recorded verdict, as no trial has one."""
    case = msgspec.convert(msgspec.to_builtins(suite.defaults) | entry, Case)
    bare = replace(run, case_id=None, reward=None, recorded_pass=None, expectation=None)
    bare = replace(bare, reviews=(), evaluations=(), earlier_turns=())
    (card,) = evaluate(bare, suite=replace(suite, cases=(), defaults=case, judge=None)).runs
    return card.passed is False


def _save(file: Path, folder: Path, drafts: Sequence[_Draft]) -> None:
    """Write all the cases and their recordings, or none."""
    with ExitStack() as undo:
        for promotion, _, calls in drafts:
            if promotion.recording is not None:
                if (recording := folder / promotion.recording).exists():
                    raise InputError("already exists", file=recording, remedy="Choose another --id")
                write_recording(recording, calls)
                undo.callback(recording.unlink)
        if drafts:
            add_cases(file, *(draft.entry for draft in drafts))
        undo.pop_all()
