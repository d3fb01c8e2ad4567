"""Finding secrets in JSON by its keys and its structure."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spangate.jsonutil import dump, parse
from spangate.redaction import CUT_MARKER, PSEUDONYM, Redactor
from tests.redaction.samples import SECRETS, hexes

redactor = Redactor(key="one")
EMAIL = redactor.text("ada@example.com")


def redacted(value, by=redactor):
    """The value with `@@` for each pseudonym, after checking that text and value agree."""
    text = by.json(json.dumps(value))
    assert parse(text) == parse(by.json(dump(value))) == by.value(value)
    assert Redactor(key="two").json(text) == text or by is not redactor
    return parse(PSEUDONYM.sub("@@", text))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("password", "pw-demo"),
        ("Password", "two words"),
        ("new_password2", 12345),
        ("password_confirmation", "swordfish"),
        ("password_production", "swordfish"),
        ("user[password]", "swordfish"),
        ("password_", "swordfish"),
        ("userOTP", "482193"),
        ("clientSecret", "swordfish"),
        ("X-API-Key", "abc"),
        ("OPENAI_API_KEY", "abc"),
        ("http.request.header.authorization", "abc"),
        ("token", "tok-8f3a"),
        ("github_token", hexes(40)),
        ("stripe_key", hexes(32)),
        ("Set-Cookie", "sid=abc; Path=/"),
        ("pin", 4821),
        ("cvv", "123"),
        ("phone_number", 4155550132),
        ("ssn", "078051120"),
        ("密码", "芝麻开门"),
        ("anything", 4111111111111111),
    ],
)
def test_the_value_of_a_sensitive_key_is_redacted_at_any_depth(key, value):
    assert redacted({"a": [{"b": {key: value}}]}) == {"a": [{"b": {key: "@@"}}]}
    assert redacted({key: [value]}) == {key: ["@@"]}
    nested = redacted({"body": json.dumps({"inner": json.dumps({key: value, "n": 1})})})
    assert json.loads(json.loads(nested["body"])["inner"]) == {key: "@@", "n": 1}


@pytest.mark.parametrize(
    "value",
    [
        {"topic": "OAuth setup guide", "max_tokens": 64, "author": "ada99x", "compass": "north-1"},
        {"next_page_token": hexes(32), "idempotency_key": hexes(32), "key": hexes(32)},
        {"token": "Hello", "tokens": ["abc123def"], "cookie": "chocolate chip"},
        {"password": None, "secret": False, "api_key": "", "has_password": "maybe"},
        {"password": {"type": "string", "description": "The password", "minLength": 100}},
        {"required": ["password", "username"]},
        {"order_id": "13812345678", "total_duration": 13812345678, "at": 1715785200123456789},
        {"embedding": [0.4111111111111111, -0.13812345678], "pwd": "/home/ada"},
    ],
)
def test_harmless_json_comes_back_as_it_was_written(value):
    text = json.dumps(value, indent=1)
    assert redactor.json(text) == text


def test_secrets_are_found_in_keys_pairs_and_containers():
    assert redacted({"ada@example.com": 1}) == {"@@": 1}
    assert redacted({"value": "x1", "name": "DB_PASSWORD"}) == {
        "value": "@@",
        "name": "DB_PASSWORD",
    }
    assert redacted([["X-Token", "abc12345"]]) == [["X-Token", "@@"]]
    assert redacted(["ship", "--password", "swordfish", "-f"]) == ["ship", "--password", "@@", "-f"]
    login = {"credentials": {"user": "ada", "prod": "swordfish"}}
    assert redacted(login) == {"credentials": {"user": "ada", "prod": "@@"}}
    assert redacted({"Authorization": "Bearer abc"}) == {"Authorization": "Bearer @@"}


@pytest.mark.parametrize("secret", [secret for _, secret in SECRETS[::3]])
def test_a_secret_spelled_in_escapes_is_found(secret):
    text = '"' + "".join(f"\\u{ord(character):04x}" for character in secret) + '"'
    assert parse(redactor.json(text)) == redactor.text(secret)


def test_json_in_a_string_keeps_its_spacing_and_numbers():
    text = '{"to": "ada@example.com", "price": 1.50, "n": [1, 2]}'
    assert redactor.text(text) == text.replace("ada@example.com", EMAIL)


def test_a_duplicate_key_hides_nothing():
    assert "ada" not in redactor.json('{"to":"ada@example.com","to":"nobody"}')


@pytest.mark.parametrize(
    "text",
    [
        '{"to":"ada@example.com","ratio":NaN}',
        '{"to":"ada@example.com \\ud83d"}',
        '{"to":"ada@example.com \ud83d"}',
        '{"to":"ada@example.com","n":' + "9" * 5001 + "}",
        '{"to":"ada@example.com',
        "[" * 3000 + '"ada@example.com"' + "]" * 3000,
    ],
    ids=["nan", "escaped half", "half", "huge int", "cut off", "deep"],
)
def test_odd_json_comes_out_valid_and_clean(text):
    clean = dump(parse(redactor.json(text)))
    assert "ada" not in clean
    assert EMAIL in clean or CUT_MARKER.search(clean)


def test_an_exempt_field_stays_whole():
    lenient = Redactor(key="one", exempt=["support", "token"])
    value = {"a": {"support": ["help@example.com"], "token": "abc123", "to": "help@example.com"}}
    assert redacted(value, lenient) == {"a": {**value["a"], "to": "@@"}}


def test_digests_compare_json_values():
    digest = redactor.digest
    assert digest('{"box":{"w":2,"h":3}}') == digest('{ "box": {"h": 3.0, "\\u0077": 2e0} }')
    assert len({digest(text) for text in ("1", "true", '"1"', "[1,2]", "[2,1]", "1.5")}) == 6
    assert digest("1") != Redactor(key="two").digest("1")


VALUES = st.recursive(
    st.none() | st.integers() | st.text(max_size=6) | st.sampled_from([s for _, s in SECRETS]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["a", "password", "token", "phone", "order"]), inner)
        | inner.map(json.dumps)
    ),
    max_leaves=8,
)


@given(VALUES)
def test_no_key_or_card_survives_in_any_value(value):
    text = dump(redacted(value))
    assert not [
        secret for kind, secret in SECRETS if secret in text and kind not in ("phone", "ssn")
    ]
