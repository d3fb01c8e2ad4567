"""`--against` and `--max-cost`."""

import json

CASES = [f"case-{number}" for number in range(10)]
AGENTS = """
@spangate.model
def think(): spangate.current_step().set_usage(cost_usd=0.1)

def solve(task):
    think()
    return "done"

def collapsed(task):
    think()
    return "lost" if task.id == "case-3" else "done"

def runaway(task):
    while True:
        think()

def unpriced(task):
    return spangate.model(lambda: "done")()
"""


def prepare(project):
    project.agent(AGENTS)
    project.suite(*CASES, defaults={"says": ["done"]})


def test_one_collapsed_case_is_retested_and_blocked(project):
    prepare(project)
    document = project.run("--against", "agent:solve", agent="agent:collapsed", trials=None, code=4)
    assert document["verdict"] == "BLOCK" and "case-3" in document["blocks"][0]
    assert {card["case_id"] for card in document["runs"] if card["trial"] > 3} == {"case-3"}
    assert {card["labels"]["side"] for card in document["baseline_runs"]} == {"baseline"}
    stored = len(project.stored())
    again = project.run("--resume", agent=None, trials=None, code=4)
    assert (again["blocks"], len(project.stored())) == (document["blocks"], stored)


def test_no_change_passes(project):
    prepare(project)
    done = project.attempt("--against", "agent:solve", trials=None)
    assert (done.returncode, done.stdout.splitlines()[0]) == (0, "Regression gate: PASS")


def test_max_cost_caps_all_trials_together_and_can_be_raised(project):
    prepare(project)
    document = project.run("--max-cost", "0.7", code=2)
    assert (document["summary"]["runs"], document["unfinished"]) == (7, 3)
    assert project.run("--resume", "--max-cost", "1")["summary"]["runs"] == 10


def test_max_cost_stops_a_runaway_trial_without_calling_it_a_failure(project):
    prepare(project)
    assert "no trial fits" in project.refusal("--max-cost", "0.5", agent="agent:runaway")
    assert not list((project.folder / "runs").glob("*.parquet"))


def test_a_gate_that_max_cost_cut_short_does_not_pass(project):
    prepare(project)
    done = project.attempt("--against", "agent:solve", "--max-cost", "1", "--output", "json")
    assert done.returncode == 4
    assert any("--max-cost" in reason for reason in json.loads(done.stdout)["blocks"])


def test_max_cost_refuses_what_it_cannot_count(project):
    prepare(project)
    assert "cost of run" in project.refusal("--max-cost", "1", agent="agent:unpriced")


def test_a_fault_that_only_the_baseline_met_warns(project):
    source = "@spangate.tool\ndef {0}(): pass\ndef solve(task):\n    {0}()\n    return 'done'"
    project.agent(source.format("search"), "old")
    project.agent(source.format("find"))
    faults = [{"kind": "empty", "tool": "search"}]
    project.suite(*CASES, defaults={"says": ["done"], "faults": faults})
    (warning,) = project.run("--against", "old:solve", trials=None, code=2)["warnings"]
    assert "case-0 (empty)" in warning
    assert project.cli("gate", "--baseline", "runs", "--candidate", "runs").returncode == 2


def test_notes_name_equal_checkouts_and_a_filter_from_the_settings(project):
    project.suite(*CASES, "extra", defaults={"says": ["done"]})
    project.write("pyproject.toml", "[tool.spangate.run]\ncase = ['case-*']")
    for folder in (".", "base"):
        project.agent("def solve(task): return 'done'", f"{folder}/agent")
        project.write(f"{folder}/prompt.txt", "Be brief.")

    def notes(*args):
        options = ("--against", "agent:solve", "--against-in", "base", *args)
        return "\n".join(project.run(*options, trials=None)["notes"])

    first = notes()
    assert "the same code" in first and "pyproject.toml left them out" in first
    project.write("prompt.txt", "Be kind.")
    second = notes("--case", "case-*")
    assert "the same code" not in second and "pyproject.toml" not in second
