"""Loading a suite, and the errors for a bad one."""

import json

import jsonschema_rs
import pytest

from spangate.errors import InputError
from spangate.results.evaluation import evaluate
from spangate.suite import Suite
from spangate.suite.patterns import matches_glob
from spangate.suite.validation import SuiteDocument
from tests.builders import call, run_of
from tests.support import cli, public_data

SUITE = """\
tools:
  "update_*": {writes: true, risk: low}
  update_price: {risk: high}
defaults: {match: writes, budget: {max_steps: 9}}
cases:
  - id: 17
    goal: Zürich → 東京
    budget: {max_cost: 0.8}
    expected:
      - {tool: book, args: {day: 2027-01-02, at: 12:30, insured: no, zip: 01234, n: 2}}
"""


@pytest.fixture
def load(tmp_path):
    def load(text):
        (tmp_path / "suite.yaml").write_bytes(text.encode())
        return Suite.load(tmp_path / "suite.yaml")

    return load


def test_defaults_globs_and_plain_scalars(load):
    suite = load(SUITE)
    case = suite.case("17")
    assert (case.match, case.budget.max_steps, case.budget.max_cost) == ("writes", 9, 0.8)
    assert list(case.expected[0].args.values()) == ["2027-01-02", "12:30", "no", "01234", 2]
    assert (suite.tool("update_price").writes, suite.tool("update_price").risk) == (True, "high")
    assert suite.case("unlisted").budget.max_steps == 9


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + SUITE,
        SUITE.replace("\n", "\r\n"),
        SUITE.replace("\n", "  \n\n"),
        SUITE.replace("    goal: ", "\xa0\xa0\xa0\xa0goal:\xa0"),
        "# Our suite\n---\n" + SUITE,
        SUITE.replace("match: writes", "match: Writes").replace("true", "TRUE"),
    ],
)
def test_encodings_and_layouts_that_editors_produce(load, saved):
    assert load(saved) == load(SUITE)


def test_a_lone_case_a_list_and_json(load):
    case = {"id": "a", "tools": ["read"], "goal": "😀"}
    forms = [case, [case], {"cases": [case]}]
    suites = [load(json.dumps(form, indent="\t")) for form in forms]
    assert suites[0] == suites[1] == suites[2]
    assert suites[0].case("a").goal == "😀"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("cases:\n- id: a\n  forbiden: [rm]", r":3: unknown key `forbiden`.*mean `forbidden`"),
        ("id: a\n\nforbidden: rm", r":3: `forbidden`: expected `array`.*Write a list"),
        ("id: a\nbudget:\n  max_cost: 0,8", r":3: `max_cost`.*plain number"),
        ("id: a\nbudget: {max_steps: -1}", r":2: `max_steps`"),
        ("id: a\nmatch: exact", r":2: .*Use one of: strict"),
        ("tools:\n  a: {}\n  b: {write: true}", r":3: unknown key `write`"),
        ("- id: a\n- id: a", r":2: duplicate case `a`"),
        ("id: a\nscope: [a]\nscope: [b]", r":3: .*duplicate key `scope`"),
        ("- goal: x", r":1: this case has no `id`"),
        ("patterns:\n  p: {args: '(?<=a'}", r":2: bad regular expression"),
        ("checks:\n  c: {}", r":2: .*either `run` or `python`"),
        ("id: a\nexpected:\n- args: {}", r":3: .*either `tool` or `parallel`"),
        ('{"cases": [\n{"id": "a",\n"scop": []}]}', r":3: unknown key `scop`"),
        ("id: a\n\tgoal: x", r":2: not valid YAML"),
        ("```yaml\nid: a\n```", ":1: .*Markdown fence"),
        ("", "this is not a suite"),
        ("&a [*a]", "over the limit"),
        ("id: " + "[" * 99 + "]" * 99, "over the limit"),
        ("[" * 100_000, "nesting"),
    ],
    ids=lambda value: value[:30],
)  # fmt: skip
def test_bad_input_names_the_line_and_the_remedy(load, text, message):
    with pytest.raises(InputError, match=f"suite.yaml.*{message}"):
        load(text)


