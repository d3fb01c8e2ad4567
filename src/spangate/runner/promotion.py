"""Turns a failed run into a case that fails until the agent is mended."""

from __future__ import annotations

import re
from itertools import takewhile
from pathlib import Path
from typing import Final, NamedTuple

import msgspec
from msgspec.structs import asdict, replace

from spangate.errors import InputError
from spangate.files import write_atomically
from spangate.jsonutil import Json
from spangate.redaction import CUT_MARKER
from spangate.results.evaluation import evaluate
from spangate.rules.acceptance.false_claim import FalseClaim
from spangate.rules.observation.ignored_failure import IgnoredFailure
from spangate.runner.child.replay import RecordedCall, make_recording
from spangate.scoring.card import Card
from spangate.suite import Case, Suite
from spangate.suite.editor import add_case
from spangate.suite.sections import Fault
from spangate.suite.stored import StoredSuite
from spangate.trajectory import Run

_RECORDINGS: Final = "recordings"
# Replay serves the first six whatever the agent does. The rest come of comparing trials, and of
# how tools are declared.
_NOT_ITS_OWN: Final = (
    "execution.injected_fault",
    "execution.timeout",
    "execution.unavailable",
    "execution.tool_error",
    "policy.permission_denied",
    "argument.rejected",
    "planning.diverged",
    "policy.undeclared_resource",
)
# A mended agent may take another path than the expected one, and still pass its checks.
_OF_THE_PATH: Final = ("tool_selection.", "argument.wrong_value", "planning.wrong_order")
# A mended agent may well leave out a call with one of these findings.
_MISSTEPS: Final = ("policy.", "argument.", "tool_selection.")


class Promotion(NamedTuple):
    case_id: str
    must_not_recur: list[str]
    recording: Path | None
    calls: int
    notes: list[str]


def promote(run: Run, card: Card, suite: Suite, file: Path, case_id: str | None) -> Promotion:
    """Add the case to `file`, which holds `suite` or does not exist yet."""
    if card.passed is not False and not card.findings:
        raise InputError(
            f"nothing went wrong in run {run.run_id}, as far as the suite can tell",
            remedy="Promote a failed run; `spangate eval` lists them",
        )
    case_id = case_id or f"{card.case_id or 'incident'}-{run.run_id[:8]}"
    if any(case.id == case_id for case in suite.cases):
        raise InputError(f"the case `{case_id}` exists already", file=file, remedy="Choose an --id")
    calls, notes = make_recording(run), []
    if lost := next((call for call in calls if call.lost and call.kind == "tool"), None):
        notes.append(
            f"The payload of {lost.tool} was pruned, cut or never captured, so nothing is "
            "replayed: the case calls the real tools."
        )
        calls = []
    if not run.goal or CUT_MARKER.search(run.goal):
        notes.append("The run's goal was not recorded whole: check the case's `goal`.")
    recording = Path(_RECORDINGS, re.sub(r"[^\w-]", "_", case_id) + ".json") if calls else None
    codes = _codes(card)
    entry = _entry(run, card, suite, case_id, codes, recording)
    origin = _origin(run, card, suite)
    is_open = not origin.acceptance and origin.expected is None and not origin.says
    recorded = _recorded_expectation(run) if is_open else {}
    reached: dict[str, Json] = {}
    if is_open and not recorded:
        is_served = recording is not None and not origin.initial_snapshot
        if situation := _situation(run, card, is_served):  # an empty list would allow no call
            reached["expected"] = situation
            reached |= {} if origin.match == "superset" else {"match": "superset"}
    entry |= recorded
    if _would_fail(run, entry | reached, suite):
        entry |= reached
        if is_open and not recorded and not reached:
            notes.append(
                "No agent can pass this case yet, as nothing decides its success: give it "
                "`acceptance`, `expected` or `says`."
            )
    else:
        notes.append(
            "Nothing in the case can show this failure yet: give it `acceptance`, `expected` "
            "or `says`."
        )
    if recording is not None:
        _write_recording(Path(suite.folder) / recording, calls)
    try:
        add_case(file, entry)
    except BaseException:
        if recording is not None:
            (Path(suite.folder) / recording).unlink()
        raise
    return Promotion(case_id, codes, recording, len(calls), notes)


