"""A pool's worker that never calls `configure` records its spans where its caller does."""

import pytest

import spangate

PROGRAM = """
    import multiprocessing
    if __name__ == "__main__":
        spangate.configure({options})
        with spangate.run("a"), multiprocessing.get_context("spawn").Pool(1) as pool:
            pool.map(step, ["order-1234"])
"""


@pytest.mark.parametrize(
    "options, keeps_payload",
    [("", True), ("payloads='meta'", False), ("patterns={'order': 'order-[0-9]+'}", False)],
)
def test_a_spawned_workers_call_is_stored(script, tmp_path, options, keeps_payload):
    done = script(PROGRAM.format(options=f"'pooled', {options}"))
    assert done.returncode == 0, done.stderr
    (run,) = spangate.load(tmp_path / "pooled")
    (call,) = run.tool_calls
    assert ("order-1234" in (call.input_json or "")) is keeps_payload


def test_without_a_store_a_spawned_workers_call_reaches_the_collector(script, collector):
    done = script(PROGRAM.format(options=f"otlp={collector.listen().url!r}"))
    assert done.returncode == 0, done.stderr
    assert sorted(span.name for span in collector.spans()) == ["run", "tool.step"]
