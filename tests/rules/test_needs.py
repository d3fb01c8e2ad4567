"""A rule that is skipped for want of what it `needs` would have found nothing."""

import pytest

import spangate
from spangate.analysis.context import ContextBuilder
from spangate.errors import InputError
from spangate.rules.registry import load_rules
from tests.builders import call, model, run_of, suite_of
from tests.rules.test_every_rule import EXAMPLES, TOOLS
from tests.support import CAPTURES


def test_skipped_rules_have_nothing_to_say():
    runs = [
        (suite_of({"tools": TOOLS}, **case), run_of(*steps))
        for case, *examples in EXAMPLES.values()
        for steps in examples
    ]
    runs += [(spangate.Suite(), run) for run in spangate.load(CAPTURES / "strands")]
    skipped = 0
    for suite, run in runs:
        rules, examined = load_rules(suite), ContextBuilder(suite).build_context(run)
        for rule in set(rules.values()) - set(rules.applicable(examined)):
            assert list(rule.check(examined)) == [], rule.code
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
