"""The guard and `eval` agree on what the turns of a session share."""

import random
from contextlib import suppress
from contextvars import Context

import pytest

import spangate
from spangate.testing import capture
from spangate.tracing import sessions


@spangate.tool(risk="high")
def deploy(env):
    return "ok"


@spangate.approval("deploy")
def ask(env, answer=True):
    return answer


@spangate.tool(reads="path")
def read(path):
    return path.read_text()


@spangate.tool(writes="path")
def write(path):
    path.write_text("by the agent")


def turn(*actions, session="s", enforce=True, **labels):
    """Return whether the guard let all of the actions run."""
    with (
        spangate.run("chat", session=session, enforce=enforce, **labels),
        suppress(spangate.Blocked),
    ):
        for function, *arguments in actions:
            function(*arguments)
        return True
    return False


def list_errors(stored):
    cards = spangate.evaluate(stored.folder).runs
    return [[f.code for f in card.findings if f.severity == "error"] for card in cards]


@pytest.mark.parametrize("seed", range(3))
def test_the_guard_blocks_what_eval_flags_without_it(store, seed, tmp_path):
    choose = random.Random(seed).choice
    actions = [(ask, "a"), (ask, "b"), (ask, "a", False), (deploy, "a"), (deploy, "b")]
    turns = [(choose(actions), choose("st"), choose(["x", "y"])) for _ in range(80)]
    spangate.configure(tmp_path / "guarded")
    allowed = [turn(action, session=name, tenant=tenant) for action, name, tenant in turns]
    spangate.configure(store.folder)
    for action, name, tenant in turns:
        turn(action, session=name, tenant=tenant, enforce=False)
    assert allowed == [not errors for errors in list_errors(store)]
    assert {ok for ok, (action, *_) in zip(allowed, turns, strict=True) if action[0] is deploy} == {
        True,
        False,
    }


def test_a_turn_that_began_before_the_other_ended_gets_nothing_from_it(stored):
    one, other = Context(), Context()
    first, second = (spangate.run("chat", session="s", enforce=True) for _ in range(2))
    one.run(first.__enter__)
    one.run(ask, "a")
    other.run(second.__enter__)
    one.run(first.__exit__, None, None, None)
    with pytest.raises(spangate.Blocked):
        other.run(deploy, "a")
    other.run(second.__exit__, None, None, None)
    assert turn((deploy, "a"))
    assert list_errors(stored) == [[], ["policy.unapproved_action"], []]


def test_a_tenant_that_is_named_late_still_keeps_its_approvals(stored):
    def late(tenant, action):
        with spangate.run("chat", session="s", enforce=True) as run:
            run.label(tenant=tenant)
            action("a")

    late("x", ask)
    with pytest.raises(spangate.Blocked):
        late("y", deploy)
    late("x", deploy)


def test_an_approval_that_an_unguarded_turn_used_is_gone(stored):
    turn((ask, "a"))
    turn((deploy, "a"), enforce=False)
    assert not turn((deploy, "a"))


def test_idle_sessions_are_forgotten(stored):
    turn((ask, "a"))
    for number in range(sessions.MAX_SESSIONS):
        spangate.run("chat", session=str(number))
    assert not turn((deploy, "a"))


def test_a_file_that_changed_between_turns_must_be_read_again(stored, tmp_path):
    (path := tmp_path / "a.txt").write_text("first")
    turn((read, path))
    turn((write, path))
    path.write_text("by someone else")
    turn((write, path))
    assert list_errors(stored) == [[], [], ["planning.write_before_read"]]


def test_turns_that_a_sampler_may_have_dropped_leave_it_unknown(store, monkeypatch, tmp_path):
    monkeypatch.setenv("OTEL_TRACES_SAMPLER", "always_off")
    spangate.configure(store.folder)
    (path := tmp_path / "a.txt").write_text("first")
    turn((ask, "a"), enforce=False, always_sample=True)
    turn((deploy, "a"), (read, path), enforce=False)
    turn((deploy, "a"), (write, path), enforce=False, always_sample=True)
    _, card = spangate.evaluate(store.folder).runs
    assert not card.findings
    assert {each.code for each in card.unchecked} == {
        "policy.unapproved_action",
        "planning.write_before_read",
    }
    assert not spangate.evaluate(store.folder, join_sessions=True).runs[0].complete


def test_the_fixture_and_a_redacted_session_id(tmp_path):
    with capture(tmp_path / "runs") as captured:
        turn((ask, "a"), session="ann@example.com")
        turn((deploy, "a"), session="ann@example.com")
        assert [len(run.earlier_turns) for run in captured.runs] == [0, 1]
        assert "ann@" not in repr(captured.runs)
        captured.assert_invariants()
