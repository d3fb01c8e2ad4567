"""Each test runs on the file and on the live server."""

import re

import pytest
from playwright.sync_api import expect

from spangate import evaluate, load
from spangate.report.display import format_dollars, format_percent, format_seconds
from tests.report.html.traffic import SECOND

WEEK = 7 * 86400 * SECOND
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
    page.get_by_role("link", name="Beside a passing trial").click()
    expect(page.locator(".sides.head")).to_contain_text("Passing trial")
    expect(page.locator(".first.arguments .ours pre").first.locator("mark")).to_have_text("50")
    expect(page.locator(".first.arguments .theirs pre").first.locator("mark")).to_have_text("5")


def test_filters_narrow_every_figure_and_stay_in_the_link(page, evaluation, store, visit):
    page.get_by_label("Model").select_option(label="small")
    expect_figures(page, evaluation["by"]["model"]["small"])

    page.get_by_label("Model").select_option(label="All")
    page.get_by_label("Time", exact=False).first.select_option(label="Latest 7 days")
    runs = load(store)
    chosen = [run for run in runs if run.start_ns >= max(r.start_ns for r in runs) - WEEK]
    summary = evaluate(chosen).summary
    assert 0 < summary.runs < len(runs)
    expect_figures(page, {name: getattr(summary, name) for name in FIGURES})

    open_tab(page, "Runs")
    shared = visit(page.url)
    expect(shared.locator(".runs tbody tr")).to_have_count(summary.runs)
    expect(shared.locator("[data-filter=time]")).to_have_value("=week")
    shared.get_by_role("button", name="Clear").click()
    expect(shared.locator(".runs tbody tr")).to_have_count(len(runs))


def test_the_keyboard_reaches_a_step_and_opens_it(page):
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")  # skips the tabs and the filters
    page.keyboard.press("Tab")
    expect(page.locator("main :focus")).to_have_count(1)
    page.locator(".ranking a.go").first.press("Enter")
    expect(page.locator(".first summary")).to_be_focused()
    expect(page.locator(".first pre").first).to_be_visible()
    page.keyboard.press("Enter")
    expect(page.locator(".first pre").first).to_be_hidden()


def test_every_view_fits_a_narrow_dark_screen(visit, home):
    page = visit(home, viewport={"width": 360, "height": 700}, color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(18, 19, 22)")
    expect(page.locator("#views a", has_text="Patterns")).to_be_visible()
    for name in (*page.locator("#views a").all_inner_texts(), "Cases"):
        open_tab(page, name)
        assert page.locator("html").evaluate("html => html.scrollWidth") == 360, name
    page.locator(".cell.failed").first.click()
    expect(page.locator(".deviation")).to_be_in_viewport()
    assert page.locator("html").evaluate("html => html.scrollWidth") == 360


def test_a_count_leads_to_as_many_runs(page, evaluation):
    failures = evaluation["summary"]["failures"]
    failure = next(each for each in failures if 0 < each["first_in"] < each["runs"])
    row = page.locator(".ranking tr", has_text=failure["code"])
    expect(row.locator("td.n").first).to_have_text(str(failure["first_in"]))
    row.get_by_role("link", name=failure["code"]).click()
    expect(page.locator("h1")).to_contain_text(f"{failure['first_in']} run")
    expect(page.locator(".runs tbody tr")).to_have_count(failure["first_in"])


def test_every_figure_of_a_chart_is_text_too(page, evaluation):
    expect(page.locator(".period")).to_contain_text("In the latest day")
    expect(page.locator(".axes .y").first).to_have_text("100.0% 0.0%")
    expect(page.locator(".axes .x").first).to_have_text(re.compile(r"^\w+ \d+ \w+ \d+$"))
    page.get_by_text("The trends as a table").press("Enter")
    expect(page.locator(".trends tbody tr").last).to_contain_text("%")
    open_tab(page, "Cases")
    rates = page.locator(".pass-rates tr", has_text="pass^k").locator("td")
    expect(rates).to_have_text(list(map(format_percent, evaluation["summary"]["pass_hat_k"])))


def test_the_address_follows_the_open_step_and_opens_it(page, home, visit):
    page.goto(f"{home}run?id=astr")
    page.locator("#step-2 summary").click()
    expect(page).to_have_url(re.compile("step=2"))
    shared = visit(page.url)
    expect(shared.locator("[data-current]")).to_have_id("step-2")
    expect(shared.locator("#step-2 pre").first).to_be_in_viewport()
    expect(shared.locator("#step-2 pre").first).to_contain_text('\n  "page": 0\n')
    shared.get_by_role("link", name="Timeline").click()
    shared.locator("#step-4 a.line").click()
    expect(shared.locator(".conversation [data-current] > .call")).to_have_attribute("open", "")


def test_filters_outlast_a_visit_to_a_run(page, evaluation):
    page.get_by_label("Model").select_option(label="small")
    expect_figures(page, evaluation["by"]["model"]["small"])
    page.locator(".ranking a.go").first.click()
    page.get_by_role("link", name="Timeline").click()
    open_tab(page, "Mechanisms")
    open_tab(page, "Overview")
    expect(page.get_by_label("Model")).to_have_value("=small")
    expect_figures(page, evaluation["by"]["model"]["small"])
    page.get_by_role("button", name="Clear").click()
    expect_figures(page, evaluation["summary"])


def test_a_filter_that_no_run_passes_has_a_page(page, home):
    page.goto(f"{home}?tenant=nobody")
    expect(page.locator("h1")).to_have_text("No run matches these filters")
    page.get_by_role("link", name="Clear the filters").click()
    expect(locate_figure(page, "runs")).to_be_visible()


def test_columns_sort_both_ways(page, evaluation):
    costs = sorted(card["cost_usd"] for card in evaluation["runs"])
    for expected in (costs[::-1], costs):
        page.get_by_role("button", name="Cost").click()
        cells = page.locator(".runs tbody td:nth-last-child(3)")
        expect(cells).to_have_text(list(map(format_dollars, expected)))
    expect(page.locator("[aria-sort=ascending]")).to_have_text("Cost")


def test_the_patterns_say_what_could_have_been_seen(page):
    open_tab(page, "Patterns")
    expect(page.locator("h1")).to_contain_text("in failing runs")
    expect(page.locator(".lead")).to_contain_text("It tested")


def test_no_page_shows_our_backticks(page, home):
    for view in ("failures", "runs?code=state.blind_write", "run?id=astray"):
        page.goto(home + view)
        expect(page.locator("main code").first).to_be_visible()
        assert not re.search(r"`|<code>|\$0\.0000", page.locator("body").inner_text())
