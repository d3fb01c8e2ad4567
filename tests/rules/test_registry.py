"""Rules that users write."""

import os

from tests.support import CAPTURES, cli, cli_json

TRACE = CAPTURES / "pydantic-ai" / "trace.otlp.jsonl"
RULES = '''
from dataclasses import dataclass
from typing import ClassVar
from spangate import Finding, Rule

@dataclass(frozen=True, kw_only=True)
class TooManyCalls:
    """The run made more tool calls than we like."""

    code: ClassVar[str] = "planning.too_many_calls"
    limit: int

    def check(self, run):
        if len(run.tool_calls) > self.limit:
            yield Finding(self.code, "too many", at=run.tool_calls[self.limit])

two = TooManyCalls(limit=2)

class Broken(Rule):
    code, severity = "policy.broken", "error"

    def check(self, run):
        raise KeyError("ann@example.com")

class Misnamed(Broken):
    code = "broken"
'''


def project(folder, rules):
    (folder / "mine.py").write_text(RULES)
    (folder / "suite.yaml").write_text(f"rules: {rules}\ndefaults: {{says: [refund]}}")
    return folder / "suite.yaml"


def test_by_a_suite_entry(tmp_path):
    suite = project(tmp_path, ["mine:two"])
    card = cli_json("eval", TRACE, "--suite", suite)["runs"][0]
    assert ("planning.too_many_calls", 5) in [(f["code"], f["step"]) for f in card["findings"]]
    assert "than we like" in cli("explain", "planning.too_many_calls", "--suite", suite).stdout


def test_by_an_entry_point(tmp_path):
    project(tmp_path, [])
    (info := tmp_path / "mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[spangate.rules]\ntwo = mine:two\n")
    done = cli("eval", TRACE, env={**os.environ, "PYTHONPATH": str(tmp_path)})
    assert "planning.too_many_calls" in done.stdout


def test_a_crash_is_reported_and_is_not_a_pass(tmp_path):
    result = cli_json("eval", TRACE, "--suite", project(tmp_path, ["mine:Broken"]))
    (card,) = result["runs"]
    assert (card["success"], card["passed"], result["summary"]["rule_crashes"]) == (True, None, 1)
    assert "crashed: KeyError" in card["unchecked"][0]["message"]
    assert "ann@" not in str(result)


def test_an_invalid_rule_is_bad_input(tmp_path):
    for name in ("mine:Misnamed", "mine:TooManyCalls", "mine:absent", "absent:x", "mine"):
        done = cli("eval", TRACE, "--suite", project(tmp_path, [name]))
        assert (done.returncode, "Traceback" in done.stderr) == (3, False), name
