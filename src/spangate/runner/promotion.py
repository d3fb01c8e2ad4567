"""Turns a failed run into a case of the suite, which fails until the agent is fixed."""

from __future__ import annotations

import re
from itertools import dropwhile, takewhile
from pathlib import Path
from typing import Final, NamedTuple, TypeAlias

import msgspec
from msgspec.structs import asdict, replace

from spangate.errors import InputError
from spangate.jsonutil import Json, as_text
from spangate.redaction import CUT_MARKER
from spangate.results.evaluation import evaluate
from spangate.rules import Trait, has_trait, list_codes
from spangate.runner.protocol import RecordedCall
from spangate.runner.recordings import make_recording, write_recording
from spangate.scoring.card import Card
from spangate.suite import Case, Fault, Suite
from spangate.suite.editor import add_case
from spangate.suite.stored import StoredSuite
from spangate.trajectory import Run

_RECORDINGS_FOLDER: Final = "recordings"
_ADD_A_CHECK: Final = "give it `acceptance`, `expected` or `says`."

_CaseEntry: TypeAlias = dict[str, Json]  # a case, or some of its keys, as a suite file has them


class Promotion(NamedTuple):
    """The case that `promote` added."""

    case_id: str
    must_not_recur: list[str]
    recording: Path | None  # relative to the suite's folder
    calls: int  # in the recording
    notes: list[str]


def promote(run: Run, card: Card, suite: Suite, file: Path, case_id: str | None) -> Promotion:
    """Add a case made from the run to `file`, which holds `suite` or does not exist yet."""
    if card.passed is not False and not card.findings:
        raise InputError(
            f"nothing went wrong in run {run.run_id}, as far as the suite can tell",
            remedy="Promote a failed run; `spangate eval` lists them",
        )
    case_id = case_id or f"{card.case_id or 'incident'}-{run.run_id[:8]}"
    if any(case.id == case_id for case in suite.cases):
        raise InputError(f"the case `{case_id}` already exists", file=file, remedy="Choose an --id")

    calls, notes = make_recording(run), []
    if lost := next((call for call in calls if call.lost and call.kind == "tool"), None):
        notes.append(
            f"The payload of {lost.tool} was pruned, cut or never captured, so nothing is "
            "replayed: the case calls the real tools."
        )
        calls = []
    if not run.goal or CUT_MARKER.search(run.goal):
        notes.append("The run's goal was not recorded in full: check the case's `goal`.")
    recording = None
    if calls:
        recording = Path(_RECORDINGS_FOLDER, re.sub(r"[^\w-]", "_", case_id) + ".json")

    codes, original = _select_banned_codes(card), _find_original_case(run, card, suite)
    entry = _build_entry(run, original, suite, case_id, codes, recording)
    decides_success = _declares_success(original, suite)
    if not decides_success and (recorded := _read_recorded_expectation(run)):
        entry, decides_success = entry | recorded, True
    key_call = {} if decides_success else _expect_key_call(run, card, original, bool(recording))
    if not _would_fail(run, entry | key_call, suite):
        notes.append(f"Nothing in the case can show this failure yet: {_ADD_A_CHECK}")
    elif key_call:
        entry |= key_call
    elif not decides_success:
        problem = "No agent can pass this case yet, as nothing decides its success"
        notes.append(f"{problem}: {_ADD_A_CHECK}")

    _save(file, entry, recording and Path(suite.folder) / recording, calls)
    return Promotion(case_id, codes, recording, len(calls), notes)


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
    """Return what the user said after the agent first spoke, as a script."""
    later = dropwhile(lambda step: step.kind not in ("model", "message"), run.steps)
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


def _expect_key_call(run: Run, card: Card, original: Case, has_recording: bool) -> _CaseEntry:
    """Return keys that expect one call, which shows that an agent got as far as the incident.

    A fixed agent has to make it too. So it is the first call that failed through no fault of the
    agent's, if replay will fail it again, or else the first that succeeded.
    """
    bad_steps = {each.step for each in card.findings if has_trait(each.code, Trait.BAD_CALL)}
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
    (card,) = evaluate(bare, suite=replace(suite, cases=(), defaults=case, judge=None)).runs
    return card.passed is False


def _save(file: Path, entry: _CaseEntry, recording: Path | None, calls: list[RecordedCall]) -> None:
    """Write both the case and its recording, or neither."""
    if recording is not None:
        if recording.exists():
            raise InputError("already exists", file=recording, remedy="Choose another --id")
        write_recording(recording, calls)
    try:
        add_case(file, entry)
    except BaseException:
        if recording is not None:
            recording.unlink()
        raise
