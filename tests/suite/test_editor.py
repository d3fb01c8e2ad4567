"""Adding a case to a suite file."""

import json

import pytest

from spangate.errors import InputError
from spangate.suite import Case, Suite
from spangate.suite.editor import add_cases


@pytest.mark.parametrize(
    "text",
    [
        "",
        "cases:\n",
        "cases: ~ # none\ntools: {}\n",
        "cases:\n- id: a # first\n\n# tools\ntools:\n  t: {reads: path}\n",
        "cases:\n    -   id: a\n        goal: |\n          one\n          two\n# end",
        "cases:\n  -\n    id: a\n    says:\n      - x\n    goal:\n",
        "defaults: {budget: &b {max_steps: 1}}\ncases:\n  - id: a\n    budget: *b\n",
        "cases:\n  - &a {id: a}\n  - <<: *a\n    id: b\n...\n",
        "cases: [{id: a}, {id: b},] # flow\n",
        "# only limits\ndefaults:\n  max_retries: 1\n",
        "# a list\n- id: a\n",
        "---\n# a lone case\nid: a\ngoal: 修复 # 注释\n",
        "\ufeffcases:\r\n  - id: a # saved on Windows\r\n",
        '{\n\t"cases": [\n\t\t{"id": "a", "goal": "😀"}\n\t]\n}\n',
        '{"cases": []}',
        '{"defaults": {}}',
        '{"id": "a"}',
        '[{"id": "a"}]',
    ],
)
def test_a_case_is_added_to_any_layout_and_comments_stay(tmp_path, text):
    file = tmp_path / "suite.yaml"
    file.write_bytes(text.encode())
    goal = "no: 1e3\n\n  # 不是注释 \u2028 'x'"
    add_cases(file, {"id": "007", "goal": goal, "says": ["1e3", "null"], "expected": []})
    after = file.read_bytes().decode()
    added = Suite.load(file).cases[-1]
    assert (added.id, added.goal, added.says, added.expected) == ("007", goal, ("1e3", "null"), ())
    assert all(line[line.index("#") :] in after for line in text.split("\n") if "#" in line)
    assert ("\r\n" in after, after[0] == "\ufeff") == ("\r\n" in text, text[:1] == "\ufeff")
    if text[:1] in ("{", "["):
        json.loads(after)


@pytest.mark.parametrize(
    "text",
    [
        "cases: a.csv # from support\ntools: {}\n",
        "cases: # from support\n    'a.csv'",
        "cases: [a.csv]\n",
        "cases:\n- a.csv\n",
        '{"cases": "a.csv"}',
    ],
)
def test_a_case_is_added_beside_a_data_file(tmp_path, text):
    file, table = tmp_path / "suite.yaml", tmp_path / "a.csv"
    file.write_text(text)
    table.write_text("id\na\n")
    add_cases(file, {"id": "b", "data": {"order": "007"}})
    assert Suite.load(file).cases == (Case("a"), Case("b", data={"order": "007"}))
    assert ("# from support" in file.read_text()) == ("#" in text)
    with pytest.raises(InputError, match="cannot be added to a data file"):
        add_cases(table, {"id": "c"})
    assert table.read_text() == "id\na\n"


def test_a_layout_that_takes_no_case_is_left_alone(tmp_path):
    file, text = tmp_path / "set.json", '{"eval_set_id": "s", "eval_cases": [{"eval_id": "a"}]}'
    file.write_text(text)
    with pytest.raises(InputError, match="cannot be added"):
        add_cases(file, {"id": "b"})
    assert [each.read_text() for each in tmp_path.iterdir()] == [text]
