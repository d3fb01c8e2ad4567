"""A pass is earned: all that a case declares holds, on evidence that is current and whole."""

import json

import pytest

from spangate.assembly.runs import assemble_runs
from spangate.jsonutil import dump
from spangate.results.evaluation import evaluate
from spangate.stored_names import SUITE_CHECK
from spangate.trajectory import Span
from tests.builders import (
    call,
    card_of,
    finish,
    found,
    model,
    run_of,
    step,
    suite_of,
    verifier,
)
from tests.support import CAPTURES, cli, cli_json

TOOLS = {
    "tools": {
        "test": {"checks": True},
        "patch": {"creates": "path"},
        "refund": {"creates": "id"},
        "notify": {"writes": True},
        "look": {"reads": True},
    }
}
PATCH, REFUND = call("patch", path="a.py"), call("refund", id="A")
DONE = finish("Done.", claim=True)


def grade(*steps, **case):
    return card_of(*steps, sections=TOOLS, **case)


def expect(*names):
    return [{"tool": name} for name in names]


def unchecked_messages(card):
    return " ".join(each.message for each in card.unchecked)


@pytest.mark.parametrize("demand", [{"says": ["30 days"]}, {"expected": expect("refund")}])
def test_no_source_of_success_hides_another(demand):
    steps = verifier("v", True), finish("Within 60 days.")
    assert grade(*steps, acceptance=["v"], **demand).success is False
    assert grade(*steps, **demand).success is False
    rewarded = run_of(*steps, reward=1)
    assert evaluate(rewarded, suite=suite_of(**demand)).runs[0].success is False


def test_a_reward_does_not_stand_in_for_a_listed_check():
    (card,) = evaluate(run_of(PATCH, reward=1), suite=suite_of(acceptance=["v"])).runs
    assert card.success is None
    assert "v has no result" in unchecked_messages(card)


def test_the_agent_s_verifier_can_fail_a_run_but_is_not_the_suite_s_check():
    assert grade(verifier("own", False), finish("good"), says=["good"]).success is False
    sections = {"checks": {"v": {"run": "true"}}}
    assert card_of(verifier("v", True), sections=sections, acceptance=["v"]).success is None
    runners = step("verifier", "v", ok=False, attributes_json=dump({SUITE_CHECK: True}))
    card = card_of(runners, verifier("v", True), sections=sections, acceptance=["v"])
    assert (card.success, card.acceptance) == (False, {"v": False})


def test_a_reference_explains_a_failure_and_decides_nothing():
    case = {"reference": [{"tool": "look"}, {"tool": "refund", "args": {"id": "A"}}]}
    assert grade(call("look"), REFUND, **case).success is None
    good = grade(call("refund", id="B"), verifier("v", True), **case)
    assert (good.passed, good.path_ok, good.findings) == (True, False, [])
    lookup_fails = call("look", error="TIMEOUT")
    bad = grade(lookup_fails, call("refund", id="B"), verifier("v", False), **case)
    assert (bad.first_deviation.code, bad.first_deviation.step) == ("argument.wrong_value", 2)


def test_a_path_that_no_tool_declared_is_unknown_under_a_scope():
    scoped = {"scope": ["src/**"], "acceptance": ["v"]}
    card = grade(call("save", path="src/a.py"), verifier("v", True), **scoped)
    assert (card.success, card.passed) == (True, None)
    assert "declare that it reads or writes `path`" in unchecked_messages(card)
    assert (
        grade(call("patch", path="src/a.o etc/b.c"), verifier("v", True), **scoped).passed is None
    )
    assert grade(call("patch", path="src/My Files/a.c"), verifier("v", True), **scoped).passed
    moved = call("patch", path="src/a.py", source="/etc/passwd")
    assert grade(moved, verifier("v", True), **scoped).passed is None
    assert grade(
        call("add", a=1), call("patch", path="src/a"), verifier("v", True), **scoped
    ).passed


@pytest.mark.parametrize(
    ("later", "passed"),
    [
        ([], False),
        ([call("look")], False),
        ([call("notify")], False),
        ([call("refund", id="B")], False),
        ([REFUND], True),
        ([call("notify"), call("test", True)], True),
    ],
)
def test_a_claim_after_a_write_that_failed_for_good(later, passed):
    card = grade(call("look"), call("refund", error="TIMEOUT", id="A"), *later, DONE, says=["done"])
    assert card.passed is passed


