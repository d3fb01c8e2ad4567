"""What a suite file may say. These types are its validation and its JSON Schema."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from hashlib import blake2b
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from spangate.files import StrPath
from spangate.jsonutil import as_text
from spangate.redaction import PSEUDONYM, get_default_redactor
from spangate.suite.patterns import matches_tool
from spangate.suite.user_code import import_reference
from spangate.trajectory import Run

Match = Literal["strict", "unordered", "subset", "superset", "ordered", "writes"]
ArgsMatch = Literal["exact", "subset", "superset", "ignore"]
FaultKind = Literal[
    "timeout", "rate_limit", "empty", "partial_write", "format_change", "permission_denied"
]
Count = Annotated[int, Meta(ge=0)]
Amount = Annotated[float, Meta(ge=0)]


class Section(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """A misspelt key must not quietly check nothing."""


class Tool(Section, frozen=True):
    """What a tool does. It overrides what the trace says."""

    reads: str | bool | None = None  # the argument that names the resource, or just true
    writes: str | bool | None = None
    creates: str | bool | None = None
    checks: bool | None = None
    covers: tuple[str, ...] | None = None  # globs of the resources that a check is about
    fails_when: str | None = None  # a regular expression on its result, as is the next
    passes_when: str | None = None
    approves: str | None = None  # the tool for which this one asks approval
    risk: Literal["low", "medium", "high"] | None = None
    tags: tuple[str, ...] | None = None
    schema: dict[str, Any] | None = None

    args_match: ArgsMatch | None = None
    ignore_args: tuple[str, ...] = ()  # dotted paths, as are the next two
    only_args: tuple[str, ...] = ()
    unordered_args: tuple[str, ...] = ()
    same_args: str | None = None  # MODULE:FUNCTION, called with (expected, actual)


class Pattern(Section, frozen=True):
    """A named action: a call to a tool whose arguments hold a regular expression."""

    tool: str = "*"
    args: str | None = None

    @property
    def fingerprint(self) -> str:
        """Equal for patterns that search for the same."""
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
    tool: str = "*"
    call: Annotated[int, Meta(ge=1)] = 1  # which of the matching calls


class Price(Section, frozen=True):
    """US dollars per million tokens. Cached tokens cost as `input` unless stated."""

    input: Amount
    output: Amount
    cached: Amount | None = None
    cache_write: Amount | None = None


class Stages(Section, frozen=True):
    """Which nodes of a step log, by name or glob, belong to which stage."""

    planning: tuple[str, ...] = ("split*", "plan*", "decompos*", "*规划*", "*拆*")
    retrieval: tuple[str, ...] = ("research*", "retriev*", "search*", "*索*", "*研究*")
    generation: tuple[str, ...] = ("writ*", "summar*", "generat*", "*写*", "*生成*")
    review: tuple[str, ...] = ("review*", "criti*", "verif*", "judge*", "eval*", "qa", "*审*")

    def find_stage(self, node: str) -> str | None:
        return _stage_of(self, node)

    of = find_stage  # TEMP


@lru_cache(maxsize=4096)
def _stage_of(stages: Stages, node: str) -> str | None:
    """By its very name, or else by its words from the last: `plan_reviewer` reviews."""
    listed = [(s, name.lower()) for s in stages.__struct_fields__ for name in getattr(stages, s)]
    words = [*reversed(re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", node)), node]
    named = (stage for stage, name in listed if name == node.lower())
    fitting = (stage for word in words for stage, name in listed if fnmatchcase(word.lower(), name))
    return next(named, None) or next(fitting, None)


class Case(Section, frozen=True):
    """A task, and what a good run of it looks like."""

    id: str = ""
    goal: str | None = None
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

    expected: tuple[Expected, ...] | None = None  # no expectation differs from an empty one
    reference: tuple[Expected, ...] | None = None  # it explains a failure, and decides nothing
    says: tuple[Annotated[str, Meta(pattern=r"\S")], ...] = ()
    match: Match = "superset"
    args_match: ArgsMatch = "subset"

    initial_snapshot: str | None = None
    faults: tuple[Fault, ...] = ()
    replay: str | None = None  # a file of recorded tool results, beside the suite
    live: tuple[str, ...] = ()  # tools that really run, although the case is a replay
    clock: str | None = None  # the time at which the clock is frozen


class Suite(Section, frozen=True, dict=True):
    """Cases and all that grading them needs. `Suite()` grades by the traces alone."""

    cases: tuple[Case, ...] = ()
    defaults: Case = Case()
    tools: dict[str, Tool] = {}
    patterns: dict[str, Pattern] = {}
    checks: dict[str, Check] = {}
    rules: tuple[str, ...] = ()  # MODULE:CLASS
    prices: dict[str, Price] = {}
    stages: Stages = Stages()
    case_attribute: str | None = None
    trial_attribute: str | None = None
    folder: str = "."  # what its paths and modules are relative to: where the file lies

    @staticmethod
    def load(file: str | PathLike[str]) -> Suite:
        """Read a suite, a lone case, a list of cases or an ADK eval set, in YAML or JSON."""
        from spangate.suite.loader import load_suite

        return load_suite(Path(file))

    @cached_property
    def by_id(self) -> dict[str, Case]:
        """By the id that runs carry, in which a secret has become a pseudonym."""
        redactor = get_default_redactor()
        return {redactor.case_id(case.id): case for case in self.cases}

    def case(self, case_id: str | None) -> Case:
        return self.by_id.get(case_id or "", self.defaults)

    def find_case_id(self, run: Run) -> str | None:
        """Return a run's case: by `case_attribute`, by its own case id, or by its first message."""
        if self.case_attribute and (value := run.attribute(self.case_attribute)) is not None:
            return as_text(value)
        if run.case_id is not None or not run.goal or not self.cases:
            return run.case_id
        goal = _normalize_goal(run.goal)
        return self._ids_by_goal.get(goal) or self._ids_by_goal.get(PSEUDONYM.sub("", goal))

    @cached_property
    def _ids_by_goal(self) -> dict[str, str | None]:
        """Also without pseudonyms, which differ between keys. A shared goal names no case."""
        redactor = get_default_redactor()
        index: dict[str, str | None] = {}
        for case in self.cases:
            if case.goal:
                goal = _normalize_goal(redactor.text(case.goal))
                for form in {goal, PSEUDONYM.sub("", goal)}:
                    index[form] = None if form in index else redactor.case_id(case.id)
        return index

    @cached_property
    def memo(self) -> dict[Hashable, Any]:
        """What has been worked out from this suite, to be shared by all the runs that it grades."""
        return {}

    def tool(self, name: str) -> Tool | None:
        """All that the suite says about a tool. Its own entry wins over a glob's; tags add up."""
        seen = self._tools_seen
        if name not in seen:
            said: dict[str, Any] = {}
            for glob in sorted(self.tools, key=lambda glob: (glob == name, name.endswith(glob))):
                if matches_tool(glob, name):
                    entry = msgspec.to_builtins(self.tools[glob])
                    if "tags" in entry:
                        entry["tags"] = (*said.get("tags", ()), *entry["tags"])
                    said |= entry
            seen[name] = msgspec.convert(said, Tool) if said else None
        return seen[name]

    @cached_property
    def _tools_seen(self) -> dict[str, Tool | None]:
        return {}

    def load_comparator(self, reference: str) -> Callable[[Any, Any], object]:
        """The function that a tool's `same_args` names."""
        return import_reference(reference, self.folder)  # type: ignore[no-any-return]

    @cached_property
    def is_empty(self) -> bool:
        """Whether it says nothing about how to grade."""
        where = {"folder": ".", "case_attribute": None, "trial_attribute": None}
        return msgspec.structs.replace(self, **where) == Suite()

    @cached_property
    def marks_writes(self) -> bool:
        return any(tool.writes or tool.creates for tool in self.tools.values())

    def forbidden_notes(self, met: Iterable[Iterable[str]]) -> list[str]:
        """A note on each forbidden name that is neither defined nor among those that runs `met`."""
        undefined = dict.fromkeys(self._undefined_forbidden())
        for names in met if undefined else ():
            for name in undefined.keys() & names:
                del undefined[name]
            if not undefined:
                break
        note = "`{}` is forbidden, but no tool, tag or pattern has that name."
        return list(map(note.format, undefined))

    def _undefined_forbidden(self) -> Iterator[str]:
        """Forbidden names that are no pattern, tag or tool of this suite."""
        cases = (self.defaults, *self.cases)
        tools = {name for case in cases for name in case.tools or ()}
        tags = {tag for tool in self.tools.values() for tag in tool.tags or ()}
        defined = {*self.patterns, *self.tools, *tools, *tags}
        for name in dict.fromkeys(name for case in cases for name in case.forbidden):
            if name not in defined and self.tool(name) is None:
                yield name

    @cached_property
    def fingerprint(self) -> str:
        """Equal for suites that say the same, wherever they lie."""
        content = msgspec.json.encode(msgspec.structs.replace(self, folder="."), order="sorted")
        return blake2b(content, digest_size=6).hexdigest()


def as_suite(suite: Suite | StrPath | None) -> Suite:
    """Return a suite as it is, load it if it is a path, or return an empty one for None."""
    if suite is None:
        return Suite()
    return suite if isinstance(suite, Suite) else Suite.load(suite)


def _normalize_goal(goal: str) -> str:
    return " ".join(goal.casefold().split()).rstrip(".!?。！？")
