"""`patterns` finds what is planted, and nothing in noise."""

import random

import numpy as np
import pytest
from msgspec.structs import replace

from benchmarks.production import count_false_reports, grade, simulate_search
from spangate.analysis.features import describe_feature, list_features
from spangate.assembly.runs import assemble_runs
from spangate.errors import InputError
from spangate.results.patterns import find_patterns
from spangate.results.table import ResultsTable
from spangate.store.tiers import keep_meta
from tests.builders import call, run_of, step
from tests.support import cli, cli_json, public_data


def search(runs, by=None):
    return find_patterns(ResultsTable(grade(runs)), by)


def traffic(count, build):
    chance = random.Random(1)
    return [build(number, chance) for number in range(count)]


def test_the_features_of_a_run():
    failed = step("tool", "pay", {}, ok=False, error_message="no order A-17")
    run = run_of(call("find", [], mode="fast", query="x" * 41, page=None), failed, call("pay"))
    assert sorted(map(describe_feature, list_features(run))) == [
        "calls find",
        "calls pay",
        "calls pay more than once",
        "calls pay right after find",
        "calls pay right after pay",
        "find is given mode",
        'find is given mode = "fast"',
        "find is given query",
        "find returns nothing",
        "its last call is pay",
        "pay fails",
        "pay fails with: no order *",
    ]
    assert list_features(replace(run, gaps=["lost"])) is None


def test_an_argument_that_goes_with_failure_is_one_pattern():
    def build(number, chance):
        mode = chance.choice(["fast", "fast", "exact"])
        steps = [call("find", mode=mode, id=number)] + [call("verify")] * (mode == "exact")
        reward = chance.random() < (0.3 if mode == "exact" else 0.8)
        return run_of(*steps, case=None, reward=int(reward))

    found = search(traffic(300, build))
    (pattern,) = found.patterns
    assert (pattern.feature, pattern.compared) == ("calls verify", "between cases")
    assert 'find is given mode = "exact"' in pattern.also
    assert pattern.failed == pattern.in_group and len(pattern.run_ids) == pattern.runs
    assert 0.1 < pattern.failure_rate_without < 0.3 and 0.15 < found.smallest_effect < 0.3


def test_hard_cases_that_share_a_tool_are_few_pieces_of_evidence():
    def build(number, chance):
        case = number % 20
        reward = chance.random() < (0.1 if case in (0, 1, 2, 10, 11, 12, 13, 14) else 0.9)
        return run_of(call("rare" if case < 3 else "usual"), case=str(case), reward=int(reward))

    assert search(traffic(400, build)).patterns == []


def test_against_ratings_where_success_is_unknown_and_by_version():
    def build(number, chance):
        is_new = number % 2
        retries = chance.random() < (0.6 if is_new else 0.1)
        run = run_of(*[call("find")] * (1 + retries), case=None, prompt_version=f"v{is_new}")
        return replace(run, rating=-1.0) if retries and chance.random() < 0.5 else run

    runs = traffic(200, build)
    by_rating, by_version = search(runs), search(runs, "prompt_version")
    assert (by_rating.against, by_rating.patterns[0].feature) == (
        "rating",
        "calls find more than once",
    )
    assert [
        (each.group, each.share > 0.5 > each.share_elsewhere) for each in by_version.patterns
    ] == [("v1", True)]


def test_pruned_arguments_are_unknown_and_not_absent():
    def build(number, chance):
        run = run_of(call("find", mode="fast"), case=None, prompt_version=f"v{number % 2}")
        return next(assemble_runs(map(keep_meta, run.spans))) if number % 2 else run

    found = search(traffic(100, build), "prompt_version")
    assert found.patterns == [] and "50 runs whose payloads are pruned" in found.notes[0]


@pytest.mark.parametrize(
    ("by", "message"), [(None, "no run has a verdict"), ("rating", "a rating"), ("x", "0 values")]
)
def test_with_nothing_to_search_against_it_says_so(by, message):
    with pytest.raises(InputError, match=message):
        search([run_of(call("a"))], by)


def test_a_few_runs_show_nothing_and_say_so():
    found = search([run_of(call("a"), reward=1), run_of(call("b"), reward=0)])
    assert (found.patterns, found.smallest_effect) == ([], None)


@pytest.mark.parametrize("shape", [(100, 8, 0.35), (1500, 1, 0.05), (1, 500, 0.05)])
def test_it_is_quiet_in_noise_and_finds_the_effect_that_it_names(shape):
    chance = np.random.default_rng(0)
    nulls = [simulate_search(chance, *shape, 0) for _ in range(40)]
    assert sum(found.any() for found, _ in nulls) <= 4
    effect = np.median([smallest for _, smallest in nulls])
    assert 24 <= sum(simulate_search(chance, *shape, effect)[0][0] for _ in range(40)) < 40


def test_public_runs_fail_with_no_call_or_after_a_search_by_file_name(tmp_path):
    source = public_data("agentdojo")
    features = [each["feature"] for each in cli_json("patterns", source)["patterns"]]
    assert features == ["makes no tool call", "its last call is search_files_by_filename"]
    words = ["promote", source, "--pattern", "last call", "--suite", tmp_path / "suite.yaml"]
    assert len(cli_json(*words)["cases"]) == 17
    assert "Skipped 17 runs" in cli(*words).stdout


@pytest.mark.parametrize("name", ["agentdojo", "tau-bench"])
def test_shuffled_public_outcomes_show_nothing(name):
    """`benchmarks.production` makes 200 shuffles."""
    assert count_false_reports(grade(public_data(name)), 20, across_cases=True) <= 1
