"""The turns of a session find each other on every path that grades."""

import json
import pickle
import random

import pytest
from msgspec.structs import replace

import spangate
from spangate.results.single_run import grade_single_run
from spangate.server.live_grader import LiveGrader
from spangate.sources.erasure_plan import plan_erasure
from spangate.sources.lookup import RunLookup
from spangate.sources.source_set import SourceSet
from spangate.store.retention import prune
from spangate.suite import Suite
from spangate.trajectory import Span
from tests.builders import call, found, read, run_of, suite_of, turn, write
from tests.readers.samples import lines, save

BLIND = "planning.write_before_read"


def spans_of(runs):
    return [span for run in runs for span in run.spans]


def list_blind(cards):
    return sorted(card.run_id for card in cards if found(card, BLIND))


def seal(store, spans):
    store.add(spans)
    assert store.segments()


def score(run):
    root = run.spans[0]
    return Span(
        root.trace_id, "e" + root.span_id[1:], root.span_id, "evaluation", run_id=root.run_id
    )


@pytest.fixture
def scattered(store, small_sizes):
    """Twelve sessions whose turns lie far apart. Return the runs that write blindly."""
    rounds = [
        [turn(step(f"doc{n}"), call("pad", "x" * 900), session=f"s{n}") for n in range(12)]
        for step in (write, read, write)
    ]
    for runs in random.Random(1).sample(rounds, 3):
        seal(store, spans_of(runs))
    rounds[2].append(turn(write("doc1"), session="s2"))
    with store.journal() as journal:
        for span in rounds[2][-1].spans:
            journal.append(span)
    with SourceSet([store]).open_partitions() as partitions:
        assert len(partitions) > 2
    return sorted(run.run_id for run in [*rounds[0], rounds[2][-1]])


def test_turns_are_found_across_segments_and_partitions(store, scattered):
    cards = spangate.evaluate(store.location, jobs=1).runs
    assert list_blind(cards) == scattered
    for card in cards[::5]:
        assert grade_single_run([store.location], card.run_id, Suite())[1].findings == card.findings


def test_an_index_that_lists_no_sessions_gives_the_same(store, scattered):
    for segment in store.segments():
        index = json.loads(segment.folder.read(segment.index_file))[1]
        for group in index["blocks"]:
            del group["sessions"]
        segment.folder.write(segment.index_file, json.dumps(index).encode())
    cards = spangate.evaluate(store.location, jobs=1).runs
    assert list_blind(cards) == scattered
    assert len(RunLookup(store).find_run(cards[-2].run_id).earlier_turns) == 2


def test_a_partition_keeps_its_sessions_in_another_process(store, scattered):
    with SourceSet([store]).open_partitions() as partitions:
        sent = pickle.loads(pickle.dumps([each.make_portable() for each in partitions]))
    counts = [len(run.earlier_turns) for each in sent for run in each.read_runs()]
    assert sorted(counts) == [0] * 12 + [1] * 12 + [2] * 12 + [3]


def test_filtered_runs_keep_their_history(store, scattered):
    later = [run for run in spangate.load(store.location) if len(run.earlier_turns) == 2]
    assert len(later) == 12
    assert list_blind(spangate.evaluate(later).runs) == []


def test_joined_sessions_are_found_by_any_turn(store, scattered):
    cards = spangate.evaluate(store.location, join_sessions=True, jobs=1).runs
    assert sorted(card.tool_calls for card in cards) == [6] * 11 + [7]
    last = max(spangate.load(store.location), key=lambda run: run.start_ns)
    run, card = grade_single_run([store.location], last.run_id, Suite(), join_sessions=True)
    assert len(run.joined_turns) == 4
    assert card.findings == next(each.findings for each in cards if each.run_id == run.run_id)


def test_an_id_on_too_many_runs_links_none_on_any_path(store, small_sizes, monkeypatch, caplog):
    monkeypatch.setattr("spangate.assembly.session_grouping.MAX_SESSION_RUNS", 20)
    runs = [turn(read("a"), call("pad", "x" * 2000)) for _ in range(29)] + [turn(write("a"))]
    seal(store, spans_of(runs))
    for source in (store.location, runs):
        assert list_blind(spangate.evaluate(source, jobs=1).runs) == [runs[-1].run_id]
    assert not RunLookup(store).find_run(runs[-1].run_id).earlier_turns
    assert caplog.text.count("each is graded alone") == 1


def test_trials_with_a_constant_id_are_spread_over_partitions(store, small_sizes):
    padding = call("pad", "x" * 2000)
    seal(store, spans_of(turn(padding, trial=n, invocation="i") for n in range(40)))
    with SourceSet([store]).open_partitions() as partitions:
        assert max(each.size for each in partitions) < 40


def chat(minute, tool, **more):
    request = {"id": f"c{minute}", "function": {"name": tool, "arguments": '{"id": "a"}'}}
    messages = [
        {"role": "user", "content": f"Please {tool}."},
        {"role": "assistant", "tool_calls": [request]},
        {"role": "tool", "tool_call_id": f"c{minute}", "content": "ok"},
        {"role": "assistant", "content": "Done."},
    ]
    timed = [
        {**each, "timestamp": f"2027-01-01T00:0{minute}:0{n}Z"} for n, each in enumerate(messages)
    ]
    return {"session_id": "s", "messages": timed, **more}


