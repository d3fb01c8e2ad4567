"""`Suite`: a loaded suite, with the look-ups that grading makes in it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec
from msgspec.structs import asdict, replace

from spangate.errors import InputError
from spangate.files import StrPath
from spangate.jsonutil import Json, as_text, digest_json
from spangate.redaction import PSEUDONYM, get_default_redactor
from spangate.suite.check_shorthand import convert_spec_cases
from spangate.suite.loader import read_spec, read_suite
from spangate.suite.patterns import matches_tool
from spangate.suite.sections import Case, Judge, SuiteData, Tool
from spangate.suite.user_code import import_reference
from spangate.trajectory import Run

if TYPE_CHECKING:
    from spangate.assembly.session_grouping import SessionGrouping

T = TypeVar("T")


class Suite(SuiteData, frozen=True, dict=True):
    """Cases and all that grading them needs. `Suite()` grades by the traces alone."""

    files: tuple[str, ...] = ()  # that it was read from, its data files included

    @staticmethod
    def load(file: StrPath) -> Suite:
        """Read a suite, a lone case, a list of cases, an ADK eval set or a data file of cases."""
        suite, files = read_suite(Path(file))
        return Suite(**asdict(suite), files=tuple(str(each.absolute()) for each in files))

    @cached_property
    def is_empty(self) -> bool:
        """Whether it says nothing about how to grade."""
        return Suite() == replace(
            self, folder=".", files=(), case_attribute=None, trial_attribute=None
        )

    @cached_property
    def fingerprint(self) -> str:
        """A digest that is equal for suites that say the same, wherever their files are."""
        judge = self.judge and Judge(self.judge.model)  # wherever it is served
        return digest_json(replace(self, folder=".", files=(), judge=judge), 6)

    def choose_judge(
        self, judge: Judge | str | None, url: str | None = None
    ) -> tuple[Suite, Judge | None]:
        """Return the suite and the judge that `--judge` and `--judge-url` make of them.

        The suite's own judge fills in what they leave open, and gets a URL that comes alone.
        """
        if isinstance(judge, str):
            judge = replace(self.judge, model=judge) if self.judge else Judge(judge)
        if not url:
            return self, judge
        if judge:
            return self, replace(judge, url=url)
        if self.judge is None:
            raise InputError("--judge-url needs --judge MODEL, or a suite with a `judge`")
        return replace(self, judge=replace(self.judge, url=url)), None

    # Cases.

    @cached_property
    def by_id(self) -> dict[str, Case]:
        """The cases by the id that their runs carry, in which a secret has become a pseudonym."""
        redactor = get_default_redactor()
        return {redactor.case_id(case.id): case for case in self.cases}

    def case(self, case_id: str | None) -> Case:
        """Return the case with this id, or `defaults` if there is none."""
        return self.by_id.get(case_id or "", self.defaults)

    def find_case_id(self, run: Run) -> str | None:
        """Return a run's case id: from `case_attribute`, from the run, or by its first message."""
        if self.case_attribute and (value := run.attribute(self.case_attribute)) is not None:
            return as_text(value)
        if run.case_id is not None or not run.goal or not self.cases:
            return run.case_id
        goal = _normalize_goal(run.goal)
        return self._ids_by_goal.get(goal) or self._ids_by_goal.get(PSEUDONYM.sub("", goal))

    def group_sessions(self, *, join: bool = False) -> SessionGrouping:
        """Return how runs are grouped into sessions under this suite."""
        # Here, as the gate on results files needs a suite but assembles no run.
        from spangate.assembly.session_grouping import SessionGrouping

        return SessionGrouping(self.case_attribute, self.trial_attribute, join)

    def find_trial(self, run: Run) -> int | None:
        """Return a run's trial number: from `trial_attribute`, or else from the run."""
        trial = as_text(run.attribute(self.trial_attribute)) if self.trial_attribute else ""
        return int(trial) if trial.isdecimal() else run.trial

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

    def memoize(self, function: Callable[..., T], case: Case, *arguments: Hashable) -> T:
        """Return `function(case, self, *arguments)`, computed once for all the runs of a case."""
        key = (function, id(case), arguments)
        if key not in self._memo:
            self._memo[key] = function(case, self, *arguments), case  # which keeps its id unique
        result: T = self._memo[key][0]
        return result

    @cached_property
    def _memo(self) -> dict[Hashable, tuple[Any, Case]]:
        return {}

    # Tools.

    def tool(self, name: str) -> Tool | None:
        """Return all that the suite says about a tool, under its name and under globs."""
        tools = self._merged_tools
        if name not in tools:
            tools[name] = self._merge_tool(name)
        return tools[name]

    @cached_property
    def _merged_tools(self) -> dict[str, Tool | None]:
        return {}

    def _merge_tool(self, name: str) -> Tool | None:
        """The tool's own entry wins over a glob's, except that tags add up."""
        merged: dict[str, Any] = {}
        for glob in sorted(self.tools, key=lambda glob: (glob == name, name.endswith(glob))):
            if matches_tool(glob, name):
                entry = msgspec.to_builtins(self.tools[glob])
                if "tags" in entry:
                    entry["tags"] = (*merged.get("tags", ()), *entry["tags"])
                merged |= entry
        return msgspec.convert(merged, Tool) if merged else None

    @cached_property
    def marks_writes(self) -> bool:
        """Whether it declares any tool that writes."""
        return any(tool.writes or tool.creates or tool.writes_when for tool in self.tools.values())

    @cached_property
    def has_tool_conditions(self) -> bool:
        """Whether it tells what any tool does by a pattern on its arguments."""
        return any(tool.has_conditions for tool in self.tools.values())

    def load_comparator(self, reference: str) -> Callable[[Any, Any], object]:
        """Import the function that a tool's `same_args` names."""
        return import_reference(reference, self.folder)  # type: ignore[no-any-return]

    def forbidden_notes(self, names_by_run: Iterable[Iterable[str]]) -> list[str]:
        """Return a note on each forbidden name that neither the suite nor any run knows.

        Such a name is likely a typing mistake. The runs are read only as far as is needed.
        """
        unknown = dict.fromkeys(self._list_undefined_forbidden())
        for names in names_by_run if unknown else ():
            for name in unknown.keys() & names:
                del unknown[name]
            if not unknown:
                break
        return [
            f"`{name}` is forbidden, but no tool, tag or pattern has that name. "
            "If it is spelled right, list it under the suite's `tools`."
            for name in unknown
        ]

    def _list_undefined_forbidden(self) -> list[str]:
        cases = (self.defaults, *self.cases)
        offered = {name for case in cases for name in case.tools or ()}
        tags = {tag for tool in self.tools.values() for tag in tool.tags or ()}
        defined = {*self.patterns, *self.tools, *offered, *tags}
        forbidden = (name for case in cases for name in case.forbidden)
        return [name for name in forbidden if name not in defined and self.tool(name) is None]


