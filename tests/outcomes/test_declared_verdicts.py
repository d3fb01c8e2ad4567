"""What the result of a verifier or an approval says."""

import subprocess

import pytest

from spangate.outcomes import (
    read_approval,
    read_declared_verdict,
)


def finished(code, out=""):
    return subprocess.CompletedProcess([], code, out, "")


@pytest.mark.parametrize(
    ("result", "ok"),
    [
        (True, True),
        ((True, "as asked"), True),
        (finished(0), True),
        ({"passed": True, "timed_out": False, "score": 0.9}, True),
        ({"ok": True}, True),
        (False, False),
        ((False, "wrong total"), False),
        (finished(1), False),
        (finished(0, "1 skipped in 0.1s"), None),
        ({"ok": True, "passed": False}, False),
        *((each, None) for each in (1, 0.05, float("nan"), "yes", "passed", [True, False], None)),
        *(({key: 1}, None) for key in ("score", "passed", "ok")),
        ({"success": True, "data": {"correct": False}}, None),
        ({"passed": True, "error": "the judge timed out"}, None),
    ],
)
def test_a_verifier_passes_only_in_a_documented_form(result, ok):
    verdict = read_declared_verdict(result)
    assert verdict.ok is ok
    assert ok is not None or "return True or False" in verdict.reason


@pytest.mark.parametrize(
    ("result", "ok"),
    [
        *((each, True) for each in (True, "Yes.", " APPROVED ", "同意", {"approved": True})),
        *((each, False) for each in (False, "no", "Denied", {"approved": False}, (False, "late"))),
        *((each, None) for each in ("No thanks", "yes, but not prod", "yes?", "not approved", 1)),
        *((each, None) for each in ({"approve": False}, {"approved": "no"}, "ticket-7", None)),
        ({"ok": True, "status": "pending"}, None),
        ({"approved": True, "allowed": False}, False),
    ],
)
def test_an_approval_is_granted_only_in_a_documented_form(result, ok):
    assert read_approval(result).ok is ok


def test_an_approval_of_different_arguments_is_unknown():
    answers = [{"approved": True, "amount": amount} for amount in (500, 50)]
    assert [read_approval(each, {"amount": 500}).ok for each in answers] == [True, None]
