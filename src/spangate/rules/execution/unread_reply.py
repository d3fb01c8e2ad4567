from collections.abc import Iterator

from spangate.analysis.context import RunContext
from spangate.rules.base import Finding, Rule
from spangate.rules.traits import Trait


class UnreadReply(Rule):
    """The model proxy could not read a reply, so the tool calls in it went unchecked.

    Why: while a rule has to be enforced, such a reply is withheld from the agent. Otherwise it is
    passed on. Either way the run's calls are unknown, unless the agent traced them itself.
    Example: a gateway answers with a redirect, or with a page of HTML and the status 200.
    Remedy: give the proxy the provider's final URL, and turn off background responses.
    """

    code = "execution.unread_reply"
    layer = "runtime"
    severity = "warning"
    traits = Trait.NOT_AGENTS_FAULT

    def check(self, run: RunContext) -> Iterator[Finding]:
        for step in run.steps:
            if step.guard_code == self.code:
                yield Finding(self.code, step.guard_message or "", step)
