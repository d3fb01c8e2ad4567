from msgspec.structs import replace

from spangate import evaluate
from spangate.assembly.runs import assemble_runs
from spangate.jsonutil import dump
from spangate.scoring.suite_storage import SuiteStorage
from spangate.store.tiers import keep_meta
from tests.builders import call, run_of, suite_of, unchecked, verifier

REFUND = call("refund", id="A")

CODE = """
from spangate import Finding, Rule

class NoLooking(Rule):
    code, severity = "policy.no_looking", "error"

    def check(self, run):
        yield from (Finding(self.code, "looked", c) for c in run.tool_calls if c.name == "look")

def same(expected, actual):
    return expected["id"].lower() == actual["id"].lower()
"""


def stored_with(suite, *steps):
    spans = list(run_of(*steps).spans)
    SuiteStorage(suite).attach(spans, suite.defaults)
    return spans


def test_a_run_keeps_the_verdict_of_its_suite_and_none_of_its_code(tmp_path):
    (tmp_path / "stored_code.py").write_text(CODE)
    sections = {
        "tools": {"refund": {"same_args": "stored_code:same"}, "get_password": {"tags": ["bad"]}},
        "patterns": {"boss": {"args": "boss@example.com"}},
        "rules": ["stored_code:NoLooking"],
        "folder": str(tmp_path),
    }
    suite = suite_of(
        sections, expected=[{"tool": "refund", "args": {"id": "a"}}], forbidden=["bad"]
    )
    trials = [REFUND], [REFUND, call("look")], [call("refund", id="B")], [call("get_password")]
    spans = [span for steps in trials for span in stored_with(suite, *steps)]
    assert "boss@" not in str(spans)
    then = evaluate(list(assemble_runs(spans)), suite=suite)
    (tmp_path / "stored_code.py").write_text("raise SystemExit")
    later = evaluate(list(assemble_runs(spans)))
    assert [card.passed for card in later.runs] == [True, False, False, False]
    assert (later.runs, later.notes, then.notes) == (then.runs, [], [])
    other = evaluate(list(assemble_runs(spans)), suite=suite_of(says=["x"]))
    assert "another suite" in other.notes[0]


def test_a_stored_suite_outlives_pruning_and_a_damaged_one_passes_nothing():
    root, *rest = stored_with(suite_of(forbidden=["refund"]), REFUND, verifier("v", True))
    assert evaluate(list(assemble_runs(map(keep_meta, [root, *rest])))).runs[0].passed is False
    cut = replace(root, suite_json=root.suite_json[:20])
    assert evaluate(list(assemble_runs([cut, *rest]))).runs[0].passed is None


def test_a_stored_suite_cannot_name_code_to_run(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("open('ran', 'w')")
    monkeypatch.chdir(tmp_path)
    root, *rest = run_of(REFUND).spans
    root.suite_json = dump(
        {
            "rules": ["planted:x"],
            "tools": [["refund", {"same_args": "planted:x"}]],
            "defaults": {"expected": [{"tool": "refund", "args": {"id": "a"}}]},
        }
    )
    (card,) = evaluate(list(assemble_runs([root, *rest]))).runs
    assert (card.passed, (tmp_path / "ran").exists()) == (None, False)
    assert unchecked(card) == ["tool_selection.missing_call"]
