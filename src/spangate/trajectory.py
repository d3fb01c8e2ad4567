"""The data model: a `Span` is a stored row, and a `Run` is assembled from spans."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from typing import Final, Literal

from msgspec import Struct

from spangate.jsonutil import Json, as_text, extract_message_texts, parse
from spangate.message_history import History
from spangate.stored_names import (
    MODEL_CALLS_UNKNOWN,
    PATH_UNKNOWN,
    RECORD_ID_DIGITS,
    REVISION,
    TURNS_SAMPLED,
    VERSION_LABELS,
    ErrorCode,
)
from spangate.text import lazy_regex

Kind = Literal[
    # Steps that the agent took.
    "context",
    "model",
    "tool",
    "retrieval",
    "approval",
    "node",  # a line of a step log
    # Steps that are on the timeline but are not its work.
    "user",  # a user's turn
    "message",  # what the agent said to the user with `task.ask`
    "verifier",
    "mark",
    "pause",  # a tool that did not run yet, as it awaits a person
    "finish",
    # Not steps: they give the run its structure and its facts.
    "run",  # a root of ours, or the record around a transcript or a result
    "agent",
    "expectation",  # what a record says should happen; its input is {"expected", "says"}
    "usage",  # a run's total tokens, of one model or of all, which count in place of its calls'
    "feedback",  # an end user's word on the run that its `run_id` names; its output is a comment
    "review",  # likewise a reviewer's verdict with a note, or the run's draw for a review
    "evaluation",  # a score or a decision of the judge; its parent is the span that it is about
    "log",  # content sent as a log record; its parent is the span that it describes
    "other",
]
WORK_KINDS: Final = frozenset({"context", "model", "tool", "retrieval", "approval", "node"})
STEP_KINDS: Final = WORK_KINDS | {"user", "message", "verifier", "mark", "pause", "finish"}

Access = Literal["reads", "writes", "creates"]
ACCESSES: Final[tuple[Access, ...]] = ("creates", "writes", "reads")  # the strongest first
_TRACE_IN_ID: Final = lazy_regex(r"(?i)(?:0x|00-|tr-)?([0-9a-f]{32})(?:-\d+|-[0-9a-f]{16}-\w\w)?")

CodingTool = Literal["read", "edit", "write", "shell"]


class Span(Struct, gc=False):
    """One normalized, redacted span, whatever produced it. `None` always means unknown.

    Its fields are the columns of the store's Parquet files, so they are never renamed.
    """

    trace_id: str
    span_id: str
    parent_id: str | None = None
    kind: Kind = "other"
    name: str = ""  # a tool's own name, without `tool.` or `execute_tool`
    start_ns: int | None = None
    end_ns: int | None = None
    ok: bool | None = True  # for an approval, granted; for a verifier or a check, passed
    error_code: ErrorCode | None = None
    error_message: str | None = None

    # Which run it belongs to, where its source says so.
    run_id: str | None = None
    case_id: str | None = None
    trial: int | None = None
    session: str | None = None
    process: str | None = None  # each process numbers its spans in a run, so that gaps show
    sequence: int | None = None  # from 0; also the order where a source has no usable times
    dialect: str = ""
    scope: str = ""  # the instrumentation that made it
    remote_parent: bool = False
    dropped: bool = False  # the sender dropped attributes or events

    # Model calls.
    model: str | None = None
    provider: str | None = None
    response_id: str | None = None
    input_tokens: int | None = None  # cached tokens included
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    output_tokens: int | None = None  # reasoning tokens included
    reasoning_tokens: int | None = None
    cost_usd: float | None = None  # as recorded; on a root, the whole run's
    # The tool calls that it asked for, and the results that were new in its input. These
    # outlive its payloads. An id or a name that the source does not give is "".
    asked_ids: tuple[str, ...] = ()
    asked_names: tuple[str, ...] = ()
    answered_ids: tuple[str, ...] = ()
    answered_codes: tuple[str, ...] = ()  # "OK", an error code, or "" without content
    # For each call asked, if the provider ran any itself: "OK", an error code or "UNKNOWN" for
    # those that it ran, and "" for those left to the agent.
    provider_codes: tuple[str, ...] = ()
    thread_digest: str | None = None  # of the first user message, on a call with no parent

    # Tool calls.
    call_id: str | None = None
    access: Access | None = None
    resource: str | None = None  # normalized; None beside an access means that none was named
    created: bool | None = None  # a local path that was absent before the call exists after it
    stale: bool = False  # a local file had changed since the agent last saw it
    checks: bool = False
    risk: str | None = None
    tags: tuple[str, ...] = ()
    schema_json: str | None = None  # the JSON Schema of its arguments
    version: str | None = None
    retries: int | None = None
    fault: str | None = None  # the fault that the runner injected
    guard_code: str | None = None  # the failure code that the live guard found
    guard_message: str | None = None

    # Payloads, redacted. A tool's input is its arguments; a model's are GenAI messages.
    # Text without a digest was never captured; a digest without text was pruned.
    input_json: str | None = None
    output_json: str | None = None
    input_cut: bool = False  # the text here is not the whole payload
    output_cut: bool = False
    input_digest: str | None = None
    output_digest: str | None = None
    key_id: str | None = None  # of the key behind its digests and pseudonyms
    attributes_json: str | None = None  # all other attributes, the resource's included

    # True if a tool's result showed no sign of failure, False if it did or was not searched.
    # None if there was no result, or if a stated failure decided `ok`, which then is final.
    result_clean: bool | None = None
    cleared_patterns: tuple[str, ...] = ()  # forbidden patterns absent from the raw arguments
    suite_json: str | None = None  # on a root: what `spangate run` graded it by
    source_file: str | None = None  # the file that it was read from, as the user named it

    # What else changes a model call's bill, such as "cache_write_1h=900 service_tier=flex".
    billing: str | None = None

    # In place of `input_json`, a model's long list of messages, which later calls send again.
    history: History | None = None

    # Calls of a coding agent's own tools, as its reader declares them.
    coding_tool: CodingTool | None = None
    command_argument: str | None = None  # of a shell: the argument that holds the command

    @property
    def input_text(self) -> str | None:
        """The input as JSON text, whichever field holds it."""
        return self.input_json if self.history is None else self.history.text()

    @property
    def output_pruned(self) -> bool:
        """Whether the span had an output of which only the digest is left."""
        return self.output_json is None and self.output_digest is not None

    @property
    def input(self) -> Json:
        """The parsed input, or None if there is none."""
        return parse(self.input_text)

    @property
    def output(self) -> Json:
        """The parsed output, or None if there is none."""
        return parse(self.output_json)

    @property
    def attributes(self) -> Mapping[str, Json]:
        """The attributes that no field of the span holds."""
        return parse(self.attributes_json) or {}

    @property
    def writes(self) -> bool:
        """Whether it is declared to write or create a resource."""
        return self.access in ("writes", "creates")

    @property
    def billed(self) -> bool:
        """Whether it is a model call that was charged for. One that failed unused was not."""
        return self.kind == "model" and (
            self.ok is not False or bool(self.input_tokens or self.output_tokens or self.cost_usd)
        )

    @property
    def duration_s(self) -> float | None:
        """The duration in seconds, or None if a time is missing."""
        if self.start_ns is None or self.end_ns is None:
            return None
        return (self.end_ns - self.start_ns) / 1e9


def read_revision(root: Span) -> list[int]:
    """Return what sorts the revisions of a log that grows, the latest last. Empty for others."""
    revision = root.attributes.get(REVISION)
    is_valid = isinstance(revision, list) and all(isinstance(each, int) for each in revision)
    return list(revision or ()) if is_valid else []


def find_outdated_spans(trace: Sequence[Span]) -> list[Span]:
    """Return those of a trace's spans that were read from a log before it grew."""
    revisions = sorted(
        (revision, span.span_id[:RECORD_ID_DIGITS])
        for span in trace
        if span.kind == "run" and (revision := read_revision(span))
    )
    outdated = {prefix for _, prefix in revisions[:-1]}
    return [s for s in trace if s.span_id[:RECORD_ID_DIGITS] in outdated] if outdated else []


