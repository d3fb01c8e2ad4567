"""Diagnosis on real runs whose outcome code checked."""

import pytest
from msgspec.structs import replace

from spangate.results.evaluation import evaluate
from spangate.sources.run_loader import load
from tests.builders import suite_of
from tests.support import cli_json, public_data

VERBS = ["book", "cancel", "update", "modify", "return", "exchange", "send"]
WRITES = suite_of({"tools": {f"{verb}_*": {"writes": True} for verb in VERBS}}, match="writes")
AIRLINE = "tau-bench/gpt-4o-airline.json.gz"
PATH_CODES = (
    "argument.wrong_value",
    "tool_selection.unexpected_call",
    "tool_selection.missing_call",
)
LOOK_UPS = ("get_", "search_", "list_", "calculate", "think")
TOOL_ERRORS = {"argument.rejected", "execution.tool_error"}


@pytest.fixture(scope="module")
def runs():
    return load(public_data(AIRLINE))


@pytest.fixture(scope="module")
def cards(runs):
    return evaluate(runs, suite=WRITES).runs


def test_the_published_figures_directly_and_through_a_store(tmp_path):
    cli_json("import", public_data(AIRLINE), "--into", tmp_path / "store")
    direct, stored = (cli_json("eval", src) for src in (public_data(AIRLINE), tmp_path / "store"))
    summary = direct["summary"]
    counts = [summary[key] for key in ("runs", "successes", "tool_calls", "failed_tool_calls")]
    assert counts == [200, 84, 1164, 73]
    assert [round(value, 3) for value in summary["pass_hat_k"]] == [0.42, 0.273, 0.22, 0.2]
    assert stored == direct


def test_the_path_agrees_with_the_reward_without_reading_it(runs, cards):
    unrewarded = evaluate([replace(run, reward=None) for run in runs], suite=WRITES).runs
    assert sum(a.path_ok == b.success for a, b in zip(unrewarded, cards, strict=True)) == 198


def test_failed_runs_get_a_step_and_good_runs_no_error(cards):
    assert all(card.first_deviation.step for card in cards if not card.success)
    assert all(card.passed for card in cards if card.success)


def test_contrast_finds_the_wrong_write_without_the_expected_actions(runs, cards):
    blind = evaluate([replace(run, expectation=None) for run in runs], suite=WRITES).runs
    solvable = {card.case_id for card in cards if card.success}
    codes = ("argument.wrong_value", "tool_selection.unexpected_call")
    agreed = []
    for card, contrasted in zip(cards, blind, strict=True):
        wrong = [finding.step for finding in card.findings if finding.code in codes]
        if wrong and not card.success and card.case_id in solvable:
            diverged = [f.step for f in contrasted.findings if f.code == "planning.diverged"]
            agreed.append(diverged == wrong[:1])
    assert agreed == [True] * 35


def test_a_real_step_log_gets_the_whole_card():
    cards = evaluate(public_data("step-log/baseline_trace.jsonl")).runs
    facts = [(c.success, c.total_steps, c.node_count, c.loops_detected) for c in cards]
    assert facts == [(True, 9, 5, 0)] * 2


def test_with_no_suite_no_look_up_is_blamed_while_a_write_differs(runs, cards):
    blamed = 0
    for plain, marked in zip(evaluate(runs).runs, cards, strict=True):
        if any(each.code in PATH_CODES for each in marked.findings):
            blamed += 1
            assert not plain.first_deviation.message.startswith(LOOK_UPS), plain.run_id
    assert blamed > 100


def test_few_good_runs_of_tau2_carry_a_warning_that_is_no_tool_error():
    good = [card for card in evaluate(public_data("tau2-bench")).runs if card.success]
    codes = {card.run_id: {each.code for each in card.findings} - TOOL_ERRORS for card in good}
    assert sum(map(bool, codes.values())) < len(good) / 10
