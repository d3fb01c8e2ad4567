"""A run that is looked up alone equals the one that is assembled among all."""

import pytest
from msgspec.structs import replace

from spangate.assembly.runs import assemble_runs
from spangate.errors import InputError
from spangate.sources.lookup import RunLookup
from spangate.sources.run_loader import find_run, load
from spangate.sources.source_set import stream_spans
from spangate.store.retention import prune
from tests.sources.inputs import ALL_CAPTURES, by_id, mixed
from tests.store.making import many_runs, run_spans, seal


def test_every_run_is_found_alone_as_it_is_among_all(store, folder, small_sizes):
    store.add(mixed())
    for run in by_id(assemble_runs(mixed()))[::7]:
        assert find_run([folder], run.run_id) == run


def test_the_runs_of_real_captures_are_found_in_a_store(store, folder, small_sizes):
    store.add(stream_spans(ALL_CAPTURES))
    for run in load(*ALL_CAPTURES):
        assert find_run([folder], run.run_id) == run


def test_a_run_is_found_by_a_unique_start_of_its_id(store, folder):
    store.add(run_spans(7))
    assert find_run([folder], None).run_id == "run-000007"
    store.add(run_spans(number)[0] for number in range(10, 50))
    store.add([replace(run_spans(123456)[0], run_id="run-0000"), *run_spans(654321)])
    assert find_run([folder], " RUN-65").run_id == "run-654321"
    assert find_run([folder], "run-0000").run_id == "run-0000"
    for prefix, problem in [(None, "several runs"), ("run-00001", "several"), ("x", "no run has")]:
        with pytest.raises(InputError, match=problem):
            find_run([folder], prefix)


def test_a_lookup_keeps_up_with_a_store_that_changes(store):
    lookup, journal = RunLookup(store), store.journal()
    traces = [f"{number:032x}" for number in range(8)]
    seal(store, many_runs(6))
    assert len(lookup.find_runs(traces)) == 6
    seal(store, run_spans(6))
    prune(store)
    journal.extend(run_spans(7))
    assert lookup.find_runs(traces[1:]) == list(assemble_runs(many_runs(8)))[1:]
    assert [run.run_id for run in lookup.find_runs(traces[:1])] == ["run-000000"]
    journal.close()


@pytest.mark.parametrize("count", [1, 2, 100])
def test_few_and_many_ids_are_looked_up_alike(store, small_sizes, count):
    store.add(many_runs(150))
    lookup, expected = RunLookup(store), list(assemble_runs(many_runs(150)))
    assert lookup.find_runs(run.run_id for run in expected[-count:]) == expected[-count:]
    assert lookup.find_runs([expected[3].spans[0].trace_id, "absent"]) == [expected[3]]
