"""The official client asks `spangate mcp` why runs fail."""

import asyncio
import json
import os
import sys

from hypothesis import given
from hypothesis import strategies as st
from mcp import Client, StdioServerParameters

from spangate.mcp_server.server import cut_page
from tests.alerts.traffic import normalize_spans
from tests.production import foreign_run, id_of, store_of

LONG = "订单\x1b" * 5000 + "THE END"


def test_an_outline_first_and_one_step_on_request(tmp_path):
    calls = [("read", {"page": n}, LONG if n == 7 else n) for n in range(300)]
    bad = foreign_run(*calls, ("wipe", {"by": "ann@example.com"}, "ok"))
    store = store_of(tmp_path, bad, *(foreign_run() for _ in range(300)))
    (suite := tmp_path / "suite.yaml").write_text("defaults: {forbidden: [wipe], says: [way]}")
    words = ["-m", "spangate", "mcp", store.location, "--suite", str(suite)]
    server = StdioServerParameters(command=sys.executable, args=words, env=dict(os.environ))

    async def talk():
        async with Client(server) as client:

            async def ask(tool, is_error=False, **arguments):
                result = await client.call_tool(tool, arguments)
                assert len(json.dumps(result.model_dump(mode="json"))) < 8000
                assert bool(result.is_error) == is_error, result
                return result.content[0].text

            listed = await client.list_tools()
            assert len(listed.tools) == 6 and len(listed.model_dump_json()) < 8000
            assert all(tool.annotations.read_only_hint for tool in listed.tools)
            assert "300 passed, 1 failed" in await ask("summarize_runs")
            assert id_of(bad) in await ask("list_runs", verdict="failed")
            assert "offset=" in await ask("list_runs")
            assert "No pattern" in await ask("find_patterns")
            assert "step 301" in await ask("find_runs", text="ann@example.com")
            outline = await ask("show_run", run_id=id_of(bad)[:10])
            assert "step 301: policy.forbidden_action" in outline and "Remedy:" in outline
            whole, offset = "", 0
            while offset is not None:
                page = await ask("show_step", run_id=id_of(bad), step=8, offset=offset)
                text, _, rest = page.partition("\n[")
                whole, offset = whole + text, int(rest[:-1].split("=")[1]) if rest else None
            assert whole.endswith(LONG)
            assert "301 steps" in await ask("show_step", True, run_id=id_of(bad), step=0)
            assert "no run" in await ask("show_run", True, run_id="x" * 20_000)
            await ask("list_runs", True, verdict="x" * 20_000)
            store.add(normalize_spans(foreign_run()))
            assert "301 passed" in await ask("summarize_runs")

    before = len(list(store.spans()))
    asyncio.run(talk())
    assert len(list(store.spans())) == before + 2


@given(st.text(min_size=1, max_size=9), st.integers(1, 5000))
def test_a_page_is_small_and_moves_on(text, times):
    page = cut_page(text * times, 0)
    assert len(json.dumps(page)) < 7200 and not page.endswith("offset=0]")
