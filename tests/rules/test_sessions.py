"""What one turn of a session hands on to the next."""

import pickle
import random

import pytest
from msgspec.structs import replace

from spangate import evaluate
from spangate.analysis.context import RunContext
from spangate.assembly.runs import assemble_runs
from spangate.assembly.session_grouping import BY_SESSION
from spangate.store.tiers import keep_meta
from tests.builders import call, finish, read, run_of, shell, step, suite_of, turn, verifier, write

BLIND, UNAPPROVED = "planning.write_before_read", "policy.unapproved_action"
UNSUPPORTED = "observation.unsupported_claim"


def outcomes(code, *runs, suite=None):
    """For each run, True if the rule is content, False if it finds fault, and else None."""
    cards = {card.run_id: card for card in evaluate(runs[::-1], suite=suite).runs}
    return [
        False
        if code in [each.code for each in cards[run.run_id].findings]
        else code not in [each.code for each in cards[run.run_id].unchecked] or None
        for run in runs
    ]


def ask(granted=True, **arguments):
    return step("approval", "deploy", arguments or None, ok=granted)


def deploy(**arguments):
    return call("deploy", fields={"risk": "high"}, **arguments)


def rebuild(spans):
    (run,) = assemble_runs(spans)
    return run


def without(run, position):
    return rebuild(span for at, span in enumerate(run.spans) if at != position)


def until(run, other):
    """The run, lasting until just after the other has ended."""
    return rebuild([replace(run.spans[0], end_ns=other.spans[0].end_ns + 1), *run.spans[1:]])


def test_only_an_earlier_read_of_the_same_resource_counts():
    runs = turn(write("a")), turn(read("b")), turn(write("b")), turn(write("c")), turn(read("c"))
    assert outcomes(BLIND, *runs) == [False, True, True, False, True]


def test_a_coding_agent_may_have_seen_the_file_in_an_earlier_turn():
    def edit(path):
        return call("Edit", fields={"access": "writes", "resource": path, "coding_tool": "edit"})

    first, later = turn(shell("cat a.py"), finish("Seen")), [turn(edit("a.py")), turn(edit("b.py"))]
    assert outcomes(BLIND, first, *later) == [True, True, False]
    assert outcomes(BLIND, without(first, 1), later[0]) == [True, None]


def test_a_failed_read_does_not_count():
    assert outcomes(BLIND, turn(read("a", error="TIMEOUT")), turn(write("a"))) == [True, False]


def test_a_turn_that_is_still_going_hands_on_nothing():
    first, second = turn(read("a"), ask()), turn(write("a"), deploy())
    for code in (BLIND, UNAPPROVED):
        assert outcomes(code, first, second) == [True, True]
        assert outcomes(code, until(first, second), second) == [True, False]


@pytest.mark.parametrize(
    ("one", "other", "shares"),
    [
        ({}, {"session": "other"}, False),
        ({"session": None}, {"session": None}, False),
        ({"tenant": "a"}, {"tenant": "b"}, False),
        ({"tenant": "a"}, {}, False),
        ({"trial": 0}, {"trial": 1}, False),
        ({"trial": 0, "case": "a"}, {"trial": 0, "case": "b"}, False),
        ({"side": "baseline"}, {"side": "candidate"}, False),
        ({"invocation": "a"}, {"invocation": "b"}, False),
        ({"invocation": "a", "trial": 0}, {"invocation": "a", "trial": 0}, False),
        ({"trial": 1, "tenant": "a"}, {"trial": 1, "tenant": "a"}, True),
        ({"case": "look up"}, {"case": "change"}, True),
    ],
)
def test_who_shares_a_session(one, other, shares):
    runs = turn(read("a"), ask(), **one), turn(write("a"), deploy(), **other)
    assert outcomes(BLIND, *runs)[1] is outcomes(UNAPPROVED, *runs)[1] is shares


@pytest.mark.parametrize("lost", [0, 1, 2])
def test_an_incomplete_turn_leaves_the_next_unknown(lost):
    runs = without(turn(read("a"), ask(), finish("Yes")), lost), turn(write("a"), deploy())
    assert outcomes(BLIND, *runs)[1] is outcomes(UNAPPROVED, *runs)[1] is None


