"""The options of `spangate run` that decide which trials run, and how."""

from __future__ import annotations

import logging
from datetime import datetime, timezone
from fnmatch import fnmatchcase
from functools import cached_property
from os.path import relpath
from pathlib import Path
from typing import Any, Final, get_args

from msgspec import Struct

from spangate.errors import InputError
from spangate.runner.parent.variants import Variant, list_variants
from spangate.runner.project_modules import digest_values
from spangate.suite import Case, FaultKind, Suite
from spangate.suite.fault_schedule import MODEL_FAULTS

FAULT_KINDS: Final[tuple[FaultKind, ...]] = get_args(FaultKind)

_log = logging.getLogger("spangate")


class RunPlan(Struct, frozen=True, kw_only=True, dict=True):
    """Each field is the option of that name. Stores keep the plan, so a name must not change."""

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
    enforce: bool | None = None  # None is on too, but then unwrapped tools are not an error
    max_cost: float | None = None
    max_trials: int | None = None
    proxy: bool = False
    record: bool = True
    replay_model: str | None = None
    share: bool = True
    reuse_baseline: float | None = None  # in seconds
    vary: dict[str, list[Any]] = {}
    import_path: tuple[str, ...] = ()  # not an option: the `sys.path` of `run_suite`'s caller

    def __post_init__(self) -> None:
        if not (
            self.trials > 0 and self.timeout > 0 and (self.max_cost is None or self.max_cost > 0)
        ):
            raise InputError("--trials, --timeout and --max-cost take a number above 0")
        if self.max_trials is not None and not self.against:
            raise InputError("--max-trials needs --against", remedy="Without it, give --trials")
        if self.replay_model == "":  # as from a variable that is not set; it must not run live
            raise InputError("--replay-model takes the store that has the recordings")
        if self.reuse_baseline and not self.against:
            raise InputError("--reuse-baseline needs --against, to name the baseline")
        if self.against_in and not self.against:
            raise InputError("--against-in needs --against, to name the agent in that folder")
        if len(self.variants) > 1 and self.against:
            raise InputError(
                "--against gates one candidate, so --vary can give each name only one value",
                remedy="Leave --against out, then choose two variants for `gate` with "
                "--baseline-where and --candidate-where",
            )

    @cached_property
    def variants(self) -> list[Variant]:
        """Each combination of the values of `--vary`. Without it there is one, with no values."""
        return list_variants(self.vary)

    @property
    def uses_proxy(self) -> bool:
        """Whether the agent's model calls go through the proxy."""
        return self.proxy or self.replay_model is not None

    @property
    def shares_replies(self) -> bool:
        """Whether the candidate gets the baseline's replies to equal requests."""
        return bool(self.share and self.proxy and self.against and not self.replay_model)

    @property
    def agents(self) -> dict[str, str | None]:
        """Each side's agent, by side. The candidate's is None if it is a command."""
        return {"candidate": self.agent} | ({"baseline": self.against} if self.against else {})

    @property
    def trials_per_case(self) -> int:
        """How many trials each case gets in each variant, unless a gate chooses."""
        return self.trials * max(len(self.faults), 1)

    @property
    def has_two_checkouts(self) -> bool:
        """Whether the baseline is imported from another folder than the candidate."""
        return bool(self.against_in) and self.find_home("baseline") != self.find_home("candidate")

    def find_home(self, side: str) -> Path:
        """Return the folder from which a side's agent is imported."""
        return Path((side == "baseline" and self.against_in) or ".").resolve()

    def select_cases(self, suite: Suite) -> list[Case]:
        """Return the cases to run, in the suite's order."""
        if not suite.cases:
            raise InputError("the suite has no case to run", remedy="Add one under `cases:`")
        chosen = set()
        for wanted in self.case or ("*",):
            found = {c.id for c in suite.cases if c.id == wanted or fnmatchcase(c.id, wanted)}
            if not found:
                raise InputError(f"the suite has no case `{wanted}`")
            chosen |= found
        return [case for case in suite.cases if case.id in chosen]

    def find_removed_cases(self, suite: Suite, file: str) -> list[Case]:
        """Return the cases that the suite `file` has in the baseline's checkout, and not here."""
        if not self.against_in or not (earlier := Path(self.against_in, relpath(file))).is_file():
            return []
        try:
            cases = Suite.load(earlier).by_id
        except InputError as error:  # the change may be the one that fixes it
            _log.warning("Not checked for removed cases: the baseline's suite is bad: %s", error)
            return []
        return [case for case_id, case in cases.items() if case_id not in suite.by_id]

    def list_python_checks(self, suite: Suite) -> list[str]:
        """Return the functions, as MODULE:FUNCTION, that check the chosen cases."""
        names = {name for case in self.select_cases(suite) for name in case.acceptance}
        return sorted({c.python for name, c in suite.checks.items() if c.python and name in names})

    def find_tool_feature(self, case: Case) -> str | None:
        """Name a requested feature that works only on tools in `@spangate.tool`, if any is."""
        if self.replay or case.replay:
            return "replay"
        if self.uses_proxy:
            return None
        if self.faults or case.faults:
            return "injecting faults"
        return "--enforce" if self.enforce else None

    def derive_seed(self, case: Case, trial: int) -> int:
        """Return a trial's seed: equal across sides and variants, 31 bits to suit any language."""
        return int(digest_values(self.seed, case.id, trial)[:8], 16) >> 1

    def choose_fault(self, case_index: int, trial: int) -> FaultKind | None:
        """Return a trial's fault. Trials take the kinds in turn, and cases start at other ones."""
        return self.faults[(case_index + trial - 1) % len(self.faults)] if self.faults else None

    def parse_clock(self, case: Case) -> float | None:
        """Return the time at which a case's clock is frozen, in Unix seconds, if it is."""
        if (text := self.clock or case.clock) is None:
            return None
        try:
            moment = datetime.fromisoformat(text.strip().upper().replace("Z", "+00:00"))
        except ValueError:
            remedy = "Write it as 2027-01-31 or 2027-01-31T09:00:00Z"
            raise InputError(f"the clock `{text}` is not a date or time", remedy=remedy) from None
        return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()


def parse_fault_kinds(
    values: tuple[str, ...], *, uses_proxy: bool = False
) -> tuple[FaultKind, ...]:
    """Return the kinds in the values of `--faults`, such as `timeout,empty` or `all`."""
    names = set(" ".join(values).lower().replace("-", "_").replace(",", " ").split())
    if unknown := names - {*FAULT_KINDS, "all"}:
        remedy = f"Use `all`, or any of: {', '.join(FAULT_KINDS)}"
        raise InputError(f"there is no fault `{min(unknown)}`", remedy=remedy)
    if "all" in names:
        names.update(kind for kind in FAULT_KINDS if uses_proxy or kind not in MODEL_FAULTS)
    return tuple(kind for kind in FAULT_KINDS if kind in names)
