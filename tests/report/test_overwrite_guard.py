"""No output option destroys what the user has."""

import json

import pytest

from spangate.store import Store
from tests.gating.builders import trials, write_rows, write_trials
from tests.support import cli


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "kept").mkdir()
    write_trials(tmp_path / "kept/rows.jsonl", trials("a", "2/3"))
    write_rows(tmp_path / "paths.jsonl", [{"case_id": "a", "passed": True, "trajectory": []}])
    (tmp_path / "array.json").write_text('[{"case_id": "a", "passed": true}]')
    (tmp_path / "suite.yaml").write_text("cases: [{id: a}]")
    (tmp_path / "index.html").write_text("<!doctype html><title>Mine</title>")
    Store(tmp_path / "runs", create=True)
    return tmp_path


@pytest.mark.parametrize(
    "line, why",
    [
        ("eval kept/rows.jsonl --results ./kept/rows.jsonl", "its own source"),
        ("eval kept --results kept/rows.jsonl", "its own source"),
        ("eval k*/*.jsonl --results kept/rows.jsonl", "its own source"),
        ("eval kept --results paths.jsonl", "would be lost"),
        ("eval kept --results runs/new.jsonl", "inside a store"),
        ("report kept --suite suite.yaml -o suite.yaml", "its own source"),
        ("report kept -o index.html", "would be lost"),
        ("flakes kept --quarantine-out array.json", "would be lost"),
    ],
)
def test_an_input_or_another_kind_of_file_is_not_replaced(folder, line, why):
    def contents():
        return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}

    before = contents()
    done = cli(*line.split(), cwd=folder)
    assert (done.returncode, why in done.stderr) == (3, True), done.stderr
    assert contents() == before


@pytest.mark.parametrize("line", ["eval kept --results new.jsonl", "report kept -o kept/new.html"])
def test_an_earlier_output_is_replaced(folder, line):
    assert [cli(*line.split(), cwd=folder).returncode for _ in range(2)] == [0, 0]


def test_stubs_keep_what_owners_wrote(folder):
    entry = {"case_id": "z", "owner": "booking-team", "expires": "2027-03-01"}
    (file := folder / "held.json").write_text(json.dumps({"note": "n", "quarantine": [entry]}))
    cli("flakes", "kept", "--quarantine-out", file, cwd=folder)
    after = json.loads(file.read_text())
    assert (after["note"], after["quarantine"][0], len(after["quarantine"])) == ("n", entry, 2)
