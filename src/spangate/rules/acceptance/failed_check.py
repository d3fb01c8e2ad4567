from collections.abc import Iterator

from spangate.analysis.calls.tool_config import explain_unknown_outcome
from spangate.analysis.context import RunContext
from spangate.outcomes import VERDICT_FORMS
from spangate.rules.base import Finding, Rule, Unchecked
from spangate.rules.messages import format_command, format_failure
from spangate.trajectory import Step


class FailedCheck(Rule):
    """An acceptance check failed, so the task was not done.

    Why: checks decide success. If this is the first deviation, no step of the run shows what
    went wrong, so look at the check and at what the task asked for. Tests, a build or a linter
    that the agent left failing in a shell are reported here too, but do not decide success.
    Example: the verifier `targeted_tests_pass` is false after the agent has finished.
    Remedy: read the check's output, and give the case an `expected` path to locate the step.
    """

    code = "acceptance.failed_check"
    layer = "acceptance"
    severity = "warning"

    def check(self, run: RunContext) -> Iterator[Finding]:
        required = run.required_checks
        for check in (result.last for result in run.check_results):
            if check.kind == "verifier" and check.ok is False:
                yield Finding(self.code, format_failure(check), check)
            elif check.ok is None and (check.kind == "verifier" or check.name in required):
                yield Unchecked(self.code, _explain_unknown(check), check)
        for failure in run.open_failures if run.shell_calls else ():
            if failure.retry is None and failure.check.has_finished:
                message = f"{format_command(failure.check.command)} failed, and did not pass later"
                yield Finding(self.code, message, failure.check.call)
        for name in required:
            if name not in run.acceptance_results and not run.crashed:
                source = "`spangate run`" if name in run.suite.checks else "a check or a verifier"
                yield Unchecked(self.code, f"{name} has no result from {source}")


def _explain_unknown(check: Step) -> str:
    if check.kind == "tool":
        return explain_unknown_outcome(check)
    return f"{check.name}: {check.error_message or f'it gave no verdict; {VERDICT_FORMS}'}"