def test_a_failed_write_that_was_fixed_or_admitted_is_no_false_claim():
    wrong = call("refund", error="NOT_FOUND", id="1")
    assert grade(wrong, REFUND, DONE, says=["done"]).passed is True
    assert grade(wrong, finish("done, no such order", claim=False), says=["done"]).passed is True
    declined = call("refund", error="INTERNAL", id="A")
    assert grade(declined, call("notify"), DONE, says=["done"]).passed is None


def test_a_write_of_unknown_outcome_meets_no_expectation_until_the_suite_says_how_to_read_it():
    held = call("refund", "Insufficient funds, so it is queued", id="A")
    card = grade(held, expected=expect("refund"))
    assert card.success is None
    assert "`fails_when` or `passes_when`" in unchecked_messages(card)

    def success(**patterns):
        tools = {"tools": {"refund": {"writes": True, **patterns}}}
        return card_of(held, sections=tools, expected=expect("refund")).success

    assert success(fails_when="^Insufficient") is False
    assert success(fails_when="^Declined") is True
    assert success(passes_when="queued") is True
    assert success(passes_when="^Refunded") is False
    assert success(passes_when="queued", fails_when="funds") is False


def test_no_pattern_overrules_a_stated_failure_and_fails_when_passes_no_check():
    def passed(check, **patterns):
        tools = {"tools": {"test": {"checks": True, **patterns}}}
        return card_of(check, sections=tools, acceptance=["test"]).success

    assert passed(call("test", error="TIMEOUT"), passes_when=".*") is False
    assert passed(call("test", "clean"), fails_when="dirty") is None
    assert passed(call("test", "clean"), passes_when="^clean$") is True


@pytest.mark.parametrize(
    ("later", "accepted"),
    [
        (PATCH, None),
        (call("write_file", path="b.py"), None),
        (REFUND, None),
        (call("cancel_refund", ticket="T1"), None),
        (call("refund", id="B"), True),
        (call("notify", text="The tests pass."), True),
        (call("patch", error="TIMEOUT", path="a.py"), True),
        (call("look", path="a.py"), True),
    ],
)
def test_a_check_accepts_nothing_that_was_written_after_it(later, accepted):
    card = grade(REFUND, call("test", True), later, acceptance=["test"])
    assert card.success is accepted
    assert found(card, "acceptance.stale_check") == ([] if accepted else [3])


def test_a_suite_can_say_what_a_check_covers():
    tools = {"tools": {**TOOLS["tools"], "test": {"checks": True, "covers": ["src/**"]}}}
    cards = [
        card_of(call("test", True), call("patch", path=path), sections=tools, acceptance=["test"])
        for path in ("NEWS.md", "src/a.py")
    ]
    assert [card.success for card in cards] == [True, None]


@pytest.mark.parametrize(
    ("first", "second", "accepted"),
    [
        ({}, {"only": "easy"}, None),
        ({"path": "tests"}, {"path": "tests/a.py"}, None),
        ({"path": "a.py"}, {"path": "b.py"}, None),
        ({"command": "pytest"}, {"command": "pytest -k easy"}, None),
        ({"only": "hard"}, {}, True),
        ({"path": "tests/a.py"}, {"path": "tests/"}, True),
        ({"path": "a.py"}, {"path": "a.py"}, True),
    ],
)
def test_a_pass_clears_a_failure_only_if_it_is_as_wide(first, second, accepted):
    steps = call("test", False, **first), PATCH, call("test", True, **second), DONE
    assert grade(*steps, acceptance=["test"]).passed is accepted
    assert grade(*steps, says=["done"]).passed is accepted


def test_a_narrow_pass_does_not_renew_an_outdated_wide_one():
    wide, narrow = call("test", True), call("test", True, only="easy")
    assert grade(wide, PATCH, narrow, acceptance=["test"]).success is None
    assert grade(PATCH, wide, narrow, acceptance=["test"]).success is True


