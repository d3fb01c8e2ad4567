"""Error codes."""

import pytest

from spangate.outcomes import classify_error


@pytest.mark.parametrize(
    ("error_type", "message", "status", "code"),
    [
        ("httpx.ReadTimeout", "", None, "TIMEOUT"),
        ("ToolRetryError", "the gateway timed out", None, "TIMEOUT"),
        ("openai.RateLimitError", "invalid plan", None, "RATE_LIMITED"),
        ("PermissionError", "no such user", None, "PERMISSION_DENIED"),
        ("HTTPError", "timeout must be positive", 403, "PERMISSION_DENIED"),
        ("429", None, None, "RATE_LIMITED"),
        (None, "Error code: 401 - bad key", None, "PERMISSION_DENIED"),
        (None, "order 403 has shipped", None, "INTERNAL"),
        (None, "Error: order was cancelled last week", None, "INTERNAL"),
        ("FileNotFoundError", None, None, "NOT_FOUND"),
        ("ValueError", "user not found", None, "NOT_FOUND"),
        ("ValueError", "too large", None, "INVALID_ARGUMENT"),
        ("ConnectionRefusedError", None, None, "UNAVAILABLE"),
        ("asyncio.CancelledError", None, None, "CANCELLED"),
        (None, "请求超时", None, "TIMEOUT"),
        (None, None, None, "INTERNAL"),
    ],
)
def test_an_error_gets_its_code(error_type, message, status, code):
    assert classify_error(error_type, message, status) == code
