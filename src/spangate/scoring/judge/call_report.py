"""The report of the judge's calls. Importing it loads no client."""

from __future__ import annotations

from collections.abc import Iterator

from msgspec import Struct

from spangate.text import pluralize


class JudgeReport(Struct):
    """What the judge did in one evaluation: the `judge` key of `eval --output json`."""

    model: str
    endpoint: str | None  # without credentials; None if the suite's judge was never needed
    prompt_version: int
    calls: int = 0  # the failed ones included
    cache_hits: int = 0  # answers that a store or the cache held already
    failed_calls: int = 0
    skipped_calls: int = 0  # not made, because the endpoint kept failing
    input_tokens: int | None = 0
    output_tokens: int | None = 0
    cost_usd: float | None = 0.0  # of these calls; it is never a part of the agent's
    errors: dict[str, int] = {}  # why calls failed, and how many for each cause
    reasons: dict[str, str] = {}  # by run id, the reason for its verdict on success

    def describe(self) -> Iterator[str]:
        """Yield a sentence on its calls, if it made any, and those on their failures."""
        if self.calls:
            yield f"The judge ({self.model}) made {self.describe_calls()}."
        yield from self.describe_failures()

    def describe_calls(self) -> str:
        """Say how many calls it made and what they cost."""
        calls = f"{pluralize(self.calls, 'call')} ({self.failed_calls:,} failed)"
        text = f"{calls}, {pluralize(self.cache_hits, 'cache hit')}"
        if self.calls and self.input_tokens is not None and self.output_tokens is not None:
            text += f", {pluralize(self.input_tokens + self.output_tokens, 'token')}"
        if self.calls:
            text += ", cost unknown" if self.cost_usd is None else f", ${self.cost_usd:,.4f}"
        return text

    def describe_failures(self) -> Iterator[str]:
        """Yield a sentence on each cause of failed calls."""
        for cause, calls in self.errors.items():
            failures = pluralize(calls, "failed judge call")
            yield f"Graded without the judge after {failures}: {cause}."
        if self.skipped_calls:
            skipped = pluralize(self.skipped_calls, "call")
            yield f"The judge kept failing, so spangate skipped {skipped}."