@pytest.mark.parametrize("bytes_per_task", [100, 10**9])
def test_turns_are_found_across_transcript_files(tmp_path, monkeypatch, bytes_per_task):
    monkeypatch.setattr("spangate.sources.trace_files.BYTES_PER_TASK", bytes_per_task)
    save(tmp_path, lines([chat(2, "put")]), "a.jsonl")
    save(tmp_path, lines([chat(1, "get")]), "b.jsonl")
    suite = suite_with_tools()
    assert list_blind(spangate.evaluate(tmp_path, suite=suite, jobs=1).runs) == []
    assert len(list_blind(spangate.evaluate(tmp_path / "a.jsonl", suite=suite).runs)) == 1
    (card,) = spangate.evaluate(tmp_path, suite=suite, join_sessions=True, jobs=1).runs
    assert (card.goal, card.tool_calls) == ("Please get.", 2)


def suite_with_tools():
    return suite_of({"tools": {"get": {"reads": "id"}, "put": {"writes": "id"}}})


@pytest.mark.parametrize("key", ["session.id", "gen_ai.conversation.id"])
def test_another_librarys_traces_share_a_session(tmp_path, key):
    def trace(number, tool, attempt):
        attributes = {
            "gen_ai.operation.name": "execute_tool",
            "gen_ai.tool.name": tool,
            "gen_ai.tool.call.arguments": '{"id": "a"}',
            "gen_ai.tool.call.result": "ok",
            "attempt": attempt,
            key: "s",
        }
        span = {
            "traceId": f"{number:032x}",
            "spanId": f"{number:016x}",
            "name": tool,
            "startTimeUnixNano": str(1_800_000_000 * 10**9 + number * 10**9),
            "endTimeUnixNano": str(1_800_000_000 * 10**9 + number * 10**9 + 5),
            "attributes": [{"key": k, "value": {"stringValue": v}} for k, v in attributes.items()],
        }
        return {"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]}

    save(
        tmp_path,
        lines([trace(3, "put", "1"), trace(2, "put", "0"), trace(1, "get", "0")]),
        "t.jsonl",
    )
    suite = suite_with_tools()
    assert list_blind(spangate.evaluate(tmp_path, suite=suite).runs) == []
    by_attempt = replace(suite, trial_attribute="attempt")
    for source in (tmp_path, spangate.load(tmp_path)):
        assert list_blind(spangate.evaluate(source, suite=by_attempt).runs) == [f"{3:032x}"]
    assert found(grade_single_run([str(tmp_path)], f"{3:032x}", by_attempt)[1], BLIND)


class Live:
    """A live grader on a store, to which a test adds runs one at a time."""

    def __init__(self, store):
        self.store, self.grader, self.graded = store, LiveGrader(store, quiet_s=0), []
        self.add()

    def add(self, *spans):
        with self.store.journal() as journal:
            for span in spans:
                journal.append(span)
        self.graded.clear()
        while self.grader.step(lambda card, _: self.graded.append(card.run_id)):
            pass
        return list_blind(self.grader.get_cards())


def test_the_server_sees_turns_from_before_it_started(store):
    seal(store, turn(read("a")).spans)
    assert Live(store).add(*turn(write("a")).spans) == []


def test_the_server_grades_a_turn_again_when_an_earlier_one_comes_late(store):
    first, second, live = turn(read("a")), turn(write("a")), Live(store)
    assert live.add(*second.spans) == [second.run_id]
    assert live.add(first.spans[0]) == [second.run_id]
    assert live.add(*first.spans[1:]) == []


def test_the_server_reads_and_grades_each_turn_of_a_session_once(store, monkeypatch):
    live, first = Live(store), turn(read("a"))
    live.add(*first.spans)
    monkeypatch.delattr(RunLookup, "find_turns")
    for run in [turn(write("a")) for _ in range(3)]:
        assert live.add(*run.spans) == []
        assert live.graded == [run.run_id]
    assert live.add(score(first)) == []
    assert live.graded == [first.run_id]


def test_evaluations_come_with_their_run_and_go_with_it(store, small_sizes):
    runs = [run_of(call("pad", "x" * 2000)) for _ in range(30)]
    seal(store, spans_of(runs))
    seal(store, map(score, runs))
    loaded = spangate.load(store.location)
    assert [(len(run.evaluations), run.complete) for run in loaded] == [(1, True)] * 30
    assert RunLookup(store).find_run(runs[7].run_id).evaluations == [score(runs[7])]
    prune(store, erase=plan_erasure(store, [runs[7].run_id]))
    assert runs[7].run_id not in {span.trace_id for span in store.spans()}
    assert sum(span.kind == "evaluation" for span in store.spans()) == 29


def test_a_joined_session_has_evaluations_of_its_own(store):
    first, second = turn(read("a")), turn(write("a"))
    seal(store, [*first.spans, *second.spans, score(first)])

    def join():
        return grade_single_run([store.location], first.run_id, Suite(), join_sessions=True)[0]

    assert not join().evaluations
    seal(store, [own := score(join())])
    assert join().evaluations == [own]
    assert RunLookup(store).find_run(first.run_id).evaluations == [score(first)]
    seal(store, turn(read("b")).spans)
    assert not join().evaluations