def _origin(run: Run, card: Card, suite: Suite) -> Case:
    """The case that the run was graded by. A stored one comes without its checks and patterns."""
    text = run.spans[0].suite_json if run.spans and suite.is_empty else None
    if not (stored := text and StoredSuite.from_json(text)):
        return suite.case(card.case_id)
    case = stored.defaults
    forbidden = tuple(name for name in case.forbidden if name not in stored.patterns)
    acceptance = tuple(name for name in case.acceptance if name not in stored.checks)
    return replace(case, forbidden=forbidden, acceptance=acceptance)


def _codes(card: Card) -> list[str]:
    """The agent's own faults that it did not recover from or, with none, those that it did."""
    own = [finding for finding in card.findings if finding.code not in _NOT_ITS_OWN]
    standing = [
        finding
        for finding in own
        if finding.severity == "error"
        or finding == card.first_deviation
        or not (finding.recovered or finding.code.startswith(_OF_THE_PATH))
    ]
    codes = [finding.code for finding in standing or own]
    if FalseClaim.code in codes and any(f.code.startswith("execution.") for f in card.findings):
        # What the same mistake is called where the answer only implies the claim.
        codes.append(IgnoredFailure.code)
    return list(dict.fromkeys(codes))


def _situation(run: Run, card: Card, is_served: bool) -> list[Json]:
    """A call that shows an agent to have got as far as the incident, and that a mended one makes.

    That is the first to fail through no fault of the agent's, or else the first to succeed.
    """
    breaches = (f for f in card.findings if f.code != "policy.undeclared_resource")
    missteps = {finding.step for finding in breaches if finding.code.startswith(_MISSTEPS)}
    calls = list(takewhile(lambda call: call.number not in missteps, run.tool_calls))
    for call in calls if is_served else ():
        if call.ok is False and call.error_code != "NOT_FOUND":  # which a better guess avoids
            return [{"tool": call.name, "ok": False}]
    return [{"tool": call.name} for call in calls if call.ok][:1]


def _entry(
    run: Run, card: Card, suite: Suite, case_id: str, codes: list[str], recording: Path | None
) -> dict[str, Json]:
    """With what its own case said beyond the defaults, so that it is judged as the run was."""
    origin = _origin(run, card, suite)
    said, defaults = (asdict(case) for case in (origin, suite.defaults))
    entry: dict[str, Json] = {"id": case_id, "goal": None}
    entry |= {key: value for key, value in said.items() if value != defaults[key]}
    entry |= {"id": case_id, "goal": run.goal or origin.goal or ""}
    entry.pop("replay", None)
    if recording is not None:
        entry["replay"] = recording.as_posix()
        entry.pop("faults", None)
    if origin.initial_snapshot or recording is None:  # the tools that they hit will really run
        entry |= {"faults": faults} if (faults := _faults(run)) else {}
    entry["must_not_recur"] = list(dict.fromkeys([*origin.must_not_recur, *codes]))
    plain: dict[str, Json] = msgspec.json.decode(msgspec.json.encode(entry))
    return plain


def _recorded_expectation(run: Run) -> dict[str, Json]:
    record = run.expectation
    if record is None or record.input_cut or not isinstance(record.input, dict):
        return {}
    return {key: record.input[key] for key in ("expected", "says") if record.input.get(key)}


def _would_fail(run: Run, entry: dict[str, Json], suite: Suite) -> bool:
    """Whether the case fails this run without the recorded verdict, which no trial will have."""
    case = msgspec.convert(msgspec.to_builtins(suite.defaults) | entry, Case)
    bare = replace(run, case_id=None, reward=None, recorded_pass=None, expectation=None)
    return evaluate(bare, suite=replace(suite, cases=(), defaults=case)).runs[0].passed is False


def _faults(run: Run) -> list[Fault]:
    faults, calls = [], dict[str, int]()
    for call in run.tool_calls:
        calls[call.name] = number = calls.get(call.name, 0) + (call.error_code != "BLOCKED")
        if call.fault:
            faults.append(Fault(call.fault, call.name, number))  # type: ignore[arg-type]
    return faults


def _write_recording(file: Path, calls: list[RecordedCall]) -> None:
    if file.exists():
        raise InputError("exists already", file=file, remedy="Choose another --id")
    file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file, msgspec.json.format(msgspec.json.encode(calls)) + b"\n")
