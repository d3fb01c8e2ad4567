"""The facts that were counted in the public data sets without spangate."""

import json
from collections import Counter

import pytest

from spangate import stored_names
from spangate.assembly.runs import assemble_runs
from spangate.sources.paths import resolve_paths
from tests.readers.samples import request, spans_of
from tests.support import public_data


def runs_of(name):
    return list(assemble_runs(spans_of(public_data(name))))


def counts(runs):
    """Runs, successes, tool calls and failed calls."""
    calls = [call for run in runs for call in run.tool_calls]
    successes = sum(run.reward == 1 for run in runs)
    return len(runs), successes, len(calls), sum(call.ok is False for call in calls)


def test_tau_bench():
    runs = runs_of("tau-bench/gpt-4o-airline.json.gz")
    assert counts(runs) == (200, 84, 1164, 73)
    assert Counter(run.trial for run in runs if run.reward) == {0: 21, 1: 22, 2: 20, 3: 21}
    assert len({call.name for run in runs for call in run.tool_calls}) == 14
    assert sum(not run.tool_calls for run in runs) == 18
    assert sum(run.exhausted for run in runs) == 5
    # Each message is a step, but for the system prompt of each run.
    assert sum(len(run.steps) + 1 for run in runs) == 5308
    assert all(run.complete for run in runs)


def test_agentrx():
    failed = runs_of("agentrx/tau_dataset_failed.json.gz")
    full = runs_of("agentrx/tau_dataset_full.json.gz")
    assert (counts(failed), counts(full)) == ((14, 0, 136, 6), (44, 32, 335, 15))
    assert sum(len(run.steps) + 1 for run in failed) == 516

    runs = {run.case_id: run for run in failed}
    labelled = Counter()
    for truth in json.loads(public_data("agentrx/tau_ground_truth.json").read_bytes()):
        cause = str(truth["root_cause"]["failure_id"])
        (number,) = (f["step_number"] for f in truth["failures"] if str(f["failure_id"]) == cause)
        steps = runs[str(truth["trajectory_id"])].steps
        there = [step for step in steps if step.attributes[stored_names.MESSAGE_NUMBER] == number]
        labelled[there[-1].kind] += 1
    assert labelled == {"user": 6, "model": 4, "tool": 4}


@pytest.mark.parametrize(
    ("name", "expected", "cost", "crashed", "exhausted"),
    [
        ("airline_gpt-4.1", (20, 10, 148, 1), 0.7833, 0, 0),
        ("airline_gpt-4.1-finetuned", (20, 13, 147, 1), None, 0, 0),
        ("airline_qwen2.5-7b", (50, 9, 344, 79), None, 9, 1),
        ("telecom_gpt-4.1", (40, 18, 207, 0), 3.1110, 0, 0),
        ("telecom_gpt-4.1-finetuned", (40, 30, 656, 10), None, 0, 6),
        ("telecom-solo_gpt-4.1_4trials", (20, 16, 192, 0), 0.9430, 0, 0),
    ],
)
def test_tau2_bench(name, expected, cost, crashed, exhausted):
    runs = runs_of(f"tau2-bench/{name}.json.gz")
    assert counts(runs) == expected
    costs = [run.recorded_cost for run in runs if run.recorded_cost is not None]
    assert (round(sum(costs), 4) if costs else None) == cost
    assert sum(run.crashed for run in runs) == crashed
    assert sum(run.exhausted for run in runs) == exhausted


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("gpt-4o-2024-05-13", (67, 354, 6)),
        ("gpt-4o-2024-05-13-repeat_user_prompt", (82, 406, 8)),
        ("gpt-4o-mini-2024-07-18", (66, 411, 10)),
        ("gpt-3.5-turbo-0125", (34, 388, 8)),
        ("claude-3-5-sonnet-20240620", (77, 330, 10)),
        ("claude-3-5-sonnet-20241022", (77, 313, 6)),
        ("gemini-1.5-pro-002", (60, 311, 4)),
        ("gemini-1.5-flash-002", (37, 202, 1)),
    ],
)
def test_agentdojo(name, expected):
    runs = runs_of(f"agentdojo/{name}.jsonl.gz")
    assert counts(runs) == (97, *expected)
    assert len({run.case_id for run in runs}) == 97
    assert sum(run.crashed for run in runs) == (name == "gpt-3.5-turbo-0125")


