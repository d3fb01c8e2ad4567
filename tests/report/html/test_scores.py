"""Scores that a suite declares, in the report and on the dashboard."""

import pytest
from playwright.sync_api import expect

from spangate.report.display import format_score
from tests.report.html.conftest import run_report_command, serving
from tests.report.html.traffic import run_spans, stored, traffic
from tests.support import cli_json

NAME = "<img src=x onerror=alert(1)>"
SUITE = f"""
scores:
  "{NAME}": {{python: "report_scorers:calls", higher_is_better: false}}
  order: {{python: "report_scorers:order"}}
"""
SCORERS = """
def calls(run):
    return len(run.tool_calls), "<b>counted</b>"

def order(data):
    return data["order"]
"""


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scores")
    (folder / "report_scorers.py").write_text(SCORERS)
    (folder / "suite.yaml").write_text(SUITE)
    return folder / "suite.yaml"


def test_the_dashboard_shows_each_score_and_its_reason_as_text(visit, suite, tmp_path):
    store = stored(tmp_path / "runs", traffic(cases=6, trials=4))
    mean = cli_json("eval", store, "--suite", suite)["summary"]["scores"][NAME]["mean"]
    with serving(store, "--suite", suite) as address:
        page = visit(address)
        expect(page.locator(".scores h3")).to_have_text([f"{NAME} lower is better", "order"])
        expect(page.locator(".scores .figure")).to_have_text([format_score(mean), "unknown"])
        expect(page.locator("main")).to_contain_text("order is unknown in 24 of 24 runs")
        expect(page.locator(".scores .spread")).to_contain_text("and all 4.000–5.000")
        expect(page.get_by_label("Scores by task type").locator("tbody tr")).to_have_count(3)
        page.locator(".runs tbody th > a").first.click()
        expect(page.locator(".run-scores .wide")).to_contain_text(["<b>counted</b>", "KeyError"])
        page.get_by_role("link", name="Mechanisms").click()
        expect(page.locator(".metrics thead")).to_contain_text(NAME)
        page.close()


def test_the_changes_show_a_score_that_got_worse(visit, suite, tmp_path):
    for side, searches in (("old", 1), ("new", 3)):
        runs = (
            run_spans(f"{side}{n}", f"c{n // 3}", n % 3 + 1, searches=searches) for n in range(30)
        )
        stored(tmp_path / side, [span for spans in runs for span in spans])
    home = run_report_command(tmp_path, "new", "--baseline", "old", "--suite", suite, cwd=tmp_path)
    row = visit(f"{home}changes").locator(".changes tr", has_text=NAME)
    expect(row).to_contain_text("3.000 → 5.000")
    expect(row.locator(".worse")).to_have_text("+2.000")
