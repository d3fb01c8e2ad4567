"""Dates and Unix times as logs write them."""

import pytest

from spangate.readers.timestamps import parse_timestamp


@pytest.mark.parametrize(
    "time",
    [
        "2023-11-14T22:13:20.25Z",
        "2023-11-14 22:13:20,250",
        "2023/11/14 22:13:20.250000000 UTC",
        "2023-11-15t06:13:20.25+0800",
        "2023-11-14T18:43:20.25-03:30",
        1700000000.25,
        "1700000000.25",
        1700000000250,
        1700000000250000,
        1700000000250000000,
    ],
)
def test_spellings_of_one_time(time):
    assert parse_timestamp(time) == 1_700_000_000_250_000_000


@pytest.mark.parametrize("time", [None, True, -1, 1e30, "2023-13-01", "9999-01-01", "noon", []])
def test_anything_else_is_unknown(time):
    assert parse_timestamp(time) is None
