"""Cases from CSV, TSV and JSON lines."""

import csv
import gzip
import io
import json
import random

import pytest

from spangate.errors import InputError
from spangate.suite import Budget, Case, Expected, SimulatedUser, Suite
from tests.readers.samples import lines, save

SCORES = "scores: {right: {builtin: exact_match}}\n"
TABLE = (
    "id|goal|input.customer|order|says|forbidden|critical|budget.max_cost|expected\n"
    '007|"Where is it,\nplease?"|017|1.10|"late, sorry\n5 days"|"drop, mail"|true|0.25|\n'
    '東京|Refund it||||||2|"[{""tool"": ""refund""}]"\n'
)
CASES = (
    Case(
        id="007",
        goal="Where is it,\nplease?",
        input={"customer": "017"},
        data={"order": "1.10"},
        says=("late, sorry", "5 days"),
        forbidden=("drop", "mail"),
        critical=True,
        budget=Budget(max_cost=0.25),
    ),
    Case(id="東京", goal="Refund it", budget=Budget(max_cost=2), expected=(Expected("refund"),)),
)
COMMAS, SEMICOLONS = TABLE.replace("|", ","), TABLE.replace("|", ";")
HEADER, BODY = COMMAS.split("\n", 1)
FORMS = {
    "commas": COMMAS,
    "tabs": TABLE.replace("|", "\t"),
    "German": SEMICOLONS.replace("0.25", "0,25").replace("true", "WAHR"),
    "mark and CRLF": "\ufeff" + COMMAS.replace("\n", "\r\n"),
    "capitals": f"{HEADER.upper()}\n{BODY}".replace("true", "Yes"),
    "spaced headings": COMMAS.replace("goal", " Goal ").replace("max_cost", "Max cost"),
    "empty rows": f"\n{HEADER}\n,,,\n\n{BODY},,,,,,,,\n",
    "empty columns": f"{HEADER},,\n{BODY}".replace("0.25,", "0.25,,,"),
    "short row": COMMAS.replace("0.25,", "0.25"),
    "title": f"Goal. To cover refunds,,\n,,\n{COMMAS}",
    "separator hint": f"sep=;\n{SEMICOLONS}",
    "index of pandas": "," + COMMAS.replace("007", "0,007").replace("東京", "1,東京"),
    "two files joined": COMMAS.replace("東京", f"\ufeff{HEADER}\n東京"),
    "gzip": gzip.compress(COMMAS.encode()),
}


@pytest.fixture
def load(tmp_path):
    def load(content, name="cases.csv", suite=""):
        save(tmp_path, content, name)
        return Suite.load(save(tmp_path, f"{suite}cases: {name}\n", "suite.yaml"))

    return load


def table(*rows):
    text = io.StringIO()
    csv.writer(text).writerows(rows)
    return text.getvalue()


@pytest.mark.parametrize("form", FORMS)
def test_a_table_gives_the_same_cases_however_it_was_saved(load, form):
    assert load(FORMS[form]).cases == CASES


@pytest.mark.parametrize(
    ("column", "cell", "fields"),
    [
        ("says", "42", {"says": ("42",)}),
        ("says", '["a\\nb", 42]', {"says": ("a\nb", "42")}),
        ("says", "[1] See the manual", {"says": ("[1] See the manual",)}),
        ("says", "['a', \"it's\"]", {"says": ("a", "it's")}),
        ("acceptance", "a; b\nc", {"acceptance": ("a", "b", "c")}),
        ("forbidden", "[drop, 'mail']", {"forbidden": ("drop", "mail")}),
        ("tools", "[]", {"tools": ()}),
        ("user", "Yes, please.\n\nThanks", {"user": ("Yes, please.", "Thanks")}),
        ("user", '{"persona": "Curt"}', {"user": SimulatedUser("Curt")}),
        ("User.Persona", "Curt,\nrushed", {"user": SimulatedUser("Curt,\nrushed")}),
        ("expected", '{"tool": "a"}', {"expected": (Expected("a"),)}),
        ("expected", "[]", {"expected": ()}),
        ("expected", "Paris", {"data": {"expected": "Paris"}}),
        ("reference", "Paris", {"data": {"reference": "Paris"}}),
        ("Task type", "3", {"task_type": "3"}),
        ("budget.max_calls", "3.00", {"budget": Budget(max_calls=3)}),
        ("input", "[urgent] Help", {"input": "[urgent] Help", "goal": "[urgent] Help"}),
        ("input", '{"n": 1}', {"input": {"n": 1}}),
        ("input.a.customerId", "17", {"input": {"a": {"customerId": "17"}}}),
        ("input.n:number", "17", {"input": {"n": 17}}),
        ("Amount: number", "-1.234,50", {"data": {"amount": -1234.5}}),
        ("Order ID", "12345678901234567890", {"data": {"order_id": "12345678901234567890"}}),
        ("refund", "FALSE", {"data": {"refund": False}}),
        ("country", "NO", {"data": {"country": "NO"}}),
        ("state", '{"paid": [1]}', {"data": {"state": {"paid": [1]}}}),
        ("state", '{"paid": ', {"data": {"state": '{"paid":'}}),
        ("data.says", "a\nb", {"data": {"says": "a\nb"}}),
        ("data", "02/01/2027", {"data": {"data": "02/01/2027"}}),
        *[
            (name, "x", {"data": {name: "x"}})
            for name in ("score", "days", "expected_id", "expected_answer", "accepted", "no.")
        ],
    ],
)
def test_what_a_cell_means(load, column, cell, fields):
    assert load(table(["id", column], ["a", cell]), suite=SCORES).cases == (Case("a", **fields),)


