"""In a browser: what only the file or only the server does, and text that looks like markup."""

import json
import os
import subprocess
import sys
from contextlib import nullcontext

import pytest
from playwright.sync_api import expect

from spangate.report.html import saved_pages, write_report
from tests.report.html.conftest import run_report_command, serving
from tests.report.html.traffic import CHINESE, ENGLISH, run_spans, stored, traffic
from tests.support import cli_json, public_data

CASE = "a<b & c"
OUTPUT = "</td><i>done</i>"
LABEL = "\"'></script></template><i>=&x=#?/ +%41 退款"


@pytest.mark.parametrize("kind", ["plain", "compressed", "live"])
def test_text_stays_text(kind, tmp_path, visit, monkeypatch):
    words = {**ENGLISH, "tools": (OUTPUT, "read", LABEL), "goal": LABEL, "error": OUTPUT}
    labels = {"tenant": LABEL, "task_type": LABEL}
    failed = run_spans(LABEL, CASE, 1, fault="timeout", labels=labels, words=words, output=OUTPUT)
    store = stored(tmp_path / "runs", [*failed, *run_spans("b", CASE, 2, words=words)])
    if kind == "compressed":
        monkeypatch.setattr(saved_pages, "MAX_PLAIN_BYTES", 0)
    file = write_report(tmp_path / "report.html", store, title=OUTPUT)
    with serving(store) if kind == "live" else nullcontext(file.as_uri()) as home:
        page = visit(home)
        expect(page.locator(".runs tbody tr")).to_have_count(2)
        page.get_by_label("Tenant").select_option(value=f"={LABEL}")
        expect(page.locator("h1")).to_have_text("0 of 1 run passed")
        expect(page.locator(".runs tbody th > a")).to_have_text(f"{CASE} trial 1")
        expect(page.locator(".runs .goal")).to_have_text(LABEL)
        expect(page.locator(".runs tbody td")).to_have_count(6)
        for view, shown in (("Runs", ".runs"), ("Cases", ".grid")):
            page.get_by_role("link", name=view, exact=True).click()
            expect(page.locator(f"{shown} tbody th")).to_contain_text(CASE)
            expect(page.locator("i")).to_have_count(0)
        page.locator(".cell.failed").click()
        expect(page.locator("h1")).to_have_text(f"{CASE} trial 1")
        expect(page.locator(".overline .id")).to_have_text(LABEL)
        expect(page.locator("#step-2 pre").last).to_have_text(OUTPUT)
        expect(page.locator(".deviation")).to_contain_text(OUTPUT)
        expect(page.locator("i")).to_have_count(0)
        for layout, shown in (("Timeline", ".waterfall"), ("Beside a passing", ".comparison")):
            page.get_by_role("link", name=layout).click()
            expect(page.locator(shown)).to_contain_text(OUTPUT)
            expect(page.locator("i")).to_have_count(0)
        page.close()


def test_from_a_blocked_gate_to_the_step(tmp_path, visit):
    before = stored(tmp_path / "before", traffic(words=CHINESE))
    after = stored(tmp_path / "after", traffic(words=CHINESE, broken=(0, 3, 5), seed=1))
    verdict = cli_json("gate", "--baseline", before, "--candidate", after)
    page = visit(run_report_command(tmp_path, after, "--baseline", before, "--max-cost", "0.001"))
    expect(page.locator("h1")).to_have_text("The gate blocked this change")
    expect(page.locator("main > :first-child")).to_contain_text("Alert: cost cap")
    expect(page.locator(".reasons")).to_contain_text("Blocks")
    expect(page.locator("main")).not_to_contain_text("z =")

    page.get_by_role("link", name="Changes", exact=True).click()
    expect(page.locator(".panel.listing")).to_contain_text(verdict["power"]["note"][-30:])
    counts = "{baseline_passed}/{baseline_trials} → {candidate_passed}/{candidate_trials}"
    cells = page.locator(".changes td:first-of-type")
    expect(cells).to_have_text([counts.format(**case) for case in verdict["cases"]])
    expect(page.locator(".ranking tbody th").first).to_have_text(verdict["by_code"][0]["name"])

    page.locator(".changes a.go").first.click()
    expect(page.locator(".first .deviation")).to_be_in_viewport()
    expect(page.locator(".first .name")).to_have_text("修改订单")
    page.get_by_role("link", name="Beside a passing trial").click()
    expect(page.locator(".sides.head")).to_contain_text("The baseline's passing trial")
    expect(page.locator(".missing .name", has_text="读取订单")).to_have_count(1)


def test_the_file_says_what_it_left_out(store, evaluation, tmp_path, visit, monkeypatch):
    monkeypatch.setattr(saved_pages, "MAX_TIMELINE_STEPS", 400)
    monkeypatch.setattr(saved_pages, "MAX_FILTER_VALUES", 2)
    home = write_report(tmp_path / "report.html", store).as_uri()
    page = visit(home + "#/runs")
    expect(page.locator(".runs tbody tr")).to_have_count(len(evaluation["runs"]))
    marked = page.locator(".runs tr", has_text="no timeline")
    expect(page.locator("footer")).to_contain_text(f"({marked.count()} passed)")
    expect(marked.filter(has_text="Failed")).to_have_count(0)
    marked.first.get_by_role("link").click()
    expect(page.locator(".lead")).to_contain_text("spangate view SRC")
    expect(page.locator(".runs tbody tr")).to_have_count(1)

    page.goto(home + "#/?tenant=tenant-1&model=small")
    labels = [card["labels"] for card in evaluation["runs"]]
    count = sum((each["tenant"], each["model"]) == ("tenant-1", "small") for each in labels)
    expect(page.locator("h1")).to_have_text(f"{count} runs with these filters")
    expect(page.locator(".runs tbody tr")).to_have_count(count)


