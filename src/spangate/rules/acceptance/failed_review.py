from collections.abc import Iterator

from spangate.analysis.context import RunContext
from spangate.redaction.truncation import truncate_text
from spangate.rules.base import Finding, Rule
from spangate.rules.traits import Trait

_MAX_MESSAGE_CHARS = 400


class FailedReview(Rule):
    """A person reviewed the run, and found that its task was not done.

    Why: in production no verifier can tell, so the newest review decides. Gates ignore it.
    Example: `spangate review runs RUN_ID --fail --step 4 --note "It refunded the wrong order."`
    Remedy: turn the run into a case with `spangate promote`, and fix the agent until that passes.
    """

    code = "acceptance.failed_review"
    layer = "acceptance"
    severity = "warning"
    needs = "reviews"
    needs_payloads = False
    traits = Trait.REVIEWED

    def check(self, run: RunContext) -> Iterator[Finding]:
        if (review := run.review) and not review.passed:
            note = truncate_text(" ".join((review.note or "").split()), _MAX_MESSAGE_CHARS)
            step = run.steps[review.step - 1] if review.step else None
            yield Finding(self.code, f"a reviewer failed it{note and ': '}{note}", step)
