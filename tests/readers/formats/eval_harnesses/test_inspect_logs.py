"""Inspect's logs. Inspect itself wrote the archive, with scripted models, in zstd."""

import gzip
import io
import json
import struct
import zipfile
from pathlib import Path

import pyarrow
import pytest

import spangate
from spangate.errors import InputError
from spangate.json_record import MIB
from spangate.readers.input_file import open_input
from spangate.readers.zip_archive import open_zip
from tests.readers.samples import save, spans_of
from tests.support import cli_json

PRODUCED = Path(__file__).parents[2] / "produced" / "inspect-0.3.299.eval"
with open_input(PRODUCED) as source, open_zip(source) as produced:
    MEMBERS = {name: produced.read(name).data for name in produced.members}
HEADER = {"status": "success", "eval": {"task": "shop", "model": "openai/gpt-4o"}, "plan": {}}
USAGE = {"input_tokens": 100, "output_tokens": 10, "total_tokens": 110}


def archive(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(data := io.BytesIO(), "w", method) as zipped:
        for name, content in members:
            zipped.writestr(name, content)
    return data.getvalue()


def reply(content="", *calls):
    listed = [{"id": id, "function": name, "arguments": args} for id, name, args in calls]
    return {"role": "assistant", "content": content, "tool_calls": listed}


def model(message, usage=USAGE, **fields):
    output = {"model": "gpt-4o", "choices": [{"message": message}], "usage": usage}
    return {"event": "model", "model": "openai/gpt-4o", "output": output, **fields}


def tool(call_id, name, result="done", **fields):
    return {"event": "tool", "id": call_id, "function": name, "result": result, **fields}


def sample(*events, **fields):
    events = events or [model(reply("Hi."))]
    return {"id": "a", "epoch": 1, "input": "Go.", "events": events, **fields}


def log(*samples, **spec):
    return {**HEADER, "eval": HEADER["eval"] | spec, "samples": samples}


@pytest.fixture
def card(tmp_path):
    return lambda *args, **spec: spangate.evaluate(save(tmp_path, log(*args, **spec))).runs[0]


@pytest.fixture
def run(tmp_path):
    return lambda one: next(iter(spangate.load(save(tmp_path, log(one)))))


def test_samples_end_as_they_were_scripted():
    cards = {card.case_id: card for card in spangate.evaluate(PRODUCED).runs}
    assert {case: (card.passed, card.errored) for case, card in cards.items()} == {
        "parcel": (True, None),
        "loop": (False, None),
        "crash": (False, None),
        "grader": (None, "a scorer failed"),
        "outage": (None, "the provider was down or out of reach"),
    }
    assert cards["loop"].budget_exhausted
    parcel = cards["parcel"]
    assert (parcel.model_calls, parcel.tool_calls, parcel.failed_tool_calls) == (5, 3, 1)
    assert (parcel.input_tokens, parcel.output_tokens) == (470, 32)  # the grader took 7,700
    assert (parcel.labels["task_type"], parcel.labels["difficulty"]) == ("shop", "easy")


def test_a_sub_agent_is_under_its_call_and_attachments_are_put_back():
    (parcel,) = (run for run in spangate.load(PRODUCED) if run.case_id == "parcel")
    _, clerk, lookup = parcel.tool_calls
    (agent,) = (span for span in parcel.spans if span.kind == "agent")
    assert (agent.name, agent.parent_id) == ("clerk", clerk.span_id)
    assert lookup.output.startswith("Order A-1 was shipped. Order")
    assert (parcel.goal, parcel.answer) == ("Where is my parcel?", "It was shipped.")


def test_every_container_gives_the_same_spans(tmp_path):
    samples = [json.loads(data) for name, data in MEMBERS.items() if name.startswith("samples/")]
    document = json.loads(MEMBERS["header.json"]) | {"samples": samples}
    forms = [archive(MEMBERS.items()), gzip.compress(PRODUCED.read_bytes())]
    expected = spans_of(save(tmp_path, PRODUCED.read_bytes()))
    for form in (*forms, document, json.dumps(document, indent=2)):
        assert spans_of(save(tmp_path, form)) == expected


def test_epochs_are_trials_and_numbered_samples_belong_to_their_task(tmp_path):
    runs = spangate.load(save(tmp_path, log(sample(id=1), sample(id=1, epoch=2), sample())))
    assert sorted((r.case_id, r.trial) for r in runs) == [("a", 1), ("shop/1", 1), ("shop/1", 2)]


@pytest.mark.parametrize(
    ("values", "headline", "success"),
    [
        (["C"], None, True),
        (["P"], None, False),
        (["N"], None, False),
        ([True], None, True),
        (["Yes"], None, True),
        ([0.9], None, False),
        ([7], None, None),
        (["good"], None, None),
        ([[1, 1]], None, None),
        ([float("nan")], None, None),
        ([], None, None),
        (["C", "I"], None, False),
        (["C", 1.0, 250], None, True),
        (["C", 0.0], None, None),
        (["C", float("nan")], None, None),
        ([0.0, "C"], {"scorer": "s1"}, True),
        (["C"], {"scorer": "absent"}, None),
        ([{"x": "C", "y": "I"}], None, False),
        ([{"harm": 0, "right": 1}], {"scorer": "s0", "score": "right"}, True),
    ],
)
def test_scores_decide_the_verdict(card, values, headline, success):
    scores = {f"s{number}": {"value": value} for number, value in enumerate(values)}
    assert card(sample(scores=scores), headline_metric=headline).success is success


@pytest.mark.parametrize(("value", "success"), [("C", None), ("I", False), (0.0, None)])
def test_a_missing_score_gives_no_pass(card, value, success):
    scorers = [{"name": "first"}, {"name": "second"}]
    assert card(sample(scores={"second": {"value": value}}), scorers=scorers).success is success


@pytest.mark.parametrize(
    "lost",
    [
        sample(error={"message": "CancelledError()"}),
        sample({"event": "span_begin", "type": "init", "id": "i"}, error={"message": "no image"}),
        sample(invalidation={"reason": "wrong target"}, scores={"s": {"value": "C"}}),
    ],
)
def test_a_lost_sample_is_no_evidence(card, lost):
    assert card(lost).errored
    assert card(lost).passed is None


@pytest.mark.parametrize(
    "grading",
    [
        [{"event": "step", "action": "begin", "type": "scorer"}, model(reply("GRADE: C"))],
        [{"event": "span_begin", "id": "s", "type": "scorer"}, model(reply("C"), span_id="s")],
        [model(reply("GRADE: C")), {"event": "score", "intermediate": True}],
        [model(reply("GRADE: C"), role="grader")],
        [model(reply("Approved."), origin="approval")],
    ],
)
def test_graders_are_not_the_agent(card, grading):
    graded = card(sample(model(reply("Hi.")), *grading, messages=[reply("Hi.")]))
    assert (graded.model_calls, graded.input_tokens) == (1, 100)


def test_a_reply_from_the_cache_was_not_billed(card):
    assert card(sample(model(reply("Hi.")), model(reply("Hi."), cache="read"))).input_tokens == 100


def test_the_providers_own_usage_decides_the_price(card):
    def price(**response):
        own = {"prompt_tokens": 100, "completion_tokens": 10}
        call = {"response": {"usage": own, **response}}
        return card(sample(model(reply("Hi."), call=call))).cost_usd

    assert price() == card(sample()).cost_usd == pytest.approx(0.00035)
    assert price(service_tier="priority") != price()
    assert price(usage={"prompt_tokens": 1, "completion_tokens": 1}) == price()


def test_later_prompts_are_placed_by_what_the_model_was_sent(run):
    again = {"role": "user", "content": "Try again.", "id": "u"}
    pool = [{"role": "user", "content": "Go.", "source": "input"}, reply("No."), again]
    failed = model(reply(), input_refs=[[0, 3]], error="busy")
    events = model(reply("No."), input_refs=[[0, 1]]), failed, failed | {"error": None}
    read = run(sample(*events, messages=pool, events_data={"messages": pool}))
    assert [step.kind for step in read.steps] == ["user", "model", "user", "model", "model"]


def test_old_logs_nest_what_a_tool_did(run):
    inner = [model(reply("", ("2", "rm", {}))), tool("2", "rm", error={"type": "permission"})]
    calls = run(sample(model(reply("", ("1", "ask", {}))), tool("1", "ask", events=inner)))
    assert [(c.name, c.error_code) for c in calls.tool_calls] == [
        ("ask", None),
        ("rm", "PERMISSION_DENIED"),
    ]


def test_a_bridged_agents_results_come_from_what_the_model_was_sent(run):
    result = {"role": "tool", "tool_call_id": "new", "content": "", "error": {"message": "no"}}
    asks = model(reply("", ("old", "edit", {})), agent_tool_call_ids=["new"])
    (call,) = run(sample(asks, model(reply("Bye."), input=[result]))).tool_calls
    assert (call.ok, call.error_message) == (False, "no")


def test_a_call_has_the_arguments_that_it_ran_with_and_bash_has_no_exit_code(run):
    ran = tool("1", "bash", arguments={"command": "ls"})
    (call,) = run(sample(model(reply("", ("1", "bash", {"command": "rm x"}))), ran)).tool_calls
    assert (call.input, call.ok, call.coding_tool) == ({"command": "ls"}, None, "shell")


def test_a_providers_own_tool_is_a_call(run):
    block = {"type": "tool_use", "id": "w", "name": "web_search", "arguments": '{"q": "x"}'}
    (call,) = run(sample(model(reply([block | {"result": "", "error": "busy"}])))).tool_calls
    assert (call.name, call.input, call.ok) == ("web_search", {"q": "x"}, False)


TEXT_ACTION = [reply("```bash\nls\n```"), {"role": "user", "content": "Observation: a"}, reply("!")]


@pytest.mark.parametrize(
    "unseen",
    [
        sample({"event": "info"}),
        sample(model(reply("ls")), {"event": "sandbox", "action": "exec", "output": "a"}),
        sample(
            model(TEXT_ACTION[0]), model(reply("!"), input=TEXT_ACTION[:2]), messages=TEXT_ACTION
        ),
        sample(model(reply("Hi.")), messages=[reply("", ("1", "rm", {}))]),
    ],
)
def test_actions_that_cannot_be_seen_are_not_no_calls(run, unseen):
    assert not run(unseen).path_known


def test_a_missing_attachment_leaves_the_run_incomplete(run):
    assert not run(sample(model(reply("attachment://gone")))).complete


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_an_unfinished_archive_is_read_with_each_samples_last_member(tmp_path, caplog):
    members = [("_journal/start.json", json.dumps({"eval": HEADER["eval"]}))]
    for value in "IC":
        members.append(
            ("samples/a_epoch_1.json", json.dumps(sample(scores={"s": {"value": value}})))
        )
    (only,) = spangate.load(save(tmp_path, archive(members)))
    assert only.reward == 1
    assert "did not finish" in caplog.text


def with_sample(content, name="samples/a_epoch_1.json", **options):
    return archive([("header.json", json.dumps(HEADER)), (name, content)], **options)


def relabeled(data, method, size):
    """Return an archive whose directory gives another method and size for the last member."""
    data, entry = bytearray(data), data.rindex(b"PK\x01\x02")
    struct.pack_into("<H", data, entry + 10, method)
    struct.pack_into("<I", data, entry + 24, size)
    return bytes(data)


def zstd_bomb():
    frames = pyarrow.compress(b" " * MIB, "zstd", asbytes=True) * 100_000
    return relabeled(with_sample(frames, method=zipfile.ZIP_STORED), 93, 1000)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: PRODUCED.read_bytes()[:-200], "cut off or damaged"),
        (lambda: with_sample(" " * 65 * MIB), "beyond the limit"),
        (lambda: relabeled(with_sample(" " * 65 * MIB), 8, 1000), "cut off or damaged"),
        (zstd_bomb, "cut off or damaged"),
        (lambda: with_sample("{}", method=zipfile.ZIP_BZIP2), "neither deflate nor zstd"),
        (lambda: with_sample("{}", "samples/a_epoch_1/skeleton.json"), "chunked samples"),
        (lambda: with_sample('{"id": "a"}'), "not a valid Inspect sample"),
        (lambda: archive([("notes.txt", "")]), "zip files are not read"),
        (log, "has no samples"),
    ],
)
def test_what_cannot_be_read_is_refused(spans, make, message):
    with pytest.raises(InputError, match=message):
        spans(make())


def test_the_gate_compares_two_logs(tmp_path):
    def side(name, grade):
        scores = {"s": {"value": grade}}
        samples = (sample(id=n, epoch=e, scores=scores) for n in range(10) for e in (1, 2, 3))
        return save(tmp_path, log(*samples, task_id=name), name)

    good, same, bad = side("good", "C"), side("same", "C"), side("bad", "I")
    assert cli_json("gate", "--baseline", good, "--candidate", same)["verdict"] == "PASS"
    assert cli_json("gate", "--baseline", good, "--candidate", bad)["verdict"] == "BLOCK"
