"""What a saved report holds when there are very many runs."""

import gzip
import json
import re
from base64 import b64decode

import pytest

from spangate.report.html import write_report
from spangate.store import Store
from tests.report.html.traffic import stored, traffic
from tests.results.conftest import few_in_memory  # noqa: F401
from tests.store.making import run_spans


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return stored(tmp_path_factory.mktemp("report") / "runs", traffic())


@pytest.fixture
def report(runs, tmp_path, monkeypatch):
    monkeypatch.setattr("spangate.report.html.saved_pages.MAX_PLAIN_BYTES", 10**9)
    monkeypatch.setattr("spangate.report.html.saved_pages.MAX_TIMELINE_STEPS", 200)
    monkeypatch.setattr("spangate.report.html.saved_pages.MAX_FILTER_VALUES", 4)
    return lambda: write_report(tmp_path / "report.html", runs).read_text(encoding="utf-8")


def test_cards_on_disk_give_the_same_report(report, request):
    held = report()
    request.getfixturevalue("few_in_memory")
    assert report() == held


def test_beyond_its_rows_a_report_still_counts_every_run(report, request, monkeypatch):
    request.getfixturevalue("few_in_memory")

    def headline(html):
        return re.search(r"<h1.*?</h1>", html, re.DOTALL)[0]

    whole = report()
    monkeypatch.setattr("spangate.report.html.saved_pages.MAX_LISTED_RUNS", 20)
    capped = report()
    assert headline(capped) == headline(whole)
    assert ("The figures count all" in capped, "The figures count all" in whole) == (True, False)
    block, place = re.search(r"(\d+):(\d+)/listing\b", capped).groups()
    packed = re.search(rf'id="block-{block}">(.*?)</script>', capped)[1]
    listing = json.loads(gzip.decompress(b64decode(packed)))[int(place)]
    assert len(listing["rows"]) == 20
    assert {row for _, _, rows in listing["lists"] for row in rows} == set(range(20))


def test_a_folder_of_stores_is_a_source(tmp_path):
    for number in range(2):
        Store(tmp_path / "week" / str(number), create=True).add(run_spans(number))
    html = write_report(tmp_path / "report.html", tmp_path / "week").read_text(encoding="utf-8")
    assert "2 of 2 runs passed" in re.sub(r"<.*?>", "", html)
