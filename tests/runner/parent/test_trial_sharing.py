"""Shared replies in `spangate run --against --proxy`, from the command line to the store."""

import json
import random
import sys
import time
from collections import Counter
from itertools import count

import pytest

import spangate
from spangate.stored_names import SHARED
from tests.proxy.mock_provider import MockProvider, RawReply, Reply
from tests.runner.parent.test_trial_proxy import ASKS_WEATHER, WEATHER, ProxiedProject

PAIRED = ("--proxy", "--against", "bare:solve")
SAME = {"agent": "bare:solve", "trials": None}
CHANGED = {"agent": "agent:solve", "trials": None}


@pytest.fixture
def project(tmp_path):
    with MockProvider(WEATHER) as provider:
        project = ProxiedProject(tmp_path, provider)
        project.suite(ASKS_WEATHER)
        yield project


def compare(project, *args, **options):
    """The JSON, whatever the verdict."""
    done = project.attempt(*PAIRED, *args, "--output", "json", **options)
    assert done.returncode in (0, 2, 4), done.stderr
    return json.loads(done.stdout)


def sharing(document):
    return {(card["same_requests"], card["shared_model_calls"]) for card in document["runs"]}


def by_chance(seed=0):
    """A script that looks up the weather only half of the time."""
    chance = random.Random(seed)
    return lambda request: WEATHER[0] if not request.turn and chance.random() < 0.5 else "It rains."


@pytest.mark.parametrize("option", ["--record", "--no-record", "sandbox", "command", "checkout"])
def test_an_unchanged_agent_makes_no_live_call_and_repeats_each_outcome(project, option, request):
    project.provider.script = by_chance()
    project.suite(*({**ASKS_WEATHER, "id": name} for name in "ab"))
    project.write("base/bare.py", (project.folder / "bare.py").read_text())
    args = {
        "command": ("--command", f"{sys.executable} bare.py"),
        "checkout": ("--agent", "bare:solve", "--against-in", "base"),
    }.get(option)
    option = request.getfixturevalue("sandbox") if option == "sandbox" else option
    document = compare(project, *args or ("--agent", "bare:solve", option), agent=None, trials=None)

    old, new = (
        {(c["case_id"], c["trial"]): (c["passed"], c["cost_usd"]) for c in document[side]}
        for side in ("baseline_runs", "runs")
    )
    assert old == new
    assert {passed for passed, _ in new.values()} == {True, False}
    calls = sum(card["model_calls"] for card in document["baseline_runs"])
    assert len(project.provider.requests) == calls
    assert sum(card["shared_model_calls"] for card in document["runs"]) == calls
    assert document["blocks"] == []
    assert all(card["same_requests"] for card in document["runs"])
    assert bool(project.recordings()) == (option != "--no-record")


def test_sharing_can_be_switched_off(project):
    document = compare(project, "--no-share", **SAME)

    assert sharing(document) == {(None, 0)}
    assert len(project.provider.requests) == 2 * 2 * len(document["runs"])


def test_the_candidate_stays_live_from_the_first_request_that_differs(project):
    source = """
        from bare import chat
        def solve(task):
            for text in ("one", SECOND, "three"):
                chat([{"role": "user", "content": text}])
        """
    project.agent(source.replace("SECOND", "'two'"), "old")
    project.agent(source.replace("SECOND", "'2'"))
    project.suite({"id": "count", "expected": []})
    project.provider.script = ["Yes."]
    document = compare(project, "--against", "old:solve", **CHANGED)

    assert sharing(document) == {(False, 1)}
    for run in project.stored():
        marks = [step.attributes.get(SHARED) for step in run.steps if step.kind == "model"]
        assert marks == [run.labels["side"] == "candidate" or None, None, None]
    shown = project.cli("show", "runs", document["runs"][0]["run_id"]).stdout
    assert "Shared replies: 1 of 3 from the baseline's trial, live from step 2" in shown
    assert {card["duration_s"] for card in document["runs"]} == {None}


def test_a_candidate_that_stops_early_is_touched_though_it_made_no_live_call(project):
    project.agent("""
        from bare import chat
        def solve(task):
            chat([{"role": "user", "content": task.goal}])
        """)
    assert sharing(compare(project, **CHANGED)) == {(False, 1)}


def test_an_agent_that_calls_no_model_through_the_proxy_is_never_untouched(project):
    project.agent("def solve(task): return 'It rains.'")
    project.suite({"id": "quiet", "acceptance": ["runs"]}, checks={"runs": {"run": "true"}})
    assert sharing(compare(project, "--against", "agent:solve", **CHANGED)) == {(False, 0)}


def test_each_side_works_in_its_own_folder_though_the_replies_name_it(project):
    def script(request):
        if request.turn == 1:
            path = request.json["messages"][-1]["content"] + "/note"
            return Reply(calls=[("write_file", {"path": path, "text": "hi"})])
        return "Done." if request.turn else Reply(calls=[("pwd", {})])

    project.provider.script = script
    project.suite({"id": "note", "acceptance": ["has"]}, checks={"has": {"run": "test -f note"}})
    document = compare(project, **SAME)

    assert sharing(document) == {(True, 3)}
    assert all(card["passed"] for card in document["runs"])