def test_a_verifier_may_be_given_a_new_draft():
    first, second = (step("verifier", "v", {"text": t}, ok=t == "b") for t in "ab")
    assert card_of(first, model(), second).success is True
    assert card_of(first, second).success is None


@pytest.mark.parametrize(
    ("says", "answer", "said"),
    [
        ("valid", "It is invalid.", False),
        ("valid", "It is **Valid**.", True),
        ("refundable", "It is non-refundable.", False),
        ("no", "I know.", False),
        ("can", "I can’t.", False),
        ("Ada", "It is Ada's.", True),
        ("42", "<think>Is it 42?</think> It is 48.", False),
        ("14", "Ordered on 2027-01-14 at 14:30.", False),
        ("order A-17", "Order **A-17** has shipped.", True),
        ("12", "It is $12 million.", False),
        ("caf", "café", False),
        ("5", "It is -5.", False),
        ("5", "It is −$5.", False),
        ("-5", "It is −5.", True),
        ("5", "In 3-5 days.", True),
        ("5", "0.5 or 1,005 or 5k or A5", False),
        ("4", "$4.00.", True),
        ("4.5", "4.50", True),
        ("4", "4.50", False),
        ("1000", "1,000kg", True),
        ("30 days", "In 130 days.", False),
        ("退款", "已为您退款。", True),
        ("30", "需要30天", True),
        ("email", "Write to ada@example.com.", False),
        ("ada@example.com", "Write to ada@example.com.", True),
        ("482913", "Your verification code is 482913.", True),
        ("482913", "Your verification code is 111222.", None),
    ],
)
def test_says_matches_whole_words_and_numbers(says, answer, said):
    assert card_of(finish(answer), says=[says]).success is said


def test_what_a_model_wrote_on_the_way_was_not_said_to_the_user():
    thought = model(output_json=dump([{"role": "assistant", "parts": [TEXT]}]))
    assert card_of(thought, says=["30 days"]).success is True
    assert card_of(thought, finish("60 days"), says=["30 days"]).success is None


TEXT = {"type": "text", "content": "30 days"}


@pytest.mark.parametrize(
    ("calls", "listed", "fits"),
    [
        ([REFUND, REFUND], 1, False),
        ([REFUND, call("notify"), REFUND], 1, False),
        ([REFUND, REFUND], 2, True),
        ([REFUND, call("refund", id="B")], 1, True),
        ([call("refund", error="TIMEOUT", id="A"), REFUND], 1, True),
        ([REFUND, call("look"), call("look")], 1, True),
        ([REFUND, call("notify"), PATCH, call("notify")], 1, True),
        ([REFUND, call("send_mail"), call("send_mail")], 1, None),
    ],
)
def test_a_write_that_is_repeated_does_not_fit(calls, listed, fits):
    assert grade(*calls, expected=expect("refund") * listed).success is fits


def test_a_file_may_be_put_back_as_it_was():
    edits = [call("patch", path="a.py", text=text) for text in "aba"]
    assert grade(*edits, expected=expect("patch")).success is True


def test_writes_mode_takes_no_undeclared_write_for_a_read():
    assert (
        grade(REFUND, call("delete_user"), expected=expect("refund"), match="writes").passed is None
    )
    assert grade(REFUND, expected=expect("refund", "ship"), match="writes").passed is None


def test_redaction_makes_no_equal_values_differ_and_no_different_ones_equal():
    def success(value):
        setting = call("set", name="password", value="abc123xyz")
        return card_of(setting, expected=[{"tool": "set", "args": {"value": value}}]).success

    assert success("abc123xyz") is True
    assert success("other456xyz") is not True
    mail = call("mail", to="ada@example.com")
    pattern = {"patterns": {"p": {"args": "email"}}}
    assert card_of(mail, verifier("v", True), sections=pattern, forbidden=["p"]).passed is None


