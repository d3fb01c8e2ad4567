import gc
import json
import os
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
from msgspec.structs import replace

from spangate import Finding, evaluate, load
from spangate.report.commands.evaluation import describe_evaluation
from spangate.report.renderers import render
from spangate.results.slice_comparison import compare
from spangate.results.summary import summarize
from spangate.results.table import ResultsTable
from tests.parallel import traces
from tests.support import CAPTURES


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    file = traces.write(tmp_path_factory.mktemp("runs") / "a.jsonl", traces.spans(150))
    return load(file, *sorted(CAPTURES.glob("*/trace.otlp.jsonl")))


@pytest.fixture(params=["in memory", "on disk"])
def table(request, runs):
    if request.param == "on disk":
        request.getfixturevalue("few_in_memory")
    return evaluate(runs).table


def print_all(evaluation):
    comparisons = [compare(evaluation.table, name) for name in ("task_type", "trial")]
    text = render(describe_evaluation(evaluation))
    return b"".join(evaluation.stream_json()), text, comparisons


def test_cards_on_disk_give_what_cards_in_memory_give(runs, request):
    in_memory = evaluate(runs, by="task_type")
    request.getfixturevalue("few_in_memory")
    on_disk = evaluate(reversed(runs), by="task_type")
    assert (type(in_memory.runs), type(on_disk.runs)) == (list, ResultsTable)
    assert "planning.diverged" in [failure.code for failure in in_memory.summary.failures]
    assert on_disk.runs == in_memory.runs
    assert print_all(on_disk) == print_all(in_memory)


def test_the_json_that_streams_is_the_document(runs, few_in_memory):
    evaluation = evaluate(runs)
    whole = msgspec.json.encode(evaluation.document())
    assert b"".join(evaluation.stream_json()) == msgspec.json.format(whole) + b"\n"
    assert len(json.loads(whole)["runs"]) == len(runs)


def test_a_table_is_a_sequence(table):
    cards = list(table)
    assert (len(table), table[-1], table[3:40:2]) == (len(cards), cards[-1], cards[3:40:2])
    assert (list(reversed(table)), table[5:5]) == (cards[::-1], [])
    assert pickle.loads(pickle.dumps(table)) == cards
    with pytest.raises(IndexError):
        table[len(table)]


def test_conditions_and_orders_combine_with_their_values(table):
    chosen = table.where("trial < ?", 3).order_by("case_id = ? DESC", "case7").where("passed")
    expected = [card for card in table if card.passed and card.trial and card.trial < 3]
    expected.sort(key=lambda card: card.case_id != "case7")
    assert expected[0].case_id == "case7"
    assert chosen == expected
    assert chosen.value("count(*) FILTER (trial = ?)", 1) == [c.trial for c in expected].count(1)


def test_cards_in_another_order_still_count_each_case_once(table):
    by_time = table.order_by("start_ns")
    assert by_time == sorted(table, key=lambda card: card.start_ns)
    assert summarize(list(by_time)).rates == summarize(table).rates


def test_threads_can_share_a_table(table):
    def count_trials(number):
        return len(table.where("trial = ?", number))

    with ThreadPoolExecutor(4) as pool:
        counts = list(pool.map(count_trials, [1, 2, 3, 4] * 5))
    assert counts == [[card.trial for card in table].count(n) for n in (1, 2, 3, 4)] * 5


def test_a_query_reaches_no_file_and_no_extension(table):
    settings = [
        "enable_external_access",
        "autoinstall_known_extensions",
        "autoload_known_extensions",
    ]
    assert [table.value("any_value(current_setting(?))", name) for name in settings] == [False] * 3


def test_a_run_costs_a_few_bytes_of_python_s_memory(runs, few_in_memory):
    def measure_peak(count):
        many = (replace(runs[n % 50], run_id=str(n)) for n in range(count))
        tracemalloc.start()
        try:
            assert sum(map(len, evaluate(many).stream_json()))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    measure_peak(50)  # imports and caches
    assert (measure_peak(700) - measure_peak(100)) / 600 < 500  # a card takes 2,000 bytes


def test_the_temporary_folder_is_private_and_goes_with_the_table(
    runs, few_in_memory, tmp_path, monkeypatch
):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    evaluation = evaluate(runs)
    (folder,) = tmp_path.iterdir()
    assert evaluation.table.value("any_value(current_setting('temp_directory'))").startswith(
        str(folder)
    )
    assert folder.stat().st_mode & 0o077 == 0
    del evaluation
    gc.collect()
    assert not folder.exists()


def test_a_table_made_from_another_equals_a_fresh_one_and_leaves_that_one_usable(table):
    def read_rows(each):
        return list(each.query("SELECT * FROM cards ORDER BY position"))

    cards, before = list(table), read_rows(table)
    changed = [replace(card, passed=None, case_id=None) for card in cards[:9]]
    added = [replace(cards[0], run_id="new", labels={"side": "baseline"})]
    latest = table
    for others in ([*added, *cards[:20:-1], *changed], cards, [], cards[:3] * 2):
        latest = latest.with_cards(others)
        assert (latest, read_rows(latest)) == (others, read_rows(ResultsTable(others)))
    assert read_rows(table) == before


FORKING = """
import os, sys
import spangate
from spangate.results import table

table.MAX_CARDS_IN_MEMORY = 0
evaluation = spangate.evaluate(sys.argv[1])
if (child := os.fork()) == 0:
    sys.exit(evaluation.summary.runs != 1)
print(os.waitpid(child, 0)[1], len(os.listdir(os.environ["TMPDIR"])), evaluation.summary.runs)
"""


@pytest.mark.skipif(sys.platform == "win32", reason="needs fork")
def test_a_forked_process_can_use_the_table_and_leaves_it_to_its_parent(tmp_path):
    command = [sys.executable, "-c", FORKING, CAPTURES / "pydantic-ai" / "trace.otlp.jsonl"]
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60)
    assert done.stdout == "0 1 1\n", done.stderr
    assert not list(tmp_path.iterdir())


def test_running_out_of_room_is_a_plain_error(runs, few_in_memory, monkeypatch):
    monkeypatch.setattr("spangate.results.database.MAX_MEMORY_BYTES", 2**20)
    with pytest.raises(OSError, match="no room for the cards"):
        evaluate(runs)


def test_the_memory_limit_makes_room_for_large_cards(runs, few_in_memory, monkeypatch):
    class Wordy:
        code = "planning.wordy"

        def check(self, run):
            return [Finding(self.code, f"{number} " * 1000) for number in range(100, 200)]

    monkeypatch.setattr("spangate.results.database.MAX_MEMORY_BYTES", 40 * 2**20)
    evaluation = evaluate(runs[:100], rules=[Wordy()])  # 40 MB of cards
    assert evaluation.summary.runs == len(list(evaluation.runs)) == 100
