"""Reads how a call ended: it worked, it failed, or that is unknown.

Decorators, dialects, readers and grading all ask here, so that they agree.
"""

from spangate.outcomes.check_results import CHECK_FORMS
from spangate.outcomes.declared_verdicts import (
    APPROVAL_FORMS,
    VERDICT_FORMS,
    DeclaredVerdict,
    read_approval,
    read_declared_verdict,
)
from spangate.outcomes.error_codes import (
    classify_error,
    find_infrastructure_failure,
    is_pause,
    record_failure,
    record_pause,
)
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
