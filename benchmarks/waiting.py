"""What a user waits for where no peer does the same job: the gate, and a report of 10,000 runs."""

import json
import random
import shutil
import statistics
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

import spangate
from benchmarks import corpus
from benchmarks.harness import SPANGATE, cost, print_table
from benchmarks.large_store import start_server

RUNS = 10_000
QUIET = ("background-networking", "component-update", "sync", "quic", "gpu")


def gate(folder, cases, trials):
    chance = random.Random(cases)
    rates = [chance.uniform(0.5, 1) for _ in range(cases)]
    command = [SPANGATE, "gate"]
    for side in ("baseline", "candidate"):
        rows = (
            {"case_id": f"case-{case}", "trial": trial, "passed": chance.random() < rate}
            for case, rate in enumerate(rates)
            for trial in range(1, trials + 1)
        )
        (folder / side).write_text("\n".join(map(json.dumps, rows)), encoding="utf-8")
        command += [f"--{side}", folder / side]
    spent = cost(command, repeats=5, exit_codes=(0, 2, 4))
    return f"`gate`, {cases:,} cases of {trials} trials", f"{spent.cpu_s:.2f} CPU s"


def seconds_to_open(addresses, selector):
    flags = [f"--disable-{name}" for name in QUIET]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        for address in addresses:
            page = browser.new_page()
            started = time.perf_counter()
            page.goto(address)
            page.wait_for_selector(selector)
            page.evaluate("new Promise(requestAnimationFrame)")
            yield time.perf_counter() - started
            page.close()


def report(folder):
    traces, suite, page = (folder / name for name in ("traces.jsonl", "suite.json", "report.html"))
    corpus.write(traces, RUNS)
    suite.write_text(json.dumps(corpus.suite()), encoding="utf-8")
    spent = cost([SPANGATE, "report", traces, "--suite", suite, "-o", page], repeats=1)
    yield f"`report`, {RUNS:,} runs", f"{spent.cpu_s:.1f} CPU s, {page.stat().st_size / 1e6:.1f} MB"
    if shutil.which("chromium"):
        times = seconds_to_open([page.as_uri()] * 5, "h1")
        yield "opening it in Chromium", f"{statistics.median(times):.2f} s"


def long_run(folder):
    """A chat of 2,000 steps: Markdown replies, each with a call that returns 1 KB."""
    messages = []
    for number in range(667):
        call = {
            "id": f"c{number}",
            "function": {"name": "look_up", "arguments": f'{{"n": {number}}}'},
        }
        reply = f"About **item {number}**:\n\n" + "- a point that is worth making\n" * 8
        messages += [
            {"role": "user", "content": f"And item {number}?"},
            {"role": "assistant", "content": reply, "tool_calls": [call]},
            {"role": "tool", "tool_call_id": call["id"], "content": json.dumps([number] * 200)},
        ]
    log, page = folder / "chat.json", folder / "chat.html"
    log.write_text(json.dumps({"run_id": "long", "messages": messages}), encoding="utf-8")
    (run,) = spangate.load(log)
    cost([SPANGATE, "report", log, "-o", page], repeats=1)
    with start_server("view", log, "--no-browser") as home:
        for name, start in (("the file", f"{page.as_uri()}#"), ("`view`", home)):
            pages = [f"{start}/run?id={run.run_id}&step={step}" for step in (9, 600, 1200, 1800)]
            slowest = max(seconds_to_open(pages, "[data-current]"))
            yield (
                f"a run of {len(run.steps):,} steps in {name}, the slowest page",
                f"{slowest:.2f} s",
            )


def main():
    with TemporaryDirectory() as name:
        folder = Path(name)
        gates = [gate(folder, *size) for size in ((20, 5), (50, 5), (5000, 10))]
        pages = long_run(folder) if shutil.which("chromium") else ()
        print_table(("Work", "Takes"), [*gates, *report(folder), *pages])


if __name__ == "__main__":
    main()
