"""Expected paths in each `match` mode, checked against brute force."""

import json
from itertools import permutations, starmap
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spangate.analysis.expectations.bipartite_matching import find_maximum_matching
from spangate.results.evaluation import evaluate
from spangate.sources.run_loader import load
from spangate.suite import Match
from tests.builders import call, card_of, model, suite_of
from tests.support import public_data

MODES = get_args(Match)
WRITES = {"tools": {"*": {"writes": True}}}


def expect(tool, **args):
    return {"tool": tool, "args": args}


@given(st.lists(st.lists(st.integers(0, 4), unique=True), max_size=5))
def test_the_matching_is_maximal(candidates):
    pairs = find_maximum_matching(candidates)
    assert len(set(pairs.values())) == len(pairs)
    assert all(option in candidates[position] for position, option in pairs.items())
    assert len(pairs) == max(
        sum(option in options for option, options in zip(order, candidates, strict=False))
        for order in permutations(range(5))
    )


ACTIONS = st.lists(
    st.tuples(st.sampled_from("ab"), st.dictionaries(st.sampled_from("xy"), st.integers(0, 1))),
    max_size=4,
)


@given(ACTIONS, ACTIONS, st.sampled_from(MODES))
def test_each_mode_agrees_with_trying_every_assignment(expected, made, mode):
    def fits(step, action):
        return step[0] == action[0] and step[1].items() <= action[1].items()

    onto = [
        order
        for order in permutations(range(len(made)), len(expected))
        if all(fits(step, made[at]) for step, at in zip(expected, order, strict=True))
    ]

    def is_repeat(at, action):
        if all(step[0] != action[0] for step in expected):
            return made[at - 1 : at] == [action]
        return made[:at].count(action) >= max(sum(fits(step, action) for step in expected), 1)

    # These modes allow other calls, but no repeated write, and none where nothing is expected.
    others_are_fine = not any(starmap(is_repeat, enumerate(made))) if expected else not made
    equal = len(made) == len(expected)
    truth = {
        "superset": bool(onto) and others_are_fine,
        "subset": any(all(map(fits, some, made)) for some in permutations(expected, len(made))),
        "ordered": any(list(order) == sorted(order) for order in onto) and others_are_fine,
        "strict": equal and all(map(fits, expected, made)),
    }.get(mode, equal and bool(onto))
    card = card_of(
        *(call(tool, **args) for tool, args in made),
        sections=WRITES,
        expected=[expect(tool, **args) for tool, args in expected],
        match=mode,
    )
    assert card.path_ok is truth
    assert truth or not made or card.first_deviation.step


@pytest.mark.parametrize("mode", MODES)
def test_no_expectation_differs_from_an_empty_one(mode):
    assert card_of(model(), expected=[], match=mode).path_ok is True
    assert card_of(call("a"), match=mode).path_ok is None
    assert card_of(call("a"), sections=WRITES, expected=[], match=mode).path_ok is False


def test_repeats_earn_no_credit():
    card = card_of(*[call("lookup")] * 3, expected=[expect("lookup")], match="unordered")
    assert (card.path_ok, card.tool_selection_accuracy, card.completion) == (False, 1 / 3, 1)


@pytest.mark.parametrize(
    ("expected", "given", "equal"),
    [
        ({"w": 2, "h": 3}, {"h": 3, "w": 2}, True),
        (2, 2.0, True),
        (True, 1, False),
        ([0], [False], False),
        ([1, 2], [2, 1], False),
        ("2", 2, False),
    ],
)
@pytest.mark.parametrize("args_match", ["exact", "subset", "superset"])
def test_arguments_are_json_values(expected, given, equal, args_match):
    card = card_of(call("a", v=given), expected=[expect("a", v=expected)], args_match=args_match)
    assert card.path_ok is equal


def test_arguments_can_be_ignored_or_unordered_and_a_wrong_one_is_named():
    tools = {"tools": {"buy": {"ignore_args": ["items.note"], "unordered_args": ["items"]}}}
    expected = [expect("buy", user=1, items=[{"id": 1}, {"id": 2.0}])]
    items = [{"id": 2, "note": "x"}, {"id": 1}]
    assert card_of(call("buy", user=1, items=items), sections=tools, expected=expected).path_ok
    wrong = card_of(call("buy", user=2, items=items), sections=tools, expected=expected)
    assert wrong.first_deviation.message == "buy: `user` is 2, expected 1"
    deep = card_of(call("buy", user=1, items=[{"id": 1}, {"id": 3}]), expected=expected)
    assert deep.first_deviation.message == "buy: `items[1].id` is 3, expected 2.0"


@pytest.mark.parametrize("mode", ["strict", "ordered"])
def test_calls_issued_together_have_no_order_and_differ_from_a_sequence(mode):
    stock, price = call("stock"), call("price")
    flat = [expect("stock"), expect("price")]
    for together in ([stock, price], [price, stock]):
        assert card_of(together, expected=flat, match=mode).path_ok
        assert card_of(together, expected=[{"parallel": flat}], match=mode).path_ok
    assert not card_of(stock, model(), price, expected=[{"parallel": flat}], match=mode).path_ok


def test_a_failed_call_fits_only_a_step_that_expects_failure():
    failed = call("a", error="BLOCKED")
    assert card_of(failed, expected=[expect("a")]).path_ok is False
    assert card_of(failed, expected=[{"tool": "a", "ok": False}]).path_ok is True
    assert card_of(
        failed, call("a"), sections=WRITES, expected=[expect("a")], match="writes"
    ).path_ok


def test_thousands_of_expected_calls():
    made = [call("a", n=n % 500) for n in range(5000)]
    expected = [expect("a", n=n % 500) for n in range(5001)]
    assert card_of(*made, expected=expected[:-1], match="unordered").path_ok
    assert card_of(*made, expected=expected).path_ok is False


def same_city(expected, actual):
    return {expected["city"], actual["city"]} <= {"SF", "San Francisco"}


def keeps_upgrade(expected, actual):
    return "upgrade" not in expected["query"] or "upgrade" in actual["query"]


def test_the_checks_of_langchain_agentevals_hold(tmp_path):
    # Their argument modes are named from the call's side, and ours from the expected step's.
    modes = {"subset": "superset", "superset": "subset"}

    def tool(override):
        if isinstance(override, dict):
            rule = "same_city" if "city" in override["custom"] else "keeps_upgrade"
            return {"same_args": f"tests.analysis.expectations.test_path_matcher:{rule}"}
        return {"only_args": override} if isinstance(override, list) else {"args_match": override}

    outcomes = []
    for case in json.loads(public_data("trajectory-match/cases.json").read_bytes()):
        (file := tmp_path / "chat.json").write_text(json.dumps(case["actual"]))
        turns = [message.get("tool_calls") or [] for message in case["reference"]]
        functions = [[each["function"] for each in turn] for turn in turns if turn]
        expected = [
            {"parallel": [expect(each["name"], **json.loads(each["arguments"])) for each in turn]}
            for turn in functions
        ]
        for check in case["checks"]:
            suite = suite_of(
                {"tools": {name: tool(each) for name, each in check["overrides"].items()}},
                expected=expected,
                match=check["mode"],
                args_match=modes.get(check["args_mode"], check["args_mode"]),
            )
            outcomes.append(evaluate(load(file), suite=suite).runs[0].path_ok is check["expected"])
    assert outcomes == [True] * 64
