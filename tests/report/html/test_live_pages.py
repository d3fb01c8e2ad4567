"""The dashboard while runs arrive, while the server is away, and while a person reviews."""

import signal
import time
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from playwright.sync_api import expect

from tests.report.html.conftest import listening, serving
from tests.report.html.traffic import ENGLISH, SECOND, run_spans, stored
from tests.support import cli, cli_json

LONG_NAME = "a_tool_with_a_name_that_goes_on_and_on_and_on_and_has_no_space_in_it"


def recent(run_id, case, trial, *, age_s=120, **more):
    return run_spans(run_id, case, trial, start=time.time_ns() - age_s * SECOND, **more)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """A store that the tests add to, each under a tenant or a case of its own."""
    folder = tmp_path_factory.mktemp("live")
    (folder / "suite.yaml").write_text(f"defaults: {{forbidden: [{LONG_NAME}]}}")
    spans = [
        *recent("a1", "a", 1, labels={"tenant": "acme"}),
        *recent("a2", "a", 2, labels={"tenant": "acme"}),
        *recent("g1", "g", 1, labels={"tenant": "globex"}, fault="timeout"),
    ]
    store, options = stored(folder / "runs", spans), ("--suite", folder / "suite.yaml")
    with listening("serve", store, "--port", "0", "--no-grpc", *options) as (home, process):
        yield home, store, process


def test_nothing_moves_or_closes_when_another_trial_arrives(server, visit):
    home, store, _ = server
    output = "\n".join(f"line {number}" for number in range(150))
    stored(store, recent("m1", "moving", 1, fault="argument", output=output, searches=8))
    page = visit(f"{home}run?id=m1")
    expect(page.locator("#review")).to_be_attached()
    page.locator("#step-8 summary").click()
    page.get_by_label("Note").evaluate("box => box.value = 'half a note'")
    payload = page.locator("#step-8 pre").last
    payload.evaluate("box => box.scrollTop = 300")
    before = payload.bounding_box()

    stored(store, recent("m2", "moving", 2, output=output, searches=8))
    expect(page.get_by_role("link", name="Beside a passing trial")).to_be_attached()
    expect(page.locator(".lead")).to_contain_text("It first went wrong")
    assert payload.bounding_box() == pytest.approx(before, abs=1)
    assert payload.evaluate("box => box.scrollTop") == 300
    expect(page.locator("#step-8 summary")).to_be_focused()
    expect(page.get_by_label("Note")).to_have_value("half a note")


def test_figures_never_stand_under_another_tenants_name(server, visit):
    page = visit(f"{server[0]}?tenant=acme", expects_failures=True)
    expect(page.locator("h1")).to_have_text("2 of 2 runs passed")
    with page.expect_response(lambda reply: reply.status == 304):
        pass
    page.context.set_offline(True)
    page.get_by_label("Tenant").select_option(label="globex")
    expect(page.locator("#status")).to_have_text("Disconnected")
    expect(page.locator("h1")).to_be_hidden()
    page.context.set_offline(False)
    expect(page.get_by_role("heading", level=1)).to_have_text("0 of 1 run passed")
    expect(page.locator("#status")).to_have_text("Live")


def test_the_status_is_true(server, visit):
    home, _, process = server
    page = visit(home)
    page.locator("h1").select_text()
    expect(page.locator("#status")).to_have_text("Paused")
    page.evaluate("getSelection().removeAllRanges()")
    expect(page.locator("#status")).to_have_text("Live")
    process.send_signal(signal.SIGSTOP)
    try:
        expect(page.locator("#status")).to_have_text("Disconnected")
    finally:
        process.send_signal(signal.SIGCONT)
    expect(page.locator("#status")).to_have_text("Live")


def test_the_latest_hour_is_by_the_clock(server, visit):
    home, store, _ = server
    for name, age_s in (("old", 7200), ("now", 60), ("fast", -86400)):
        stored(store, recent(name, name, 1, age_s=age_s, labels={"tenant": "clocks"}))
    page = visit(f"{home}runs?tenant=clocks")
    expect(page.locator(".runs tbody tr")).to_have_count(3)
    page.locator("[data-filter=time]").select_option(label="Latest hour")
    expect(page.locator(".runs tbody th > a")).to_have_text(["now trial 1"])
    page.goto(f"{home}runs?case=old&time=hour")
    expect(page.locator("h1")).to_contain_text("0 runs")


