"""Running rules: which are skipped, and the fields that their findings get."""

import msgspec
import pytest

import spangate
from spangate.analysis.context import RunContext
from spangate.errors import InputError
from spangate.rules import Unchecked
from spangate.rules.registry import load_rules
from tests.builders import call, card_of, model, run_of, suite_of
from tests.rules.test_every_rule import EXAMPLES, TOOLS
from tests.support import CAPTURES


def test_skipped_rules_would_have_found_nothing():
    runs = [
        (suite_of({"tools": TOOLS}, **case), run_of(*steps))
        for case, *examples in EXAMPLES.values()
        for steps in examples
    ]
    runs += [(spangate.Suite(), run) for run in spangate.load(CAPTURES / "strands")]
    skipped = 0
    for suite, run in runs:
        rules, context = load_rules(suite), RunContext.build(run, suite)
        for rule in set(rules.values()) - set(rules.applicable(context)):
            assert list(rule.check(context)) == [], rule.code
            skipped += 1
    assert skipped


class AnyCall(spangate.Rule):
    code = "planning.any_call"
    needs = "tool_calls"

    def check(self, run):
        yield spangate.Finding(self.code, "a call", run.tool_calls[0])


def test_a_users_rule_may_say_what_it_needs():
    cards = spangate.evaluate(run_of(model()), run_of(call("a")), rules=[AnyCall()]).runs
    assert [(len(card.findings), card.unchecked) for card in cards] == [(0, []), (1, [])]


@pytest.mark.parametrize("needs", ["tool_cals", "case.scop", "path.ok", None])
def test_a_need_that_no_run_has_is_refused(needs):
    rule = type("Misspelt", (AnyCall,), {"needs": needs})
    with pytest.raises(InputError, match="`needs`"):
        spangate.evaluate(run_of(model()), rules=[rule()])


class Broken(spangate.Rule):
    code = "planning.broken"

    def check(self, run):
        yield Unchecked(self.code, "the rule crashed, or so this message says")
        if run.tool_calls:
            raise KeyError("x")


def test_a_crash_is_marked_by_a_field_and_not_by_its_message():
    cards = spangate.evaluate(run_of(model()), run_of(call("a")), rules=[Broken()]).runs
    entries = [msgspec.to_builtins(card.unchecked[0]) for card in cards]
    assert [entry.get("crashed") for entry in entries] == [None, True]


def test_a_finding_names_the_forbidden_tag_or_glob_that_matched():
    steps = call("fetch", fields={"tags": ("network",)}), call("rm_all"), call("drop")
    card = card_of(*steps, forbidden=["network", "rm_*", "drop"])
    entries = msgspec.to_builtins(card.findings)
    assert [entry.get("subject") for entry in entries] == ["network", "rm_*", None]
