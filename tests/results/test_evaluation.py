import json
import subprocess
import sys
from importlib.metadata import version

import pytest

from spangate import Finding, evaluate
from tests.builders import call, run_of, suite_of, verifier
from tests.support import CAPTURES, cli_json

GOOD, BAD = verifier("works", True), verifier("works", False)


def count_runs(slices):
    return {value: summary.runs for value, summary in slices.items()}


def test_slices_by_label_case_mechanism_and_time():
    runs = [run_of(GOOD, tenant="a", region="eu"), run_of(BAD, tenant="b"), run_of(BAD, tenant="b")]
    by = ["tenant", "region", "Case", "has-reflection", "day", "week"]
    slices = evaluate(runs, by=by).slices
    assert count_runs(slices["tenant"]) == {"a": 1, "b": 2}
    assert list(count_runs(slices["region"]).items()) == [("eu", 1), ("(unknown)", 2)]
    assert count_runs(slices["Case"]) == {"case": 3}
    assert count_runs(slices["has-reflection"]) == {"off": 3}
    assert {day[:7] for day in slices["day"]} == {"2027-01"}
    assert {week[:7] for week in slices["week"]} == {"2027-W0"}


def test_a_slice_has_the_summary_of_its_runs_alone():
    ours = [run_of(GOOD, call("a", error="TIMEOUT"), team="a"), run_of(BAD, team="a")]
    theirs = [run_of(GOOD, team="b", side=side) for side in ("baseline", "candidate")]
    slices = evaluate(ours, theirs, by="team").slices["team"]
    assert slices == {"a": evaluate(ours).summary, "b": evaluate(theirs).summary}


@pytest.mark.parametrize(
    "text", ["a'] OR 1; DROP TABLE all_cards --", '"?" $1 \\', "nul\0", "区域"]
)
def test_a_label_s_name_and_value_are_never_sql(text):
    runs = [run_of(GOOD, **{text: text}), run_of(BAD)]
    assert count_runs(evaluate(runs, by=text).slices[text]) == {text: 1, "(unknown)": 1}


def test_text_that_is_not_valid_unicode_stops_nothing():
    class HalfAPair:
        code = "planning.half_a_pair"

        def check(self, run):
            yield Finding(self.code, "half \ud83d")

    evaluation = evaluate(run_of(GOOD), rules=[HalfAPair()], by="\udcff")
    assert count_runs(evaluation.slices["\udcff"]) == {"(unknown)": 1}
    assert evaluation.summary.failures[0].code == HalfAPair.code


def test_versions_in_one_store_are_kept_apart():
    old = [run_of(GOOD, invocation="old", side="candidate", version="1.0") for _ in range(3)]
    new = [run_of(BAD, invocation="new", side="candidate", version="1.0") for _ in range(3)]
    evaluation = evaluate(old, new)
    assert (evaluation.summary.runs, evaluation.newest_pass_rate) == (6, 0)
    assert evaluation.summary.pass_hat_k == [0.5, 0.5, 0.5]
    rates = {name: each.pass_rate for name, each in evaluation.slices["version"].items()}
    assert rates == {"new candidate": 0, "old candidate": 1}


def test_the_newest_version_is_a_candidate_even_if_the_baseline_ran_last():
    runs = [run_of(BAD, side="candidate"), run_of(GOOD, side="baseline")]
    assert evaluate(runs).newest_pass_rate == 0


@pytest.mark.parametrize("label", ["model", "prompt_version"])
def test_two_agents_are_not_pooled_without_a_note(label):
    one, other = (run_of(GOOD, **{label: value}) for value in "ab")
    assert f"(a, b). Use --by {label}" in evaluate(one, other).notes[0]
    assert evaluate(one, run_of(GOOD, case="other", **{label: "b"})).notes == []


def test_notes_name_cases_without_runs_runs_without_cases_and_lost_trials():
    suite = suite_of({"cases": [{"id": "ran"}, {"id": "never ran"}]})
    lone = run_of(call("a"), case=None, errored="the provider was down")
    runs = [run_of(GOOD, case="ran"), run_of(GOOD, case="new"), run_of(GOOD, case="new"), lone]
    assert evaluate(runs, suite=suite).notes == [
        "Cases without a run (1): never ran.",
        f"Runs of no listed case, graded by `defaults` (3): new, {lone.run_id}.",
        "Errored, and counted as not passed (1): the provider was down.",
    ]


TRACED = """
import sys
import spangate

spangate.configure(store=sys.argv[1])
for region, works in ("eu", True), ("us", False):
    with spangate.run("greet", region=region):
        spangate.tool(str.upper)("hello")
        spangate.verifier(lambda: works)()
"""


def test_a_user_s_label_reaches_cards_compare_sql_and_results_files(tmp_path):
    store, results = tmp_path / "runs", tmp_path / "results.jsonl"
    subprocess.run([sys.executable, "-c", TRACED, store], check=True)
    cards = cli_json("eval", store, "--results", results)["runs"]
    assert [card["labels"]["region"] for card in cards] == ["eu", "us"]
    assert [json.loads(row)["region"] for row in results.read_text().splitlines()] == ["eu", "us"]
    comparison = cli_json("compare", store, "--by", "region")
    assert (comparison["reference"], comparison["values"][0]["passed"]["delta"]) == ("eu", -1)
    query = "SELECT labels['region'] AS region FROM runs WHERE NOT passed"
    assert cli_json("sql", store, query) == [{"region": "us"}]


IMPORTS = """
import sys
import spangate

def print_heavy():
    print(*sorted({"duckdb", "numpy", "pandas", "pyarrow"} & sys.modules.keys()))

evaluation = spangate.evaluate(sys.argv[1], by="model")
print_heavy()
list(evaluation.stream_json())
print_heavy()
"""


@pytest.mark.skipif(version("duckdb").startswith("1."), reason="it imports pandas for a parameter")
def test_cards_need_no_duckdb_and_figures_need_nothing_else():
    file = CAPTURES / "pydantic-ai" / "trace.otlp.jsonl"
    done = subprocess.run([sys.executable, "-c", IMPORTS, file], capture_output=True, text=True)
    assert done.stdout.splitlines() == ["", "duckdb"], done.stderr