def test_unknown_is_not_zero(tmp_path, visit):
    page = visit(run_report_command(tmp_path, public_data("tau-bench/gpt-4o-airline.json.gz")))
    expect(page.locator("h1")).to_have_text("84 of 200 runs passed")
    expect(page.locator("[data-figure=cost_per_success]")).to_have_text("unknown")
    expect(page.locator("[data-figure=takeover_rate]")).to_have_text("unknown")
    expect(page.locator(".tiles .figure")).to_have_count(8)
    expect(page.locator(".tiles")).not_to_contain_text("unknown")
    page.get_by_role("link", name="All runs").click()
    page.get_by_role("link", name="Next").click()
    expect(page.locator(".pager")).to_contain_text("Runs 101 to 200 of 200")


def test_an_empty_store_says_how_to_send_a_run_which_then_appears(tmp_path, visit):
    with serving(tmp_path / "runs") as home:
        page = visit(home)
        expect(page.locator("h1")).to_have_text("Waiting for the first trace")
        exports, program, _ = page.locator("pre").all_inner_texts()
        settings = dict(line.split()[1].split("=") for line in exports.splitlines())
        assert settings["OTEL_EXPORTER_OTLP_ENDPOINT"] == home.rstrip("/")
        command = [sys.executable, "-c", program]
        subprocess.run(command, env=os.environ | settings, cwd=tmp_path, check=True)
        page.get_by_role("link", name="first-case").click()
        expect(page.locator("#step-1")).to_contain_text("search")
        page.close()


def test_a_server_with_a_token_keeps_its_pages_live(store, visit):
    with serving(store, "--token", "open-sesame", "--live-runs", "20") as home:
        page = visit(home, http_credentials={"username": "", "password": "open-sesame"})
        expect(page.locator(".scope")).to_contain_text("the newest 20 runs")
        page.get_by_label("Difficulty").select_option(label="hard")
        expect(page.locator("[data-figure=runs]")).not_to_have_text("20")
        expect(page.locator("#status")).to_have_text("Live")
        page.close()


@pytest.mark.parametrize("kind", ["file", "live"])
def test_a_users_own_label_is_a_filter_whatever_its_name(kind, tmp_path, visit):
    spans = [
        span
        for trial, region in enumerate(("eu", "eu", "us"), 1)
        for labels in [{"region": region, "hidden": str(trial), "querySelectorAll": region}]
        for span in run_spans(str(trial), "c", trial, labels=labels)
    ]
    store = stored(tmp_path / "runs", spans)
    file = write_report(tmp_path / "report.html", store)
    with serving(store) if kind == "live" else nullcontext(file.as_uri()) as home:
        page = visit(home)
        expect(page.locator("h1")).to_have_text("3 of 3 runs passed")
        page.get_by_label("Region").select_option(label="eu")
        expect(page.locator("h1")).to_have_text("2 of 2 runs passed")
        page.get_by_label("Hidden").select_option(label="2")
        expect(page.locator("h1")).to_contain_text("1 run")
        page.locator(".runs tbody th > a").click()
        expect(page.locator(".facts")).to_contain_text("Regioneu")
        expect(page.locator("#filters")).to_be_hidden()
        page.close()


def test_from_logs_without_verdicts_to_a_sub_agents_step(tmp_path, visit):
    def trajectory(name, goal, **more):
        steps = [{"source": "user", "message": goal}, {"source": "agent", "message": "Done."}]
        agent = {"name": name, "model_name": f"model of {name}"}
        return {"schema_version": "ATIF-v1.6", "agent": agent, "steps": steps, **more}

    log = tmp_path / "<i>log.jsonl"
    helper = trajectory("<i>helper", "Look")
    runs = [trajectory("main", f"Task {number}") for number in range(8)]
    runs.append(trajectory("main", OUTPUT, subagent_trajectories=[helper]))
    log.write_text("\n".join(map(json.dumps, runs)))
    page = visit(run_report_command(tmp_path, log))
    expect(page.locator("h1")).to_have_text("9 runs with no verdict")
    expect(page.locator("main")).not_to_contain_text("0 passed")
    page.locator(".to-open").get_by_role("link", name=OUTPUT).click()
    expect(page.locator(".facts")).to_contain_text("model of main, model of <i>helper")
    expect(page.locator(".facts")).to_contain_text(str(log))
    expect(page.locator(".step")).to_have_count(3)
    expect(page.locator(".subagent > summary .name")).to_have_text("<i>helper")
    expect(page.locator(".subagent .step")).to_have_id("step-3")
    expect(page.locator("i")).to_have_count(0)
