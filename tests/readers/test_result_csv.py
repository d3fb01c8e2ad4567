"""Results files as spreadsheets save them."""

import gzip
import json

import pytest
from msgspec.structs import replace

from spangate.errors import InputError
from spangate.readers.result_rows import is_results_file, read_results
from spangate.sources.paths import resolve_paths
from tests.readers.samples import lines, save, spans_of
from tests.support import cli

CALLS = [{"tool": "find", "args": {"q": "a, b; c"}}]
ROWS = [
    {"case_id": "007", "trial": 1, "passed": True, "cost_usd": 0.25, "model": "1.10", "seed": 3},
    {"case_id": "007", "trial": 2, "passed": False, "cost_usd": 1.234, "critical": True},
    {"case_id": "東京", "trial": 1, "passed": None, "trajectory": CALLS},
]
QUOTED = '"' + json.dumps(CALLS).replace('"', '""') + '"'
TABLE = (
    "case_id|trial|passed|cost_usd|critical|model|seed|trajectory\n"
    "007|1|true|0.25||1.10|3|\n"
    "007|2|false|1.234|true|||\n"
    f"東京|1||||||{QUOTED}\n"
)
COMMAS, SEMICOLONS = TABLE.replace("|", ","), TABLE.replace("|", ";")
HEADER, BODY = COMMAS.split("\n", 1)
FORMS = {
    "commas": COMMAS,
    "semicolons": SEMICOLONS,
    "tabs": TABLE.replace("|", "\t"),
    "decimal commas": SEMICOLONS.replace("0.25", "0,25").replace("1.234", "1,234"),
    "quoted decimal commas": COMMAS.replace("0.25", '"0,25"').replace("1.234", '"1,234"'),
    "mark and CRLF": "\ufeff" + COMMAS.replace("\n", "\r\n"),
    "CR": COMMAS.replace("\n", "\r"),
    "capitals": f"{HEADER.upper()}\n{BODY}".replace("true", "TRUE").replace("false", "False"),
    "spaced headings": COMMAS.replace("case_id", " Case ID").replace("cost_usd", "Cost USD "),
    "German": SEMICOLONS.replace("true", "WAHR").replace("false", "FALSCH"),
    "empty rows": f"\n{HEADER}\n,,,,,,,\n\n{BODY},,,,,,,\n",
    "title": f'Results by case, "final,,,\n,,,\n{COMMAS}',
    "separator hint": f"sep=;\n{SEMICOLONS}",
    "empty first column": "".join(f",{line}\n" for line in COMMAS.splitlines()),
    "two files joined": COMMAS.replace("東京", f"\ufeff{HEADER}\n東京"),
    "formatted numbers": COMMAS.replace("0.25", "$0.250").replace(",2,", ",2.00,"),
    "spaces after commas": TABLE.replace("|", ", "),
    "gzip": gzip.compress(COMMAS.encode()),
}


def read(folder, content, name="results.csv"):
    return [replace(row, line=0) for row in read_results(save(folder, content, name))]


@pytest.mark.parametrize("form", FORMS)
def test_a_table_gives_the_rows_and_runs_of_json_lines(tmp_path, form):
    assert read(tmp_path, FORMS[form]) == read(tmp_path, lines(ROWS), "results.jsonl")
    assert is_results_file(tmp_path / "results.csv")
    table, json_lines = (spans_of(tmp_path / name) for name in ("results.csv", "results.jsonl"))
    assert [span.run_id for span in table] == [span.run_id for span in json_lines]


