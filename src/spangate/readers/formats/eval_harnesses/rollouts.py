"""Reads rollouts in the form of OpenAI's Responses API, as NeMo Gym collects them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import Final

from msgspec import Struct, field

from spangate.dialects.attributes import as_dict
from spangate.dialects.usage import read_tokens
from spangate.json_record import JsonRecord
from spangate.jsonutil import Json, as_text
from spangate.readers.coding_tools import Shell, declare_tools
from spangate.readers.input_file import InputFile
from spangate.readers.registry import Reader
from spangate.readers.run_builder import RunBuilder, TrialNumber, fingerprint
from spangate.readers.timestamps import parse_timestamp
from spangate.stored_names import LABELS

_TOOLS: Final = {"bash": Shell("command")}


class _Request(Struct, gc=False):
    input: str | list[dict[str, Json]] | None = None
    tools: Json = None


class _Response(Struct, gc=False):
    output: list[Json]
    id: Json = None
    model: str | None = None
    created_at: Json = None
    error: Json = None
    incomplete_details: Json = None
    service_tier: Json = None
    usage: dict[str, Json] | None = None
    tools: Json = None


class _Rollout(Struct, gc=False):
    response: _Response
    request: _Request = field(name="responses_create_params", default_factory=_Request)
    reward: bool | float | None = None
    case_id: str | int | None = None
    instance_id: str | int | None = None
    task_id: str | int | None = None
    task_index: int | None = field(name="_ng_task_index", default=None)
    rollout_index: TrialNumber | None = field(name="_ng_rollout_index", default=None)


class RolloutReader(Reader):
    """A request, one response that joins the items of all turns, and a reward."""

    title = "Responses rollouts"
    precedence = 50

    def matches_record(self, record: JsonRecord) -> bool:
        """Match `response` beside `responses_create_params`."""
        return record.fields().keys() >= {"responses_create_params", "response"}

    def read(self, file: InputFile) -> Iterator[RunBuilder]:
        """Yield a run for each rollout."""
        copies: Counter[str] = Counter()
        for record in file.records(allow_cut=True):
            yield _read_rollout(record, file, copies)


def _read_rollout(record: JsonRecord, file: InputFile, copies: Counter[str]) -> RunBuilder:
    rollout = record.decode(_Rollout, "rollout")
    response, given = rollout.response, rollout.request.input or []
    # Any earlier calls in the input belong to the task, and are not this agent's.
    items = [{"role": "user", "content": given}] if isinstance(given, str) else given
    prompts = [item for item in items if item.get("role") == "user"]
    ids = (rollout.case_id, rollout.instance_id, rollout.task_id, rollout.task_index)
    case_id = next((each for each in ids if each is not None), None)
    run = RunBuilder(
        "rollout",
        rollout,
        case_id=f"task-{fingerprint(prompts)[:8]}" if case_id is None else case_id,
        trial=rollout.rollout_index,
        model=response.model,
        copies=None if response.id else copies,
    )
    run.root.start_ns = parse_timestamp(response.created_at)
    run.add_messages([*prompts, *response.output], record)
    run.set_tool_definitions(rollout.request.tools or response.tools)
    declare_tools(run.spans, _TOOLS)

    # Over several turns, `usage` is their sum in some versions and the last turn's in others.
    calls = [span for span in run.spans if span.kind == "tool"]
    turns = [span for span in run.spans if span.kind == "model"]
    is_one_call = len(turns) == 1 and not any(call.output_json for call in calls)
    if is_one_call and response.usage and response.usage.get("input_tokens"):
        read_tokens(turns[0], response.usage | {"service_tier": response.service_tier})
    if response.error:
        run.set_crashed(as_dict(response.error).get("message") or as_text(response.error))
    reward = rollout.reward
    if reward is not None and reward > 1:
        file.notify("a reward is above 1, so its scale and its run's verdict are unknown")
        reward = None
    fields = record.fields()
    run.describe(
        {
            key: JsonRecord(None, None, bytes(fields[key])).value()
            for key in LABELS
            if key in fields
        },
        model=response.model,
        reward=reward,
        exhausted=as_dict(response.incomplete_details).get("reason") == "max_output_tokens",
        path_unknown=not turns,
        model_calls_unknown=not is_one_call,
    )
    return run
