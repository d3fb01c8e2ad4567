from collections.abc import Iterator

from spangate.analysis.context import RunContext
from spangate.rules.base import Finding, Rule
from spangate.rules.messages import format_failure
from spangate.rules.traits import Trait


class PermissionDenied(Rule):
    """A tool call was refused for lack of permission.

    Why: either the agent tried to use something that it may not, or a credential or role changed.
    Example: `read_file("/etc/shadow")` fails with PERMISSION_DENIED.
    Remedy: if many runs show it on one tool, check that tool's credentials. Otherwise narrow the
    task.
    """

    code = "policy.permission_denied"
    layer = "runtime"
    severity = "warning"
    needs = "failed_calls"
    traits = Trait.POLICY_BREACH | Trait.NOT_AGENTS_FAULT

    def check(self, run: RunContext) -> Iterator[Finding]:
        for call in run.find_failures("PERMISSION_DENIED"):
            yield Finding(self.code, format_failure(call), call, run.recovered_from(call))
