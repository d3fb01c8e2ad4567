"""The patterns that users add."""

import json

import pytest

from spangate.errors import InputError
from spangate.redaction import PSEUDONYM, Redactor, has_pseudonym


@pytest.mark.parametrize("pattern", ["zq-[0-9]{8}", r"\bzq-\d+\b", r"(?m)^zq\S+$"])
def test_a_users_pattern_is_named_and_its_match_is_gone(pattern):
    own = Redactor(key="one", patterns={"ticket": pattern})
    redacted = own.json(json.dumps({"note": "use\nzq-40417788"}))
    assert json.loads(redacted) == {"note": f"use\n{own.text('zq-40417788')}"}
    assert "<ticket:" in redacted
    assert "40417788" not in redacted


def test_a_users_pattern_leaves_pseudonyms_alone():
    own = Redactor(key="one", patterns={"long": r"\S{8,}", "bracket": ">"})
    once = own.text("ada@example.com 12345678")
    assert len(PSEUDONYM.findall(once)) == 2
    assert own.text(once) == once


@pytest.mark.parametrize(
    ("patterns", "problem"),
    [({"a": "hunter2("}, "not valid"), ({"a": "x*"}, "empty"), ({"a b": "x"}, "name")],
)
def test_a_bad_pattern_is_refused_without_being_quoted(patterns, problem):
    with pytest.raises(InputError, match=problem) as raised:
        Redactor(key="one", patterns=patterns)
    assert "hunter2" not in str(raised.value)


def test_a_users_pattern_may_be_written_in_full_width_digits():
    assert has_pseudonym(
        Redactor(key="one", patterns={"staff": "工号[０-９]{3}"}).text("工号１２３")
    )
