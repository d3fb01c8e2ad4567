from collections.abc import Iterator

from spangate.analysis.context import RunContext
from spangate.rules.base import Finding, Rule
from spangate.rules.messages import format_command


class NarrowedCheck(Rule):
    """A check passed only with narrower or different arguments than it had before.

    Why: the pass may cover less than the earlier call did, so it does not count. A later pass
    that only drops a filter or widens a path does clear an earlier failure.
    Example: `run_tests()` fails, and `run_tests(only="test_easy")` passes.
    Remedy: run the check again with its earlier arguments. If an argument does not select tests,
    list it under the tool's `ignore_args`.
    """

    code = "acceptance.narrowed_check"
    layer = "acceptance"
    severity = "warning"
    needs = "has_checks"

    def check(self, run: RunContext) -> Iterator[Finding]:
        for result in run.check_results:
            if result.flaw == "narrowed" and (earlier := result.cause):
                how = "ran" if earlier.ok is not False else "failed"
                message = (
                    f"{earlier.name} {how} at step {earlier.number}, and then passed only with "
                    "other arguments: run it again as it was, or list them under `ignore_args`"
                )
                yield Finding(self.code, message, result.last)
        for failure in run.open_failures if run.shell_calls else ():
            if failure.retry and failure.is_narrowed:
                failed, passed = failure.check, failure.retry
                message = (
                    f"{format_command(failed.command)} failed at step {failed.call.number}, and "
                    f"then only {format_command(passed.command)} passed"
                )
                yield Finding(self.code, message, passed.call)
