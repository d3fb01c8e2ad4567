"""Secrets that show only when a list of strings is joined."""

import pytest

from spangate.jsonutil import dump
from spangate.redaction import PSEUDONYM, Redactor
from spangate.trajectory import Span


@pytest.fixture
def redactor():
    return Redactor(key="one")


def step(name="step", given=None, returned=None, **fields):
    fields = {"trace_id": "a" * 32, "span_id": "b" * 16, "kind": "tool", **fields}
    return Span(name=name, input_json=dump(given), output_json=dump(returned), **fields)


@pytest.mark.parametrize(
    ("pieces", "expected"),
    [
        (["sk-proj-FA", "Fake4xQ2mPw7Lk", "FAKEfake0123456789"], ["@@", "", ""]),
        (
            ["The pass", "word is ", "hun", "ter2", " now"],
            ["The pass", "word is ", "@@", "", " now"],
        ),
        (["curl", "-u", "bob:swordfish", "a.example"], ["curl", "-u", "bob:@@", "a.example"]),
        (["name,password", "bob,swordfish", "al,hunter2"], ["name,password", "bob,@@", "al,@@"]),
        (
            ["-----BEGIN PRIVATE KEY-----\n", "ZmFrZQ" * 9 + "\n", "-----END PRIVATE KEY-----\n"],
            ["@@", "", "\n"],
        ),
        (["sk-proj-FAKEfake0123456789", "staging", "old"], ["@@", "staging", "old"]),
        (["4111", "1111", "1111", "1111"], ["4111", "1111", "1111", "1111"]),
    ],
)
def test_a_list_of_strings_is_also_read_as_one_text(redactor, pieces, expected):
    for payload in (pieces, dump(pieces)):
        output = redactor.span(step(returned=payload, trace_id=str(len(payload)))).output_json
        assert PSEUDONYM.sub("@@", output) == dump(
            expected if payload is pieces else dump(expected)
        )
