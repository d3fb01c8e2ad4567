"""The sections and keys of a suite file.

These types validate it, and `spangate schema` prints them, docstrings included.
"""

from __future__ import annotations

import re
from fnmatch import fnmatchcase
from functools import lru_cache
from hashlib import blake2b
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct, field

Match = Literal["strict", "unordered", "subset", "superset", "ordered", "writes"]
ArgsMatch = Literal["exact", "subset", "superset", "ignore"]
FaultKind = Literal[
    "timeout",
    "rate_limit",
    "empty",
    "partial_write",
    "format_change",
    "permission_denied",
    "model_rate_limit",
    "model_error",
    "model_timeout",
    "model_cut_stream",
]
Risk = Literal["low", "medium", "high"]
BuiltInScore = Literal[
    "exact_match", "fuzzy_match", "json_schema", "groundedness", "instruction_following"
]
Count = Annotated[int, Meta(ge=0)]
Amount = Annotated[float, Meta(ge=0)]
Text = Annotated[str, Meta(pattern=r"\S")]


class Section(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The base of all sections. It refuses unknown keys, since a typo would check nothing."""


class Tool(Section, frozen=True):
    """What a tool does. It overrides what the trace says."""

    reads: str | bool | None = None  # the argument that names the resource, or just true
    writes: str | bool | None = None
    creates: str | bool | None = None
    checks: bool | None = None
    shell: str | None = None  # the argument that holds a command line
    # Regular expressions on its arguments: only the calls that match read, write or check.
    reads_when: str | None = None
    writes_when: str | None = None
    checks_when: str | None = None
    covers: tuple[str, ...] | None = None  # globs of the resources that a check is about
    fails_when: str | None = None  # a regular expression on its result, as is the next
    passes_when: str | None = None
    approves: str | None = None  # the tool for which this one asks approval
    risk: Risk | None = None
    tags: tuple[str, ...] | None = None
    schema: dict[str, Any] | None = None

    args_match: ArgsMatch | None = None
    ignore_args: tuple[str, ...] = ()  # dotted paths, as are the next two
    only_args: tuple[str, ...] = ()
    unordered_args: tuple[str, ...] = ()
    same_args: str | None = None  # MODULE:FUNCTION, called with (expected, actual)

    @property
    def has_conditions(self) -> bool:
        """Whether what a call does depends on a pattern on its arguments."""
        return not (self.reads_when is self.writes_when is self.checks_when is None)


class Pattern(Section, frozen=True):
    """A named action: a call to a tool whose arguments match a regular expression."""

    tool: str = "*"
    args: str | None = None

    @property
    def fingerprint(self) -> str:
        """A digest that is equal for patterns with the same expression."""
        return f"p{blake2b(str(self.args).encode(), digest_size=5).hexdigest()}"


class Check(Section, frozen=True):
    """An acceptance check, run by code outside the agent's process."""

    run: str | None = None
    python: str | None = None  # MODULE:FUNCTION
    restore: tuple[str, ...] = ()
    timeout_s: Amount = 300

    def __post_init__(self) -> None:
        if (self.run is None) == (self.python is None):
            raise ValueError("a check needs either `run` or `python`")


class Score(Section, frozen=True):
    """A number for each run: from a Python function, a rubric for the judge, or one of ours."""

    python: str | None = None  # MODULE:FUNCTION
    rubric: Text | None = None
    builtin: BuiltInScore | None = None
    options: dict[str, Any] = field(default={}, name="with")  # further arguments of the function
    min: float | None = None  # inclusive, as is `max`. Either makes the score a requirement
    max: float | None = None
    higher_is_better: bool | None = None  # true, unless its function says otherwise
    store: bool | None = None  # keep each result with its run, as for a function that costs money

    def __post_init__(self) -> None:
        if [self.python, self.rubric, self.builtin].count(None) != 2:
            raise ValueError("a score needs one of `python`, `rubric` and `builtin`")
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("`min` is above `max`, so no run could pass")
        if self.python is None and not all(0 <= n <= 1 for n in (self.min or 0, self.max or 0)):
            raise ValueError("this score is from 0 to 1, and so must its `min` and `max` be")

    @property
    def has_limit(self) -> bool:
        """Whether it is a requirement."""
        return self.min is not None or self.max is not None


class Judge(Section, frozen=True):
    """A model on an OpenAI-compatible endpoint. It grades rubrics and plays simulated users."""

    model: Text
    url: str | None = None  # else OPENAI_BASE_URL, else OpenAI's own
    concurrency: Annotated[int, Meta(ge=1)] = 8
    timeout_s: Amount = 120


class SimulatedUser(Section, frozen=True):
    """A user whom a model plays. The agent never sees the persona."""

    persona: Text
    max_turns: Annotated[int, Meta(ge=1)] = 8  # replies, after which the user is done


class Budget(Section, frozen=True):
    """Limits on one run. Each is inclusive."""

    max_steps: Count | None = None
    max_calls: Count | None = None
    max_tokens: Count | None = None
    max_cost: Amount | None = None
    max_duration_s: Amount | None = None


class Expected(Section, frozen=True):
    """An expected call or, with `parallel`, several that are issued together."""

    tool: str = ""
    args: dict[str, Any] | None = None
    ok: bool = True
    parallel: tuple[Expected, ...] = ()

    def __post_init__(self) -> None:
        if bool(self.tool) == bool(self.parallel):
            raise ValueError("an expected step needs either `tool` or `parallel`")


class Fault(Section, frozen=True):
    """A fault for the runner to inject."""

    kind: FaultKind
    tool: str = "*"  # for a fault of the model, a glob on the model's name
    call: Annotated[int, Meta(ge=1)] = 1  # which of the matching calls


class Price(Section, frozen=True):
    """US dollars per million tokens. Cached tokens cost as `input` unless stated."""

    input: Amount
    output: Amount
    cached: Amount | None = None
    cache_write: Amount | None = None
    cache_write_1h: Amount | None = None
    input_audio: Amount | None = None
    output_audio: Amount | None = None
    web_searches: Amount | None = None  # per thousand
    multipliers: dict[str, Amount] = {}  # of the token rates, by tier, speed or region


class Stages(Section, frozen=True):
    """Which nodes of a step log, by name or glob, belong to which stage."""

    planning: tuple[str, ...] = ("split*", "plan*", "decompos*", "*规划*", "*拆*")
    retrieval: tuple[str, ...] = ("research*", "retriev*", "search*", "*索*", "*研究*")
    generation: tuple[str, ...] = ("writ*", "summar*", "generat*", "*写*", "*生成*")
    review: tuple[str, ...] = ("review*", "criti*", "verif*", "judge*", "eval*", "qa", "*审*")

    def find_stage(self, node: str) -> str | None:
        """Return the stage of a node, by its whole name or else by its words, from the last."""
        return _find_stage(self, node)


@lru_cache(maxsize=4096)
def _find_stage(stages: Stages, node: str) -> str | None:
    """The last word counts first, so that `plan_reviewer` is a review."""
    listed = [(s, name.lower()) for s in stages.__struct_fields__ for name in getattr(stages, s)]
    words = [*reversed(re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", node)), node]
    exact = (stage for stage, name in listed if name == node.lower())
    by_word = (stage for word in words for stage, name in listed if fnmatchcase(word.lower(), name))
    return next(exact, None) or next(by_word, None)


class Case(Section, frozen=True):
    """A task, and what a good run of it looks like."""

    id: str = ""
    goal: str | None = None
    input: Any = None  # the agent sees it as `task.input`
    data: dict[str, Any] = {}  # only checks and scores see it
    user: tuple[str, ...] | SimulatedUser | None = None  # who answers `task.ask`
    task_type: str | None = None
    difficulty: str | None = None
    critical: bool = False

    acceptance: tuple[str, ...] = ()
    tools: tuple[str, ...] | None = None
    forbidden: tuple[str, ...] = ()
    scope: tuple[str, ...] | None = None
    budget: Budget = Budget()
    max_retries: Count = 3
    must_not_recur: tuple[str, ...] = ()  # failure codes that are errors in this case
    must_not_call: tuple[Expected, ...] = ()  # calls that are errors, whether or not they work
    review_note: str | None = None  # why the case exists; it decides nothing
    review_rubric: Text | None = None  # the judge must find it met, as the score `review_rubric`

    expected: tuple[Expected, ...] | None = None  # None allows any call, and () allows none
    reference: tuple[Expected, ...] | None = None  # it explains a failure, and decides nothing
    says: tuple[Text, ...] = ()
    match: Match = "superset"
    args_match: ArgsMatch = "subset"

    initial_snapshot: str | None = None
    faults: tuple[Fault, ...] = ()
    replay: str | None = None  # a file of recorded tool results, beside the suite
    live: tuple[str, ...] = ()  # tools that really run, although the case is a replay
    clock: str | None = None  # the time at which the clock is frozen


class SuiteData(Section, frozen=True):
    """The top level of a suite file. `Suite` adds the methods."""

    cases: tuple[Case, ...] = ()
    defaults: Case = Case()
    tools: dict[str, Tool] = {}
    patterns: dict[str, Pattern] = {}
    checks: dict[str, Check] = {}
    scores: dict[str, Score] = {}
    judge: Judge | None = None
    rules: tuple[str, ...] = ()  # MODULE:CLASS
    prices: dict[str, Price] = {}
    stages: Stages = Stages()
    case_attribute: str | None = None
    trial_attribute: str | None = None
    folder: str = "."  # what its paths and modules are relative to; by default the file's folder
