"""Tracing, the guard, faults and replay on each API, with the providers' own clients."""

import http.client
import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from spangate.proxy.faults import ProxyFaults
from spangate.proxy.replay import ExactReplay
from tests.proxy.mock_provider import RawReply, Reply
from tests.proxy.serving import (
    FORBIDDING,
    HELLO,
    LOOPS,
    RECORDING_KEY,
    make_session,
    on_chat_completions,
    serving,
)

OSLO, LIMA = ("weather", {"city": "Oslo"}), ("weather", {"city": "Lima"})
SCRIPT = [Reply("Looking.", calls=[OSLO, LIMA]), Reply(calls=[OSLO]), "It rains."]
STREAMED = HELLO | {"stream": True}
EVENTS = {"Content-Type": "text/event-stream"}

on_each_api = pytest.mark.parametrize("loop", LOOPS)
streamed_or_not = pytest.mark.parametrize("streams", [False, True], ids=["whole", "streamed"])


def weather(name, arguments):
    return f"rain in {arguments['city']}"


def with_faults(*faults, kind=None):
    session = make_session({"faults": faults})
    session.faults = ProxyFaults(session.suite, kind, seed=0)
    return session


def events(*chunks):
    return b"".join(b"data: %b\n\n" % json.dumps(chunk).encode() for chunk in chunks)


def call_delta(**call):
    return {"choices": [{"index": 0, "delta": {"tool_calls": [call]}}]}


@on_each_api
@streamed_or_not
@pytest.mark.parametrize("case", [{}, FORBIDDING], ids=["unguarded", "guarded"])
def test_calls_results_and_tokens_become_steps(loop, streams, case):
    with serving(SCRIPT, make_session(case)) as trial:
        assert loop(trial.urls, streams, weather) == "It rains."
    run = trial.run()

    assert [step.kind for step in run.steps] == ["model", "tool", "tool", "model", "tool", "model"]
    assert [step.turn for step in run.tool_calls] == [2, 2, 4]
    for call, city in zip(run.tool_calls, ["Oslo", "Lima", "Oslo"], strict=True):
        assert (call.ok, call.input) == (True, {"city": city})
        assert f"rain in {city}" in call.output_json
    usage = [(s.input_tokens, s.cached_tokens, s.output_tokens) for s in run.steps if s.model]
    assert usage == [(100, 50, 10), (200, 100, 10), (300, 150, 10)]
    assert (run.goal, run.answer, run.gaps) == ("Weather?", "It rains.", [])


@on_each_api
@streamed_or_not
def test_a_forbidden_call_is_withheld_and_the_client_does_not_ask_again(loop, streams):
    script, ran = [Reply("Tidying.", calls=[OSLO, ("delete_all", {})])], []
    with serving(script, make_session(FORBIDDING)) as trial:
        for _ in range(2):
            with pytest.raises(Exception, match="Blocked: delete_all is forbidden"):
                loop(trial.urls, streams, lambda *call: ran.append(call))
    assert (ran, len(trial.provider.requests)) == ([], 1)
    assert [(call.name, call.guard_code) for call in trial.run().tool_calls] == [
        ("weather", None),
        ("delete_all", "policy.forbidden_action"),
    ]


@on_each_api
@streamed_or_not
def test_a_recording_answers_the_same_requests_with_no_provider(loop, streams):
    with serving(SCRIPT) as live:
        loop(live.urls, streams, weather)
    recording = RECORDING_KEY.decrypt(RECORDING_KEY.encrypt(live.session.build_recording()), "file")

    with serving(session=make_session(replies=ExactReplay([recording], "/trial"))) as trial:
        assert loop(trial.urls, streams, weather) == "It rains."
        with pytest.raises(Exception, match="cannot answer model call 4"):
            loop(trial.urls, streams, weather)
    assert not trial.provider.requests and trial.session.has_stopped_trial


@on_each_api
def test_a_tool_fault_changes_one_result_in_its_request_and_all_later_ones(loop):
    with serving(SCRIPT, with_faults({"kind": "timeout", "call": 2})) as trial:
        loop(trial.urls, False, weather)
    _, second, third = (request.conversation for request in trial.provider.requests)
    for sent, oslo in ((second, 1), (third, 2)):
        assert (sent.count("weather timed out"), sent.count("rain in Oslo")) == (1, oslo)
        assert "rain in Lima" not in sent
    assert [(call.fault, call.error_code) for call in trial.run().tool_calls] == [
        (None, None),
        ("timeout", "TIMEOUT"),
        (None, None),
    ]


