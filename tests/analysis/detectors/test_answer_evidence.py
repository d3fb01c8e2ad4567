"""Which numbers and ids in an answer count as supported."""

from spangate.results.evaluation import evaluate
from tests.builders import call, card_of, finish, run_of, step


def test_evidence_coverage():
    answer = finish("1. Order A-1001: $1,049.90 refunded as R-77x in 14 days.")
    run = run_of(call("refund", {"amount": 1049.9, "days": 140}), answer, goal="Refund A-1001")
    assert evaluate(run).runs[0].evidence_coverage == 2 / 4
    assert card_of(step("tool", "unseen"), answer).evidence_coverage is None
