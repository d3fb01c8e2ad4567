"""`spangate check`."""

import json
from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spangate.errors import InputError
from spangate.gating.path_check import build_row_contexts, check_paths, check_sources
from spangate.readers.result_rows import ResultRow
from spangate.suite import Suite, convert_spec, load_spec
from tests.gating.builders import LIMITED, write_rows
from tests.support import cli, cli_json


def call(tool, **args):
    return {"tool": tool, "args": args}


def kinds(case, *trajectory):
    suite = convert_spec({"case": case})
    row = ResultRow("case", 1, None, list(trajectory), None, False, 1, {})
    return [
        each.kind
        for each in check_paths(build_row_contexts([row], suite), suite).trials[0].findings
    ]


calls = st.lists(
    st.builds(
        lambda tool, args: call(tool, **args),
        st.sampled_from("ab"),
        st.dictionaries(st.sampled_from("xy"), st.integers(0, 1)),
    ),
    max_size=4,
)


@pytest.mark.parametrize("match", ["strict", "superset", "subset", "unordered"])
@given(expected=calls, actual=calls, args_match=st.sampled_from(["subset", "exact", "ignore"]))
def test_kinds_agree_with_brute_force(match, expected, actual, args_match):
    def fits(step, made):
        want, got = step["args"].items(), made["args"].items()
        agree = {"subset": want <= got, "exact": want == got, "ignore": True}[args_match]
        return step["tool"] == made["tool"] and agree

    due = []
    if match == "strict":
        due += ["LENGTH"] * (len(expected) != len(actual))
        for step, made in zip(expected, actual, strict=False):
            if step["tool"] != made["tool"]:
                due.append("ORDER")
                break
            due += ["ARGS"] * (not fits(step, made))
    else:
        orders = ((e, a) for e in permutations(expected) for a in permutations(actual))
        paired = max(sum(map(fits, *order)) for order in orders)
        due += ["MISSING"] * (match != "subset" and paired < len(expected))
        due += ["EXTRA"] * (match != "superset" and paired < len(actual))
    assert kinds({"expected": expected, "match": match, "args_match": args_match}, *actual) == due


def test_pairing_is_not_greedy():
    case = {"expected": [call("s"), call("s", q="a")], "match": "unordered"}
    assert kinds(case, call("s", q="a"), call("s", q="b")) == []


def test_forbidden_tools_and_the_inclusive_limit_apply_in_every_mode():
    case = {"forbidden": ["rm"], "max_calls": 1}
    assert kinds(case, call("ls")) == []
    assert kinds(case, call("ls"), call("rm")) == ["FORBIDDEN_TOOL", "TOO_MANY_CALLS"]
    assert kinds(case | {"match": "Strict"}, call("rm")) == ["FORBIDDEN_TOOL", "LENGTH"]


@pytest.mark.parametrize(
    "entry, message",
    [
        ({"forbidden": "rm"}, r":3: case a: `forbidden`: expected `array`"),
        ({"forbiden": ["rm"]}, r":3: case a: unknown key `forbiden`. Did you mean `forbidden`"),
        ({"max_calls": "3"}, "`max_calls`"),
        ({"match": "exact"}, "Use one of: strict"),
        ({"expected": [{"tool": "a", "arg": {}}]}, "unknown key `arg`"),
        ({"expected": [{"args": {}}]}, "needs either `tool`"),
        ([], "expected `object`"),
    ],
)
def test_a_wrong_spec_is_refused(tmp_path, entry, message):
    (spec := tmp_path / "spec.json").write_text(json.dumps({"a": entry}, indent=1))
    with pytest.raises(InputError, match=message):
        load_spec(spec)