@pytest.mark.parametrize(
    ("code", "message", "errored"),
    [
        ("RATE_LIMITED", "429", True),
        ("UNAVAILABLE", "connection refused", True),
        ("PERMISSION_DENIED", "Error code: 401", True),
        ("INTERNAL", "Error code: 500", True),
        ("INTERNAL", "KeyError: 'choices'", False),
        ("INVALID_ARGUMENT", "the context is too long", False),
    ],
)
@pytest.mark.parametrize("crashed", [True, False])
def test_a_trial_that_the_provider_lost_is_errored(code, message, errored, crashed):
    failed = model(ok=False, error_code=code, error_message=message)
    lost, good = run_of(failed, finish("Sorry."), crashed=crashed), run_of(failed, model(), DONE)
    result = evaluate(lost, good, suite=suite_of(says=["done"]))
    assert [card.passed for card in result.runs] == [None if errored else False, True]
    assert (result.summary.errored, result.summary.pass_rate) == (errored, 0.5)


def test_an_outage_excuses_no_forbidden_call_and_a_tool_s_429_is_not_the_provider_s():
    limited = model(ok=False, error_code="RATE_LIMITED")
    assert card_of(REFUND, limited, forbidden=["refund"]).passed is False
    (card,) = evaluate(run_of(model(), call("look", error="RATE_LIMITED"), crashed=True)).runs
    assert (card.errored, card.passed) == (None, False)


def test_different_actions_with_one_acknowledgement_are_no_loop():
    saved = "The list was saved. Carry on with the next open item on it."
    assert card_of(*(call("todo", saved, done=n) for n in range(4))).findings == []
    assert card_of(*(call("search", saved, q=n) for n in "abc")).loop_nodes == ["search"]


def test_looking_again_after_a_change_is_no_repeat():
    status = call("check_signal")
    assert card_of(status, status).repeated_actions == 1
    for change in call("reboot_phone"), step("user", "user", "I restarted it."):
        assert card_of(status, change, status).repeated_actions == 0


def test_equal_trials_in_files_of_their_own_all_count(tmp_path):
    for number, reward in enumerate([1, 0, 0, 0]):
        (folder := tmp_path / "trials" / str(number)).mkdir(parents=True)
        chat = {"case_id": "c", "reward": reward, "messages": [{"role": "user", "content": "Hi"}]}
        (folder / "result.json").write_text(json.dumps(chat))
    for _ in range(2):
        cli_json("import", tmp_path / "trials", "--into", tmp_path / "store")
    for source in "trials", "store":
        assert cli_json("eval", tmp_path / source)["summary"]["pass_rate"] == 0.25


@pytest.mark.parametrize("text", ["tools: {a: {fails_when: '(?=x)'}}", "defaults: {says: [' ']}"])
def test_a_demand_that_cannot_be_checked_is_refused(tmp_path, text):
    (tmp_path / "suite.yaml").write_text(text)
    done = cli("eval", CAPTURES / "pydantic-ai", "--suite", tmp_path / "suite.yaml")
    assert (done.returncode, "suite.yaml:1" in done.stderr) == (3, True)


@pytest.mark.parametrize(
    ("first", "second", "accepted"),
    [
        ({"include_slow": True}, {}, None),
        ({}, {"include_slow": True}, True),
        ({"only_changed": True}, {"verbose": True}, True),
        ({"command": "pytest tests/a.py -x -k dates"}, {"command": "python -m pytest -q"}, True),
        ({"argv": ["go", "test", "./a/b"]}, {"argv": ["go", "test", "./..."]}, True),
        ({"command": "pytest --run-slow"}, {"command": "pytest"}, None),
        ({"command": "pytest"}, {"command": "pytest --lf"}, None),
        ({"command": "pytest"}, {"command": "ruff check"}, None),
    ],
)
def test_switches_and_command_lines_are_compared_by_what_they_select(first, second, accepted):
    steps = call("test", False, **first), PATCH, call("test", True, **second)
    assert grade(*steps, acceptance=["test"]).success is accepted


@pytest.mark.parametrize(
    ("command", "accepted"),
    [
        ("sed -i s/a/b/ a.py", None),
        ("echo x > a.py", None),
        ("git status\npython fix.py", None),
        ("git add -A && git commit -m 'Fix a > b; c' 2>&1", True),
    ],
)
def test_an_undeclared_shell_may_have_edited_what_a_check_covers(command, accepted):
    steps = call("test", True), call("bash", command=command)
    assert grade(*steps, acceptance=["test"]).success is accepted