def test_a_run_under_way_grows(server, visit):
    home, store, _ = server
    spans = recent("going", "growing", None, age_s=20)
    spans[0].case_id = "growing"
    stored(store, spans[:2])
    page = visit(home)
    page.locator(".under-way a").click()
    expect(page.locator(".overline")).to_contain_text("Under way")
    expect(page.locator("h1")).to_have_text("growing")
    stored(store, spans[2:4])
    expect(page.locator(".step")).to_have_count(4)
    stored(store, spans[4:])
    expect(page.locator("h1")).to_have_text("growing trial 1")
    expect(page.locator(".overline")).to_contain_text("Passed")


def test_a_forbidden_call_raises_an_alert_that_leads_to_its_step_on_a_phone(server, visit):
    home, store, _ = server
    words = {**ENGLISH, "tools": ("search", "read", LONG_NAME)}
    labels = {"tenant": LONG_NAME, "task_type": LONG_NAME}
    stored(store, recent("f1", "f", 1, words=words, labels=labels))
    page = visit(f"{home}?tenant=nobody", viewport={"width": 360, "height": 700})
    expect(page.locator(".alerts")).to_contain_text(LONG_NAME)
    expect(page.locator("h1")).to_have_text("No run matches these filters")
    assert page.locator("html").evaluate("html => html.scrollWidth") == 360
    for menu in page.locator("#filters select").all():
        expect(menu).to_be_in_viewport(ratio=1)
    page.locator(".alerts a").first.click()
    expect(page.locator("[data-current] .name")).to_contain_text(LONG_NAME[:20])
    assert page.locator("html").evaluate("html => html.scrollWidth") == 360


def test_trial_numbers_stay_when_older_runs_leave_the_dashboard(tmp_path, visit):
    store = stored(tmp_path / "runs", recent("t1", "c", None, age_s=300))
    with serving(store, "--live-runs", "2") as home:
        page = visit(f"{home}runs")
        names = page.locator(".runs tbody th > a")
        expect(names).to_have_text(["c trial 1"])
        stored(
            store, [s for n in (2, 3, 4) for s in recent(f"t{n}", "c", None, age_s=300 - n * 30)]
        )
        expect(names).to_have_text(["c trial 4", "c trial 3"])
        page.close()


def test_the_queue_is_reviewed_with_the_keyboard(tmp_path, visit):
    spans = [span for n in range(3) for span in recent(f"q{n}", f"c{n}", 1, fault="unjudged")]
    store = stored(tmp_path / "runs", spans)
    with serving(store) as home:
        page = visit(f"{home}review")
        page.get_by_role("link", name="Start reviewing").press("Enter")
        seen = []
        for keys in (["n", *"off", "Enter", "w", "2", "Enter", "f"], ["s"], ["p"]):
            run_id = page.locator("#review.queued")
            for earlier in seen:
                expect(run_id).not_to_have_attribute("data-run-id", earlier)
            seen.append(run_id.get_attribute("data-run-id"))
            for key in keys:
                page.keyboard.press(key)
        expect(page.locator("h1")).to_have_text("1 run to review next")
        expect(page.locator(".listing")).to_contain_text("2, of which 2 are random")
        page.close()
    reviews = {card["run_id"]: card["review"] for card in cli_json("eval", store)["runs"]}
    failed, skipped, passed = map(reviews.get, seen)
    assert (failed["passed"], failed["step"], failed["note"]) == (False, 2, "off")
    assert (skipped, passed["passed"]) == (None, True)


def test_an_empty_token_is_refused(tmp_path):
    done = cli("serve", tmp_path / "runs", "--token", "", "--port", "0", "--no-grpc")
    assert (done.returncode, "the token is empty" in done.stderr) == (3, True)


def test_a_wrong_password_and_an_unknown_path_get_pages(tmp_path, visit):
    with serving(tmp_path / "runs", "--token", "right") as home:
        for password, title in (("wrong", "needs its token"), ("right", "no page at this address")):
            credentials = {"username": "", "password": password}
            page = visit(f"{home}no/such", http_credentials=credentials, expects_failures=True)
            expect(page.locator("h1")).to_contain_text(title)
        with pytest.raises(HTTPError) as refusal, urlopen(Request(f"{home}v1/traces", b"{}")):
            pass
        with refusal.value:
            assert refusal.value.headers["Content-Type"] == "application/json"
