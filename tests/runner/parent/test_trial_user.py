"""`task.ask`, with a scripted user and with one whom a loopback model plays."""

import json
import os
import time

import pytest

from spangate.suite import Suite
from tests.builders import call, card_of, found, step
from tests.proxy.mock_provider import MockProvider, RawReply
from tests.support import program

ECHO = """
def solve(task):
    heard = task.goal
    while heard is not None:
        try:
            heard = task.ask(f"I heard {len(heard)} letters.")
        except BaseException:
            return "I heard nothing."
"""
PERSONA = {"persona": "You are Zelda, {who} lost a lamp."}
CLEAN = {name: os.environ[name] for name in ("PATH", "HOME")}


def turn(message, done=False):
    return json.dumps({"message": message, "done": done})


def in_turn(*replies):
    """A script that goes by how often the agent has spoken."""
    return lambda request: replies[request.conversation.count('assistant\\":') - 1]


def simulate(project, provider, *cases):
    judge = {"model": "actor", "url": f"{provider.url}/v1"}
    project.suite(*cases, judge=judge, prices={"actor": {"input": 1e4, "cached": 1e4, "output": 0}})


def exchange(run):
    steps = [step for step in run.steps if step.kind in ("message", "user")]
    return [(step.kind, step.output or step.input) for step in steps]


def test_a_scripted_user_answers_in_order_and_never_speaks_for_the_agent(project):
    project.agent(ECHO)
    script = {"goal": "Hi", "user": ["Zoë\nhere", ""]}
    project.suite(
        {"id": "said", **script, "says": ["2 letters", "8 letters"]},
        {"id": "heard", **script, "says": ["Zoë"]},
        {"id": "alone", "goal": "Hi", "says": ["2 letters"]},
    )
    cards = project.cards()
    assert {name: (card["passed"], card["user_turns"]) for name, card in cards.items()} == {
        "said": (True, 2),
        "heard": (False, 2),
        "alone": (True, None),
    }
    assert (cards["said"]["model_calls"], cards["said"]["total_steps"]) == (0, 0)
    run = next(run for run in project.stored() if run.case_id == "said")
    assert [kind for kind, _ in exchange(run)] == ["message", "user"] * 2 + ["message"]
    assert run.said() == [f"I heard {count} letters." for count in (2, 8, 0)]
    assert (run.goal, run.answer) == ("Hi", "I heard 0 letters.")
    shown = project.cli("show", "runs", run.run_id).stdout
    assert shown.index("I heard 2") < shown.index("Zoë here") < shown.index("I heard 8")


def test_a_pattern_forbids_words_only_where_it_names_task_ask(project):
    project.agent("def solve(task): task.ask(f'{task.goal}, ann@example.com')")
    patterns = {"promise": {"tool": "task.ask", "args": "guarantee"}, "wipe": {"args": "rm -rf"}}
    project.suite(
        {"id": "bad", "goal": "I guarantee it"},
        {"id": "good", "goal": "I will not rm -rf"},
        patterns=patterns,
        defaults={"forbidden": ["promise", "wipe", "ask", "t*"], "says": ["I"]},
    )
    cards = project.cards()
    assert cards["bad"]["codes"][0] == "policy.forbidden_action"
    assert cards["good"]["passed"] is True


def test_a_claim_counts_though_the_conversation_goes_on():
    claim, goodbye = (
        step("message", "task.ask", got=text) for text in ("Your refund has been issued.", "Bye.")
    )
    failed = call("refund", error="TIMEOUT", fields={"access": "creates", "resource": "r"})
    assert found(card_of(failed, claim, goodbye), "observation.ignored_failure")
    assert not found(card_of(claim, failed, goodbye), "observation.ignored_failure")


def test_each_of_several_async_questions_gets_one_reply_and_the_agents_redaction(project):
    project.agent("""
        import asyncio
        spangate.configure(patterns={"ticket": r"TCK\\d+"})

        async def solve(task):
            replies = await asyncio.gather(*map(task.ask_async, "abcd"))
            return sorted(len(reply or "") for reply in replies)
    """)
    project.suite({"id": "a", "user": ["x", "yy", "TCK123"]})
    project.run(trials=4)
    runs = project.stored()
    assert [json.loads(run.answer) for run in runs] == [[0, 1, 2, 6]] * 4
    assert "TCK123" not in repr(runs[0].spans)


