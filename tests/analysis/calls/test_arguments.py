"""The arguments of a call, as rules read them."""

from spangate.dialects.tool_spans import unwrap_arguments


def test_the_envelope_of_a_decorator_is_not_an_argument():
    assert unwrap_arguments('{"args": [], "kwargs": {"id": 1}}') == {"id": 1}
    assert unwrap_arguments({"args": "-l"}) == {"args": "-l"}
