"""A session as one run."""

import pytest
from msgspec.structs import replace

from spangate import evaluate
from spangate.assembly.session_grouping import SessionGrouping
from spangate.trajectory import Span
from tests.builders import call, finish, model, run_of, suite_of, turn


def card_of(*turns, suite=None):
    (card,) = evaluate(turns, suite=suite, join_sessions=True).runs
    return card


def test_later_goals_are_the_users_steps_and_the_answer_is_the_last():
    first = turn([call("a"), call("b")], finish("Which?", claim=True), goal="Cancel it")
    second, alone = turn(call("c"), finish("Done"), goal="A-1004"), run_of(call("d"))
    joined, other = SessionGrouping(join=True).apply([second, alone, first])
    assert other is alone
    assert (joined.run_id, joined.goal) == (first.run_id, "Cancel it")
    assert (joined.answer, joined.claim) == ("Done", None)
    assert [(step.number, step.turn, step.name) for step in joined.steps] == [
        *[(1, 1, "a"), (2, 1, "b"), (3, 2, "finish")],
        *[(4, 3, "user"), (5, 4, "c"), (6, 5, "finish")],
    ]
    assert joined.steps[3].input == "A-1004"


def test_a_case_is_met_by_the_whole_conversation():
    suite = suite_of(expected=[{"tool": "a"}, {"tool": "b"}], says=["first", "second"])
    turns = turn(call("a"), finish("first")), turn(call("b"), finish("second"))
    assert card_of(*turns, suite=suite).passed
    assert not card_of(turns[0], replace(turns[1], gaps=["lost"]), suite=suite).passed
    assert card_of(replace(turns[0], crashed=True), turns[1], suite=suite).passed is False


def test_tokens_cost_and_time_add_up_however_each_turn_states_them():
    total = Span("", "", kind="usage", model="gpt-4o-mini", input_tokens=7000, output_tokens=70)
    turns = [
        turn(model(1000, 10)),
        turn(call("no model")),
        replace(turn(model(200, 2)), recorded_cost=0.5),
        replace(turn(model(1, 1)), usage_totals=[total]),
    ]
    alone, card = evaluate(turns).runs, card_of(*turns)
    assert (card.input_tokens, card.output_tokens) == (8200, 82)
    assert card.cost_usd == pytest.approx(sum(each.cost_usd or 0 for each in alone))
    assert card.duration_s == pytest.approx(sum(each.duration_s for each in alone))


def test_one_turn_without_a_price_leaves_the_cost_unknown():
    card = card_of(replace(turn(model(name="x")), recorded_cost=1.0), turn(model(name="mystery")))
    assert (card.cost_usd, card.cost_unknown_reason) == (None, "no price is listed for mystery")