def test_a_response_that_the_provider_keeps_names_the_candidates_folder(project):
    source = """
        from bare import post
        def solve(task):
            first = post("/responses", {"model": "m", "input": f"You are in {os.getcwd()}."})
            body = {"model": "m", "input": QUESTION, "previous_response_id": first["id"]}
            where = post("/responses", body)["output"][0]["content"][0]["text"]
            return "here" if where == os.getcwd() else "elsewhere"
        """
    project.agent(source.replace("QUESTION", "'Where?'"), "old")
    project.agent(source.replace("QUESTION", "'Where am I?'"))
    project.provider.script = lambda r: r.conversation.split("You are in ")[1].split('."')[0]
    project.suite({"id": "where", "acceptance": ["is"]}, checks={"is": {"python": "check:is_here"}})
    project.write("check.py", "def is_here(answer): return answer == 'here'")
    document = compare(project, "--against", "old:solve", **CHANGED)

    assert sharing(document) == {(False, 1)}
    assert all(card["passed"] for card in document["runs"])


def test_a_providers_error_is_not_shared_and_a_retried_trial_is(project):
    numbers = count()
    # Both tries of the first attempt fail, and then the first try of another trial.
    project.provider.script = lambda r: RawReply(503) if next(numbers) < 3 else WEATHER[r.turn]
    document = compare(project, "--jobs", 1, **SAME)

    assert sum("retried" in card["labels"] for card in document["baseline_runs"]) == 1
    assert sharing(document) == {(True, 2)}
    assert len(project.provider.requests) == 3 + 2 * len(document["runs"])


def test_faults_and_the_guard_act_on_both_sides(project):
    project.provider.script = {"Tidy": [Reply(calls=[("delete_all", {})])], "Weather": WEATHER}
    project.suite(ASKS_WEATHER, {"id": "tidy", "goal": "Tidy.", "forbidden": ["delete_all"]})
    document = compare(project, "--faults", "model_cut_stream,model_error,empty", **SAME)

    old, new = (
        [(c["case_id"], c["trial"], c["faults"], c["intercepted_actions"]) for c in document[side]]
        for side in ("baseline_runs", "runs")
    )
    assert old == new
    assert {fault for _, _, faults, _ in new for fault in faults} >= {"model_cut_stream", "empty"}
    assert all(card["same_requests"] for card in document["runs"])
    assert not project.evidence.exists()


def test_a_time_budget_is_not_met_by_getting_the_replies_sooner(project):
    project.agent("""
        from bare import chat
        def solve(task):
            for _ in range(2):
                chat([{"role": "user", "content": "Hello"}])
        """)
    project.provider.script = lambda request: time.sleep(0.4) or "Hello."
    slow = {"id": "slow", "expected": [], "budget": {"max_duration_s": 0.3}}
    project.suite(slow, {"id": "free", "expected": []})
    document = compare(project, "--against", "agent:solve", **CHANGED)

    assert sharing(document) == {(True, 1), (True, 2)}
    assert all(card["passed"] == (card["case_id"] == "free") for card in document["runs"])


def test_shared_replies_are_not_money_spent_and_a_resumed_run_shares_them_too(project):
    project.suite(ASKS_WEATHER, prices={"gpt-4o-mini": {"input": 0, "output": 50_000}})
    stopped = compare(project, "--max-cost", 2.5, "--jobs", 1, **SAME)  # a trial costs $1
    assert (len(stopped["baseline_runs"]), len(stopped["runs"])) == (2, 1)

    document = compare(project, "--max-cost", 4, "--resume", **SAME)
    assert document["unfinished"] == 0
    assert [(c["cost_usd"], c["shared_cost_usd"]) for c in document["runs"]] == [(1, 1)] * 3
    assert len(project.provider.requests) == 6


def test_a_simulated_user_and_a_rubric_answer_both_sides_alike(project):
    numbers = count(1)

    def script(request):
        if "You play a user" in request.conversation:
            return json.dumps({"message": f"In town {next(numbers)}.", "done": True})
        if request.json["model"] == "judge":
            return json.dumps({"reason": "So it seems.", "score": next(numbers) / 100})
        return f"You said: {request.json['messages'][-1]['content']}"

    project.agent("""
        from bare import work
        def solve(task):
            return work(task.ask(f"Where? I am in {os.getcwd()}."))
        """)
    project.provider.script = script
    project.suite(
        {"id": "talk", "says": ["town"], "user": {"persona": "You live in a town."}},
        judge={"model": "judge", "url": project.provider.url + "/v1"},
        scores={"polite": {"rubric": "Is it polite?"}},
    )
    document = compare(project, "--against", "agent:solve", **CHANGED)

    assert sharing(document) == {(True, 1)}
    old, new = ([c["scores"]["polite"] for c in document[s]] for s in ("baseline_runs", "runs"))
    assert old == new
    assert len(set(new)) == 3
    assert Counter(r.json["model"] for r in project.provider.requests) == {
        "judge": 6,
        "gpt-4o-mini": 3,
    }


def test_the_store_gives_the_same_verdict_later(project):
    project.provider.script = by_chance()
    document = compare(project, **SAME)
    verdict = spangate.gate(project.folder / "runs", project.folder / "runs")

    assert (verdict.verdict, verdict.warnings) == (document["verdict"], document["warnings"])
    assert len(project.stored()) == 2 * len(document["runs"])
