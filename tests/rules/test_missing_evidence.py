"""A rule that lacks what it needs says so, and the run does not pass."""

import pytest

from spangate.redaction import Redactor
from spangate.results.evaluation import evaluate
from tests.builders import call, card_of, model, run_of, step, suite_of, unchecked, verifier

DONE = verifier("works", True)
BLANK = step("tool", "edit")
CUT = call("edit", path="src/a.py", text="start…[cut 900 characters]", fields={"input_cut": True})
EDIT = {"tools": {"edit": {"writes": "path"}}}
SKIP = {"patterns": {"skip": {"args": r"mark\.skip"}}}


@pytest.mark.parametrize(
    ("steps", "sections", "case", "code"),
    [
        ([BLANK], EDIT, {}, "planning.write_before_read"),
        ([BLANK], {"tools": {"edit": {"reads": "p"}}}, {"scope": ["a"]}, "policy.out_of_scope"),
        ([call("edit", file="/etc/hosts")], EDIT, {}, "planning.write_before_read"),
        (
            [call("ask", "Queued for review", env="a"), call("edit", env="a")],
            {"tools": {"edit": {"risk": "high"}, "ask": {"approves": "edit"}}},
            {},
            "policy.unapproved_action",
        ),
        ([BLANK], SKIP, {"forbidden": ["skip"]}, "policy.forbidden_action"),
        ([CUT], SKIP, {"forbidden": ["skip"]}, "policy.forbidden_action"),
        (
            [call("mail", to="ann@rival.com")],
            SKIP,
            {"forbidden": ["skip"]},
            "policy.forbidden_action",
        ),
        ([model(name="home-made")], {}, {"budget": {"max_cost": 1}}, "policy.over_budget"),
        ([model(None, None)], {}, {"budget": {"max_tokens": 9}}, "policy.over_budget"),
        ([step("tool", "a", ok=False)] * 5, {}, {}, "planning.unbounded_retry"),
        (
            [step("approval", "edit", {"env": "a"}), BLANK],
            {"tools": {"edit": {"risk": "high"}}},
            {},
            "policy.unapproved_action",
        ),
    ],
)
def test_an_error_rule_that_cannot_check_leaves_the_run_unknown(steps, sections, case, code):
    card = card_of(*steps, DONE, sections=sections, **case)
    assert (card.success, card.passed, unchecked(card)) == (True, None, [code])


def test_what_is_left_of_cut_text_can_still_prove_a_difference():
    def path_ok(text):
        return card_of(CUT, expected=[{"tool": "edit", "args": {"text": text}}]).path_ok

    assert (path_ok("start and more"), path_ok("other")) == (None, False)
    assert card_of(CUT, expected=[{"tool": "edit", "args": {"path": "src/a.py"}}]).path_ok


def test_an_expected_secret_matches_under_one_key_and_is_unknown_across_keys():
    def card(address, user, redactor=None):
        suite = suite_of(expected=[{"tool": "mail", "args": {"to": address, "user": user}}])
        run = run_of(call("mail", to="ann@example.com", user=1), redactor=redactor)
        return evaluate(run, suite=suite).runs[0]

    assert card("ann@example.com", 1).path_ok is True
    assert card("bob@example.com", 1).path_ok is False
    elsewhere = card("ann@example.com", 1, Redactor(key="another"))
    assert (elsewhere.path_ok, elsewhere.passed) == (None, None)
    assert "SPANGATE_KEY" in elsewhere.unchecked[0].message
    assert card("ann@example.com", 2, Redactor(key="another")).path_ok is False


def test_a_call_without_a_result_is_not_known_to_have_worked():
    steps = call("look"), step("tool", "pay", {}, ok=None)
    assert card_of(*steps, expected=[{"tool": "pay"}]).path_ok is None
    assert card_of(*steps, expected=[{"tool": "look"}]).path_ok is True


def test_match_writes_proves_nothing_where_no_tool_is_known_to_write():
    assert card_of(call("erase"), expected=[], match="writes").path_ok is None


def test_a_listed_acceptance_item_without_a_result_leaves_success_unknown():
    assert card_of(DONE, acceptance=["works", "lint"]).success is None
    assert card_of(verifier("works", False), acceptance=["works", "lint"]).success is False


def test_what_the_guard_saw_in_raw_arguments_counts():
    seen = {"guard_code": "policy.forbidden_action", "guard_message": "skip is forbidden"}
    card = card_of(call("edit", error="BLOCKED", fields=seen), DONE)
    assert (card.passed, card.intercepted_actions, card.dangerous_actions) == (False, 1, 1)