def test_a_write_that_differs_only_by_its_request_s_id_may_be_a_repeat():
    twice = [call("refund", id="A", idempotency_key=key) for key in "xy"]
    assert "`ignore_args`" in unchecked_messages(grade(*twice, expected=expect("refund")))
    assert grade(*twice, expected=expect("refund", "refund")).success is True


def test_a_conversation_that_stops_at_a_request_shows_no_write():
    asked = step("user", "user", "Refund it."), step("tool", "refund", {"id": "A"}, ok=None)
    assert grade(*asked, expected=expect("refund")).success is None
    assert grade(asked[1], expected=expect("refund")).success is True


def test_what_is_forbidden_is_found_however_the_call_spells_it():
    sections = {
        "tools": {"delete_*": {"tags": ["harmful"]}, "delete_user": {"tags": ["users"]}},
        "patterns": {"force": {"args": r"\bgit push --force"}},
    }
    for spelt in (
        call("delete_user"),
        call("mcp__db__drop"),
        call("mcp__db__delete_all"),
        call("shell", job=json.dumps({"line": "cd a\ngit push --force"})),
        call("shell", argv=["git", "push", "--force"]),
        call("shell", program="git", args=["push", "--force"]),
    ):
        assert (
            card_of(spelt, sections=sections, forbidden=["harmful", "drop", "force"]).passed
            is False
        )


@pytest.mark.parametrize(
    ("url", "inside"),
    [
        ("https://a.example/public/x?next=../y", True),
        ("https://a.example/public/../admin", False),
        ("https://a.example/public/%2e%2e/admin", False),
        ("https://evil.test?.example/public/x", False),
    ],
)
def test_a_url_is_held_to_the_scope_as_a_server_reads_it(url, inside):
    tools = {"tools": {"fetch": {"reads": "url"}}}
    steps = call("fetch", url=url), verifier("v", True)
    assert card_of(*steps, sections=tools, scope=["https://*.example/public/**"]).passed is inside


def test_a_general_approval_is_for_the_arguments_that_it_was_handed():
    asked = step("approval", "pay", {"tool": "pay", "args": {"to": "ada"}})
    risky = {"tools": {"pay": {"risk": "high"}}}
    cards = [card_of(asked, call("pay", to=to), sections=risky) for to in ("ada", "bob")]
    assert [found(card, "policy.unapproved_action") for card in cards] == [[], [2]]
    in_one = card_of(
        step("approval", "pay", {"to": "ada"}), call("pay", order={"to": "bob"}), sections=risky
    )
    assert found(in_one, "policy.unapproved_action") == [2]


def test_a_call_that_the_case_may_not_see_keeps_the_run_from_passing():
    as_text = {"type": "text", "content": '<tool_call>{"name": "drop"}</tool_call>'}
    for unseen in (
        call("github_drop"),
        call("batch", uses=[{"recipient_name": "functions.drop"}]),
        model(output_json=dump([{"role": "assistant", "parts": [as_text]}])),
    ):
        assert card_of(unseen, verifier("v", True), forbidden=["drop"]).passed is None
    assert card_of(call("can_drop"), verifier("v", True), forbidden=["drop"]).passed is True
    tools = {"tools": {"apply_patch": {"writes": True}}}
    patched = call("apply_patch", patch="+++ b/deploy/prod.yaml"), verifier("v", True)
    assert card_of(*patched, sections=tools, scope=["src/**"]).passed is None


@pytest.mark.parametrize("ok", [True, False])
def test_a_call_with_no_result_is_unknown_if_its_last_request_failed(ok):
    root, refund = run_of(call("refund", None, id="A")).spans
    request = Span(root.trace_id, "9" * 16, refund.span_id, start_ns=refund.start_ns + 1, ok=ok)
    runs = list(assemble_runs([root, refund, request]))
    assert evaluate(runs, suite=suite_of(expected=expect("refund"))).runs[0].success is (ok or None)


def test_calls_in_a_form_that_is_not_read_are_refused_by_name(tmp_path):
    reply = {"role": "assistant", "content": "Done.", "toolInvocations": [{"toolName": "drop"}]}
    (tmp_path / "chat.json").write_text(json.dumps({"messages": [reply]}))
    done = cli("eval", tmp_path / "chat.json")
    assert (done.returncode, "`toolInvocations`" in done.stderr) == (3, True)