@pytest.mark.parametrize("confined", [False, True])
def test_a_command_talks_to_a_simulated_user_and_sees_nothing_hidden(project, request, confined):
    options = [request.getfixturevalue("sandbox")] if confined else []
    project.write(
        "agent.sh",
        f"""
        ask() {{ {program("curl")} -s -w ' %{{http_code}}' --data-raw "$1" "$SPANGATE_ASK_URL"; }}
        ask "Which?"; ask "Voilà."
        env | cat - ../job ../replies | grep -o 'Zelda\\|A-1004\\|judge\\|made-up-key'
        true
        """,
    )
    with MockProvider(in_turn(turn("The lämp.", done=True))) as provider:
        simulate(project, provider, {"id": "a", "user": PERSONA, "data": {"order": "A-1004"}})
        environment = CLEAN | {"SPANGATE_JUDGE_KEY": "made-up-key"}
        project.run("--command", "sh agent.sh", *options, agent=None, env=environment)
    (run,) = project.stored()
    assert run.answer == "The lämp. 200 204"
    assert exchange(run) == [("message", "Which?"), ("user", "The lämp."), ("message", "Voilà.")]
    assert run.complete
    (asked,) = provider.requests
    assert asked.headers["authorization"] == "Bearer made-up-key"
    assert PERSONA["persona"] in asked.conversation and "A-1004" not in asked.conversation


def test_a_simulated_users_tokens_cost_and_time_are_not_the_agents(project):
    def slow(request):
        time.sleep(1)
        return in_turn(turn("A lamp."), "<think>I am Zelda.</think>Red.", turn("", True))(request)

    project.agent(ECHO + "    return spangate.tool(name='note')(str)('Noted.')")
    budget = {"max_duration_s": 1.9, "max_tokens": 1, "max_steps": 1}
    with MockProvider(slow) as provider:
        simulate(
            project,
            provider,
            {"id": "whole", "goal": "Hi", "user": PERSONA, "budget": budget, "says": ["4"]},
            {"id": "cut", "goal": "Hi", "user": PERSONA | {"max_turns": 1}},
        )
        document = project.run("--timeout", "1.9", env=CLEAN)
    cards = {card["case_id"]: card for card in document["runs"]}
    whole = cards["whole"]
    assert (whole["passed"], whole["input_tokens"], whole["cost_usd"]) == (True, None, None)
    assert (whole["user_turns"], whole["user_input_tokens"], whole["user_cost_usd"]) == (2, 300, 3)
    assert (whole["user_cut_off"], cards["cut"]["user_cut_off"]) == (False, True)
    text = project.cli("eval", "runs").stdout
    assert "3 turns, 400 tokens in" in text and "cut off by `max_turns` in 1 run" in text
    assert "cut off" in project.cli("show", "runs", cards["cut"]["run_id"]).stdout


def test_a_failure_of_the_users_model_is_no_evidence_whatever_the_agent_does(project):
    project.agent(ECHO)
    replies = {"down": RawReply(500), "garbled": '{"message": "I am Zel', "mute": turn(" ")}
    with MockProvider({f"is {name}": [reply] for name, reply in replies.items()}) as provider:
        cases = [{"id": name, "user": {"persona": f"It is {name}."}} for name in replies]
        simulate(project, provider, *(case | {"says": ["heard"]} for case in cases), "alone")
        cards = project.cards(env=CLEAN)
    for name in replies:
        card = cards[name]
        assert (card["success"], card["passed"], card["user_failed"]) == (None, None, True)
        assert card["labels"]["retried"] == "2"
    assert cards["down"]["errored"] == "the simulated user failed: HTTP 500"


def test_a_simulated_user_needs_a_model_before_any_trial(project):
    project.agent(ECHO)
    project.suite({"id": "a", "user": PERSONA})
    assert "judge" in project.refusal(env=CLEAN)
    project.suite({"id": "a", "user": PERSONA}, judge={"model": "actor"})
    assert "no endpoint" in project.refusal(env=CLEAN)


def test_a_promoted_conversation_replays_with_what_the_user_said(project):
    project.agent("""
        @spangate.tool
        def look_up(order):
            return os.environ["STATUS"]

        def solve(task):
            return look_up(task.ask("Which order?"))
    """)
    project.suite({"id": "a", "goal": "Hi", "user": ["A-1004"], "says": ["Friday"]})
    (card,) = project.run(env=CLEAN | {"STATUS": "Lost"})["runs"]
    (project.folder / "suite.yaml").unlink()
    project.cli("promote", "runs", card["run_id"], "--suite", "suite.yaml", "--id", "again")
    assert Suite.load(project.folder / "suite.yaml").cases[0].user == ("A-1004",)
    project.run(env=CLEAN)
    assert [run.answer for run in project.stored()] == ["Lost", "Lost"]


def test_a_simulated_user_hears_its_own_details_and_none_of_the_agents_secrets(project):
    key = "ghp_" + "a1B2c3D4e5F6" * 3
    project.agent(f"def solve(task): task.ask('Is it ada@example.com or bob@example.com? {key}')")
    with MockProvider(in_turn(turn("The first.", True))) as provider:
        simulate(project, provider, {"id": "a", "user": {"persona": "You are ada@example.com."}})
        project.run(env=CLEAN)
    heard = str(provider.requests[0].json["messages"][-1])
    assert "ada@example.com" in heard and "bob@" not in heard and key not in heard
