"""The outcome of a step log, and the stage that is blamed for a failure."""

import pytest

from spangate.suite import Stages
from tests.builders import card_of, node

REPORT = (
    "Distributed systems fail in many ways. A timeout is the commonest error, and this report "
    "surveys how retries, budgets and circuit breakers keep one failure from spreading to the "
    "rest of a fleet, with figures from three operators."
)
SPLIT, FOUND, DRAFT = (
    node("split", "q1, q2"),
    node("researcher", "3 sources"),
    node("writer", REPORT),
)


@pytest.mark.parametrize(
    ("nodes", "success", "stage"),
    [
        ([SPLIT, FOUND, DRAFT], True, None),
        ([DRAFT, node("reviewer", "rework"), DRAFT, node("reviewer", "decision=pass")], True, None),
        ([node("researcher", "timed out"), FOUND, DRAFT], True, None),
        ([SPLIT, FOUND, DRAFT, node("reviewer", "不通过")], False, "generation"),
        ([SPLIT, FOUND, node("writer", "")], False, "generation"),
        ([SPLIT, node("researcher", "search timed out"), node("writer", "")], False, "retrieval"),
        ([SPLIT, FOUND, node("writer", "(empty)")], False, "generation"),
        ([SPLIT, node("researcher", "Found 0 documents"), node("writer", "")], False, "retrieval"),
        ([node("split", "拆分失败"), node("researcher", [])], False, "planning"),
    ],
)
def test_the_final_state_of_a_step_log(nodes, success, stage):
    card = card_of(*nodes)
    assert (card.success, card.success_source) == (success, "final_state")
    assert card.failure_attribution == stage


def test_node_names_are_configurable():
    nodes = node("gather", "Error: 503"), node("pen", "")
    stages = {"stages": {"retrieval": ["gather"], "generation": ["pen"]}}
    assert card_of(*nodes, sections=stages).failure_attribution == "retrieval"


def test_the_stage_of_a_node_comes_from_the_words_of_its_name():
    names = ["plan_reviewer", "webSearch", "report_writer", "审核", "router"]
    assert list(map(Stages().find_stage, names)) == [
        "review",
        "retrieval",
        "generation",
        "review",
        None,
    ]
