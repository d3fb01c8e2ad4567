"""The report and the dashboard without a browser."""

import json
import re
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest

from spangate.report.html import write_report
from spangate.results.metrics import HEADLINE_METRICS, Metric
from tests.report.html.conftest import serving
from tests.report.html.traffic import ENGLISH, run_spans, stored, traffic
from tests.support import CAPTURES, cli, cli_json

LONG = "the quick brown fox " * 300 + "FINAL-WORDS"


def report_html(tmp_path, *sources, **options):
    return write_report(tmp_path / "report.html", *sources, **options).read_text("utf-8")


def test_whole_payloads_are_held_only_on_request_and_secrets_never(tmp_path):
    words = {**ENGLISH, "goal": LONG, "answer": LONG, "error": LONG}
    output = f"write to jane.doe@corp-mail.com {LONG}"
    store = stored(tmp_path / "runs", run_spans("a", "c", 1, words=words, output=output))
    summary, whole = (report_html(tmp_path, store, full_payloads=full) for full in (False, True))
    assert "the quick brown fox" in summary
    assert "FINAL-WORDS" not in summary
    assert "FINAL-WORDS" in whole
    assert "jane.doe" not in summary + whole


def test_timelines_come_from_standard_input_too(tmp_path):
    trace = (CAPTURES / "pydantic-ai" / "trace.otlp.jsonl").read_text("utf-8")
    file = tmp_path / "new" / "folder" / "report.html"
    assert cli_json("report", "-", "-o", file, input=trace)["bytes"] == file.stat().st_size
    assert 'id="step-1"' in file.read_text("utf-8")


def test_every_capture_is_rendered(tmp_path):
    html = report_html(tmp_path, *CAPTURES.glob("*/trace.pb"))
    assert "holds the timeline of every run" in html


def test_results_files_are_gated_with_the_options_of_the_gate(tmp_path):
    for name, passed in (("before", True), ("after", False)):
        rows = [{"case_id": f"c{n}", "trial": 1, "passed": passed or n > 0} for n in range(12)]
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    sides = {"baseline": tmp_path / "before.jsonl"}
    assert 'data-gate="BLOCK"' in report_html(tmp_path, tmp_path / "after.jsonl", **sides)
    lenient = report_html(tmp_path, tmp_path / "after.jsonl", **sides, min_trials=1)
    assert 'data-gate="WARN"' in lenient
    assert "none of its steps" in lenient


def test_one_store_may_hold_both_sides(tmp_path):
    spans = [
        span
        for side, fault in (("baseline", None), ("candidate", "blind"))
        for trial in (1, 2, 3)
        for span in run_spans(f"{side}{trial}", "c", trial, fault=fault, labels={"side": side})
    ]
    store = stored(tmp_path / "runs", spans)
    html = report_html(tmp_path, store, baseline=store)
    assert "3/3 → 0/3" in html
    assert "0 of 3 runs passed" in html


def test_injected_faults_get_their_table(tmp_path):
    spans = run_spans("a", "c", 1, fault="timeout")
    next(span for span in spans if span.ok is False).fault = "timeout"
    assert "How the agent handles" in report_html(tmp_path, stored(tmp_path / "hit", spans))
    assert "How the agent handles" not in report_html(
        tmp_path, stored(tmp_path / "no", traffic(1, 1))
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.json"], "absent.json"),
        (["trace.pb", "-o", "."], "this is a folder"),
        (["trace.pb", "-o", "trace.pb"], "would replace its own source"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_report_html(arguments, message, tmp_path):
    trace = (CAPTURES / "strands" / "trace.pb").read_bytes()
    (tmp_path / "trace.pb").write_bytes(trace)
    done = cli("report", *arguments, cwd=tmp_path)
    assert (done.returncode, message in done.stderr) == (3, True), done.stderr
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [trace]


def test_the_server_answers_any_address_sensibly(store):
    def status(path):
        try:
            with urlopen(home + path) as reply:
                return reply.status
        except HTTPError as error:
            with error:
                return error.code

    with serving(store) as home:
        for path in ("run", "run?id=absent", "changes", "faults"):
            assert status(path) == 404, path
        for query in (
            "page=0",
            "page=-1",
            "page=999",
            "page=%C2%B2",
            "time=x",
            "code=%00&case=%ff",
        ):
            assert status(f"runs?{query}") == status(f"cases?{query}") == 200, query
        with urlopen(home) as reply:
            policy = reply.headers["Content-Security-Policy"]
        assert policy.startswith("default-src 'none'")
        assert not re.search("unsafe|http", policy)


def test_a_new_headline_metric_gets_a_tile_from_its_declaration_alone(tmp_path, monkeypatch):
    added = [
        Metric("calls_per_run", "Calls per run", "number", "tool_calls", per="1", headline=True),
        Metric("all_calls", "All calls", "count", "sum(tool_calls)", headline=True),
        Metric("p50_calls", "P50 calls", "count", "tool_calls", percentile=0.5, headline=True),
    ]
    for module in ("results.trends", "report.html.views"):
        monkeypatch.setattr(f"spangate.{module}.HEADLINE_METRICS", (*HEADLINE_METRICS, *added))
    spans = [*run_spans("a", "c", 1, searches=1), *run_spans("b", "c", 2, searches=3)]
    html = report_html(tmp_path, stored(tmp_path / "runs", spans))
    text = " ".join(re.sub(r"<.*?>", " ", html).split())
    assert "Calls per run 4.00 8 over 2 All calls 8 in 2 runs P50 calls 4 2 of 2 known" in text
