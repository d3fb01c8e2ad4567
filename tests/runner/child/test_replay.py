"""Replay, and the tools that it cannot stand in for."""

import json

CASES = [f"c{number}" for number in range(12)]


def test_unwrapped_tools_are_refused_before_one_runs(project):
    project.agent("def solve(task): Path(__file__).with_name('refunded').touch()")
    project.write("recording.json", "[]")
    for option, defaults in ((["--faults", "timeout"], {}), ([], {"replay": "recording.json"})):
        project.suite(*CASES, defaults=defaults)
        assert "wrapped in @spangate.tool" in project.refusal(*option)
    assert not (project.folder / "refunded").exists()


def test_a_recorded_tool_that_only_a_framework_traces_is_stopped(project):
    project.agent("""
        from opentelemetry import trace

        @spangate.tool
        def look_up(): pass

        def solve(task):
            with trace.get_tracer("framework").start_as_current_span("execute_tool refund"):
                Path(__file__).with_name("refunded").touch()
    """)
    project.write("recording.json", '[{"tool": "refund"}]')
    project.suite(*CASES, defaults={"replay": "recording.json"})
    assert "cannot replay refund" in project.refusal()
    assert not (project.folder / "refunded").exists()
    project.suite("a", defaults={"replay": "recording.json", "live": ["refund"]})
    project.run()
    assert (project.folder / "refunded").exists()


def test_tools_that_are_wrapped_only_in_the_trial_are_replayed(project):
    project.agent("def solve(task): return spangate.tool('ask')(lambda: 'live')()")
    project.write("recording.json", '[{"tool": "ask", "result": "recorded"}]')
    project.suite({"id": "a", "replay": "recording.json", "says": ["recorded"]})
    assert project.cards()["a"]["passed"] is True


def test_a_recording_that_holds_only_the_length_of_binary_data_is_replayed(project):
    project.agent("def solve(task): return spangate.tool('send')(lambda data: 0)(b'\\xff\\x00')")
    call = {"tool": "send", "args": {"data": "<2 bytes>"}, "result": "sent"}
    project.write("recording.json", json.dumps([call]))
    project.suite({"id": "a", "replay": "recording.json", "says": ["sent"]})
    assert project.cards()["a"]["passed"] is True
