"""Finding secrets in text, and leaving harmless text alone."""

import json
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spangate.redaction import PSEUDONYM, Redactor
from tests.redaction.samples import HARMLESS, IN_CONTEXT, SECRETS, pem

redactor = Redactor(key="one")
other = Redactor(key="two")

AROUND = [
    "@@",
    "use @@, then stop",
    "(@@).",
    "请联系@@谢谢",
    "first\n@@\nlast",
    "first\\n@@\\tlast",
    "caf\\u00e9 \\u4e2d@@\\u4e2d",
    "{'to': '@@'}",
    "token=@@&page=2",
]


@pytest.mark.parametrize(("kind", "secret"), SECRETS)
def test_a_secret_gets_the_same_pseudonym_wherever_it_stands(kind, secret):
    pseudonym = redactor.text(secret)
    assert PSEUDONYM.fullmatch(pseudonym)
    assert pseudonym.startswith(f"<{kind}:")
    assert other.text(secret) != pseudonym
    for around in AROUND:
        text, expected = around.replace("@@", secret), around.replace("@@", pseudonym)
        assert redactor.text(text) == expected
        assert json.loads(redactor.json(json.dumps(text, ensure_ascii=False))) == expected
        assert other.text(expected) == expected
    assert redactor.text(f"/find?q=to%20{quote(secret, safe='')}") == f"/find?q=to%20{pseudonym}"
    assert redactor.text(f"got {secret!a}")[5:-1] == pseudonym or not secret.isascii()
    assert redactor.value({"password": secret}) == {"password": pseudonym}


@pytest.mark.parametrize(("around", "secret"), IN_CONTEXT)
def test_a_secret_is_found_by_the_text_around_it(around, secret):
    text = around.replace("@@", secret)
    redacted = redactor.text(text)
    assert PSEUDONYM.sub("@@", redacted) == around
    assert redactor.value({"password": secret})["password"][-9:] in redacted
    assert json.loads(redactor.json(json.dumps(text, ensure_ascii=False))) == redacted
    assert other.text(redacted) == redacted


@pytest.mark.parametrize("text", HARMLESS)
def test_harmless_text_stays_whole(text):
    assert redactor.text(text) == text


def test_a_private_key_that_was_cut_short_is_still_found():
    cut = pem("EC PRIVATE KEY").partition("\n-----END")[0]
    assert PSEUDONYM.sub("@@", redactor.text(f"{cut}\nand so on")) == "@@\nand so on"


def test_a_lone_surrogate_is_replaced():
    assert redactor.text("cut \ud83d") == "cut \ufffd"


PIECES = st.sampled_from(
    [secret for _, secret in SECRETS[::4]]
    + [around.replace("@@", secret) for around, secret in IN_CONTEXT]
    + list(" \n\t\"'\\:=,@%<>{}[]/-.中é1a")
    + ["password", "token", "Bearer ", "\\n", "\\u0040", "%40", "<email:0123abcd>", "…[cut]"]
)


@settings(max_examples=400)
@given(st.lists(PIECES, max_size=8).map("".join))
def test_redaction_is_idempotent_and_the_same_inside_json(text):
    redacted = redactor.text(text)
    assert other.text(redacted) == redacted
    assert json.loads(redactor.json(json.dumps(text, ensure_ascii=False))) == redacted


@pytest.mark.parametrize("start", ["", "password: ", "a,password\n", "(a, password) VALUES ("])
@pytest.mark.parametrize(
    "unit", [" ", "'", '"', "(", "\\", "password ", "token a1B2c3D4e5F6 ", "<td>password</td>"]
)
def test_hostile_text_is_redacted_and_not_dropped(start, unit):
    redacted = redactor.text(f"{start}{unit * 3000}\n\nada@example.com")
    assert PSEUDONYM.search(redacted[-20:])
    assert other.text(redacted) == redacted
