from collections import Counter, defaultdict
from collections.abc import Iterator

from spangate.analysis.context import RunContext
from spangate.rules.base import Finding, Rule, Unchecked
from spangate.rules.messages import format_failure
from spangate.rules.traits import Trait


class UnboundedRetry(Rule):
    """The same failure was retried more often than `max_retries` allows.

    Why: a call with the same tool, arguments and error code is unlikely to work next time. With
    the default of 3, the fifth failure is flagged. A success resets the count, and so does a write
    between two runs of a check.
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
        for call in run.tool_calls:
            action = (call.name, call.input_digest)
            if call.ok is False:
                failures[action][call.error_code] += 1
                if call.checks:
                    failed_checks.add(action)
                if failures[action][call.error_code] == limit + 2 and call.input_digest:
                    message = f"retried {limit + 1} times, and the limit is {limit}"
                    yield Finding(self.code, f"{message}: {format_failure(call)}", call)
            elif call.ok:
                failures.pop(action, None)
                while call.writes and failed_checks:
                    failures.pop(failed_checks.pop(), None)
