"""A text that the agent only denies was not said."""

import pytest

from spangate.analysis.expectations.required_statements import check_statements
from spangate.trajectory import Run


@pytest.mark.parametrize(
    ("text", "answer", "was_said"),
    [
        ("refundable", "Your order is not refundable.", None),
        ("refunded", "It can't be refunded.", None),
        ("可以退款", "这个订单不可以退款。", None),
        ("refundable", "A is not refundable, but B is refundable.", True),
        ("not refundable", "Your order is not refundable.", True),
        ("refundable", "Do not worry: it is refundable.", True),
        ("refundable", "It is final.", False),
    ],
)
def test_a_denial_leaves_a_statement_unknown(text, answer, was_said):
    run = Run(run_id="r", steps=[], tool_calls=[], answer=answer)
    assert check_statements(run, [text], None) == {text: was_said}
