"""What a candidate's trial took from the baseline's trial that it was paired with."""

from __future__ import annotations

from contextlib import suppress

import msgspec
from msgspec import Struct

from spangate.stored_names import SHARING_REPORT
from spangate.trajectory import Run


class SharingReport(Struct, frozen=True, omit_defaults=True):
    """The fact `SHARING_REPORT` on a run's root. The field names are a stored format."""

    same_requests: bool  # it made the baseline's requests, at least one, and no other
    user_turns: int = 0  # of a simulated user, that were shared
    user_cost_usd: float = 0


def read_sharing_report(run: Run) -> SharingReport | None:
    """Return the report that the runner stored with a run, if it was paired."""
    if run.spans and SHARING_REPORT in (run.spans[0].attributes_json or ""):
        with suppress(msgspec.ValidationError):
            return msgspec.convert(run.spans[0].attributes.get(SHARING_REPORT), SharingReport)
    return None
