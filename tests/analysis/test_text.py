"""What is read from text: claims, failures, loops, mechanisms and evidence."""

import pytest

from spangate.analysis.detectors.phrases import claims_success, shows_failure, shows_rejection
from spangate.results.evaluation import evaluate
from tests.builders import call, card_of, finish, node, run_of, step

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


SPLIT, FOUND, DRAFT = (
    node("split", "q1, q2"),
    node("researcher", "3 sources"),
    node("writer", REPORT),
)


@pytest.mark.parametrize(
    ("nodes", "success", "stage"),
    [
        ([SPLIT, FOUND, DRAFT], True, None),
        ([DRAFT, node("reviewer", "rework"), DRAFT, node("reviewer", "decision=pass")], True, None),
        ([node("researcher", "timed out"), FOUND, DRAFT], True, None),
        ([SPLIT, FOUND, DRAFT, node("reviewer", "不通过")], False, "generation"),
        ([SPLIT, FOUND, node("writer", "")], False, "generation"),
        ([SPLIT, node("researcher", "search timed out"), node("writer", "")], False, "retrieval"),
        ([SPLIT, FOUND, node("writer", "(empty)")], False, "generation"),
        ([SPLIT, node("researcher", "Found 0 documents"), node("writer", "")], False, "retrieval"),
        ([node("split", "拆分失败"), node("researcher", [])], False, "planning"),
    ],
)
def test_the_final_state_of_a_step_log(nodes, success, stage):
    card = card_of(*nodes)
    assert (card.success, card.success_source) == (success, "final_state")
    assert card.failure_attribution == stage


def test_node_names_are_configurable():
    nodes = node("gather", "Error: 503"), node("pen", "")
    stages = {"stages": {"retrieval": ["gather"], "generation": ["pen"]}}
    assert card_of(*nodes, sections=stages).failure_attribution == "retrieval"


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


@pytest.mark.parametrize(
    ("sign", "flag"),
    [
        (step("mark", "reflection"), "reflection"),
        (call("recallMemory"), "memory_recall"),
        (node("researcher", "记忆命中 2 条"), "memory_recall"),
        (node("reviewer", "Sources conflict; corrected it"), "conflict_correction"),
        (node("reviewer", "发现冲突，已修正"), "conflict_correction"),
        (node("code_interpreter", "42"), "code_execution"),
        (node("reviewer", "no conflict found"), None),
        (node("resolve_conflict", "no conflict found"), None),
        (node("reviewer", "发现冲突，修正不成功"), None),
        (node("researcher", "The maker recalled a million cars"), None),
        (node("writer", "Skipped reflection; code execution disabled"), None),
        (node("reviewer", "未发现冲突，无需修正"), None),
        (node("writer", "I did not execute any code; no reflection was needed"), None),
    ],
)  # fmt: skip
def test_mechanisms(sign, flag):
    card = card_of(sign)
    flags = [name for name in card.__struct_fields__ if name.startswith("has_")]
    assert [name for name in flags if getattr(card, name)] == ([f"has_{flag}"] if flag else [])


def test_evidence_coverage():
    answer = finish("1. Order A-1001: $1,049.90 refunded as R-77x in 14 days.")
    run = run_of(call("refund", {"amount": 1049.9, "days": 140}), answer, goal="Refund A-1001")
    assert evaluate(run).runs[0].evidence_coverage == 2 / 4
    assert card_of(step("tool", "unseen"), answer).evidence_coverage is None
