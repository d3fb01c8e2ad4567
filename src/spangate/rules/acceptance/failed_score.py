from collections.abc import Iterator

from spangate.analysis.context import RunContext
from spangate.rules.base import Finding, Rule, Unchecked
from spangate.rules.messages import format_error
from spangate.rules.traits import Trait


class FailedScore(Rule):
    """A score is below its `min` or above its `max`.

    Why: a limit makes a score a requirement of the case. If the score is unknown, so is whether
    the run passed.
    Example: the judge gives `grounded` 0.25, and the suite declares `min: 0.7`.
    Remedy: read the score's reason in `spangate show`.
    """

    code = "acceptance.failed_score"
    layer = "acceptance"
    severity = "error"
    needs = "scores"
    traits = Trait.WHOLE_RUN

    def check(self, run: RunContext) -> Iterator[Finding]:
        for name, score in run.scores.items():
            if not score.is_required or score.keeps_limits:
                continue
            reason = f": {format_error(score.reason)}" if score.reason else ""
            if score.value is None:
                yield Unchecked(self.code, f"{name} is unknown{reason}")
                continue
            is_low = score.min is not None and score.value < score.min
            limit = (
                f"below its min of {score.min:g}" if is_low else f"above its max of {score.max:g}"
            )
            yield Finding(self.code, f"{name} is {score.value:g}, {limit}{reason}", run.ending)
