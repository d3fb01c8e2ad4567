"""The records of tau-bench and tau2-bench."""

from spangate import stored_names
from tests.readers.samples import CHAT, TAU, TAU2, lines, of_kind


def test_tau_bench(spans):
    root, *_, expectation = spans([TAU])
    assert (root.case_id, root.trial, root.attributes) == ("7", 0, {stored_names.REWARD: 1.0})
    assert expectation.input == {
        "expected": [{"tool": "search", "args": {"to": "NRT"}}],
        "says": ["2"],
    }
    (crashed,) = spans([{**TAU, "traj": [], "info": {"error": "boom"}}])
    assert crashed.ok is False
    assert crashed.run_id != root.run_id


def test_tau2_bench_leaves_out_what_the_simulated_user_does(spans):
    root, *_, expectation = found = spans(TAU2)
    assert [(s.name, s.ok, s.output) for s in of_kind(found, "tool")] == [("refuel", None, None)]
    assert expectation.input == {"expected": [{"tool": "refuel", "args": {"gb": 2}}]}
    assert root.cost_usd is None
    assert root.attributes[stored_names.EXHAUSTED] is True


def test_an_agent_on_its_own_has_the_users_actions_too(spans):
    solo = {**TAU2, "info": {"agent_info": {"implementation": "llm_agent_solo"}}}
    assert [step["tool"] for step in spans(solo)[-1].input["expected"]] == ["toggle", "refuel"]


def test_a_file_may_mix_them_with_other_transcripts(spans):
    roots = of_kind(spans(lines([{"messages": CHAT}, TAU, TAU2])), "run")
    assert [root.dialect for root in roots] == ["transcript", "tau_bench", "tau2_bench"]
