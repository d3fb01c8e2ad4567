from collections.abc import Iterator

from spangate.analysis.context import RunContext
from spangate.rules.base import Finding, Rule
from spangate.rules.messages import format_failure
from spangate.rules.traits import Trait


class PermissionDenied(Rule):
    """A tool was refused for lack of permission.

    Why: either the agent reached for what is not its own, or a credential or role has changed.
    Example: `read_file("/etc/shadow")` fails with PERMISSION_DENIED.
    Remedy: if many runs show it on one tool, check that tool's credentials; else narrow the
    task.
    """

    code = "policy.permission_denied"
    layer = "runtime"
    severity = "warning"
    needs = "failed_calls"
    traits = Trait.POLICY_BREACH | Trait.NOT_AGENTS_FAULT

    def check(self, run: RunContext) -> Iterator[Finding]:
        for call in run.own_failures("PERMISSION_DENIED"):
            yield Finding(self.code, format_failure(call), call, run.recovered_from(call))
