"""Reads from a run what two versions of an agent may differ in: prompts, models, tools, results."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from itertools import groupby, takewhile
from typing import Final, NamedTuple

import msgspec

from spangate.dialects.attributes import as_dict
from spangate.dialects.model_messages import ChatMessage, iter_input_messages
from spangate.dialects.model_settings import get_settings
from spangate.gating.changes.text_diff import mask_noise
from spangate.jsonutil import Json, as_text
from spangate.redaction.replacement_markers import CUT_MARKER
from spangate.trajectory import Run, Step

MAX_CALLS: Final = 100  # of models, and of tools, that are read in one run
MAX_AGENTS: Final = 5


class Content(NamedTuple):
    """A text of one step, without its known noise. If `text` is None, `lost` says why."""

    text: str | None
    lost: str = ""
    step: int | None = None


class AgentSetup(NamedTuple):
    """How one agent of a run first called its model. Agents differ in their system prompts."""

    system_prompt: Content
    user_prompt: Content
    model: str | None
    settings: dict[str, str]
    tools: dict[str, str]  # the definitions, by name
    step: int


class RunContent:
    """The parts of one run that are compared. `mask_pseudonyms` if the runs' keys differ."""

    def __init__(self, run: Run, *, mask_pseudonyms: bool) -> None:
        self.run_id = run.run_id
        self._mask: Callable[[str], str] = partial(
            mask_noise, time_ns=run.start_ns, pseudonyms=mask_pseudonyms
        )
        calls = [step for step in run.steps if step.kind in ("tool", "retrieval")][:MAX_CALLS]
        self.agents = self._read_agents([s for s in run.steps if s.kind == "model"][:MAX_CALLS])
        self.results = dict(self._read_results(calls))
        self.called_tools = {
            call.name: self._format_tool(as_dict(call.schema_json))
            for call in calls
            if call.schema_json
        }

    def _read_agents(self, calls: Sequence[Step]) -> list[AgentSetup]:
        agents: list[AgentSetup] = []
        seen = set()
        for call in calls:
            opening = list(takewhile(lambda m: m.role != "assistant", iter_input_messages(call)))
            system, user = (_join_texts(opening, role) for role in ("system", "user"))
            if system in seen or len(agents) == MAX_AGENTS or (agents and not opening):
                continue
            seen.add(system)
            has_content = bool(system or user)
            prompt = self._read_prompt(call, system if has_content else None)
            if find_agent(agents, prompt.text) is None:
                tools = as_dict(call.schema_json)
                agents.append(
                    AgentSetup(
                        prompt,
                        self._read_prompt(call, user if has_content else None),
                        call.model,
                        {
                            name: self._format(v)
                            for name, v in get_settings(call.attributes).items()
                        },
                        {name: self._format_tool(as_dict(tool)) for name, tool in tools.items()},
                        call.number,
                    )
                )
        return agents

    def _read_prompt(self, call: Step, text: str | None) -> Content:
        if text is None:
            is_pruned = call.input_text is None and call.input_digest is not None
            return Content(None, "pruned" if is_pruned else "not captured")
        if call.input_cut and CUT_MARKER.search(text):
            return Content(None, "pruned or cut short")
        return Content(self._mask(text), step=call.number)

    def _read_results(
        self, calls: Sequence[Step]
    ) -> Iterator[tuple[tuple[str, Hashable], Content]]:
        """Yield each result under its tool and a key that only a call in the same state shares."""
        earlier: tuple[tuple[str, str], ...] = ()  # the calls that may have changed the state
        seen = set()
        for _, group in groupby(calls, lambda call: call.turn):
            turn = [(call, self._identify_arguments(call)) for call in group]
            for call, arguments in turn:
                if call.fault or call.error_code == "BLOCKED":  # neither is the tool's own result
                    return
                if (key := (call.name, (arguments, earlier))) not in seen:
                    seen.add(key)
                    yield key, self._read_result(call)
            earlier += tuple(
                sorted(
                    (call.name, arguments)
                    for call, arguments in turn
                    if call.kind == "tool" and call.access != "reads"
                )
            )

    def _identify_arguments(self, call: Step) -> str:
        if call.input_json is None:
            return call.input_digest or ""
        return self._format(call.input)

    def _read_result(self, call: Step) -> Content:
        if call.output_pruned or call.output_cut:
            return Content(None, "pruned" if call.output_pruned else "pruned or cut short")
        if call.output_json is not None:
            return Content(self._format(call.output), step=call.number)
        if call.ok is False and call.error_message:
            return Content(self._mask(f"error: {call.error_message}"), step=call.number)
        return Content(None, "not captured")

    def _format_tool(self, schema: dict[str, Json]) -> str:
        rest = {key: value for key, value in schema.items() if key != "description"}
        return f"{self._format(schema.get('description') or '')}\n{self._format(rest)}".strip()

    def _format(self, value: Json) -> str:
        """Return a value as text with one field on each line, in a fixed order."""
        if isinstance(value, dict | list):
            value = msgspec.json.format(msgspec.json.encode(value, order="sorted")).decode()
        return self._mask(as_text(int(value) if type(value) is float and value % 1 == 0 else value))


def find_agent(agents: Sequence[AgentSetup], system_prompt: str | None) -> AgentSetup | None:
    """Return the agent whose system prompt has most of its words in common with this one."""
    words = set((system_prompt or "").split())

    def measure_overlap(agent: AgentSetup) -> float:
        own = set((agent.system_prompt.text or "").split())
        return len(own & words) / len(own | words) if own or words else 1

    closest = max(agents, key=measure_overlap, default=None)
    return closest if closest and measure_overlap(closest) >= 0.5 else None


def _join_texts(messages: Sequence[ChatMessage], role: str) -> str:
    return "\n".join(
        part.text
        for message in messages
        if message.role == role
        for part in message.parts
        if part.type == "text" and part.content
    )