def test_json_lines_keep_their_types_and_the_spelling_of_their_data(load):
    rows = [
        {"id": 7, "Goal": "Hi", "says": 42, "difficulty": 3, "SKU": "true", "n": 1.5, "x": None},
        {"id": "b", "goal": None, "input.n": 1, "data": {"a": [1]}, "b": "", "forbidden": "drop"},
    ]
    assert load(lines(rows), "cases.jsonl").cases == (
        Case("7", "Hi", says=("42",), difficulty="3", data={"SKU": "true", "n": 1.5, "x": None}),
        Case("b", input={"n": 1}, data={"a": [1], "b": ""}, forbidden=("drop",)),
    )


def test_an_empty_cell_takes_the_default_and_mappings_merge_key_by_key(load):
    defaults = {"says": ["Hi"], "data": {"a": 1, "b": 2}, "input": {"shop": "x"}}
    suite = f"defaults: {json.dumps(defaults | {'user': {'persona': 'Curt'}})}\n"
    plain, own = load("id,says,b,input.n,user.max_turns\np,,,,\no,Bye,3,4,5\n", suite=suite).cases
    assert (plain.says, plain.data, plain.input) == (("Hi",), {"a": 1, "b": 2}, {"shop": "x"})
    assert (own.says, own.data, own.input) == (
        ("Bye",),
        {"a": 1, "b": "3"},
        {"shop": "x", "n": "4"},
    )
    assert own.user == SimulatedUser("Curt", max_turns=5)


def test_paths_mix_with_inline_cases_and_are_relative_to_the_suite(tmp_path):
    (tmp_path / "sets").mkdir()
    save(tmp_path / "sets", "goal\nHello, you; again\n", "a.csv")
    save(tmp_path / "sets", lines([{"id": "b"}]), "b.jsonl")
    file = save(tmp_path, "cases: [sets/a.csv, {id: inline}, sets/b.jsonl]", "suite.yaml")
    first, *others = Suite.load(file).cases
    assert (first.goal, [case.id for case in others]) == ("Hello, you; again", ["inline", "b"])
    assert Suite.load(tmp_path / "sets/a.csv").cases == (first,)


def test_made_up_ids_outlast_new_rows_and_corrected_answers(load):
    before = load("goal,answer\nOne,1\nTwo,3\nSame,a\nSame,b\n")
    after = load("answer;goal\nb;Same\n0;Zero\n2;Two\na;Same\n1;One\n")
    assert [after.cases[row].id for row in (4, 2, 3, 0)] == [case.id for case in before.cases]
    assert list(before.by_id) == [case.id for case in before.cases]
    assert before.cases[0].id == "case-af5bc7d43749"  # users' results files hold it
    assert load("Case ID,goal\nT-1,One\n").cases[0].id == "T-1"


