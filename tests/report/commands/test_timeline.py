"""What `show` prints for coding sessions and sub-agents."""

from msgspec.structs import replace

from spangate import evaluate
from spangate.analysis.subagents import find_subagents
from spangate.assembly.runs import assemble_runs
from spangate.report.commands.timeline import build_timeline_json, describe_run
from spangate.report.renderers import render
from spangate.rules import CardFinding
from tests.builders import call, model, run_of, scored, shell, step


def show(run, findings=(), **options):
    (card,) = evaluate(run).runs
    card = replace(card, findings=[*card.findings, *findings])
    return [" ".join(line.split()) for line in render(describe_run(run, card, **options))]


def nest(*steps, under):
    """A run in which each step named in `under`, by its place, is the child of another."""
    root, *spans = run_of(*steps).spans
    for child, parent in under.items():
        spans[child].parent_id = spans[parent].span_id
    (run,) = assemble_runs([root, *spans])
    return run


def test_each_score_is_shown_with_its_reason():
    card = scored(
        {"tone": 0.25, "words": 120, "sourced": None},
        score_reasons={"tone": "Curt,\nand \x1b[31mrude.", "sourced": "KeyError: 'order'"},
        lower_is_better=["words"],
    )
    assert render(describe_run(run_of(call("a")), card))[-5:] == [
        "Score tone: 0.250",
        "  Curt, and \\x1b[31mrude.",
        "Score words (lower is better): 120.0",
        "Score sourced: unknown",
        "  KeyError: 'order'",
    ]


def test_commands_and_paths_are_shown_as_such():
    declared = {"coding_tool": "edit", "access": "creates", "resource": "src/a.py"}
    error = "Traceback (most recent call last):\n  File a.py\nKeyError: 'x'\n"
    failed = shell("cd /home/someone/code/shop/api/v2\npython a.py", ok=False)
    lines = show(
        run_of(
            call("apply_patch", fields=declared, input="*** Begin Patch"),
            replace(failed, error_message=error),
            shell(["bash", "-lc", "echo 'a b'"]),
        )
    )
    assert lines[-4:] == [
        "1 apply_patch ok edit src/a.py",
        "2 bash failed $ cd …/shop/api/v2 ↵ python a.py",
        "^ KeyError: 'x'",
        "3 bash ok $ echo 'a b'",
    ]


def test_a_long_session_keeps_its_prompts_checks_and_grave_findings():
    def work(start):
        return [shell(f"cat {number}.txt") for number in range(start, start + 40)]

    prompt, failure = step("user", "user", "Now the docs"), shell("pytest", ok=False)
    run = run_of(*work(0), prompt, *work(40), failure, *work(80), shell("pytest"), *work(120))
    harm = CardFinding("policy.own_rule", "policy", "model", "warning", 20, None, "look here")
    lines = show(run, [harm])
    shown = [int(line.split()[0]) for line in lines if line[:1].isdigit()]
    assert shown == [1, 2, 3, 4, 20, 41, 82, 123, 160, 161, 162, 163]
    assert "… 15 bash" in lines
    assert "^ policy.own_rule (warning): look here" in lines
    assert len([line for line in show(run, whole=True) if line[:1].isdigit()]) == 163


def test_a_session_of_failures_still_fits_the_limit():
    run = run_of(*(shell(f"cat {number}.txt", ok=False) for number in range(150)))
    shown = [int(line.split()[0]) for line in show(run) if line[:1].isdigit()]
    assert (len(shown), shown[-1]) == (60, 150)


def test_a_sub_agents_steps_are_marked():
    main, helper = step("agent", "lead"), step("agent", "reviewer", "Check a.py")
    steps = main, model(name="big"), call("delegate"), helper, model(name="small"), call("read")
    run = nest(*steps, model(name="big"), under={1: 0, 2: 0, 3: 2, 4: 3, 5: 3, 6: 0})
    lines = show(run)
    assert {"Models: big, small", "Sub-agents: reviewer"} <= set(lines)
    start = lines.index("┌ sub-agent reviewer: Check a.py")
    assert [line[:3] for line in lines[start + 1 : start + 4]] == ["3 │", "4 │", "5 m"]
    document = build_timeline_json(run, evaluate(run).runs[0])
    assert [each["subagent"] for each in document["steps"]] == [None, None, *["reviewer"] * 2, None]


def test_the_main_agent_is_no_sub_agent_in_its_next_turn():
    turn = step("agent", "lead"), model()
    assert find_subagents(nest(*turn, *turn, under={1: 0, 3: 2})) == {}