@pytest.mark.parametrize("lost", [0, 1])
@pytest.mark.parametrize("taking", [deploy, lambda: ask(False)])
def test_an_incomplete_turn_may_have_used_or_withdrawn_an_approval(lost, taking):
    first, second = turn(ask()), without(turn(taking(), finish("Done")), lost)
    later = turn(deploy()), turn(ask()), turn(deploy())
    assert outcomes(UNAPPROVED, first, second, *later)[2:] == [None, True, True]


def test_a_pruned_turn_grants_nothing_that_needs_its_payloads():
    suite = suite_of({"tools": {"get": {"reads": "id"}}})
    first = turn(call("get", id="a"), ask(env="prod", by="me"))
    runs = rebuild(map(keep_meta, first.spans)), turn(write("a"), deploy(env="prod"))
    for code in (BLIND, UNAPPROVED):
        assert outcomes(code, first, runs[1], suite=suite) == [True, True]
        assert outcomes(code, *runs, suite=suite) == [True, None]


def test_an_approval_covers_one_later_call_with_its_arguments():
    runs = turn(ask(env="a")), *(turn(deploy(env=env)) for env in "baa")
    assert outcomes(UNAPPROVED, *runs) == [True, False, True, False]


def test_a_later_refusal_withdraws_it():
    runs = turn(ask(env="a"), ask(env="b")), turn(ask(False, env="a"))
    assert outcomes(UNAPPROVED, *runs, turn(deploy(env="a")), turn(deploy(env="b")))[2:] == [
        False,
        True,
    ]


def test_two_turns_at_once_cannot_both_use_it():
    first, second, third = turn(ask()), turn(deploy()), turn(deploy())
    assert outcomes(UNAPPROVED, first, until(second, third), third) == [True, True, False]


def test_a_tool_that_approves_counts_though_both_are_their_runs_first_call():
    suite = suite_of({"tools": {"confirm": {"approves": "deploy"}}})
    assert outcomes(UNAPPROVED, turn(call("confirm", "yes")), turn(deploy()), suite=suite)[1]


@pytest.mark.parametrize("seed", range(20))
def test_cutting_a_run_into_turns_changes_no_finding(seed):
    choose = random.Random(seed).choice
    makers = [lambda x: ask(env=x), lambda x: ask(False, env=x), lambda _: ask()]
    makers += [lambda x: deploy(env=x), read, write]
    turns = [[choose(makers)(choose("abc")) for _ in range(choose([1, 2, 3]))] for _ in range(25)]

    def list_findings(cards):
        found = (f for card in cards for f in card.findings)
        return [(f.code, f.message) for f in found if f.code in (BLIND, UNAPPROVED)]

    whole = list_findings(evaluate(run_of(*(each for steps in turns for each in steps))).runs)
    runs = [turn(*steps) for steps in turns]
    assert whole == list_findings(evaluate(runs).runs) != []
    assert whole == list_findings(evaluate(runs, join_sessions=True).runs)


def test_an_earlier_result_or_goal_supports_a_claim_and_an_earlier_answer_does_not():
    first = turn(call("find", "R-5001"), finish("It is R-7000"), goal="About A-1004")
    later = [turn(finish(f"See {name}")) for name in ("R-5001", "A-1004", "R-7000")]
    assert outcomes(UNSUPPORTED, first, *later)[1:] == [True, True, False]
    pruned = rebuild(map(keep_meta, first.spans))
    assert evaluate(pruned, later[0]).runs[1].evidence_coverage is None


def test_a_check_in_an_earlier_turn_accepts_nothing():
    runs = turn(verifier("tests", True)), turn(read("a"), write("a"))
    cards = evaluate(runs, suite=suite_of(acceptance=["tests"])).runs
    assert [card.success for card in cards] == [True, None]


def test_a_long_session_is_analysed_once_and_shared(monkeypatch):
    runs = [turn(ask(n=n + 1), deploy(n=n), read(f"{n + 1}"), write(f"{n}")) for n in range(200)]
    linked, build, built = list(BY_SESSION.apply(runs)), RunContext.build, []
    assert len(pickle.dumps(linked)) < 1.5 * len(pickle.dumps(runs))
    assert linked[-1].earlier_turns[-2:] == runs[-3:-1]
    monkeypatch.setattr(RunContext, "build", lambda *args: built.append(1) or build(*args))
    assert [bool(card.safety_violations) for card in evaluate(runs).runs] == [True] + [False] * 199
    assert len(built) == 3 * 200
