"""Whichever byte of a store changes, the file is refused by name."""

import random
import shutil

import pytest

from spangate.errors import InputError
from spangate.results.sql import run_query
from spangate.sources.run_loader import load
from spangate.store import Store, journal_format
from spangate.store.retention import prune
from spangate.trajectory import Span
from tests.store.making import LONG, chat_spans, contents, many_runs, run_spans, same, seal
from tests.store.test_format import FORMAT_1
from tests.support import cli

KINDS = ["*.parquet", "_full/*", "_index/*", "_journal/*.journal"]


@pytest.fixture
def filled(store, folder, small_sizes):
    """A file of each kind: a segment of several row groups, and a dead writer's journal."""
    seal(store, many_runs(3, output=LONG) + chat_spans(3, turns=4))
    lines = journal_format.HEADER + journal_format.encode_spans(
        run_spans(4) + chat_spans(5, turns=4)
    )
    (folder / "_journal" / "20270101T000000.000000-a.journal").write_bytes(lines)
    return folder


def flips(file, count, places=()):
    """Change one bit at a time: in `places`, at both ends of the file, and anywhere."""
    whole, chance = file.read_bytes(), random.Random(file.suffix)
    ends = [*range(12), *range(len(whole) - 12, len(whole))]
    for place in [*places, *ends, *(chance.randrange(len(whole)) for _ in range(count))]:
        changed = bytearray(whole)
        changed[place] ^= 1 << chance.randrange(8)
        file.write_bytes(changed)
        yield place
    file.write_bytes(whole)


@pytest.mark.parametrize("kind", KINDS)
def test_any_flipped_bit_is_refused_by_name(filled, kind, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    runs = load(filled)
    (file,) = filled.glob(kind)
    whole = file.read_bytes()
    newlines = [n for n, byte in enumerate(whole) if byte == 10 and "journal" in kind]
    checksums = range(at := max(whole.rfind(b"checksum") - 12, 0), at + 60)
    for _ in flips(file, 250, [*newlines, *checksums]):
        with pytest.raises(InputError, match=file.name):
            load(filled)
    assert load(filled) == runs


@pytest.mark.parametrize("kind", KINDS)
def test_a_stretch_of_zeros_is_refused_by_name(filled, kind):
    (file,) = filled.glob(kind)
    whole = file.read_bytes()
    middle = len(whole) // 2
    file.write_bytes(whole[:middle] + bytes(64) + whole[middle + 64 :])
    with pytest.raises(InputError, match=f"{file.name}(:[0-9]+)?: is damaged"):
        load(filled)


def test_sql_refuses_what_duckdb_would_read(filled):
    (file,) = filled.glob("*.parquet")
    for _ in flips(file, 10):
        refused = pytest.raises(InputError, match=f"{filled}/{file.name}: is damaged")
        with refused, run_query(Store(filled), "SELECT count(*) FROM spans"):
            pass


@pytest.mark.parametrize("kind", KINDS)
def test_prune_does_not_rewrite_damage_as_good(filled, kind):
    (file,) = filled.glob(kind)
    whole = file.read_bytes()
    file.write_bytes(whole[:-20] + bytes([whole[-20] ^ 1]) + whole[-19:])
    done = cli("prune", filled)
    assert (done.returncode, file.name in done.stderr) == (3, True)
    assert contents(filled)[file] != whole


def test_a_damaged_journal_holds_up_no_other(filled):
    (damaged,) = filled.glob("_journal/*.journal")
    damaged.write_bytes(damaged.read_bytes().replace(b"read_file", b"read_fild", 1))
    older = damaged.with_name("20260101T000000.000000-a.journal")
    older.write_bytes(journal_format.HEADER + journal_format.encode_spans([Span("t", "s")]))
    with pytest.raises(InputError, match=f"{damaged.name}:2: is damaged"):
        prune(Store(filled))
    assert (damaged.exists(), older.exists()) == (True, False)


def test_the_remedies_in_the_error_messages_work(filled):
    spans = list(Store(filled).spans())
    next(filled.glob("_index/*")).unlink()
    assert len(load(filled)) == 6
    (journal,) = filled.glob("_journal/*.journal")
    lines = journal.read_bytes().splitlines(keepends=True)
    for number, line in enumerate(lines[1:], 1):
        journal.write_bytes(b"".join(lines[:number] + lines[number + 1 :]))
        left = list(Store(filled).spans())
        # A call that has lost a message says so, rather than show the others as all there was.
        assert all(span in spans or (span.input_cut and not span.input_text) for span in left)
        assert len(left) == len(spans) - (line[12:13] == b"[")
        assert not same(left, spans)


def test_a_column_renamed_in_a_footer_of_format_1_is_refused(folder):
    shutil.copytree(FORMAT_1 / "store", folder)
    file = min(folder.glob("*.parquet"))
    whole = file.read_bytes()
    footer = len(whole) - 8 - int.from_bytes(whole[-8:-4], "little")
    for name, bit in [(b"trace_id", 128), (b"trace_id", 1), (b"kind", 1)]:
        place = whole.index(name, footer)
        file.write_bytes(whole[:place] + bytes([whole[place] ^ bit]) + whole[place + 1 :])
        with pytest.raises(InputError, match=f"{file.name}: is damaged"):
            load(folder)