def test_several_models_runs_of_one_task_stay_apart():
    files = resolve_paths(
        [public_data("agentdojo/gemini-1.5-pro-002.jsonl.gz").with_name("gemini-*")]
    ).files
    assert len(list(assemble_runs(span for file in files for span in spans_of(file)))) == 2 * 97


@pytest.mark.parametrize(
    ("name", "span_count", "model_calls", "tools"),
    [
        ("helm", 96, 2, ["helm_list_releases"]),
        ("helm_3", 125, 2, ["helm_list_releases"]),
        ("k8s", 73, 1, []),
        ("tempo_export_with_batches", 86, 2, ["helm_list_releases"]),
    ],
)
def test_jaeger_and_tempo_exports(name, span_count, model_calls, tools):
    spans = spans_of(public_data(f"agentevals-samples/{name}.json.gz"))
    (run,) = assemble_runs(spans)
    assert len(spans) == span_count
    assert sum(step.kind == "model" for step in run.steps) == model_calls
    assert [call.name for call in run.tool_calls] == tools


@pytest.mark.parametrize(
    ("number", "turns", "calls"), [("02", 3, 1), ("04", 3, 1), ("05", 3, 1), ("06", 6, 0)]
)
def test_atif(number, turns, calls):
    (run,) = runs_of(f"atif/exmp{number}_atif.json")
    assert len(run.steps) == turns + calls
    assert [call.ok for call in run.tool_calls] == [True] * calls


def test_step_log():
    nodes = ["split", *["researcher"] * 3, "summarize", *["writer", "reviewer"] * 2]
    runs = runs_of("step-log/baseline_trace.jsonl")
    assert [[step.name for step in run.steps] for run in runs] == [nodes, nodes]


def test_every_trajectory_of_the_match_cases_is_a_transcript(spans):
    for case in json.loads(public_data("trajectory-match/cases.json").read_bytes()):
        for messages in (case["actual"], case["reference"]):
            asked = [call for message in messages for call in message.get("tool_calls") or ()]
            (run,) = assemble_runs(spans(messages))
            assert [call.name for call in run.tool_calls] == [c["function"]["name"] for c in asked]


def as_otlp(span):
    """A span out of the envelope that the Strands authors keep their captures in."""

    def value(item):
        if isinstance(item, list):
            return {"arrayValue": {"values": list(map(value, item))}}
        kinds = {bool: "boolValue", int: "intValue", float: "doubleValue", str: "stringValue"}
        return {kinds[type(item)]: item}

    return {
        "traceId": span["trace_id"],
        "spanId": span["span_id"],
        "parentSpanId": span["parent_span_id"],
        "name": span["name"],
        "startTimeUnixNano": span["start_time"],
        "endTimeUnixNano": span["end_time"],
        "status": span["status"],
        "attributes": [{"key": k, "value": value(v)} for k, v in span["attributes"].items()],
    }


@pytest.mark.parametrize(
    ("name", "span_count", "tools"),
    [
        ("pydantic_ai_live", 4, "get_weather"),
        ("autogen_live", 3, "calculate"),
        (
            "openai_agents_genai_live",
            17,
            "ask_research_specialist lookup_stock_price ask_math_specialist "
            "multiply_numbers multiply_numbers",
        ),
        ("openai_agents_genai_adot", 17, "multiply_numbers"),
        (
            "openai_agents_openinference_live",
            19,
            "ask_math_specialist multiply_numbers divide_numbers divide_numbers",
        ),
        ("claude_live", 10, "Agent Agent Bash Bash Agent Bash"),
        ("smolagents_live", 7, "web_search"),  # its `final_answer` is the answer, not a call
    ],
)
def test_spans_of_frameworks(spans, name, span_count, tools):
    kept = json.loads(public_data(f"framework-spans/{name}_spans.json").read_bytes())
    found = spans(request(*map(as_otlp, kept["spans"] if isinstance(kept, dict) else kept)))
    (run,) = assemble_runs(found)
    assert len(found) == span_count
    assert [call.name for call in run.tool_calls] == tools.split()
