"""Reads how a call ended: it worked, it failed, or that is unknown.

Decorators, dialects, readers and grading all ask here, so that they agree.
"""

from spangate.outcomes.checks import CHECK_FORMS
from spangate.outcomes.declared import (
    APPROVAL_FORMS,
    VERDICT_FORMS,
    Verdict,
    approval_verdict,
    declared_verdict,
)
from spangate.outcomes.errors import (
    classify,
    is_pause,
    lost_to_infrastructure,
    record_failure,
    record_pause,
)
from spangate.outcomes.results import read_logged_result, read_result
from spangate.outcomes.summaries import passed_despite
from spangate.outcomes.tool_names import guess_access

__all__ = [
    "APPROVAL_FORMS",
    "CHECK_FORMS",
    "VERDICT_FORMS",
    "Verdict",
    "approval_verdict",
    "classify",
    "declared_verdict",
    "guess_access",
    "is_pause",
    "lost_to_infrastructure",
    "passed_despite",
    "read_logged_result",
    "read_result",
    "record_failure",
    "record_pause",
]