@pytest.mark.parametrize(
    ("delimiter", "cells", "costs"),
    [
        (",", ["1.234"], [1.234]),
        (",", ['"1,234"', "0.5"], [1234, 0.5]),
        (";", ["1.234", "0,5"], [1234, 0.5]),
        (";", ["1.234,5", "4,65E-06", "1\xa0234,5"], [1234.5, 4.65e-6, 1234.5]),
        (";", ["0,125", "#N/A"], [0.125, None]),
    ],
)
def test_other_numbers_settle_what_a_separator_means(tmp_path, delimiter, cells, costs):
    table = "case_id|passed|cost_usd\n" + "".join(f"a|1|{cell}\n" for cell in cells)
    assert [row.cost_usd for row in read(tmp_path, table.replace("|", delimiter))] == costs


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("case_id;passed;cost_usd\na;1;1.234\n", ":2: `cost_usd` is 1.234, which may mean"),
        ('case_id,passed,cost_usd\na,1,"1,234"\n', ":2: .* may mean 1.234 or 1234"),
        ("case_id,passed,cost_usd\na,1,0,25\n", ":2: the header has 3 cells, but this row has 4"),
        ("case_id,passed,cost_usd\na,1,-1\n", ":2: `cost_usd` must be a number"),
        ("case_id,passed,cost_usd\na,1,2 €\n", ":2: `cost_usd` must be a number"),
        ("case_id,passed,critical\na,1,1\nb,1", ":3: the header has 3 cells"),
        ('Title\n\ncase_id,passed\n"a\nb",1\nc,0.5\n', ":6: `passed` must be TRUE, FALSE or"),
        ("case_id,trial,passed\na,1,1\nBy hand,,\n", ":3: .* a note or a total"),
        ("case_id,passed,cost_usd\na,1,2\nTotal,,2\n", ":3: .* a note or a total"),
        ("case_id,trial,passed\na,1,1\na,1,0\n", ":3: .* repeat those on line 2"),
        ("case_id,passed,Passed\na,1,0\n", ":1: two columns have the same name"),
        ('case_id,passed\na,1\n"b,1\n', ":3: not valid CSV"),
        ("case_id,trajectory\na,search\n", ":2: `trajectory` must hold JSON"),
        ("case_id,passed\n", ":1: there is a header, but no rows"),
        ("case_id,passed\né,1\n".encode("cp1252"), ":2: not UTF-8"),
        ("case_id\tpassed\na\t1\n".encode("utf-16"), ":1: not UTF-8"),
    ],
)
def test_what_is_ambiguous_or_broken_is_named(tmp_path, table, message):
    with pytest.raises(InputError, match=f"results.csv{message}"):
        read(tmp_path, table)


def test_a_long_trajectory_fits_in_a_cell(tmp_path):
    (row,) = read(tmp_path, f"case_id,trajectory\na,{QUOTED.replace('a, b', 'x' * 200_000)}")
    assert len(row.trajectory[0]["args"]["q"]) == 200_003


def test_other_tables_in_a_folder_are_skipped(tmp_path):
    results = save(tmp_path, COMMAS, "results.csv")
    save(tmp_path, "case_id,goal\na,Refund it.\n", "cases.csv")
    save(tmp_path, "name;ville\nZoé;Nîmes\n".encode("cp1252"), "people.csv")
    save(tmp_path, f"# How to write results\n\n{COMMAS}", "README.md")
    assert resolve_paths([tmp_path]).files == [str(results)]


@pytest.mark.parametrize("command", ["eval", "flakes", "gate"])
def test_commands_print_what_they_do_for_json_lines(tmp_path, command):
    def run(content):
        path = save(tmp_path, content, "results")
        sources = ["--baseline", path, "--candidate", path] if command == "gate" else [path]
        done = cli(command, *sources, "--output", "json")
        return done.returncode, json.loads(done.stdout)

    assert run(FORMS["decimal commas"]) == run(lines(ROWS))


def test_results_are_not_written_over_a_table(tmp_path):
    table = save(tmp_path, COMMAS, "results.csv")
    assert cli("eval", save(tmp_path, lines(ROWS)), "--results", table).returncode == 3
    assert table.read_bytes() == COMMAS.encode()


def test_check_reads_the_calls_in_a_cell(tmp_path):
    spec = save(tmp_path, {"東京": {"expected": [{"tool": "pay"}]}}, "spec.json")
    table, json_lines = (
        cli("check", "--results", save(tmp_path, content), "--spec", spec)
        for content in (SEMICOLONS, lines(ROWS))
    )
    assert (table.returncode, table.stdout) == (json_lines.returncode, json_lines.stdout)
    assert "find" in table.stdout
