"""What readers of logs share: split responses, totals, gaps, sub-agents and growing records."""

import pytest

import spangate
from spangate.assembly.runs import assemble_runs
from spangate.readers.run_builder import RunBuilder, fingerprint
from spangate.redaction import get_default_redactor
from spangate.sources.source_set import stream_spans
from spangate.store import Store
from tests.readers.samples import CHAT, save

SECOND = 10**9


def finish(builder):
    return builder.redact(get_default_redactor())


def grade(builder):
    (card,) = spangate.evaluate(assemble_runs(finish(builder))).runs
    return card


def usage(inputs, outputs):
    return {"input_tokens": inputs, "output_tokens": outputs}


def test_the_lines_of_one_response_are_one_turn_with_the_last_usage():
    builder = RunBuilder("log", 1)
    chat = builder.conversation
    for number, outputs in enumerate((1, 40)):
        chat.add_response(number * SECOND, response_id="r", provider="p", usage=usage(7, outputs))
        chat.add_call(f"c{number}", "look", " \n")
        chat.add_result(f"c{number}", "seen")
    (run,) = assemble_runs(finish(builder))
    turn, *calls = run.steps
    assert (turn.input_tokens, turn.output_tokens, turn.duration_s) == (7, 40, 1)
    assert (turn.provider, turn.response_id, turn.asked_names) == ("p", "r", ("look", "look"))
    assert [(call.input, call.ok, call.turn) for call in calls] == [({}, True, 2)] * 2


def test_a_later_result_replaces_the_earlier_one():
    chat = RunBuilder("log", 1).conversation
    call = chat.add_call("c", "shell", {})
    chat.add_result("c", "timed out", {"is_error": True})
    assert chat.add_result("c", "again") is None
    chat.set_result(chat.find_call("c"), "done", {"exit_code": 0})
    assert (call.ok, call.error_code, call.output) == (True, None, "done")


def test_totals_count_in_place_of_the_calls_usage():
    builder = RunBuilder("log", 1)
    builder.conversation.add_response(usage=usage(5, 1))
    builder.add_usage_total(usage(100, 20), model="large")
    builder.add_usage_total(usage(10, 2), model="small")
    card = grade(builder)
    assert (card.model_calls, card.input_tokens, card.output_tokens) == (1, 110, 22)


def test_an_incomplete_run_says_why_and_does_not_pass():
    builder = RunBuilder("log", 1)
    builder.describe(reward=1)
    for _ in range(2):
        builder.mark_incomplete("its last line is cut off")
    card = grade(builder)
    assert (card.passed, card.gaps) == (None, ["its last line is cut off"])


def test_a_sub_agents_steps_go_under_the_call_that_started_it():
    builder = RunBuilder("log", 1)
    call = builder.conversation.add_call("c", "delegate", {})
    helper = builder.start_subagent("searcher", call)
    helper.add_user_turn("Find it.")
    turn = helper.add_response()
    helper.add_text("Found.")
    (run,) = assemble_runs(finish(builder))
    assert (helper.agent.parent_id, turn.parent_id) == (call.span_id, helper.agent.span_id)
    assert (helper.agent.input, helper.agent.output, run.goal) == ("Find it.", "Found.", None)


def session(length):
    builder = RunBuilder("log", "first event", grows=True)
    chat = builder.conversation
    events = [
        lambda: chat.add_user_turn("Go.", SECOND),
        lambda: chat.add_call("c", "look", {}),
        lambda: chat.add_result("c", "no", {"exit_code": 1}),
        lambda: (chat.add_response(9 * SECOND), chat.add_text("It failed.")),
    ]
    for event in events[:length]:
        event()
    return finish(builder)


@pytest.mark.parametrize("lengths", [(2, 3), (3, 2), (1, 4, 2), (2, 4, 4)])
def test_of_a_log_that_grew_between_imports_the_longest_is_the_run(tmp_path, lengths):
    store = Store(tmp_path, create=True)
    for length in lengths:
        store.add(session(length))
    assert spangate.load(tmp_path) == list(assemble_runs(session(max(lengths))))
    assert [store.add(session(length)) for length in lengths] == [0] * len(lengths)
    assert len(list(store.spans())) == len(session(max(lengths)))
    assert session(1)[0].run_id == session(4)[0].run_id


def test_of_two_revisions_among_the_sources_the_longer_is_the_run(tmp_path):
    both = [*session(4), *session(2)]
    assert list(assemble_runs(both)) == list(assemble_runs(session(4)))
    assert Store(tmp_path, create=True).add(both) == len(session(4))


def test_the_id_of_unparsed_json_does_not_depend_on_its_spacing():
    assert fingerprint(b'{"a": [1, "b c"]}\r\n') == fingerprint(b'{\n "a":[1,"b c"]}')
    assert fingerprint(b'{"a": [1, "b c"]}') != fingerprint(b'{"a": [1, "bc"]}')


def test_a_store_keeps_the_first_source_file_of_a_run_redacted(tmp_path):
    store = Store(tmp_path / "store", create=True)
    files = [save(tmp_path, CHAT, name) for name in ("for ada@example.com .json", "copy.json")]
    assert [store.add(stream_spans([file])) > 0 for file in files] == [True, False]
    (run,) = spangate.load(tmp_path / "store")
    assert run.source_file.startswith(f"{tmp_path}/for <email:")