def test_the_schema_agrees_with_the_loader(load, tmp_path):
    validator = jsonschema_rs.validator_for(json.loads(cli("schema").stdout))
    load(SUITE)
    assert validator.is_valid(SuiteDocument(tmp_path / "suite.yaml").parse())
    assert not validator.is_valid({"id": "a", "forbidden": "rm"})
    assert validator.is_valid({"cases": "a.csv"})
    assert validator.is_valid({"cases": ["a.csv", {"id": "b", "user": {"persona": "Curt"}}]})
    assert not validator.is_valid({"cases": [1]})


def test_input_and_data_hold_only_what_json_can(load):
    values = "[2027-01-02, !!timestamp 2027-01-02, !!binary aGk=, !!set {b, a}, {1: .nan}]"
    suite = load(f"{{id: a, input: {values}}}")
    assert suite.cases[0].input == ["2027-01-02", "2027-01-02", "aGk=", ["b", "a"], {"1": ".nan"}]


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        ("scorers: {}", "Did you mean `scores`"),
        ("scores: {a: {rubrik: x}}", "Did you mean `rubric`"),
        ("scores: {a: {builtin: exact}}", "Use one of: exact_match"),
        ("juge: {model: m}", "Did you mean `judge`"),
        ("judge: m", "Write {model: MODEL}"),
        ("{id: a, users: []}", "Did you mean `user`"),
        ("{id: a, order: 3}", "under `data` or `input`"),
        ("{id: a, user: Hello}", "List the replies"),
        ("{id: a, expected: Paris}", "An answer belongs under `says` or `data`"),
    ],
)
def test_a_mistake_in_scores_judge_or_user_has_a_remedy(load, text, remedy):
    with pytest.raises(InputError, match=f"suite.yaml:1: .*{remedy}"):
        load(text)


def test_what_the_suite_names_and_the_runs_lack_is_reported(load):
    suite = load("- {id: case, forbidden: [netwrok, rm]}\n- {id: idle}")
    notes = evaluate(run_of(call("rm")), run_of(call("a"), case="stray"), suite=suite).notes
    assert [
        word in note for word, note in zip(["netwrok", "idle", "stray"], notes, strict=True)
    ] == [True] * 3


def test_a_run_finds_its_case_by_goal_or_by_attribute(load):
    suite = load("case_attribute: spangate.job\ncases: [{id: a, goal: Mail ann@example.com now}]")
    by_goal = run_of(call("a"), case=None, goal="mail  ann@example.com NOW.")
    cards = evaluate(by_goal, run_of(call("a"), case=None, job=7), suite=suite).runs
    assert [(card.case_id, card.trial) for card in cards] == [("7", 1), ("a", 1)]


def test_an_adk_eval_set_is_a_suite():
    folder = public_data("agentevals-samples")
    suite = Suite.load(folder / "eval_set_helm.json")
    assert evaluate(folder / "helm.json.gz", suite=suite).runs[0].path_ok is True
    assert evaluate(folder / "k8s.json.gz", suite=suite).runs[0].path_ok is False


@pytest.mark.parametrize(
    ("glob", "inside", "outside"),
    [
        ("src/**", ["src", "src/a/b.py"], ["src2/a", "/src/a", "a/src/b"]),
        ("./src/", ["src/a"], ["srcs"]),
        ("**/*.py", ["a.py", "a/b.py"], ["../a.py", "/etc/a.py", "a.pyc"]),
        ("src/*.py", ["src/a.py"], ["src/a/b.py"]),
        ("app/[id]/*", ["app/[id]/page", "app/i/page"], ["app/x/page"]),
        ("https://example.com/**", ["https://example.com/a"], ["https://example.com.org/a"]),
    ],
)
def test_globs(glob, inside, outside):
    assert [path for path in inside + outside if matches_glob(path, glob)] == inside