def test_json_has_the_originals_keys_and_prints_no_argument(tmp_path):
    (spec := tmp_path / "spec.json").write_text(cli("check", "--print-sample-spec").stdout)
    wrong = call("find_booking", reference="private-value")
    rows = [
        {"case_id": "rebook-flight", "trial": 1, "trajectory": [wrong]},
        {"case_id": "stray", "trial": 1},
    ]
    done = cli(
        "check", "--spec", spec, "--results", write_rows(tmp_path / "r", rows), "--output", "json"
    )
    report = json.loads(done.stdout)
    (trial,) = report.pop("trials")
    assert done.returncode == 2 and "private-value" not in done.stdout
    assert report == {
        "verdict": "DEVIATIONS",
        "trials_checked": 1,
        "trials_deviating": 1,
        "finding_counts": {"LENGTH": 1, "ARGS": 1},
        "cases_not_run": ["baggage-rules"],
        "unknown_case_ids": ["stray"],
    }
    assert (trial["case_id"], trial["trial"], trial["ok"]) == ("rebook-flight", 1, False)
    assert trial["findings"][1]["detail"] == "step 1: find_booking (differs in reference)"


def test_a_suite_brings_its_tags_and_missing_evidence_is_no_match(tmp_path):
    suite = tmp_path / "suite.yaml"
    suite.write_text("tools: {fetch: {tags: [net]}}\ncases: [{id: a, forbidden: [net]}]")
    rows = [{"case_id": "a", "trajectory": [call(tool)]} for tool in ("ls", "fetch")]
    results = write_rows(tmp_path / "r.jsonl", [*rows, {"case_id": "a", "passed": True}])
    report = cli_json("check", results, "--suite", suite)
    found = {t["trial"]: [each["kind"] for each in t["findings"]] for t in report["trials"]}
    assert found == {1: [], 2: ["FORBIDDEN_TOOL"], 3: ["UNCHECKED"]}
    with pytest.raises(InputError, match=r"r\.jsonl:3: the row has no `trajectory`"):
        check_sources([results], convert_spec({"a": {}}), {}, is_spec=True)


def test_a_case_without_trials_deviates_and_no_trial_at_all_is_bad_input(tmp_path):
    results = [write_rows(tmp_path / "r.jsonl", [{"case_id": "a", "trajectory": []}])]
    assert check_sources(results, convert_spec({"a": {}}), {}, is_spec=True).verdict == "ALL_MATCH"
    assert check_sources(results, convert_spec({"a": {}, "b": {}}), {}, is_spec=True).exit_code == 2
    for suite in (convert_spec({"b": {}}), Suite()):
        with pytest.raises(InputError, match="no case was evaluated"):
            check_sources(results, suite, {}, is_spec=True)


@pytest.mark.parametrize(
    "calls, more, kinds",
    [
        ([{}], {}, []),
        ([{"error": "timeout"}], {}, ["MISSING"]),
        ([{"result": "Error: declined"}], {}, ["MISSING"]),
        ([{"error": "timeout"}, {}], {}, []),
        ([], {"passed": None, "errored": LIMITED}, ["UNCHECKED"]),
    ],
)
def test_a_spec_and_a_suite_read_a_row_alike(tmp_path, calls, more, kinds):
    call = {"tool": "refund", "args": {"id": 1}}
    row = {"case_id": "a", "passed": True, "trajectory": [call | each for each in calls]} | more
    file = write_rows(tmp_path / "results.jsonl", [row])
    (tmp_path / "spec").write_text(json.dumps({"a": {"expected": [call]}}))
    (tmp_path / "suite").write_text(json.dumps({"cases": [{"id": "a", "expected": [call]}]}))
    for kind in ("spec", "suite"):
        report = cli_json("check", file, f"--{kind}", tmp_path / kind)
        assert list(report["finding_counts"]) == kinds, kind


@pytest.mark.parametrize("expected", [[], [{"tool": "refund"}]])
def test_check_reports_a_call_where_none_is_expected_and_a_write_made_twice(tmp_path, expected):
    row = {"case_id": "a", "trajectory": [{"tool": "refund", "args": {"id": 1}}] * 2}
    suite = {"tools": {"refund": {"writes": True}}, "cases": [{"id": "a", "expected": expected}]}
    (tmp_path / "suite").write_text(json.dumps(suite))
    file = write_rows(tmp_path / "results.jsonl", [row])
    assert cli_json("check", file, "--suite", tmp_path / "suite")["finding_counts"] == {"EXTRA": 1}
