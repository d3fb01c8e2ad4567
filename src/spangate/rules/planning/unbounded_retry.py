from collections import Counter, defaultdict
from collections.abc import Iterator

from spangate.analysis.calls.tool_config import may_edit_files
from spangate.analysis.context import RunContext
from spangate.rules.base import Finding, Rule, Unchecked
from spangate.rules.messages import format_failure
from spangate.rules.traits import Trait
from spangate.trajectory import Step


class UnboundedRetry(Rule):
    """The same failure was retried more often than `max_retries` allows.

    Why: a call with the same tool, arguments and error code is unlikely to work next time. With
    the default of 3, the fifth failure is flagged. A success resets the count, and so does a write
    between two runs of a check or a command.
    Example: `fetch(url)` fails with PERMISSION_DENIED five times.
    Remedy: cap retries in the agent's loop, and do not retry permanent errors.
    """

    code = "planning.unbounded_retry"
    layer = "runtime"
    severity = "error"
    needs = "failed_calls"
    traits = Trait.FUTILE_RETRY

    def check(self, run: RunContext) -> Iterator[Finding]:
        limit = run.case.max_retries
        if len(run.failed_calls) <= limit + 1:
            return
        uncaptured = [call for call in run.failed_calls if call.input_digest is None]
        if (
            uncaptured
            and sum(call.name == uncaptured[0].name for call in run.failed_calls) > limit + 1
        ):
            yield Unchecked(self.code, "the arguments were not captured", uncaptured[0])
        # By tool and arguments, how often each error code has occurred.
        failures: defaultdict[tuple[str, str | None], Counter[str | None]] = defaultdict(Counter)
        failed_checks = set()
        for call in run.steps:
            if call.kind == "user" and run.shell_calls:  # who may have asked for another try
                failures.clear()
            if call.kind != "tool":
                continue
            action = (call.name, call.input_digest)
            if call.ok is False:
                failures[action][call.error_code] += 1
                if call.checks or call.command_argument:
                    failed_checks.add(action)
                if failures[action][call.error_code] == limit + 2 and call.input_digest:
                    message = f"retried {limit + 1} times, and the limit is {limit}"
                    yield Finding(self.code, f"{message}: {format_failure(call)}", call)
            elif call.ok:
                failures.pop(action, None)
            if failed_checks and _may_have_changed_things(call):
                for check in failed_checks - {action}:
                    failures.pop(check, None)
                failed_checks &= {action}


def _may_have_changed_things(call: Step) -> bool:
    if call.command_argument is not None:  # a command line may edit a file and fail afterwards
        return may_edit_files(call)
    return call.writes and (call.ok is True or (call.ok is None and call.coding_tool is not None))
