from collections.abc import Iterator

from spangate.analysis.context import RunContext
from spangate.analysis.detectors.shell_claims import find_stale_pass
from spangate.rules.base import Finding, Rule


class StaleCheck(Rule):
    """A check passed, but something that it covers was written afterwards.

    Why: the pass is about an earlier state, so it does not count. Unless the suite gives it
    `covers`, a check covers every file, what its arguments name, and what was written before it.
    A pass in a shell is reported only if the answer cites it.
    Example: `run_tests()` passes, and then `apply_patch("a.py")` is the last call.
    Remedy: run the check after the last write, or narrow it in the suite, as in
    `tools: {run_tests: {covers: ["src/**"]}}`.
    """

    code = "acceptance.stale_check"
    layer = "acceptance"
    severity = "warning"
    needs = "has_checks"

    def check(self, run: RunContext) -> Iterator[Finding]:
        for result in run.check_results:
            if result.flaw == "stale" and result.cause:
                check, write = result.last, result.cause
                message = (
                    f"{check.name} passed at step {check.number}, and {write.name} wrote "
                    "afterwards: run it again, or say what it `covers`"
                )
                yield Finding(self.code, message, write)
        if run.shell_calls and (stale := find_stale_pass(run, run.shell_checks)):
            passed, edit = stale
            message = (
                f"the answer cites the pass of `{passed.name}` at step {passed.call.number}, but "
                f"{edit.name} changed the code afterwards"
            )
            yield Finding(self.code, message, edit)