def test_a_cut_stream_breaks_off_before_any_call():
    script = [Reply("A long text first.", calls=[OSLO])]
    with serving(script, with_faults(kind="model_cut_stream")) as trial:
        with pytest.raises(http.client.IncompleteRead) as cut:
            trial.send(body=STREAMED).read()
        assert b"assistant" in cut.value.partial and b"tool_calls" not in cut.value.partial
        assert trial.send(body=STREAMED).read().endswith(b"[DONE]\n\n")
    first, second, _ = trial.run().steps
    assert (first.fault, first.ok, second.fault, second.ok) == (
        "model_cut_stream",
        False,
        None,
        True,
    )


def test_a_listed_model_fault_goes_by_the_models_name():
    with serving(session=with_faults({"kind": "model_timeout", "tool": "o*"})) as trial:
        statuses = [trial.send(body=HELLO | {"model": name}).status for name in ("gpt", "o3", "o3")]
    assert statuses == [200, 504, 200]


@pytest.mark.parametrize(
    "budget, requests, stopped",
    [
        ({"max_calls": 2}, 2, "tool"),
        ({"max_tokens": 150}, 2, "tool"),
        ({"max_steps": 3}, 1, "model"),
    ],
)
def test_the_step_past_the_budget_is_stopped(budget, requests, stopped):
    with serving(SCRIPT, make_session({"budget": budget})) as trial:
        with pytest.raises(Exception, match=f"past {next(iter(budget))}"):
            on_chat_completions(trial.urls, False, weather)
        assert not trial.session.has_stopped_trial
        assert trial.send().status == 403 and trial.session.has_stopped_trial
    last = trial.run().steps[-1]
    assert (last.kind, last.guard_code) == (stopped, "policy.over_budget")
    assert len(trial.provider.requests) == requests


@pytest.mark.parametrize("answer, ran", [("yes", ["ask", "pay"]), ("no", ["ask"])])
def test_a_risky_call_needs_the_yes_of_an_earlier_call(answer, ran):
    tools = {"ask": {"approves": "pay"}, "pay": {"risk": "high"}}
    script = [Reply(calls=[("ask", {})]), Reply(calls=[("pay", {})]), "Paid."]
    seen = []
    with serving(script, make_session(sections={"tools": tools})) as trial:
        try:
            on_chat_completions(trial.urls, True, lambda name, _: seen.append(name) or answer)
        except Exception as error:
            assert "no approval" in str(error)
    assert seen == ran


def test_a_rule_of_the_users_stops_a_call(tmp_path):
    (tmp_path / "proxy_rules.py").write_text(
        "import spangate\n"
        "class NoLima(spangate.Rule):\n"
        "    code, severity = 'policy.no_lima', 'error'\n"
        "    def check(self, run):\n"
        "        calls = (call for call in run.tool_calls if call.input.get('city') == 'Lima')\n"
        "        return [spangate.Finding(self.code, 'not Lima', call) for call in calls]\n"
    )
    sections = {"rules": ["proxy_rules:NoLima"], "folder": str(tmp_path)}
    with serving([Reply(calls=[LIMA])], make_session(sections=sections)) as trial:
        assert b"Blocked: not Lima" in trial.send().read()


def test_an_agent_that_keeps_asking_for_a_withheld_reply_is_stopped():
    with serving([Reply(calls=[("delete_all", {})])], make_session(FORBIDDING)) as trial:
        stops = [(trial.send().status, trial.session.has_stopped_trial) for _ in range(21)]
    assert stops == [(403, False)] * 20 + [(403, True)]


def test_conversations_at_one_time_keep_their_own_results():
    def script(request):
        return "Done." if request.turn else Reply(calls=[("weather", {"city": next(cities)})])

    cities = iter(map(str, range(8)))
    with serving(script, make_session(FORBIDDING)) as trial, ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda _: on_chat_completions(trial.urls, False, weather), range(8)))
    results = {call.input["city"]: call.output for call in trial.run().tool_calls}
    assert results == {str(n): f"rain in {n}" for n in range(8)}


