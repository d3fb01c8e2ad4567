import pytest

from spangate.analysis.error_messages import mask_message


@pytest.mark.parametrize(
    ("message", "masked"),
    [
        ("No order A-1004 was found\n  at line 3", "No order * was found"),
        ("HTTP 503 from https://shop.example/orders?id=1", "HTTP 503 from *"),
        ("can't open '/tmp/a b.txt' for the user's run", "can't open * for the user's run"),
        (
            '{"error": "the gateway timed out", "id": "x"}',
            '{"error": "the gateway timed out", "id": *}',
        ),
        ("$305.20 exceeds gift_card_12 of <email:12ab34cd>", "* exceeds * of *"),
        ("550e8400-e29b-41d4-a716-446655440000 expired on 2024-05-10T10:00:00Z", "* expired on *"),
        ("订单A-1004不存在", "订单*不存在"),
    ],
)
def test_what_varies_is_masked(message, masked):
    assert mask_message(message) == masked
