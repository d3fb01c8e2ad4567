"""A real browser, which fails a test on any console error or outside request, and a real server."""

import re
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.report.html.traffic import run_spans, stored, traffic
from tests.support import cli, cli_json, program

DISABLED_FEATURES = ("background-networking", "component-update", "sync", "quic", "gpu")
TIMEOUT_MS = 60_000
LABELS = {"task_type": "lookup", "model": "small", "prompt_version": "v1", "tool_version": "1.0"}
LABELS |= {"tenant": "tenant-0", "difficulty": "easy"}

expect.set_options(timeout=TIMEOUT_MS)


# Playwright runs an event loop in this thread, which must be gone before other modules' tests.
@pytest.fixture(scope="module")
def browser():
    flags = [f"--disable-{name}" for name in DISABLED_FEATURES]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=flags)


@pytest.fixture
def visit(browser):
    """Open an address in a new tab."""
    problems = []

    def open_tab(address, *, expects_failures=False, **options):
        page = cleanup.enter_context(browser.new_context(**options)).new_page()
        own = ("data:", re.match(r"http://[^/]+/|file:[^#]+", address)[0])
        page.set_default_timeout(TIMEOUT_MS)
        ignored = "Failed to load resource" if expects_failures else ()
        page.on("console", lambda said: said.text.startswith(ignored) or problems.append(said.text))
        page.on("pageerror", problems.append)
        page.on("request", lambda asked: asked.url.startswith(own) or problems.append(asked.url))
        page.goto(address)
        return page

    with ExitStack() as cleanup:
        yield open_tab
    assert problems == []


@contextmanager
def serving(store, *options):
    with listening("serve", store, "--port", "0", "--no-grpc", *options) as (address, _):
        yield address


@contextmanager
def listening(*options):
    """Run a command that serves pages, and yield its address and its process."""
    command = [sys.executable, "-m", "spangate"]
    with subprocess.Popen([*command, *options], stderr=subprocess.PIPE, encoding="utf-8") as server:
        try:
            log = ""
            while not (found := re.search(r"http://127\.0\.0\.1:\d+", log)):
                line = server.stderr.readline()
                assert line, log
                log += line
            yield found[0] + "/", server
        finally:
            server.kill()


def run_report_command(folder, *arguments, **options):
    """Run `spangate report`, and return the address of the file that it wrote."""
    done = cli("report", *arguments, "-o", folder / "report.html", **options)
    assert done.returncode == 0, done.stderr
    return (folder / "report.html").as_uri() + "#/"


@pytest.fixture(scope="session")
def store(tmp_path_factory):
    now = time.time_ns()
    astray = run_spans("astray", "lookup-002", 6, fault="argument", labels=LABELS, start=now)
    spans = [*traffic(broken=(0, 3), seed=1, end=now), *astray]
    return stored(tmp_path_factory.mktemp("pages") / "runs", spans)


@pytest.fixture(scope="session")
def evaluation(store):
    dimensions = ("--by", "model", "--by", "task_type")
    return cli_json("eval", store, *dimensions)


@pytest.fixture(scope="session", params=["file", "live"])
def home(request, store):
    """The overview of the same runs, saved and served."""
    if request.param == "file":
        yield run_report_command(store.parent, store)
    else:
        with serving(store) as address:
            yield address