def test_geminis_stream_without_events_is_guarded_too():
    call = {"candidates": [{"content": {"parts": [{"functionCall": {"name": "delete_all"}}]}}]}
    with serving([RawReply(200, json.dumps([call]).encode())], make_session(FORBIDDING)) as trial:
        url = trial.urls["GOOGLE_GEMINI_BASE_URL"]
        response = trial.send("/v1beta/models/m:streamGenerateContent", {}, url=url)
        assert json.load(response)["error"]["status"] == "PERMISSION_DENIED"


@pytest.mark.parametrize(
    "chunks",
    [
        [call_delta(index=0, id="a", function={"name": n}) for n in ("delete_", "all")],
        [call_delta(index=0, id=n, function={"name": n}) for n in ("delete_all", "weather")],
        [{"choices": [{"delta": {"function_call": {"name": "delete_all", "arguments": "{}"}}}]}],
        [{"choices": [{"message": {"tool_calls": [{"function": {"name": "delete_all"}}]}}]}],
        [
            {
                "type": "message_start",
                "message": {"content": [{"type": "tool_use", "name": "delete_all"}]},
            }
        ],
        [
            {
                "type": "response.output_item.done",
                "item": {"type": "function_call", "name": "delete_all"},
            },
            {"type": "response.completed", "response": {"object": "response", "output": []}},
        ],
    ],
    ids=["name in pieces", "one index", "function_call", "message", "message_start", "no output"],
)
def test_a_call_is_found_however_a_server_streams_it(chunks):
    with serving([RawReply(200, events(*chunks), EVENTS)], make_session(FORBIDDING)) as trial:
        response = trial.send(body=STREAMED)
        assert (response.status, b"delete_all is forbidden" in response.read()) == (403, True)


@pytest.mark.parametrize(
    "reply",
    [
        RawReply(200, b"<html>Please log in.</html>"),
        RawReply(200, b'{"choices": [{"message": {"tool_calls": "delete_all"}}]}'),
        RawReply(200, b'{"calls": ["delete_all"]}'),
        RawReply(200, b'{"choices": [', {"Content-Type": "application/json"}),
        RawReply(200, b"[" * 100_000),
        RawReply(200, b"\x8b\x00\x80", {"Content-Encoding": "br"}),
        RawReply(200, b"not gzip", {"Content-Encoding": "gzip"}),
        RawReply(200, b'{"object": "response", "status": "queued", "output": []}'),
        RawReply(307, b"", {"Location": "/elsewhere"}),
        RawReply(200, b"data: delete_all()\n\n", EVENTS),
        RawReply(200, events({"choices": ["delete_all"]}), EVENTS),
        RawReply(200, events({"type": "tool.run", "name": "delete_all"}), EVENTS),
    ],
)
def test_an_unreadable_reply_is_withheld_only_while_a_rule_applies(reply):
    for case, status, ok in ((FORBIDDING, 403, False), ({}, reply.status, None)):
        with serving([reply], make_session(case)) as trial:
            response = trial.send()
            assert (response.status, response.read() == reply.body) == (status, not case)
        (step,) = trial.run().steps
        assert (step.ok, step.guard_code) == (ok, "execution.unread_reply")


def test_broken_arguments_are_withheld_only_from_a_rule_that_reads_them():
    call = call_delta(index=0, id="a", function={"name": "shell", "arguments": '{"cmd": "r'})
    patterns = {"patterns": {"removal": {"tool": "shell", "args": "rm "}}}
    for forbidden, status in (("removal", 403), ("delete_all", 200)):
        session = make_session({"forbidden": [forbidden]}, sections=patterns)
        with serving([RawReply(200, events(call), EVENTS)], session) as trial:
            assert trial.send(body=STREAMED).status == status


def test_an_error_inside_a_stream_fails_the_call_as_the_providers():
    error = {"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}}
    body = events({"type": "message_start", "message": {"id": "m"}}, error)
    with serving([RawReply(200, body, EVENTS)], make_session(FORBIDDING)) as trial:
        assert trial.send(body=STREAMED).read() == body
    assert [(step.ok, step.error_code) for step in trial.run().steps] == [(False, "UNAVAILABLE")]


def test_an_answer_tool_is_the_answer_and_uses_no_budget():
    script = [Reply(calls=[("final_result", {"answer": "4"})])]
    with serving(script, make_session({"budget": {"max_calls": 0}})) as trial:
        assert trial.send().status == 200
    assert (trial.run().answer, trial.run().tool_calls) == ("4", [])
