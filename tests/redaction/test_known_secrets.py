"""A secret that one span of a run reveals, and another holds or repeats."""

from base64 import b64encode
from urllib.parse import quote

import pytest

from spangate.jsonutil import dump
from spangate.redaction import PSEUDONYM, Redactor
from spangate.trajectory import Span

SECRET = "Fake5xQ2m/Pw7Lk"


@pytest.fixture
def redactor():
    return Redactor(key="one")


@pytest.fixture
def shown(redactor):
    return Redactor(key="one").value({"password": SECRET})["password"]


def step(name="step", given=None, returned=None, **fields):
    fields = {"trace_id": "a" * 32, "span_id": "b" * 16, "kind": "tool", **fields}
    return Span(name=name, input_json=dump(given), output_json=dump(returned), **fields)


@pytest.mark.parametrize(
    "first",
    [
        {"returned": f"DB_PASSWORD={SECRET}\n"},
        {"returned": f"name,password\nbob,{SECRET}\n"},
        {"given": [{"role": "user", "content": f"My password is {SECRET}."}], "kind": "model"},
        {"error_message": f"cannot reach redis://:{SECRET}@cache"},
        {"name": "get_secret", "returned": SECRET},
    ],
)
def test_a_secret_found_anywhere_is_removed_from_later_steps_of_its_run(redactor, shown, first):
    redactor.span(step(**first))
    later = redactor.span(step(given={"text": f"try {SECRET}"}, returned={SECRET: 1}))
    assert (later.input, later.output) == ({"text": f"try {shown}"}, {shown: 1})
    assert redactor.span(step(returned=SECRET, trace_id="c" * 32)).output == SECRET


def test_a_run_is_known_by_its_id_and_by_its_trace(redactor, shown):
    redactor.span(step(given={"password": SECRET}, run_id="r"))
    assert redactor.span(step(returned=SECRET)).output == shown
    assert redactor.span(step(returned=SECRET, run_id="r", trace_id="c" * 32)).output == shown


@pytest.mark.parametrize(
    "repeat", [quote(SECRET, safe=""), b64encode(SECRET.encode()).decode(), dump({"a": SECRET})]
)
def test_a_repeat_is_found_in_another_spelling(redactor, repeat):
    redactor.span(step(given={"password": SECRET}))
    assert "xQ2m" not in (output := redactor.span(step(returned=f"sent {repeat}")).output)
    assert PSEUDONYM.search(output)


def test_a_code_is_not_taken_out_of_a_longer_number(redactor):
    redactor.span(step(returned="Your verification code is 482913."))
    output = redactor.span(step(returned=["typed 482913", 482913, "order 14829130"])).output
    assert [PSEUDONYM.sub("@@", each) for each in output] == ["typed @@", "@@", "order 14829130"]


def test_repeats_within_one_text_are_removed(redactor, shown):
    assert redactor.text(f"{SECRET} failed.\n\n\nPASSWORD={SECRET}").count(shown) == 2


@pytest.mark.parametrize("elsewhere", [False, True])
def test_earlier_steps_are_cleaned_afterwards_even_by_another_process(redactor, shown, elsewhere):
    spans = [step(returned=f"It is {SECRET}."), step(given={"password": SECRET})]
    for span in spans:
        redactor.span(span)
    assert SECRET in spans[0].output
    (Redactor(key="one") if elsewhere else redactor).redact_repeats(spans)
    assert spans[0].output == f"It is {shown}."
    assert spans[0].output_digest == redactor.digest(spans[0].output_json)


def test_the_known_secrets_of_a_run_stop_growing(redactor):
    table = "name,password\n" + "".join(f"bob,Fake{n}xQ2m!\n" for n in range(3000))
    redactor.span(span := step(returned=table))
    assert "xQ2m" not in span.output
    known = redactor.get_known_secrets(span)
    redactor.span(step(returned=table))
    assert redactor.get_known_secrets(span) == known


@pytest.mark.parametrize(
    ("name", "given", "returned"),
    [
        ("get_secret", {"name": "db"}, "@@"),
        ("getPassword", {}, {"value": "@@", "version": "v1.2"}),
        ("read_file", {"path": "/run/secrets/db"}, "@@\n"),
        ("bash", {"command": "printenv DB_PASSWORD"}, {"stdout": "@@\n", "code": 0}),
        ("bash", {"command": "echo $STRIPE_KEY"}, [{"type": "text", "text": "@@"}]),
        ("sql", {"query": "select password from users"}, [["@@"]]),
        ("vault_read", {"path": "secret/app"}, {"data": {"stripe": "@@"}}),
    ],
)
def test_the_result_of_a_tool_that_was_asked_for_a_secret(redactor, shown, name, given, returned):
    span = step(name, given)
    span.output_json = dump(returned).replace("@@", SECRET)
    assert redactor.span(span).output_json == dump(returned).replace("@@", shown)


@pytest.mark.parametrize("secret", ["bramble soup tonight", "lanternwick"])
@pytest.mark.parametrize("command", ["printenv DB_PASSWORD", 'echo "$DB_PASSWORD"'])
def test_a_printed_password_may_be_plain_words(redactor, command, secret):
    span = redactor.span(step("shell", {"command": command}, f"{secret}\n"))
    assert PSEUDONYM.fullmatch(span.output.strip())


@pytest.mark.parametrize(
    ("name", "given", "returned"),
    [
        ("reset_password", {"user": "sara_doe_496"}, "done"),
        ("reset_password", {}, {"request_id": "a8F3kL9qZ2xW", "status": "sent"}),
        ("create_ticket", {"subject": "password"}, "TCK-10293"),
        ("bash", {"command": "grep -rl password ."}, "auth2.py\nsrc/login.py\n"),
        ("get_secret", {"name": "db"}, "No such secret"),
        ("get_secret", {"name": "db"}, "permission denied"),
        ("bash", {"command": "printenv DB_PASSWORD"}, "command not found"),
        ("get_token_price", {"token": "USDC.e"}, "1.0002"),
    ],
)
def test_other_results_of_such_tools_stay(redactor, name, given, returned):
    span = redactor.span(step(name, given, returned))
    assert (span.input, span.output) == (given, returned)


def test_a_batch_is_cleaned_of_a_secret_that_another_process_redacted(redactor, shown):
    spans = [step(returned=f"It is {SECRET}."), step(given={"note": shown})]
    assert redactor.spans(spans)[0].output == f"It is {shown}."
