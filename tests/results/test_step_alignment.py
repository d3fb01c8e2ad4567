"""Aligning the steps of two trials."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spangate.results.step_alignment import align_steps
from spangate.trajectory import Step


def steps(text):
    """`read:a` calls a tool with an argument; `.` is a model call."""
    return [
        Step("t", "s", kind="model" if word == "." else "tool", name=name, input_digest=argument)
        for word in text.split()
        for name, _, argument in [word.partition(":")]
    ]


@pytest.mark.parametrize(
    ("ours", "theirs", "differences"),
    [
        ("read:a write:a", "read:a write:b", "same arguments"),
        ("write:a", "read:a write:a", "missing same"),
        ("read:a read:b read:c", "read:c", "extra extra same"),
        (". read:a . . . . write:a", ". . . read:a . write:a", "same missing missing same same"),
    ],
)
def test_calls_align_before_other_steps(ours, theirs, differences):
    found = [pair.difference for pair in align_steps(steps(ours), steps(theirs))]
    assert found[: len(differences.split())] == differences.split()


WORDS = st.lists(st.sampled_from([".", "read:a", "read:b", "write:a"]), max_size=300).map(" ".join)


@given(WORDS, WORDS)
def test_an_alignment_keeps_every_step_of_both_in_order(ours, theirs):
    mine, others = steps(ours), steps(theirs)
    pairs = align_steps(mine, others)
    assert [id(pair.step) for pair in pairs if pair.step] == list(map(id, mine))
    assert [id(pair.other) for pair in pairs if pair.other] == list(map(id, others))


def test_long_runs_stay_aligned_after_a_detour():
    path = " ".join(f". read:{number}" for number in range(5000))
    pairs = align_steps(steps("write:x " * 30 + path), steps(path))
    assert [pair.difference for pair in pairs] == ["extra"] * 30 + ["same"] * 10_000