def find_named_trace(run_id: str) -> str:
    """Return the id of the trace that an id may stand for, or else the id as it is.

    A run that another library traced is named TRACE or, if its trace holds several, TRACE-2.
    People also paste a trace's id in capitals, after `0x` or MLflow's `tr-`, or as a traceparent.
    """
    found = _TRACE_IN_ID.fullmatch(run_id) if len(run_id) != 32 or not run_id.islower() else None
    return found[1].lower() if found else run_id


def make_session_key(
    session: str, case_id: object, trial: object, labels: Mapping[str, object]
) -> Hashable | None:
    """Return what the turns of one conversation have in common, even if others use the same id.

    It is None for a trial of `spangate run`, which is a whole conversation.
    """
    if trial is not None and "invocation" in labels:
        return None
    attempt = None if trial is None else (case_id, trial)
    return session, attempt, *map(labels.get, ("tenant", *VERSION_LABELS))


class Step(Span, gc=False):
    """A span numbered on a run's timeline. Make one as `Step(*astuple(span), number, turn)`."""

    number: int = 0  # from 1
    turn: int = 0  # tool calls that were issued together share a turn; no other steps do


class Run(Struct, frozen=True, kw_only=True):
    """What one agent did for one task, in order."""

    run_id: str
    steps: Sequence[Step]
    tool_calls: Sequence[Step]  # the steps of kind `tool`
    spans: Sequence[Span] = ()  # all that it was assembled from, the root first
    case_id: str | None = None
    trial: int | None = None
    session: str | None = None
    labels: Mapping[str, str] = {}
    start_ns: int | None = None
    duration_s: float | None = None

    gaps: Sequence[str] = ()  # why the record is incomplete, in words
    crashed: bool = False  # the agent ended with an error
    exhausted: bool = False  # a limit ended it

    goal: str | None = None  # the first thing that the user said
    answer: str | None = None
    answer_lost: bool = False  # there was an answer, but it was cut or pruned
    claim: bool | None = None  # what `run.finish` was told; never evidence
    # What people said later. These spans are not among `spans`, and the oldest comes first.
    feedback: Sequence[Span] = ()
    reviews: Sequence[Span] = ()
    undone: bool | None = None
    rating: float | None = None  # from -1 to 1

    # What the source recorded about the outcome.
    reward: float | None = None
    recorded_pass: bool | None = None
    recorded_cost: float | None = None
    # The totals that count in place of the model steps' tokens: a log's, or its agents' own.
    usage_totals: Sequence[Span] = ()
    critical: bool = False
    acceptance: Sequence[str] = ()
    expectation: Span | None = None
    evaluations: Sequence[Span] = ()  # stored by earlier grading or by another tool; not in `spans`
    earlier_turns: Sequence[Run] = ()  # the runs of its session that came before, the oldest first
    joined_turns: Sequence[Run] = ()  # if it is a whole session, the runs that it was joined from

    @property
    def complete(self) -> bool:
        """Whether nothing is known to be missing from the record."""
        return not self.gaps

    @property
    def comment(self) -> str | None:
        """The newest comment that an end user made on the run."""
        return next(filter(None, (as_text(span.output) for span in reversed(self.feedback))), None)

    @property
    def rewarded(self) -> bool | None:
        """Whether the recorded reward is a full one, rounding aside."""
        return None if self.reward is None else self.reward >= 1 - 1e-6

    @property
    def path_known(self) -> bool:
        """Whether all tool calls are known. A source may omit them, or hold them only as text."""
        return not self._has_fact(PATH_UNKNOWN)

    @property
    def model_calls_known(self) -> bool:
        """Whether there is a model step for each call of a model."""
        return (bool(self.steps) or self.path_known) and not self._has_fact(MODEL_CALLS_UNKNOWN)

    @property
    def may_lack_turns(self) -> bool:
        """Whether a sampler may have dropped some of the earlier turns of its session."""
        return self._has_fact(TURNS_SAMPLED)

    @property
    def source_file(self) -> str | None:
        """The file that the run was read or imported from. None if it was traced into a store."""
        return self.spans[0].source_file if self.spans else None

    def attribute(self, name: str) -> Json:
        """Return the value on the first span that has this attribute, or None."""
        for span in self.spans:
            if span.attributes_json and (value := span.attributes.get(name)) is not None:
                return value
        return None

    def said(self) -> list[str]:
        """Return the agent's replies, without text beside a tool call, which a user may not see.

        If it spoke with `task.ask`, the user saw only that and its answer.
        """
        if messages := [as_text(step.output) for step in self.steps if step.kind == "message"]:
            is_last_message = self.answer in (None, messages[-1].strip())
            return messages if is_last_message else [*messages, self.answer or ""]
        texts = [
            text
            for step in self.steps
            if step.kind == "model" and not step.asked_names
            for text in extract_message_texts(step.output, "assistant")
        ]
        return [*texts, self.answer] if self.answer else texts

    def _has_fact(self, name: str) -> bool:
        """Return whether the root has this flag set. Few do, so the text is searched first."""
        text = self.spans[0].attributes_json if self.spans else None
        return text is not None and name in text and bool(parse(text).get(name))