def test_the_fingerprint_follows_the_cases_and_not_the_layout(load):
    assert load(COMMAS).fingerprint == load(FORMS["German"], "other.csv").fingerprint
    assert load(COMMAS).fingerprint != load(COMMAS.replace("1.10", "1.1")).fingerprint


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("id,forbiden\na,x\n", ":1: the column `forbiden` looks like `forbidden`.*data.forbiden"),
        ("Title\nid,Acceptence\na,\n", ":2: .* looks like `acceptance`"),
        ("id,says,says 2\na,x,y\n", ":1: .* looks like `says`"),
        ("id,says,says.1\na,x,y\n", ":1: .* looks like `says`"),
        ("id,scpoe\na,x\n", ":1: .* looks like `scope`"),
        ("id,max_steps\na,3\n", ":1: .* looks like `budget.max_steps`"),
        ("id,budget.tool_calls\na,3\n", ":1: unknown column .* budget.max_calls"),
        ("id,budget\na,500\n", ":2: `budget`: expected `object`.* put `data.` before"),
        ("input,expected\nHi,\nCapital?,Paris\n", ":3: .* holds text .* Name it `says`"),
        ("id,expected\na,[]\nb,search\n", ":3: `expected`: .* List tool calls"),
        (
            'id,expected\na,"[{""tol"": ""x""}]"\n',
            ":2: in the column `expected`, unknown key `tol`",
        ),
        ("id,forbidden\na,['x' 'y']\n", ":2: .* put commas between items"),
        ("id,says\na,[“x”]\n", ":2: the column `says` does not hold valid JSON"),
        ('id,goal,match\na,"x\ny",strict\nb,z,loose\n', ":4: `match`: .* Use one of"),
        ("id,budget.max_calls\na,-1\n", ":2: in the column `budget`, `max_calls`: .* >= 0"),
        ("id;budget.max_cost\na;1.234\n", ":2: .* may mean 1.234 or 1234"),
        ("id,critical\na,maybe\n", ":2: `critical` must be TRUE, FALSE or empty"),
        ("id,goal\na,x\nb,y\na,z\n", ":4: duplicate case `a`, first at .*cases.csv:2"),
        ("goal\nx\nx\n", ":3: duplicate case .*cases.csv:2"),
        ("id,goal,Goal\na,x,y\n", ":1: two columns have the same name, `goal`"),
        ("id,order,data.order\na,1,2\n", ":2: the column `data.order` sets what another"),
        ("id,input.n,input\na,1,Hi\n", ":2: the column `input` sets what another"),
        ("id,goal\na,Hello, you\n", ":2: the header has 2 cells, but this row has 3"),
        ("id,goal,\na,Hello, you\n", ":2: a cell of this row has no heading"),
        ('id,goal\na,x\nb,"y\n', ":3: not valid CSV"),
        ("id,goal,n\na,x,1\nTotal,,1\n", ":3: .* a note or a total"),
        ("id,goal\na,x\nExported on Monday\n", ":3: .* a note or a total"),
        ("goal,n\nx,1\n,1\n", ":3: this row has no `id`, `goal` or `input`"),
        ("question,topic\nWho?,user\nWhy?,tools\n", ":1: no column is named .* request `goal`"),
        ("id,goal\n", ":1: there is a header, but no rows"),
        ("", ":1: no column is named"),
        ("id,goal\na,é\n".encode("cp1252"), ":2: not UTF-8"),
        ("id\tgoal\na\tx\n".encode("utf-16"), ":1: not UTF-8"),
        (b"PK\x03\x04", ": this is a zip file. Save it as CSV"),
    ],
)
def test_a_bad_table_is_named_with_its_line(load, content, message):
    with pytest.raises(InputError, match=f"cases.csv{message}"):
        load(content)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"id": "a"}\n\n{"id": "b", "forbiden": []}\n', ":3: .* looks like `forbidden`"),
        ('{"id": "a"}\n{"id": "b", "user": {"person": "x"}}\n', ":2: .* Did you mean `persona`"),
        ('{"id": "a"}\n{"id": "b"}\n{"id": "c', ":3: the JSON is cut off"),
        ('{"id": "a"}\n["b"]\n', ":2: this is not a case"),
        ('{"question": "Why?"}\n', ":1: this row has no `id`, `goal` or `input`"),
        ("\n", ": the file is empty"),
    ],
)
def test_bad_json_lines_are_named_with_their_line(load, content, message):
    with pytest.raises(InputError, match=f"cases.jsonl{message}"):
        load(content, "cases.jsonl")


def test_the_name_of_a_tool_is_not_taken_for_an_answer(load):
    with pytest.raises(InputError, match=r"cases.csv:2: `expected`: .* List tool calls"):
        load("id,expected\na,refund\n", suite=SCORES + "tools: {refund: {writes: true}}\n")


@pytest.mark.parametrize(
    ("path", "message"), [("gone.csv", "there is no file"), ("cases.xlsx", ".* as CSV UTF-8")]
)
def test_a_bad_path_is_named_at_its_line_in_the_suite(tmp_path, path, message):
    with pytest.raises(InputError, match=f"suite.yaml:3: {message}"):
        Suite.load(save(tmp_path, f"cases:\n  - id: a\n  - {path}\n", "suite.yaml"))


def test_any_text_survives_as_a_goal_and_as_data(load):
    rng = random.Random(0)
    texts = ["x" + "".join(rng.choices("a0 ,;\t\n\"'[{é東=\\", k=12)) + "x" for _ in range(200)]
    cases = load(table(["id", "goal", "note"], *([n, t, t] for n, t in enumerate(texts)))).cases
    assert [(case.goal, case.data["note"]) for case in cases] == [(text, text) for text in texts]


def test_any_cell_gives_a_case_or_a_clear_error(load):
    rng = random.Random(0)
    columns = [
        *Case.__struct_fields__,
        "input.a",
        "input.",
        "data.a.b",
        "a",
        "n:number",
        "user.persona",
    ]
    cells = ["", "x", "1", "1e99", "[]", "{}", "[[]]", '{"a": 1}', "[null]", "{'a'}", "[" * 999]
    loaded = 0
    for _ in range(300):
        row = dict(zip(rng.sample(columns, 2), rng.choices(cells, k=2), strict=True), goal="Hi")
        values = {
            name: rng.choice([None, True, 1.5, [1], {"a": {}}, cell]) for name, cell in row.items()
        }
        for content, name in [(table(row, row.values()), "a.csv"), (lines([values]), "a.jsonl")]:
            try:
                loaded += bool(load(content, name).fingerprint)
            except InputError as error:
                assert name in str(error)
    assert 100 < loaded < 500
