"""In a long run, the index gives the same results as trying each call."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from spangate.analysis.calls.argument_index import ArgumentIndex
from spangate.analysis.equality import is_same
from tests.builders import call, card_of, found, step

VALUES = [1, 1.0, True, None, "a", "ab", "a…[cut 9 characters]", [1], {"k": [2]}]
PSEUDONYMS = ["<email:0123abcd>", "<email:4567abcd>"]
arguments = st.dictionaries(st.sampled_from("xyz"), st.sampled_from(VALUES + PSEUDONYMS))


@given(st.lists(st.tuples(arguments, arguments, st.booleans()), max_size=12), st.booleans())
def test_the_index_loses_no_call_that_may_agree(events, same_key):
    def may_agree(one, other):
        shared = one.keys() & other.keys()
        return all(
            is_same(one[name], other[name], same_key=same_key) is not False for name in shared
        )

    index, held = ArgumentIndex(same_key=same_key), {}
    for number, (added, asked, removes) in enumerate(events):
        held[number] = added
        index.add(number, added)
        candidates = list(index.find_candidates(asked))
        assert candidates == sorted(set(candidates) & held.keys())
        assert {n for n in held if may_agree(held[n], asked)} <= set(candidates)
        if removes and candidates:
            index.remove(candidates[0])
            del held[candidates[0]]


def test_the_index_drops_calls_that_differ():
    index = ArgumentIndex(same_key=True)
    for number in range(100):
        index.add(number, {"id": number % 50, "note": "same"})
    assert list(index.find_candidates({"id": 7, "other": 1})) == [7, 57]


def test_each_of_many_approvals_covers_one_call():
    approvals = [step("approval", "pay", {"to": number}) for number in range(60)]
    payments = [call("pay", to=number, note="rent") for number in (59, 3, 60, 3, 0)]
    card = card_of(*approvals, *payments, sections={"tools": {"pay": {"risk": "high"}}})
    assert found(card, "policy.unapproved_action") == [63, 64]


@pytest.mark.parametrize("match", ["strict", "ordered"])
def test_a_wide_turn_has_no_order_but_the_next_one_does(match):
    together = [call("get", n=number) for number in range(40)]
    inside = [{"tool": "get", "args": {"n": number}} for number in reversed(range(40))]
    last = {"tool": "put"}
    assert card_of(together, call("put"), expected=[*inside, last], match=match).path_ok
    early = [*inside[:20], last, *inside[20:]]
    assert card_of(together, call("put"), expected=early, match=match).path_ok is False
