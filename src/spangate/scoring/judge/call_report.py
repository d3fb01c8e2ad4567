"""The report of the judge's calls. Importing it loads no client."""

from __future__ import annotations

from msgspec import Struct


class JudgeReport(Struct):
    """What the judge did in one evaluation: the `judge` key of `eval --output json`."""

    model: str
    endpoint: str  # without credentials
    prompt_version: int
    calls: int = 0  # the failed ones included
    cache_hits: int = 0
    failed_calls: int = 0
    skipped_calls: int = 0  # not made, because the endpoint kept failing
    errors: dict[str, int] = {}  # why calls failed, and how many for each cause
    reasons: dict[str, str] = {}  # by run id, the reason for its verdict on success
