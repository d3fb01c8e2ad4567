"""What a case's user did in one trial. None of it counts as the agent's."""

from __future__ import annotations

from contextlib import suppress
from typing import Final

import msgspec
from msgspec import Struct

from spangate.stored_names import USER_REPORT
from spangate.trajectory import Run


class UserReport(Struct, frozen=True, omit_defaults=True):
    """The fact `USER_REPORT` on a run's root. The field names are a stored format."""

    turns: int | None = None  # replies
    cut_off: bool = False  # by `max_turns`
    failed: bool = False  # its model gave no reply, so the trial errored
    input_tokens: int | None = None
    output_tokens: int | None = None
    cost_usd: float | None = None


_NO_USER: Final = UserReport()


def read_user_report(run: Run) -> UserReport:
    """Return the report that the runner stored with a run. Without one, its counts are None."""
    if run.spans and USER_REPORT in (run.spans[0].attributes_json or ""):
        with suppress(msgspec.ValidationError):
            return msgspec.convert(run.spans[0].attributes.get(USER_REPORT), UserReport)
    return _NO_USER
