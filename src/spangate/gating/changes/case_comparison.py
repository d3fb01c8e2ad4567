"""Compares a few runs of one case from each side."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Final, TypeAlias, TypeVar

from spangate.gating.changes.run_content import AgentSetup, Content, RunContent, find_agent
from spangate.gating.changes.text_diff import diff_texts
from spangate.gating.verdict_types import Change, ChangeKind

T = TypeVar("T")
Sides: TypeAlias = Sequence[Sequence[T]]  # of the baseline's runs, then of the candidate's

MAX_VALUE_CHARS: Final = 60  # a longer setting is shown as a diff


class CaseComparison:
    """The real differences in one case, and what could not be compared."""

    def __init__(self, case_id: str, runs: Sides[RunContent]) -> None:
        self._case_id, self._runs = case_id, runs
        self.lost: dict[str, str] = {}  # by subject, such as "prompts", why it was not compared
        self.changes = [*self._compare_agents(), *self._compare_results()]

    def _compare_agents(self) -> Iterator[Change]:
        old_runs, new_runs = ([run.agents for run in side if run.agents] for side in self._runs)
        if not (old_runs and new_runs):
            self._record_loss("model calls", "not captured", not old_runs, not new_runs)
            yield from self._compare_called_tools()
            return
        first = [[agents[0] for agents in side] for side in (old_runs, new_runs)]
        yield from self._compare_agent(first)
        prompts = [[agent.user_prompt for agent in side] for side in first]
        if diff := self._diff("prompts", prompts):
            yield self._report("user_prompt", "", "the first user message", diff, first[1][0].step)
        # An agent that only one side handed over to says what the run did, not what changed.
        for later in new_runs[0][1:]:
            old, new = (
                [
                    agent
                    for each in runs
                    if (agent := find_agent(each[1:], later.system_prompt.text))
                ]
                for runs in (old_runs, new_runs)
            )
            if old and self._is_enough(old, new):
                yield from self._compare_agent((old, new), f" at step {later.step}")

    def _compare_agent(self, agents: Sides[AgentSetup], place: str = "") -> Iterator[Change]:
        step = agents[1][0].step
        prompts = [[agent.system_prompt for agent in side] for side in agents]
        if diff := self._diff("prompts", prompts):
            whose = _name_sides(*(not any(each.text for each in side) for side in prompts))
            summary = f"the system prompt{place}" + (whose and f" ({whose} traces have none)")
            yield self._report("system_prompt", place.strip(), summary, diff, step)

        old, new = ({agent.model for agent in side if agent.model} for side in agents)
        if not (old and new):
            self._record_loss("the model's name", "not captured", not old, not new)
        elif old.isdisjoint(new):
            yield self._report("model", "", f"the model{place}: {min(old)} -> {min(new)}", (), step)

        for name in sorted({name for side in agents for each in side for name in each.settings}):
            values = [[each.settings.get(name, "not set") for each in side] for side in agents]
            if diff := diff_texts(*values):
                short = " -> ".join(" ".join(side[0].split()) for side in values)
                if len(short) <= MAX_VALUE_CHARS:
                    yield self._report("setting", name, f"`{name}`{place}: {short}", (), step)
                else:
                    yield self._report("setting", name, f"`{name}`{place}", diff, step)

        tools = [[agent.tools for agent in side] for side in agents]
        if all(map(any, tools)):
            yield from self._compare_tool_names(tools, step)
            yield from self._compare_definitions(tools, step)
        elif any(map(any, tools)) or any(run.results for side in self._runs for run in side):
            self._record_loss("tool definitions", "not captured", *(not any(s) for s in tools))
            yield from self._compare_called_tools()

    def _compare_called_tools(self) -> Iterator[Change]:
        """Compare the schemas on tool calls, for want of the list that the model was offered."""
        tools = [[run.called_tools for run in side] for side in self._runs]
        return self._compare_definitions(tools, None)

    def _compare_tool_names(self, tools: Sides[Mapping[str, str]], step: int) -> Iterator[Change]:
        old, new = tools
        for verb, having, lacking in (("removed", old, new), ("added", new, old)):
            for name in sorted(set(having[0]).intersection(*having).difference(*lacking)):
                kind: ChangeKind = "tool_added" if verb == "added" else "tool_removed"
                yield self._report(kind, name, f"the tool `{name}` was {verb}", (), step)

    def _compare_definitions(
        self, tools: Sides[Mapping[str, str]], step: int | None
    ) -> Iterator[Change]:
        for name in dict.fromkeys(name for each in tools[1] for name in each):
            old, new = ([each[name] for each in side if name in each] for side in tools)
            if old and (diff := diff_texts(old, new)):
                yield self._report("tool", name, f"the definition of `{name}`", diff, step)

    def _compare_results(self) -> Iterator[Change]:
        """Yield the first result that differs although the call and those before it were equal."""
        results = [[each for run in side for each in run.results.values()] for side in self._runs]
        if all(results) and any(all(each.text is None for each in side) for side in results):
            self._diff("tool results", results)  # which records why they are lost
            return
        for run in self._runs[1]:
            for key, result in run.results.items():
                old, new = ([r.results[key] for r in s if key in r.results] for s in self._runs)
                if not (old and self._is_enough(old, new)):
                    continue
                if diff := self._diff("tool results", (old, new)):
                    summary = f"the result of `{key[0]}`, for the same call"
                    yield self._report("tool_result", key[0], summary, diff, result.step, run)
                    return

    def _is_enough(self, *seen: Sequence[object]) -> bool:
        """Return whether each side shows something often enough to tell a change from noise."""
        return all(
            len(own) >= min(2, len(runs)) for own, runs in zip(seen, self._runs, strict=True)
        )

    def _diff(self, subject: str, contents: Sides[Content]) -> list[str]:
        old, new = ([each.text for each in side if each.text is not None] for side in contents)
        if old and new:
            return diff_texts(old, new)
        self._record_loss(subject, contents[bool(old)][0].lost, not old, not new)
        return []

    def _record_loss(self, subject: str, why: str, baseline: bool, candidate: bool) -> None:
        self.lost.setdefault(subject, f"{why} in {_name_sides(baseline, candidate)} traces")

    def _report(
        self,
        kind: ChangeKind,
        name: str,
        summary: str,
        diff: Sequence[str],
        step: int | None,
        run: RunContent | None = None,
    ) -> Change:
        run_id = (run or self._runs[1][0]).run_id
        return Change(kind, name, summary, diff, self._case_id, run_id, step)


def _name_sides(baseline: bool, candidate: bool) -> str:
    if baseline and candidate:
        return "both sides'"
    return "the baseline's" if baseline else "the candidate's" if candidate else ""
