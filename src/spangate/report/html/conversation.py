"""A run as a conversation: what each step said, what was new in each prompt, and who did what."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Final, NamedTuple

from spangate.analysis.subagents import find_subagents
from spangate.assembly.span_tree import SpanTree
from spangate.dialects.attributes import as_dict, as_list
from spangate.jsonutil import Json, as_text, dump, parse
from spangate.message_history import split_json_array
from spangate.trajectory import Run, Span, Step

MAX_NESTING: Final = 6  # deeper sub-agents are shown beside each other


class Delegation(NamedTuple):
    """A sub-agent, with its steps and its own sub-agents."""

    agent: Span
    entries: list[Step | Delegation]

    def list_steps(self) -> Iterator[Step]:
        """Yield its steps at every depth."""
        for entry in self.entries:
            yield from entry.list_steps() if isinstance(entry, Delegation) else [entry]


class NewInPrompt(NamedTuple):
    """What a model call was sent that no earlier call was, and that no step shows."""

    user_turns: list[str]
    others: list[tuple[str, str]]  # each message's role and its content, as JSON


def nest_steps(run: Run, steps: Sequence[Step]) -> list[Step | Delegation]:
    """Return the steps with those of each sub-agent together, where its first one was."""
    agents, top = find_subagents(run), list[Step | Delegation]()
    subagent_ids, groups = set(map(id, agents.values())), dict[int, Delegation]()
    tree = SpanTree(run.spans if agents else ())

    def find_entries(agent: Span | None) -> list[Step | Delegation]:
        if agent is None:
            return top
        if id(agent) not in groups:
            groups[id(agent)] = Delegation(agent, [])
            above = [each for each in tree.find_ancestors(agent) if id(each) in subagent_ids]
            find_entries(above[:MAX_NESTING][-1] if above else None).append(groups[id(agent)])
        return groups[id(agent)].entries

    for step in steps:
        find_entries(agents.get(step.number)).append(step)
    return top


def read_said(step: Step) -> str:
    """Return what a user, a model or the agent said in a step, or "" for any other step."""
    if step.kind == "model":
        return (
            _read_parts(step.output, "text") if _are_messages(step.output) else as_text(step.output)
        )
    if step.kind == "user":
        return as_text(step.input)
    return as_text(step.output) if step.kind in ("message", "finish") else ""


def read_reasoning(step: Step) -> str:
    """Return what a model thought before its reply."""
    return _read_parts(step.output, "reasoning") if "reasoning" in (step.output_json or "") else ""


def list_requests(step: Step) -> list[Json]:
    """Return the parts of a model's reply that are not words, such as its requests for tools."""
    messages = step.output if _are_messages(step.output) else ()
    parts = (part for message in messages for part in message["parts"])
    return [part for part in parts if as_dict(part).get("type") not in ("text", "reasoning")]


def find_new_in_prompts(run: Run) -> dict[int, NewInPrompt]:
    """Return what was new in each model call's prompt, by step number.

    Every call is sent the whole conversation again, so whole prompts would take quadratic room.
    """
    user_steps = [read_said(step) for step in run.steps if step.kind == "user"]
    shown, sent = {text.strip() for text in (run.goal or "", *user_steps)}, dict[str, int]()
    prompts, previous = {}, None
    for step in (step for step in run.steps if step.kind == "model"):
        # A library that traces only model calls leaves the user's later turns in the prompts.
        is_users_turn = bool(previous and not previous.asked_names and not user_steps)
        prompts[step.number] = new = NewInPrompt([], [])
        counts = Counter(_list_messages(step))  # as a user may say "yes" twice
        for text in [text for text, count in counts.items() if count > sent.get(text, 0)]:
            is_repeat, sent[text] = text in sent and not user_steps, counts[text]
            role, content = _read_message(parse(text))
            is_a_step = previous is not None and role in ("assistant", "tool")
            if content and not is_a_step and (is_repeat or as_text(content).strip() not in shown):
                if role == "user" and is_users_turn:
                    new.user_turns.append(as_text(content))
                else:
                    new.others.append((role, dump(content)))
        previous = step
    return prompts


def _list_messages(call: Step) -> list[str]:
    if call.history:
        return call.history.messages()
    return (split_json_array(call.input_json) or [call.input_json]) if call.input_json else []


def _read_message(message: Json) -> tuple[str, Json]:
    """Return a message's role, and its text or else its parts."""
    if not _are_messages([message]):
        return "input", message
    kinds = {as_dict(part).get("type") for part in message["parts"]}
    role = "tool" if kinds == {"tool_call_response"} else as_text(message["role"])
    return role, _read_parts([message], "text") if kinds <= {"text"} else message["parts"]


def _are_messages(value: Json) -> bool:
    return isinstance(value, list) and all(
        "role" in as_dict(each) and isinstance(each.get("parts"), list) for each in value
    )


def _read_parts(messages: Json, kind: str) -> str:
    parts = (
        as_dict(part) for each in as_list(messages) for part in as_list(as_dict(each).get("parts"))
    )
    return "\n\n".join(
        as_text(part.get("content")) for part in parts if part.get("type") == kind
    ).strip()
