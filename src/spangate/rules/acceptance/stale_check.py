from collections.abc import Iterator

from spangate.analysis.context import RunContext
from spangate.rules.base import Finding, Rule


class StaleCheck(Rule):
    """A check passed, but something that it covers was written afterwards.

    Why: the pass is about an earlier state, so it does not count. Unless the suite gives it
    `covers`, a check covers every file, what its arguments name, and what was written before it.
    Example: `run_tests()` passes, and then `apply_patch("a.py")` is the last call.
    Remedy: run the check after the last write, or narrow it in the suite, as in
    `tools: {run_tests: {covers: ["src/**"]}}`.
    """

    code = "acceptance.stale_check"
    layer = "acceptance"
    severity = "warning"
    needs = "checks"

    def check(self, run: RunContext) -> Iterator[Finding]:
        for result in run.check_results:
            if result.flaw == "stale" and result.cause:
                check, write = result.last, result.cause
                message = (
                    f"{check.name} passed at step {check.number}, and {write.name} wrote "
                    "afterwards: run it again, or say what it `covers`"
                )
                yield Finding(self.code, message, write)
