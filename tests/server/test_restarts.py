"""A kill loses no span, and a restart repeats no alert."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPException

import duckdb

from tests.alerts.traffic import run_spans, webhook
from tests.server.running import eventually, serving

KILLS = 20


def test_every_acknowledged_span_is_stored_once_after_twenty_kills(tmp_path):
    acknowledged, current, done = [], [], threading.Event()

    def is_taken(spans):
        with suppress(OSError, HTTPException):
            return current[-1].send(spans).status == 200

    def client():
        while not done.is_set():
            spans = run_spans(time.time(), steps=30)
            eventually(lambda spans=spans: current and is_taken(spans))
            acknowledged.extend((span["traceId"], span["spanId"]) for span in spans)

    chance = random.Random(0)
    with ThreadPoolExecutor() as pool:
        clients = [pool.submit(client) for _ in range(3)]
        try:
            for _ in range(KILLS):
                with serving(tmp_path) as server:
                    current.append(server)
                    enough = len(acknowledged) + chance.randint(100, 1500)
                    eventually(lambda enough=enough: len(acknowledged) >= enough)
        finally:
            done.set()
        with serving(tmp_path) as server:
            current.append(server)
            for each in clients:
                each.result()
            eventually(lambda: not any(server.store.glob("_journal/*.journal")))
            server.child.terminate()
            assert server.child.wait() == 0
    # The files as they lie, with no reader of ours to hide a duplicate.
    rows = duckdb.read_parquet(f"{server.store}/*.parquet").select("trace_id, span_id").fetchall()
    assert sorted(rows) == sorted(acknowledged)


def test_an_alert_is_retried_sent_once_and_keeps_its_url_secret(tmp_path):
    with webhook(500) as (url, taken):
        options = ["--webhook", url, "--max-cost", 1]
        with serving(tmp_path, *options) as server:
            server.send(run_spans(time.time(), lies=True))
            eventually(lambda: taken)
            states = list(server.store.glob("_journal/alerts-*.json"))
            eventually(lambda: all('"untold":[]' in state.read_text() for state in states))
        log = server.log.read_text()
        with serving(tmp_path, *options) as server:
            eventually(lambda: server.metric("spangate_alerts_firing", code="false_claim"))
            server.send(run_spans(time.time(), lies=True) + run_spans(time.time(), cost=5.0))
            eventually(lambda: len(taken) > 1)
    assert [body["alerts"][0]["code"] for body in taken] == ["false_claim", "cost_cap"]
    assert "HTTP 500" in log
    assert "hush" not in log + server.log.read_text()
