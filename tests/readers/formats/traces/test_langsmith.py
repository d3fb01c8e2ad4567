"""LangSmith's runs, as its SDK sent them for LangChain and for decorated functions."""

import json

import pytest

import spangate
from spangate.errors import InputError
from tests.readers.exports import SCRIPTED, grade, load, parse_lines, read_produced, summarize
from tests.readers.samples import lines, save
from tests.support import cli

SENT = parse_lines(read_produced("langsmith-0.18.5-langchain.jsonl"))
NESTED = json.loads(read_produced("langsmith-0.18.5-nested.json"))


def flatten(run):
    yield run | {"child_runs": None}
    for child in run["child_runs"]:
        yield from flatten(child)


def as_the_command_prints(run):
    kept = ("trace_id", "name", "run_type", "parent_run_id", "start_time", "end_time")
    return {"run_id": run["id"]} | {key: run.get(key) for key in kept}


FLAT = list(flatten(NESTED))
ROOT = FLAT[0]


@pytest.mark.parametrize(
    "content",
    [
        lines(SENT),
        lines(reversed(SENT)),
        NESTED,
        FLAT,
        {"runs": FLAT[::-1], "cursors": {}},
        [run | {"trace_id": None, "parent_run_id": None} for run in FLAT],
        read_produced("langsmith-0.18.5-traceable.jsonl"),
    ],
    ids=["patches", "patches first", "nested", "flat", "a page", "dotted order", "batches"],
)
def test_every_layout_gives_what_was_scripted(tmp_path, content):
    (run,) = load(tmp_path, content)
    assert summarize(run) == SCRIPTED
    assert (run.steps[0].model, run.steps[0].provider) == ("gpt-4o-mini-2024-07-18", "openai")


def test_patches_and_whole_runs_of_one_trace_count_once(tmp_path):
    (run,) = load(tmp_path, lines(SENT), NESTED)
    assert (summarize(run), run.session) == (SCRIPTED, "t-1")


def test_a_patch_after_the_end_still_counts(tmp_path):
    lookup = next(run for run in FLAT if run["name"] == "lookup")
    (run,) = load(tmp_path, [*FLAT, {"id": lookup["id"], "error": "PermissionError()"}])
    assert run.tool_calls[0].error_code == "PERMISSION_DENIED"


def test_a_root_on_its_own_has_its_totals_and_an_unknown_path(tmp_path):
    totals = {"prompt_tokens": 600, "completion_tokens": 30, "total_cost": "0.25"}
    card = grade(tmp_path, [ROOT | totals])
    assert (card.tool_calls, card.passed) == (None, None)
    assert card.unchecked
    assert (card.input_tokens, card.cost_usd) == (600, 0.25)


def test_a_run_that_has_not_ended_is_replaced_by_its_later_export(tmp_path):
    started = next(n for n, run in enumerate(SENT) if run.get("run_type") == "tool")
    (early,) = load(tmp_path, lines(SENT[: started + 1]))
    assert (early.complete, early.tool_calls[0].ok) == (False, None)
    for part in (SENT[: started + 1], SENT):
        assert cli("import", save(tmp_path, lines(part)), "--into", tmp_path / "s").returncode == 0
    assert list(map(summarize, spangate.load(tmp_path / "s"))) == [SCRIPTED]


def test_runs_that_were_left_out_make_the_trace_incomplete(tmp_path):
    root = ROOT | {"child_run_ids": [run["id"] for run in FLAT[1:]]}
    assert load(tmp_path, [root, *FLAT[1:]])[0].complete
    assert not load(tmp_path, [root, *FLAT[1:-1]])[0].complete


def test_runs_without_their_outcomes_are_incomplete(tmp_path):
    (run,) = load(tmp_path, list(map(as_the_command_prints, FLAT)))
    assert ([call.name for call in run.tool_calls], run.complete) == (["lookup", "refund"], False)


def test_an_unknown_type_of_run_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"json:2: .*`run_type`"):
        load(tmp_path, lines([ROOT, FLAT[1] | {"run_type": "action"}]))
