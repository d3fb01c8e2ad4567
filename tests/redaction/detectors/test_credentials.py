"""The prefilter looks for only a part of a fixed-length key, and must still see each one."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from spangate.jsonutil import dump
from spangate.redaction import get_default_redactor
from spangate.redaction.detectors.credentials import _FIXED_LENGTH_KEYS


@pytest.mark.parametrize("pattern", _FIXED_LENGTH_KEYS)
@settings(max_examples=15)
@given(data=st.data())
def test_every_key_of_a_fixed_length_is_redacted(pattern, data):
    key = data.draw(st.from_regex(re.compile(pattern, re.ASCII), fullmatch=True))
    assert re.search(_FIXED_LENGTH_KEYS[pattern], key)
    assert key not in get_default_redactor().json(dump({"log": f"first\n{key} then"}))
