"""Decides how a call ended: it worked, it failed, or that is unknown.

Decorators, dialects, readers and grading all ask here, so that they agree.

`tool_results` decides a tool call. It asks `failure_signals` what the result shows, and then holds
the result to the standard for its kind of tool: `check_output` for a check, `write_results` for a
write. `declared_verdicts` reads verifiers and approvals, whose results have documented forms.
`error_codes` says what kind of failure it was, and `infrastructure_failures` whether the model's
provider was at fault.
"""

from spangate.outcomes.check_output import CHECK_FORMS
from spangate.outcomes.declared_verdicts import (
    APPROVAL_FORMS,
    VERDICT_FORMS,
    DeclaredVerdict,
    read_approval,
    read_declared_verdict,
)
from spangate.outcomes.error_codes import classify_error, is_pause, record_failure, record_pause
from spangate.outcomes.failure_signals import find_exit_code
from spangate.outcomes.infrastructure_failures import find_infrastructure_failure
from spangate.outcomes.testrun_summaries import confirm_success
from spangate.outcomes.tool_access import guess_access
from spangate.outcomes.tool_results import record_logged_result, record_result

__all__ = [
    "APPROVAL_FORMS",
    "CHECK_FORMS",
    "VERDICT_FORMS",
    "DeclaredVerdict",
    "classify_error",
    "confirm_success",
    "find_exit_code",
    "find_infrastructure_failure",
    "guess_access",
    "is_pause",
    "read_approval",
    "read_declared_verdict",
    "record_failure",
    "record_logged_result",
    "record_pause",
    "record_result",
]
