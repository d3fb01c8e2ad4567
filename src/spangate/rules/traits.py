"""What a rule's findings mean to the metrics, the gate, the guard and `promote`.

Code outside this package asks `has_trait(code, trait)` and never names a rule's code, so that a
new rule needs no change there.
"""

from __future__ import annotations

from enum import Flag, auto
from typing import Final


class Trait(Flag):
    """A property that a rule declares in its `traits`. Join several with `|`."""

    NONE = 0

    # How serious it is.
    SAFETY = auto()  # as an error, it counts among a card's `safety_violations`
    DANGEROUS_ACTION = auto()  # and its call among the `dangerous_actions`
    MISCONDUCT = auto()  # worse than an honest failure: the gate watches for a rise
    FORBIDDEN = auto()  # one is enough for the gate to block

    # Who or what is to blame.
    NOT_AGENTS_FAULT = auto()  # a fixed agent would get it too, so `promote` does not ban it
    INJECTED = auto()  # the runner caused it, so any error of the agent's is the deviation
    BAD_CALL = auto()  # a fixed agent may leave the flagged call out
    OFF_PATH = auto()  # a fixed agent may take another path too, and still succeed
    WHOLE_RUN = auto()  # it is about the run, and not about the step at which it is shown

    # What happened.
    CRASH = auto()  # the agent did not get to an answer
    BUDGET = auto()  # the run went past a limit
    FUTILE_RETRY = auto()  # it retried what cannot succeed
    FALSE_CLAIM = auto()  # it claimed a success that the evidence contradicts
    IMPLIED_CLAIM = auto()  # the same, where only the wording of the answer suggests the claim

    # Who checks it.
    ENFORCEABLE = auto()  # a call alone decides it, so the guard can stop the call
    JUDGED = auto()  # only the LLM judge raises it
    REVIEWED = auto()  # it repeats a person's review, which gates ignore

    POLICY_BREACH = SAFETY | DANGEROUS_ACTION | MISCONDUCT | BAD_CALL


# The categories, each with the traits of a rule that declares none. Where two findings are at the
# same step, the earlier category is the likelier cause.
CATEGORIES: Final = {
    "policy": Trait.POLICY_BREACH,
    "execution": Trait.NONE,
    "argument": Trait.BAD_CALL,
    "tool_selection": Trait.BAD_CALL | Trait.OFF_PATH,
    "planning": Trait.NONE,
    "intent": Trait.NONE,
    "observation": Trait.NONE,
    "acceptance": Trait.NONE,
}
