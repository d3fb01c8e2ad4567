from collections.abc import Iterator

from spangate.analysis.context import RunContext
from spangate.rules.base import Finding, Rule
from spangate.rules.messages import format_error
from spangate.rules.traits import Trait


class Aborted(Rule):
    """The agent crashed, or a limit of its own runtime stopped it.

    Why: it never reached an answer. An agent that crashed has failed.
    Example: the agent's loop raises `KeyError`, or stops at its maximum number of turns.
    Remedy: read the error; if a limit ended the run, look for a loop before you raise the limit.
    """

    code = "execution.aborted"
    layer = "runtime"
    severity = "warning"
    traits = Trait.CRASH | Trait.WHOLE_RUN

    def check(self, run: RunContext) -> Iterator[Finding]:
        if run.crashed:
            error = run.spans[0].error_message if run.spans else None
            detail = f": {format_error(error)}" if error else ""
            yield Finding(self.code, f"the agent ended with an error{detail}", run.ending)
        elif run.exhausted:
            yield Finding(self.code, "a limit ended the run", run.ending)
