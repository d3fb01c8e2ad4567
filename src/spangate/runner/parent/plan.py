"""What the user asked for: all that decides which trials run, and how."""

from __future__ import annotations

import logging
from datetime import datetime, timezone
from fnmatch import fnmatchcase
from hashlib import blake2b
from math import isnan
from os.path import relpath
from pathlib import Path
from typing import Final, get_args

from msgspec import Struct

from spangate.errors import InputError
from spangate.suite import Case, Suite
from spangate.suite.sections import FaultKind

FAULT_KINDS: Final[tuple[FaultKind, ...]] = get_args(FaultKind)

_log = logging.getLogger("spangate")


class RunPlan(Struct, frozen=True, kw_only=True):
    """Each field is the option of `spangate run` of that name."""

    agent: str | None = None
    command: str | None = None
    against: str | None = None
    against_in: str | None = None
    trials: int = 3
    case: tuple[str, ...] = ()
    seed: int = 0
    faults: tuple[FaultKind, ...] = ()
    replay: str | None = None
    clock: str | None = None
    timeout: float = 600
    sandbox: bool = False
    enforce: bool | None = None  # on, but only an error with unwrapped tools if it was asked for
    max_cost: float | None = None

    def __post_init__(self) -> None:
        if isnan(self.timeout) or isnan(self.max_cost or 0):
            raise InputError("--timeout and --max-cost take a number")
        if self.against_in and not self.against:
            raise InputError("--against-in needs --against, to name the agent in that folder")

    def home(self, side: str) -> Path:
        """Where that side's agent is imported."""
        return Path((side == "baseline" and self.against_in) or ".").resolve()

    def cases(self, suite: Suite) -> list[Case]:
        if not suite.cases:
            raise InputError("the suite has no case to run", remedy="Add one under `cases:`")
        chosen = set()
        for wanted in self.case or ("*",):
            found = {c.id for c in suite.cases if c.id == wanted or fnmatchcase(c.id, wanted)}
            if not found:
                raise InputError(f"the suite has no case `{wanted}`")
            chosen |= found
        return [case for case in suite.cases if case.id in chosen]

    def removed_cases(self, suite: Suite, file: str) -> list[Case]:
        """Return the cases that the suite `file` has in the baseline's checkout, and not here."""
        if not self.against_in or not (earlier := Path(self.against_in, relpath(file))).is_file():
            return []
        try:
            cases = Suite.load(earlier).by_id
        except InputError as error:  # the change may be the one that mends it
            _log.warning("Not checked for removed cases: the baseline's suite is bad: %s", error)
            return []
        return [case for case_id, case in cases.items() if case_id not in suite.by_id]

    def python_checks(self, suite: Suite) -> list[str]:
        """The functions, as MODULE:FUNCTION, that check the chosen cases."""
        names = {name for case in self.cases(suite) for name in case.acceptance}
        return sorted({c.python for name, c in suite.checks.items() if c.python and name in names})

    def needs_tools(self, case: Case) -> str | None:
        """The feature, if any, that works only on tools that are wrapped."""
        if self.faults or case.faults:
            return "injecting faults"
        if self.replay or case.replay:
            return "replay"
        return "--enforce" if self.enforce else None

    def seed_of(self, case: Case, trial: int) -> int:
        """Alike on both sides, and small enough for any language's generator."""
        return int(digest(self.seed, case.id, trial)[:8], 16) >> 1

    def fault_of(self, place: int, trial: int) -> FaultKind | None:
        """A case's trials take the kinds in turn, and cases start at different ones."""
        return self.faults[(place + trial - 1) % len(self.faults)] if self.faults else None

    def clock_of(self, case: Case) -> float | None:
        if (text := self.clock or case.clock) is None:
            return None
        try:
            moment = datetime.fromisoformat(text.strip().upper().replace("Z", "+00:00"))
        except ValueError:
            remedy = "Write it as 2027-01-31 or 2027-01-31T09:00:00Z"
            raise InputError(f"the clock `{text}` is no date or time", remedy=remedy) from None
        return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()


def parse_fault_kinds(given: tuple[str, ...]) -> tuple[FaultKind, ...]:
    """From lists such as `timeout,empty`, or `all`."""
    names = {name.lower().replace("-", "_") for g in given for name in g.replace(",", " ").split()}
    if unknown := names - {*FAULT_KINDS, "all"}:
        remedy = f"Use `all`, or any of: {', '.join(FAULT_KINDS)}"
        raise InputError(f"there is no fault `{min(unknown)}`", remedy=remedy)
    return tuple(kind for kind in FAULT_KINDS if kind in names or "all" in names)


def digest(*parts: object) -> str:
    return blake2b(repr(parts).encode(), digest_size=16).hexdigest()
