"""Truncating payloads to the summary tier."""

from hypothesis import given
from hypothesis import strategies as st

from spangate.jsonutil import dump, iter_scalars, parse
from spangate.redaction import CUT_MARKER, PSEUDONYM, truncate_to_summary
from spangate.redaction.truncation import MAX_SUMMARY_TIER_CHARS


def summary(value):
    text, cut = truncate_to_summary(dump(value))
    assert len(text) <= MAX_SUMMARY_TIER_CHARS
    assert cut == (text != dump(value)) == bool(CUT_MARKER.search(text))
    assert truncate_to_summary(text) == (text, False)
    return parse(text)


def test_a_short_payload_stays_whole():
    arguments = {"path": "src/dates.py", "patch": "x" * 900}
    assert summary(arguments) == arguments


def test_only_the_long_values_are_cut():
    short = {"path": "src/dates.py", "note": "n" * 400, "lines": [1, 2], "force": False}
    kept = summary({"patch": 'line "x"\n' * 5000, **short})
    assert kept.pop("patch").startswith('line "x"\n' * 50)
    assert kept == short


def test_a_conversation_keeps_its_goal_and_its_last_turn():
    messages = [
        {"role": "user", "parts": [{"type": "text", "content": f"turn {turn} " + "word " * 300}]}
        for turn in range(200)
    ]
    kept = summary(messages)
    assert kept[0]["parts"][0]["content"].startswith("turn 0 word")
    assert kept[-1]["parts"][0]["content"].startswith("turn 199 word")
    assert f"…[cut {201 - len(kept)} items]" in kept


def test_wide_and_deep_values_are_bounded():
    assert summary({f"key {number}": number for number in range(5000)})["key 0"] == 0
    deep = "x" * 5000
    for _ in range(200):
        deep = {"in": [deep]}
    assert "in" in summary(deep)


@given(st.integers(0, 20))
def test_no_cut_falls_inside_a_pseudonym(offset):
    kept = summary("x" * offset + "<email:0123abcd>" * 500)
    assert CUT_MARKER.sub("", PSEUDONYM.sub("", kept)) == "x" * offset


VALUES = st.recursive(
    st.integers() | st.builds(str.__mul__, st.sampled_from('a"\n中\0'), st.integers(0, 3000)),
    lambda inner: st.lists(inner, max_size=30) | st.dictionaries(st.text(max_size=5), inner),
)


@given(VALUES)
def test_any_value_keeps_its_type_and_gains_nothing_but_markers(value):
    kept = summary(value)
    assert type(kept) is type(value)
    whole = [str(leaf) for leaf in iter_scalars(value)]
    for leaf in iter_scalars(kept):
        assert any(original.startswith(CUT_MARKER.sub("", str(leaf))) for original in [*whole, ""])