def as_suite(suite: Suite | StrPath | None) -> Suite:
    """Return a suite as it is, load it if it is a path, or return an empty one for None."""
    if suite is None:
        return Suite()
    return suite if isinstance(suite, Suite) else Suite.load(suite)


def load_spec(file: StrPath) -> Suite:
    """Read a suite from a JSON file in the spec syntax of `spangate check`."""
    return Suite(**asdict(read_spec(file)))


def convert_spec(spec: Json) -> Suite:
    """Return the suite for a spec that is already in memory."""
    return Suite(cases=convert_spec_cases(spec, "the spec"))


def build_json_schema() -> Json:
    """Return the JSON Schema of a suite file, derived from the types that validate it."""
    (suite, case), definitions = msgspec.json.schema_components([Suite, Case])
    definitions["Case"]["properties"]["id"] = {"type": ["string", "integer"]}
    path = {"type": "string", "description": "A .csv, .tsv or .jsonl file with a case in each row."}
    cases = {"type": "array", "items": {"anyOf": [case, path]}}
    definitions["Suite"]["properties"]["cases"] = {"anyOf": [cases, path]}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "spangate suite",
        "anyOf": [suite, case, cases],
        "$defs": definitions,
    }


def _normalize_goal(goal: str) -> str:
    return " ".join(goal.casefold().split()).rstrip(".!?。！？")
