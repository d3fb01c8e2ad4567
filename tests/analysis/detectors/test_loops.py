"""Loops that are found by wording alone."""

import pytest

from tests.builders import call, card_of, node


def outputs(name, *texts):
    return [node(name, text) for text in texts]


@pytest.mark.parametrize(
    ("steps", "looping"),
    [
        (outputs("a", *["nothing new was found"] * 3), ["a"]),
        (outputs("a", *(f"attempt {n}: nothing new was found" for n in (1, 2, 3))), ["a"]),
        (outputs("a", "没有找到相关资料", "没有找到相关资料。", "还没有找到相关资料"), ["a"]),
        ([node("a", "draft"), node("b", "again")] * 3, ["a", "b"]),
        ([call("read", "A", path="a"), call("read", "B", path="b")] * 3, ["read"]),
        (outputs("a", "same", "same"), []),
        (outputs("a", *(f"job is running, progress {n}%" for n in (10, 50, 90))), []),
        ([call("list", f"items of page {n}", page=n) for n in range(5)], []),
        ([call("poll", "pending")] * 4 + [call("poll", "done")], []),
        ([call("save", "ok", path=name) for name in "abcd"], []),
    ],
)  # fmt: skip
def test_loops(steps, looping):
    assert card_of(*steps).loop_nodes == looping


def test_paging_is_not_a_loop_and_a_new_request_id_does_not_hide_one():
    pages = [[node("fetch", f"这是第{n}页的全部搜索结果"), node("save", "ok", n)] for n in "一二三"]
    assert card_of(*(each for pair in pages for each in pair)).loop_nodes == []
    errors = [node("fetch", f"Error 503, request id: {each}") for each in ("a1f3", "9be2", "77c0")]
    assert card_of(*errors).loop_nodes == ["fetch"]


@pytest.mark.parametrize(
    ("writes", "looping"),
    [
        ([call("edit", line=1), call("edit", line=2)], []),
        ([call("edit", line=1), call("edit", line=1), call("edit", line=1)], ["edit", "status"]),
        ([call("edit", line=n, error="TIMEOUT") for n in (1, 2)], ["status"]),
    ],
    ids=["new writes", "the same write", "failed writes"],
)
def test_only_a_new_write_that_worked_resets_loop_detection(writes, looping):
    status = call("status", "2 tests are failing")
    steps = [status, *(each for write in writes for each in (write, status))]
    card = card_of(*steps, sections={"tools": {"edit": {"writes": True}}})
    assert sorted(card.loop_nodes) == looping
