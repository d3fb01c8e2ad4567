"""Finding a run and reading it, in the saved file and with `spangate view`."""

import json
from contextlib import nullcontext
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest
from playwright.sync_api import expect

from spangate.report.html import write_report
from spangate.report.html.navigation import STEPS_PER_PAGE
from tests.report.html.conftest import listening
from tests.report.html.traffic import END_NS, ENGLISH, SECOND, run_spans, stored

LONG_CASE = "tests/integration/" + "a_very_long_name_" * 5
REPLY = (
    "You have **two** options:\n\n1. a refund\n2. a swap\n\n" + "More detail. " * 40 + "The end."
)
LONG_RESULT = "word " * 2000 + "LAST-WORD order-77123"


def chat(trial, reward, request):
    call = {
        "id": "c1",
        "type": "function",
        "function": {"name": "look_up", "arguments": '{"a": 1}'},
    }
    messages = [
        {"role": "user", "content": "Filler. " * 40 + "My kettle is broken."},
        {"role": "assistant", "content": REPLY},
        {"role": "user", "content": request},
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "c1", "content": LONG_RESULT},
        {"role": "assistant", "content": "Done."},
    ]
    return {"task_id": "chat", "trial": trial, "reward": reward, "traj": messages}


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reading")
    for trial, (reward, wish) in enumerate([(1, "refund"), (0, "swap")]):
        record = chat(trial, reward, f"I would like a {wish}, please.")
        (folder / f"chat-{trial}.json").write_text(json.dumps([record]))
    spans = run_spans("long", "long", 1, fault="blind", searches=STEPS_PER_PAGE // 2 + 10)
    for number in range(310):
        spans += run_spans(f"many{number}", "many", number, searches=0, labels={"tenant": "big"})
    for model in ("one", "two"):
        spans += run_spans(model, LONG_CASE + model, 1, labels={"model": f"model-{model}"})
    for turn, session in enumerate("abab"):
        words, start = {**ENGLISH, "goal": f"Question {turn}"}, END_NS + (turn + 1) * 60 * SECOND
        own = run_spans(f"turn{turn}", None, None, words=words, start=start)
        own[-1].session = session
        spans += own
    return [stored(folder / "runs", spans), *sorted(folder.glob("chat-*.json"))]


@pytest.fixture(scope="module", params=["file", "view"])
def pages(request, sources, tmp_path_factory):
    if request.param == "file":
        file = write_report(tmp_path_factory.mktemp("file") / "report.html", *sources)
        server = nullcontext((file.as_uri() + "#/", None))
    else:
        server = listening("view", *sources, "--no-browser")
    with server as (address, _):
        yield address


def open_failed_chat(visit, pages):
    page = visit(f"{pages}runs?verdict=failed&q=kettle")
    page.get_by_role("link", name="chat trial 1").click()
    expect(page.locator(".conversation")).to_be_visible()
    return page


def test_a_run_is_found_by_a_word_of_its_goal(visit, pages):
    page = visit(pages)
    page.keyboard.press("/")
    page.keyboard.type("KETTLE broken")
    expect(page.locator("h1")).to_have_text("2 runs for “KETTLE broken”")
    expect(page.locator(".runs .goal").first).to_contain_text("Filler.")
    expect(page.get_by_role("searchbox")).to_be_focused()
    page.get_by_role("link", name="Failed").click()
    expect(page.locator("h1")).to_have_text("1 failed run for “KETTLE broken”")
    page.get_by_role("searchbox").fill("no such thing")
    expect(page.locator(".empty-note")).to_contain_text("No run matches")


def test_a_conversation_shows_whole_messages_and_folds_calls(visit, pages):
    page = open_failed_chat(visit, pages)
    expect(page.locator("#step-2 strong")).to_have_text("two")
    expect(page.locator("#step-2 li")).to_have_text(["a refund", "a swap"])
    expect(page.get_by_text("The end.")).to_be_visible()
    expect(page.locator("#step-3 .said.user")).to_contain_text("I would like a swap, please.")
    expect(page.locator("#step-4 + .tool summary")).to_contain_text("look_up")
    expect(page.locator("main")).not_to_contain_text("No such step")
    is_whole = "LAST-WORD" in page.locator(".tool").text_content()
    assert is_whole == pages.startswith("http")


def test_words_that_differ_from_the_passing_trial_are_marked_on_both_sides(visit, pages):
    page = open_failed_chat(visit, pages)
    page.get_by_role("link", name="Beside a passing trial").click()
    expect(page.locator("mark")).to_have_text(["swap", "refund"])
    for mark in page.locator("mark").all():
        expect(mark).to_be_visible()
    page.locator("#step-2.same summary").click()
    for side in ("ours", "theirs"):
        expect(page.locator(f"#step-2 .{side}").get_by_text("The end.")).to_be_visible()


def test_every_page_of_a_filtered_list_is_there(visit, pages):
    page = visit(f"{pages}runs?tenant=big")
    for start in (101, 201, 301):
        page.get_by_role("link", name="Next").click()
        expect(page.locator(".pager")).to_contain_text(f"Runs {start} to")
    expect(page.locator(".runs tbody tr")).to_have_count(10)
    expect(page.get_by_role("link", name="Next")).to_have_count(0)


def test_runs_can_be_told_apart(visit, pages):
    page = visit(f"{pages}runs?q=a_very_long&sort=model")
    names = [f"{LONG_CASE}{model} trial 1" for model in ("one", "two")]
    expect(page.locator(".runs tbody th > a")).to_have_text(names)
    expect(page.locator(".runs .models")).to_have_text(["model-one", "model-two"])
    page.get_by_role("searchbox").fill("kettle")
    expect(page.locator(".runs .source")).to_contain_text(["chat-0.json", "chat-1.json"])


def test_a_session_shows_its_turns_together(visit, pages):
    page = visit(f"{pages}runs?q=question")
    names = page.locator(".runs tbody th > a")
    expect(names).to_have_text([f"Question {turn}" for turn in (3, 1, 2, 0)])
    page.get_by_role("link", name="Turn 2 of 2").first.click()
    expect(names).to_have_text(["Question 1", "Question 3"])
    expect(page.locator(".answer").first).to_be_visible()
    names.first.click()
    page.get_by_role("link", name="Next turn").click()
    expect(page.locator(".earlier")).to_contain_text("Question 1")


def test_a_long_run_opens_where_it_went_wrong_and_any_step_has_an_address(visit, pages):
    page = visit(f"{pages}run?id=long")
    expect(page.locator(".first .deviation")).to_be_in_viewport()
    page.get_by_role("link", name="Previous").click()
    expect(page.locator("#step-1")).to_be_visible()
    expect(visit(f"{pages}run?id=long&step=200").locator("#step-200 pre").first).to_be_in_viewport()


def test_view_searches_payloads_too_and_receives_nothing(visit, sources):
    before = sorted(sources[0].rglob("*.parquet"))
    with listening("view", *sources, "--no-browser") as (home, _):
        page = visit(f"{home}runs?q=order-77123")
        expect(page.locator(".runs tbody tr")).to_have_count(2)
        expect(page.locator("#status")).to_have_count(0)
        for path in ("v1/traces", "v1/reviews"):
            with pytest.raises(HTTPError) as refusal, urlopen(Request(home + path, b"{}")):
                pass
            with refusal.value:
                assert refusal.value.code == 404
    assert sorted(sources[0].rglob("*.parquet")) == before


def test_variants_stand_side_by_side(visit, tmp_path):
    spans = [
        span
        for model, searches, fault in (("small", 0, "timeout"), ("large", 4, None))
        for case in range(14)
        for labels in [{"varied": f"model={model}", "invocation": "i"}]
        for span in run_spans(
            f"{model}{case}", f"c{case}", 1, fault=fault, searches=searches, labels=labels
        )
    ]
    file = write_report(tmp_path / "report.html", stored(tmp_path / "runs", spans))
    page = visit(f"{file.as_uri()}#/variants")
    expect(page.locator("main")).to_contain_text("model=large passes more often than model=small")
    expect(page.locator("main")).to_contain_text("model=small is cheaper than model=large")
    expect(page.get_by_role("img", name="Pass rate against cost").locator(".point")).to_have_count(
        2
    )
    page.get_by_role("link", name="Patterns").click()
    page.locator(".pattern[open] tbody th > a").first.click()
    expect(page.locator(".overline .verdict")).to_have_text("Failed")


def test_a_long_payload_leaves_the_finding_in_view(visit, tmp_path):
    spans = run_spans("tall", "c", 1, fault="blind", output=list(range(300)))
    file = write_report(tmp_path / "report.html", stored(tmp_path / "runs", spans))
    expect(
        visit(f"{file.as_uri()}#/run?id=tall").locator(".deviation .message")
    ).to_be_in_viewport()
