from benchmarks.labels import agreement
from tests.support import ROOT, public_data


def test_the_agreement_in_the_docs_is_current():
    page = (ROOT / "docs" / "judge.md").read_text(encoding="utf-8")
    rows = [f"| {' | '.join(row)} |" for row in agreement(public_data("agentrx"))]
    assert len(rows) == 6
    assert "\n".join(rows) in page
