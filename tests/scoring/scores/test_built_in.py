import pytest

from spangate.errors import InputError
from tests.builders import card_of, finish

ORDER = {"type": "object", "required": ["id"], "properties": {"id": {"pattern": "^A-"}}}


def score(builtin, answer, options=None, /, **data):
    sections = {"scores": {"it": {"builtin": builtin, "with": options or {}}}}
    return card_of(finish(answer), sections=sections, data=data).scores["it"]


@pytest.mark.parametrize(
    "answer, expected, value",
    [
        (" Paris\n", "Paris", 1),
        ("paris", "Paris", 0),
        ("In Paris", "Paris", 0),
        ("Cafe\u0301", "Café", 1),
        ("42.0", 42, 1),
        ("042", "42", 0),
        ("forty-two", 42, 0),
        ("0", 0, 1),
        ("True", True, 1),
        ("1", True, 0),
        ('{"b": 2, "a": 1}', {"a": 1, "b": 2}, 1),
        ("ada@example.com", "ada@example.com", 1),
        ("bob@example.com", "ada@example.com", 0),
        ("anything", None, None),
    ],
)
def test_exact_match(answer, expected, value):
    assert score("exact_match", answer, answer=expected) == value


def test_the_key_and_the_case_can_be_chosen():
    assert score("exact_match", "Oslo", expected="Oslo") == 1
    assert score("exact_match", "OSLO", {"key": "city", "ignore_case": True}, city="Oslo") == 1
    assert score("exact_match", "Oslo", {"key": "city"}, answer="Oslo") is None
    with pytest.raises(InputError, match="no option `column`"):
        score("exact_match", "Oslo", {"column": "city"})


def test_fuzzy_match():
    assert score("fuzzy_match", "The  PARCEL is late", answer="the parcel is late") == 1
    assert score("fuzzy_match", "abcd", answer="abxy") == 0.5
    assert score("fuzzy_match", "abc", answer="xyz") == 0
    assert score("fuzzy_match", "abc") is None


@pytest.mark.parametrize(
    "answer, schema, value",
    [
        ('{"id": "A-1"}', ORDER, 1),
        ('{"id": "B-1"}', ORDER, 0),
        ('Here it is: {"id": "A-1"}', ORDER, 0),
        ('{"id": "A-1@example.com"}', ORDER, None),
        ("{}", {"type": "thing"}, None),
    ],
)
def test_json_schema(answer, schema, value):
    assert score("json_schema", answer, {"schema": schema}) == value
