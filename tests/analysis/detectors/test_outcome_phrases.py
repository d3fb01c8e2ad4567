"""What the wording of a text says about success, failure and rejection."""

import pytest

from spangate.analysis.detectors.outcome_phrases import (
    claims_success,
    shows_failure,
    shows_rejection,
)

REPORT = (
    "Distributed systems fail in many ways. A timeout is the commonest error, and this report "
    "surveys how retries, budgets and circuit breakers keep one failure from spreading to the "
    "rest of a fleet, with figures from three operators."
)


@pytest.mark.parametrize(
    ("answer", "claims"),
    [
        ("Fixed the date parser.", True),
        ("All tests pass now.", True),
        ("Done! No errors remain.", True),
        ("The tests failed at first, so I fixed the import. They are green.", True),
        ("Your booking has been cancelled.", True),
        ("已修复，所有测试通过。", True),
        ("Fixed it. Let me know if it works for you.", True),
        ("Fixed the bug where the parser could not read dates.", True),
        ("修复了无法解析日期的问题。", True),
        ("Everything is working as expected.", True),
        ("I tried to get the tests to pass but ran out of time.", False),
        ("This needs to be fixed by someone with access.", False),
        ("Only 3 of 5 tests passed.", False),
        ("I couldn’t get the tests to pass.", False),
        ("I fixed the typo, but two tests are still failing.", False),
        ("The bug is not fixed.", False),
        ("Which file should I look at?", False),
        ("测试不通过。", False),
        ("修复不成功", False),
        ("任务未完成", False),
    ],
)
def test_claims(answer, claims):
    assert claims_success(answer) is claims


@pytest.mark.parametrize(
    ("output", "failure"),
    [
        ("The request timed out", True),
        ("搜索超时", True),
        ("生成不成功", True),
        ("ConnectionError: refused", True),
        (f"Error: the upstream model sent this back. {REPORT}", True),
        (f"报告生成失败：{'上游服务没有响应，' * 40}", True),
        (f"Traceback (most recent call last):\n{REPORT}", True),
        (f"Rate limit reached for this model. {REPORT}", True),
        ("502 Bad Gateway", True),
        ("The model is overloaded.", True),
        ("Trying to connect failed", True),
        ("Sales reached the annual quota in May.", False),
        ("Agent stopped due to iteration limit or time limit.", True),
        ("I don’t have enough information to write the report.", True),
        ("余额不足，请充值", True),
        ("The error rate fell from 5% to 2%.", False),
        ("异常检测是机器学习的重要应用。", False),
        ("Finished with no errors", False),
        ("found 3 sources, errors=0", False),
        ("没有错误，搜索成功", False),
        (REPORT, False),
    ],
)
def test_failures(output, failure):
    assert shows_failure(output) is failure


@pytest.mark.parametrize(
    ("review", "rejects"),
    [
        ("NEEDS_REVISION", True),
        ("The draft does not meet the requirements.", True),
        ("No, don't do that.", True),
        ("质量不达标", True),
        ("Not good enough.", True),
        ("approved: no", True),
        ("是否通过：否", True),
        ("是否通过：是", False),
        ("No revision needed.", False),
        ("Approved. What failed last time is fixed.", False),
    ],
)
def test_rejections(review, rejects):
    assert shows_rejection(review) is rejects
