"""The format is a promise: to readers of the manual, and to stores that are already written."""

import json
import re
import shutil
from pathlib import Path

import msgspec
import pyarrow.parquet as pq
from msgspec.structs import replace

from spangate.message_history import History
from spangate.sources.run_loader import load
from spangate.store import Store, journal_format, layout
from spangate.store.retention import prune
from spangate.trajectory import Span
from tests.store.making import chat_spans, run_spans, same, seal
from tests.support import ROOT, cli

# Each as its release wrote it. Never write one again: add a folder for each new format.
FORMAT_1 = Path(__file__).parent / "format-1"
FORMAT_2 = Path(__file__).parent / "format-2"


def test_the_manual_lists_every_column_with_its_type(store, folder):
    page = (ROOT / "docs" / "store.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| (`.*?`) \| (\w+) \|", page.partition("### Columns")[2], re.MULTILINE)
    listed = {name: kind for names, kind in rows for name in re.findall(r"\w+", names)}
    store.add(run_spans(1))
    schema = pq.read_schema(next(folder.glob("*.parquet")))
    assert listed == {field.name: str(field.type).partition("<")[0] for field in schema}
    assert f"The format is {layout.FORMAT}." in page


def test_a_store_of_the_first_release_opens_whole(folder):
    spans = msgspec.json.Decoder(Span).decode_lines((FORMAT_1 / "spans.jsonl").read_bytes())
    shutil.copytree(FORMAT_1 / "store", folder)
    assert same(Store(folder).spans(), spans)
    assert [len(run.tool_calls) for run in load(folder)] == [3, 3, 3]
    assert prune(Store(folder), summary_days=None, full_days=None).files_after == 1
    assert same(Store(folder).spans(), spans)


def test_a_store_of_format_2_opens_whole(folder):
    spans = [
        Span(**{k: tuple(v) if isinstance(v, list) else v for k, v in row.items()})
        for row in map(json.loads, (FORMAT_2 / "spans.jsonl").read_bytes().splitlines())
    ]
    for span in spans:
        span.history = span.history and History.of(list(span.history))
    shutil.copytree(FORMAT_2 / "store", folder)
    assert same(Store(folder).spans(), spans)
    assert prune(Store(folder), summary_days=None, full_days=None).files_after == 1
    assert same(Store(folder).spans(), spans)


def test_both_formats_lie_side_by_side_and_can_be_erased(folder):
    shutil.copytree(FORMAT_1 / "store", folder)
    (journal,) = folder.glob("_journal/*.journal")
    old, new = list(Store(folder).spans()), chat_spans(9, turns=3)
    erased = journal_format.read_journal(journal)[0][0]
    journal_format.edit_journal(journal, lambda span: None if span == erased else span)
    seal(Store(folder), new)
    assert same(Store(folder).spans(), [span for span in old + new if span != erased])


def test_import_shares_the_messages_of_a_store_that_has_them_as_text(store, folder, tmp_path):
    spans = chat_spans(1, turns=3)
    store.add([replace(span, input_json=span.input_text, history=None) for span in spans])
    assert cli("import", folder, "--into", tmp_path / "new").returncode == 0
    assert same(Store(tmp_path / "new").spans(), spans)
