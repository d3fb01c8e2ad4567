"""What tools and nodes are given and put out."""

from spangate.dialects.tool_spans import unwrap_arguments
from spangate.suite.sections import Stages
from tests.builders import card_of, node, step


def test_a_decorator_s_envelope_is_no_argument():
    assert unwrap_arguments('{"args": [], "kwargs": {"id": 1}}') == {"id": 1}
    assert unwrap_arguments({"args": "-l"}) == {"args": "-l"}


def test_a_node_s_stage_comes_from_the_words_of_its_name():
    names = ["plan_reviewer", "webSearch", "report_writer", "审核", "router"]
    assert list(map(Stages().of, names)) == ["review", "retrieval", "generation", "review", None]


def test_paging_is_no_loop_and_a_new_request_id_hides_none():
    pages = [[node("fetch", f"这是第{n}页的全部搜索结果"), node("save", "ok", n)] for n in "一二三"]
    assert card_of(*(each for pair in pages for each in pair)).loop_nodes == []
    errors = [node("fetch", f"Error 503, request id: {each}") for each in ("a1f3", "9be2", "77c0")]
    assert card_of(*errors).loop_nodes == ["fetch"]


def test_a_mechanism_in_pruned_text_is_unknown():
    assert card_of(step("node", "writer", output_digest="kept")).has_reflection is None
