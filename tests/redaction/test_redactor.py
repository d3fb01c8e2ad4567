"""Redacting whole spans: every field, digests, size caps and failures."""

import logging
import multiprocessing
import os

import msgspec
import pytest

from spangate.dialects import normalize_and_redact
from spangate.jsonutil import dump
from spangate.readers.registry import read_spans
from spangate.redaction import CUT_MARKER, Redactor, has_pseudonym
from spangate.redaction.truncation import MAX_FULL_TIER_CHARS
from spangate.trajectory import Span
from tests.assembly.spans import span as raw_span

redactor = Redactor(key="one")
TEXT_FIELDS = [
    field.name
    for field in msgspec.structs.fields(Span)
    if field.type in (str, str | None)
    and not field.name.endswith("_digest")
    and field.name not in ("dialect", "key_id")  # ours, never the user's
]


def span(**fields):
    return Span(**{"trace_id": "a" * 32, "span_id": "b" * 16, "kind": "tool", **fields})


@pytest.mark.parametrize("field", TEXT_FIELDS)
def test_every_text_field_is_redacted_once(field):
    text = dump({"to": "ada@example.com"}) if field.endswith("_json") else "to ada@example.com"
    redacted = redactor.span(span(**{field: text}))
    assert has_pseudonym(getattr(redacted, field))
    stored = msgspec.json.encode(redacted)
    assert b"ada" not in stored.replace(b"<email:", b"")
    assert msgspec.json.encode(Redactor(key="two").span(redacted)) == stored


def test_lists_and_broken_text_are_redacted():
    texts = ("ada@example.com",)
    redacted = redactor.span(span(tags=texts, asked_names=texts, error_message="cut \ud83d"))
    assert redacted.tags == redacted.asked_names == (redactor.text("ada@example.com"),)
    assert redacted.error_message == "cut \ufffd"


def test_an_id_that_passes_for_a_card_stays():
    assert redactor.span(span(span_id="4111111111111111")).span_id == "4111111111111111"


def test_cases_pair_whatever_the_key():
    one, two = (Redactor(key=key).span(span(case_id="ada@example.com")) for key in "12")
    assert one.case_id == two.case_id == redactor.case_id("ada@example.com")
    assert one.key_id != two.key_id


def test_expected_arguments_redacted_alone_have_the_recorded_digest():
    redacted = redactor.span(span(input_json='{"to": "ada@example.com", "n": 2.0}'))
    expected = redactor.value({"n": 2, "to": "ada@example.com"})
    assert redacted.input == expected
    assert redacted.input_digest == redactor.digest(dump(expected))
    assert (redacted.output_digest, redacted.key_id) == (None, redactor.key_id)


def test_a_password_that_an_error_quotes_is_gone_from_the_call_and_its_parent():
    own = Redactor(key="one")
    error = "rejected swordfish"
    call = own.span(
        span(input_json='{"password":"swordfish"}', output_json=dump(error), error_message=error)
    )
    parent = own.span(span(error_message=error, attributes_json=dump({"stack": error})))
    expected = f"rejected {call.input['password']}"
    assert call.output == call.error_message == expected
    assert parent.error_message == parent.attributes["stack"] == expected


@pytest.mark.parametrize("password", ["Tr0ub4dor3x", 'q"uo\\té-99'])
def test_a_password_argument_is_gone_from_the_rest_of_its_run(password):
    own = Redactor(key="one")
    shown = own.span(span(input_json=dump({"password": password}))).input["password"]
    said = dump(f"in with {password}")
    later = own.span(span(kind="model", input_json=said, output_json=said))
    assert later.input == later.output == f"in with {shown}"
    assert own.span(span(trace_id="c" * 32, output_json=said)).output_json == said


def test_a_password_that_is_a_plain_word_stays_a_word_in_later_steps():
    own = Redactor(key="one")
    own.span(span(input_json='{"password":"postgres"}'))
    assert own.span(span(input_json='{"database":"postgres"}')).input == {"database": "postgres"}


def test_a_password_argument_is_gone_from_all_of_a_transcript(tmp_path):
    call = {"id": "1", "function": {"name": "login", "arguments": '{"password":"Tr0ub4dor3x"}'}}
    messages = [
        {"role": "user", "content": "Log in with Tr0ub4dor3x"},
        {"role": "assistant", "tool_calls": [call]},
        {"role": "assistant", "content": "Used Tr0ub4dor3x"},
    ]
    (file := tmp_path / "chat.json").write_text(dump(messages))
    stored = dump(list(read_spans(file, Redactor(key="one"))))
    assert "Tr0ub4dor3x" not in stored and "Log in with <secret:" in stored


def test_raw_and_redacted_copies_of_a_conversation_have_the_same_thread_digest():
    def thread(opening):
        messages = dump([{"role": "user", "parts": [{"type": "text", "content": opening}]}])
        attributes = {"gen_ai.operation.name": "chat", "gen_ai.input.messages": messages}
        return next(
            normalize_and_redact([raw_span("s", None, 0, 1, attributes)], redactor)
        ).thread_digest

    opening = "I am ada@example.com"
    assert thread(opening) == thread(redactor.text(opening)) != thread("I am bo@example.com")


def test_a_huge_payload_is_redacted_before_it_is_capped():
    filler = "x " * (MAX_FULL_TIER_CHARS // 2 - 20)
    one, two = (
        redactor.span(span(output_json=dump(f"{filler}ada@example.com {filler}{end}")))
        for end in "12"
    )
    assert one.output_cut
    assert len(one.output_json) <= MAX_FULL_TIER_CHARS
    assert "ada" not in one.output_json
    assert CUT_MARKER.search(one.output)
    assert one.output_digest != two.output_digest


def test_a_payload_that_cannot_be_redacted_is_dropped(monkeypatch, caplog):
    def fail(*_):
        raise ZeroDivisionError("ada@example.com")

    monkeypatch.setattr("spangate.redaction.scanner.SecretScanner.replace_secrets", fail)
    raw = span(input_json='"ada@example.com"', output_json="1", error_message="ada@example.com")
    with caplog.at_level(logging.WARNING, "spangate"):
        redacted = Redactor(key="one").span(raw)
    assert (redacted.input_json, redacted.input_cut, redacted.output) == (None, True, 1)
    assert CUT_MARKER.fullmatch(redacted.error_message)
    assert "dropped" in caplog.text
    assert "ada" not in caplog.text


def _redact_into(queue):
    queue.put(redactor.text("to grace@example.com"))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_gives_the_same_pseudonyms():
    redactor.text("to ada@example.com")
    forking = multiprocessing.get_context("fork")
    queue = forking.Queue()
    child = forking.Process(target=_redact_into, args=(queue,))
    child.start()
    assert queue.get(timeout=60) == redactor.text("to grace@example.com")
    child.join()
