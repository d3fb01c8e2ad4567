"""Turning Python objects into JSON values."""

import collections
import dataclasses
import datetime
import decimal
import enum
import json
import pathlib
import threading
import uuid

import msgspec
import numpy
import pydantic
import pytest

from spangate.jsonutil import dump
from spangate.redaction import CUT_MARKER, PSEUDONYM, to_jsonable


class Color(enum.Enum):
    RED = "red"


class Login(pydantic.BaseModel, extra="allow"):
    ratio: float
    key: pydantic.SecretStr
    site: pydantic.AnyUrl
    hidden: str = pydantic.Field("x", repr=False)
    _private: str = "x"


@dataclasses.dataclass(slots=True)
class Point:
    x: int
    hidden: str = dataclasses.field(default="x", repr=False)


class Row(msgspec.Struct):
    cells: tuple


class Client:
    def __init__(self):
        self.region, self._key = "eu", "x"

    @property
    def balance(self):
        pytest.fail("a property was read")

    def __repr__(self):
        pytest.fail("repr was called")


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


CASES = [
    (
        {(1, 2): {"b", "a"}, None: b"hi", 3: 4},
        {"[1,2]": ["a", "b"], "null": "hi", "3": 4},
    ),
    ([float("nan"), float("-inf"), 10**5000], ["nan", "-inf", "<int of 16610 bits>"]),
    ({"cut \ud83d": "cut \ud83d"}, {"cut \ufffd": "cut \ufffd"}),
    ([Color.RED, pathlib.PurePosixPath("a/b"), decimal.Decimal("1.50")], ["red", "a/b", "1.50"]),
    ([datetime.date(2024, 5, 15), uuid.UUID(int=0)], ["2024-05-15", str(uuid.UUID(int=0))]),
    (collections.namedtuple("Pair", "a b")(1, 2), {"a": 1, "b": 2}),
    ([numpy.array([[1.5, numpy.inf]]), numpy.int64(2)], [[[1.5, "inf"]], 2]),
    (
        Login(ratio="inf", key="x", site="https://example.com/", more=1),
        {"ratio": "inf", "key": "<SecretStr>", "site": "https://example.com/", "more": 1},
    ),
    ([Point(1), Row((1,)), Client()], [{"x": 1}, {"cells": [1]}, {"region": "eu"}]),
    ([ValueError("no"), Unprintable(), json], ["ValueError: no", "<Unprintable>", "<module>"]),
]


@pytest.mark.parametrize(("value", "expected"), CASES, ids=range(len(CASES)))
def test_objects_become_strict_json(value, expected):
    assert json.loads(dump(to_jsonable(value))) == to_jsonable(value) == expected


def test_a_cycle_is_marked_and_a_shared_value_is_not():
    shared = [1]
    plan = {"steps": [shared, shared]}
    plan["steps"].append(plan)
    assert to_jsonable(plan) == {"steps": [[1], [1], "<cycle>"]}


def test_nothing_is_consumed_or_waited_for():
    numbers, lock = iter([1, 2]), threading.Lock()
    with lock:
        assert all(isinstance(name, str) for name in to_jsonable([numbers, lock]))
    assert list(numbers) == [1, 2]


def test_deep_endless_and_exploding_values_are_cut():
    deep, exploding = [], []
    for _ in range(3000):
        deep = [deep]
    for _ in range(60):
        exploding = [exploding, exploding]
    for value in (deep, exploding, range(10**12)):
        assert CUT_MARKER.search(dump(to_jsonable(value)))


def test_the_copy_does_not_follow_later_changes():
    arguments = {"paths": ["a"]}
    snapshot = to_jsonable(arguments)
    arguments["paths"].append("b")
    assert snapshot == {"paths": ["a"]}


def test_bytes_that_are_not_text_get_a_pseudonym_of_their_own():
    assert PSEUDONYM.sub("@@", to_jsonable(b"\xff")) == "@@ (1 bytes)"
    assert to_jsonable(b"\xff") == to_jsonable(bytearray(b"\xff")) != to_jsonable(b"\xfe")
