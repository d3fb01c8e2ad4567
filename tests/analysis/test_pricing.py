"""The cached rates are the table's own, and a damaged cache is only a slower start."""

import os
import subprocess
import sys
from datetime import datetime

import pytest
from genai_prices import Usage, calc_price

from spangate.analysis.pricing import price_call
from spangate.trajectory import Span

TIMES = ["2024-01-01T00:00", "2025-06-09T23:59", "2025-06-10T00:00", "2026-09-01T16:29"]


@pytest.mark.parametrize("model", ["gpt-4o", "o3", "deepseek-chat", "claude-sonnet-4-6"])
@pytest.mark.parametrize("time", [*TIMES, "2026-09-01T16:30"])
def test_a_call_costs_what_the_table_says_for_its_time(model, time):
    when = datetime.fromisoformat(time + "+00:00")
    tokens = {"input_tokens": 300_000, "output_tokens": 1000}
    call = Span("", "", model=model, start_ns=int(when.timestamp()) * 10**9, **tokens)
    listed = calc_price(Usage(**tokens), model, genai_request_timestamp=when)
    assert price_call(call, {}) == pytest.approx(float(listed.total_price))


def test_the_table_is_loaded_once_and_again_if_the_cache_is_damaged(tmp_path):
    script = """
import sys
from spangate.analysis.pricing import price_call, Span
print(price_call(Span("", "", model="o3", input_tokens=5, output_tokens=7), {}))
print("genai_prices" in sys.modules)
"""
    homes = dict.fromkeys(
        ("HOME", "XDG_CACHE_HOME", "WIN_PD_OVERRIDE_LOCAL_APPDATA"), str(tmp_path)
    )

    def price():
        command = [sys.executable, "-c", script]
        return subprocess.check_output(command, env=os.environ | homes, text=True).split()

    cost, loaded = price()
    assert (float(cost) > 0, loaded) == (True, "True")
    assert price() == [cost, "False"]
    (file,) = tmp_path.rglob("prices/*.json")
    file.write_bytes(file.read_bytes()[:20])
    assert price() == [cost, "True"]
