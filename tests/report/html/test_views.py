"""Each test runs on the file and on the live server."""

import pytest
from playwright.sync_api import expect

from spangate import evaluate, load
from spangate.report.display import format_dollars, format_percent, format_seconds
from tests.report.html.traffic import SECOND

FIGURES = {
    **dict.fromkeys(("runs", "passed", "failed"), "{:,}".format),
    "success_rate": format_percent,
    "cost_per_success": format_dollars,
    "p95_duration_s": format_seconds,
    "tool_error_rate": format_percent,
    "takeover_rate": format_percent,
    "budget_exhaustion_rate": format_percent,
    "safety_block_rate": format_percent,
    "undo_rate": format_percent,
}


def locate_figure(page, name):
    return page.locator(f"[data-figure={name}]")


def expect_figures(page, summary):
    for name, show in FIGURES.items():
        expect(locate_figure(page, name)).to_have_text(show(summary[name]))


def open_tab(page, name):
    page.get_by_role("navigation", name="Views").get_by_role("link", name=name).click()
    expect(page.locator("#views [aria-current]")).to_have_text(name)


@pytest.fixture
def page(visit, home, evaluation):
    page = visit(home)
    expect(locate_figure(page, "runs")).to_have_text(str(evaluation["summary"]["runs"]))
    return page


def test_the_figures_are_those_of_eval(page, evaluation):
    summary = evaluation["summary"]
    expect_figures(page, summary)
    low, high = summary["rates"]["success_rate"]["interval"]
    expect(page.locator(".tiles > div").first).to_contain_text(f"{low * 100:.0f}–{high:.0%}")
    for task_type, own in evaluation["by"]["task_type"].items():
        cells = page.locator(".metrics tr", has_text=task_type).locator("td > b")
        expect(cells).to_have_text([show(own[name]) for name, show in list(FIGURES.items())[3:]])

    open_tab(page, "Failures")
    expect(locate_figure(page, "wasted_cost")).to_have_text(format_dollars(summary["wasted_cost"]))
    codes = page.locator(".codes th a")
    expect(codes).to_have_text([each["code"] for each in summary["failures"]])
    page.get_by_role("link", name="Most wasted").click()
    costliest = max(summary["failures"], key=lambda each: each["wasted_cost"] or 0)
    expect(codes.first).to_have_text(costliest["code"])
    codes.first.click()
    expect(page.locator(".runs tbody tr")).to_have_count(costliest["runs"])

    open_tab(page, "Cases")
    for name in ("pass_at_k", "pass_hat_k"):
        expect(locate_figure(page, name)).to_have_text(format_percent(summary[name][-1]))
    for verdict in ("passed", "failed", "unknown"):
        expect(page.locator(f".grid .cell.{verdict}")).to_have_count(summary[verdict])
    expect(page.locator(".grid .critical")).to_have_count(2)


def test_a_click_leads_from_the_overview_to_the_first_deviation(page, evaluation, visit):
    example = evaluation["summary"]["failures"][0]["example"]
    first = next(c for c in evaluation["runs"] if c["run_id"] == example)["first_deviation"]
    page.locator(".ranking a.go").first.click()
    deviation = page.locator(f"#step-{first['step']} .deviation")
    expect(deviation).to_be_in_viewport()
    expect(deviation).to_contain_text(first["message"])
    expect(deviation).to_contain_text("Remedy")
    expect(visit(page.url).locator(".deviation")).to_contain_text(first["code"])
    page.go_back()
    expect(locate_figure(page, "runs")).to_be_visible()


def test_a_passing_trial_is_shown_beside_a_failed_one(page, home):
    page.goto(f"{home}run?id=astray")
    expect(page.locator(".head .other")).to_contain_text("Passing trial")
    expect(page.locator(".first .what .step-summary")).to_contain_text("refund=50")
    expect(page.locator(".first.arguments .other .step-summary")).to_have_text("refund=5")


def test_filters_narrow_every_figure_and_stay_in_the_link(page, evaluation, store, visit):
    page.get_by_label("Model").select_option(label="small")
    expect_figures(page, evaluation["by"]["model"]["small"])

    page.get_by_label("Time", exact=False).first.select_option(label="Latest 7 days")
    runs = load(store)
    since = max(run.start_ns for run in runs) - 7 * 86400 * SECOND
    chosen = [run for run in runs if run.labels["model"] == "small" and run.start_ns >= since]
    summary = evaluate(chosen).summary
    assert 0 < summary.runs < evaluation["by"]["model"]["small"]["runs"]
    expect_figures(page, {name: getattr(summary, name) for name in FIGURES})

    open_tab(page, "Runs")
    shared = visit(page.url)
    expect(shared.locator(".runs tbody tr")).to_have_count(summary.runs)
    expect(shared.get_by_label("Model")).to_have_value("=small")
    shared.get_by_role("button", name="Clear").click()
    expect(shared.locator(".runs tbody tr")).to_have_count(len(runs))


def test_the_keyboard_reaches_a_step_and_opens_it(page):
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")  # skips the tabs and the filters
    page.keyboard.press("Tab")
    expect(page.locator("main :focus")).to_have_count(1)
    page.locator(".ranking a.go").first.press("Enter")
    expect(page.locator(".first summary")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator(".first pre").first).to_be_visible()


def test_every_view_fits_a_narrow_dark_screen(visit, home):
    page = visit(home, viewport={"width": 360, "height": 700}, color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(18, 19, 22)")
    expect(page.locator("#views a")).to_have_count(5)
    for name in ("Mechanisms", "Overview", "Failures", "Runs", "Cases"):
        open_tab(page, name)
        assert page.locator("html").evaluate("html => html.scrollWidth") == 360, name
    page.locator(".cell.failed").first.click()
    expect(page.locator(".deviation")).to_be_in_viewport()
    assert page.locator("html").evaluate("html => html.scrollWidth") == 360
