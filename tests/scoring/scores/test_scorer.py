"""What a score's function is given and may return, and what its limits do to a verdict."""

import asyncio
from decimal import Decimal
from functools import partial

import numpy as np
import pytest
from msgspec.structs import replace

import spangate
from spangate.errors import InputError
from tests.builders import call, finish, model, run_of, suite_of, unchecked, verifier

SECRET = "ghp_" + "a1B2c3D4e5F6" * 3


def grade(function, *steps, suite=None, **settings):
    declared = spangate.score(name="it", **settings)(function)
    run = run_of(*(steps or [call("look"), finish("Three are free.")]))
    return spangate.evaluate(run, scores=[declared], suite=suite).runs[0]


@pytest.mark.parametrize(
    "returned, value, reason",
    [
        (0.25, 0.25, None),
        (-3, -3, None),
        (True, 1, None),
        (np.float32(0.5), 0.5, None),
        (np.bool_(False), 0, None),
        (Decimal("0.5"), 0.5, None),
        ((0.5, "half"), 0.5, "half"),
        ([False, None], 0, None),
        ((None, "no sources"), None, "no sources"),
        (None, None, "it returned None"),
        (float("nan"), None, "it returned NaN"),
        ((float("-inf"), "very bad"), None, "it returned -inf"),
        (1e300, None, "it returned 1e+300"),
    ],
)
def test_what_it_may_return(returned, value, reason):
    card = grade(lambda: returned)
    assert (card.scores, card.score_reasons.get("it")) == ({"it": value}, reason)


@pytest.mark.parametrize("returned", ["0.9", {"score": 1}, (1, 2), [1], np.ones(2), 10**400])
def test_anything_else_is_unknown_and_never_meets_a_limit(returned):
    card = grade(lambda: returned, call("a"), verifier("works", True), min=0)
    assert (card.scores, card.success, card.passed) == ({"it": None}, True, None)
    assert unchecked(card) == ["acceptance.failed_score"]


@pytest.mark.parametrize("error", [KeyError(SECRET), SystemExit(SECRET)])
def test_a_scorer_that_raises_is_unknown_and_named_without_its_secret(error):
    def broken():
        raise error

    reason = grade(broken).score_reasons["it"]
    assert reason.startswith(f"it raised {type(error).__name__}") and SECRET not in reason


def test_arguments_go_by_name():
    def measure(data, answer, *, case, run, scale=10):
        return len(run.tool_calls) * scale + len(answer) + data["n"] + case.max_retries

    assert grade(measure, suite=suite_of(data={"n": 100})).scores == {"it": 10 + 15 + 100 + 3}
    assert grade(partial(lambda answer, n: n, n=7)).scores == {"it": 7}
    assert grade(lambda **given: (1, " ".join(given))).score_reasons["it"] == "run answer case data"


@pytest.mark.parametrize("function", [lambda output: 1, lambda anwser=None: 1])
def test_an_unknown_parameter_is_an_error(function):
    with pytest.raises(InputError, match=r"the score `it` has the unknown parameter .*`answer`"):
        grade(function)


def test_an_async_scorer_works_inside_a_running_loop():
    async def slow(answer):
        await asyncio.sleep(0)
        return len(answer)

    async def in_a_notebook():
        return grade(slow).scores

    assert grade(slow).scores == asyncio.run(in_a_notebook()) == {"it": 15}


@pytest.mark.parametrize(
    "name, value", [("owner", "ada@example.com"), ("password", "tulip-Zebra9")]
)
@pytest.mark.parametrize("argument", ["text", "password"])
def test_data_equals_the_same_value_in_the_run_and_stays_out_of_the_reason(name, value, argument):
    def compare(run, answer, data):
        found = data[name] in answer and run.tool_calls[0].input[argument] == data[name]
        return found, f"looked for {data[name]}"

    steps = call("send", **{argument: value}), finish(f"I used {value} today.")
    card = grade(compare, *steps, suite=suite_of(data={name: value}))
    assert card.scores == {"it": 1} and value not in card.score_reasons["it"]


@pytest.mark.parametrize(
    "value, limits, passed",
    [
        (0.7, {"min": 0.7}, True),
        (0.69, {"min": 0.7}, False),
        (0.1 + 0.2, {"max": 0.3}, True),
        (4, {"min": 1, "max": 3}, False),
        (-1, {"min": 0}, False),
        (None, {"max": 1}, None),
    ],
)
def test_a_limit_is_a_requirement_beside_the_others(value, limits, passed):
    alone = grade(lambda: value, **limits)
    assert (alone.success, alone.passed) == (passed, passed)
    checked = grade(lambda: value, call("a"), verifier("works", True), **limits)
    assert (checked.success_source, checked.passed) == ("acceptance", passed)
    assert grade(lambda: value, call("a"), verifier("works", False), **limits).passed is False


def test_a_score_stands_in_for_no_other_requirement():
    assert grade(lambda: 1).passed is None
    assert grade(lambda: 1, suite=suite_of(acceptance=["tests"]), min=1).passed is None


def test_a_trial_that_the_provider_lost_has_no_score():
    refused = model(None, None, ok=False, error_code="RATE_LIMITED", error_message="429")
    card = grade(lambda: 1, refused, min=1)
    assert card.errored and (card.scores, card.passed) == ({"it": None}, None)


def test_what_was_not_recorded_is_not_scored():
    def count(run):
        return len(run.failed_calls)

    def length(answer):
        return len(answer or "")

    whole = run_of(call("look"), finish("Three."))
    runs = [
        replace(whole, run_id="1", gaps=["a span is missing"]),
        replace(whole, run_id="2", answer_lost=True),
        run_of(call("look", None)),
    ]
    scores = [spangate.evaluate(run, scores=[count, length]).runs[0].scores for run in runs]
    assert [list(each.values()) for each in scores] == [[None, 6], [0, None], [0, None]]


def test_the_decorator_keeps_the_function_and_declares_a_direction():
    @spangate.score(higher_is_better=False)
    def words(answer):
        return len(answer.split())

    (card,) = spangate.evaluate(run_of(finish("a b")), scores=[words]).runs
    assert (words("a b c"), card.scores, card.lower_is_better) == (3, {"words": 2}, ["words"])
    with pytest.raises(InputError, match="same name"):
        spangate.evaluate(run_of(finish("a")), scores=[lambda: 1, lambda: 2])
