"""Reads the results that `promptfoo eval` writes as JSON or JSON lines: a run for each row."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Final

from msgspec import Struct, field

from spangate.dialects.attributes import as_dict, as_list, as_name
from spangate.json_record import JsonRecord
from spangate.jsonutil import Json, as_text
from spangate.readers.coding_tools import declare_tools
from spangate.readers.formats.coding_agents.claude_code_messages import TOOLS as CLAUDE_CODE_TOOLS
from spangate.readers.input_file import HEAD_BYTES, InputFile, is_regular_file, open_input
from spangate.readers.registry import Reader
from spangate.readers.result_rows import read_scores
from spangate.readers.run_builder import Amount, RunBuilder, fingerprint
from spangate.text import lazy_regex

_ERROR: Final = 2  # a `failureReason`: the provider threw, and so nothing was graded
_ENDPOINTS: Final = ("chat", "responses", "messages", "completion")
# How promptfoo's own model providers report an outage. Any other error is the agent's.
_OUTAGE: Final = lazy_regex(
    r"API (?:call |response )?error:? (?:Status )?(?:40[13]|429|5\d\d)\b|Rate limit exceeded"
    r"|API call error: .{0,200}(?:fetch failed|ECONN|ENOTFOUND|timed out|[Rr]ate ?[Ll]imit)"
    r"|(?:Error: )?.{0,40}API key is not set"
)


class _Usage(Struct, rename="camel"):
    prompt: int | None = None
    completion: int | None = None
    completion_details: dict[str, Json] | None = None


class _Call(Struct):
    name: str
    input: Json = None
    output: Json = None
    is_error: bool | None = None


class _Response(Struct, rename="camel"):
    output: Json = None
    cached: bool | None = None
    token_usage: _Usage | None = None
    metadata: dict[str, Json] | None = None


class _Provider(Struct):
    id: str = ""
    label: str | None = None


class _Prompt(Struct):
    raw: Json = None
    label: str | None = None


class _Test(Struct):
    description: str | None = None
    vars: dict[str, Json] | None = None
    assertions: Json = field(name="assert", default=None)
    metadata: dict[str, Json] | None = None


class _Grading(Struct, rename="camel"):
    passed: bool | None = field(name="pass", default=None)
    reason: Json = None
    metadata: dict[str, Json] | None = None
    component_results: list[_Grading] | None = None


class _Row(Struct, rename="camel"):
    success: bool
    provider: _Provider
    prompt: _Prompt = field(default_factory=_Prompt)
    id: str | None = None
    test_case: _Test | None = None
    vars: dict[str, Json] | None = None
    response: _Response | None = None
    error: Json = None
    failure_reason: int | None = None
    grading_result: _Grading | None = None
    score: float | None = None
    named_scores: dict[str, Json] | None = None
    cost: Amount | None = None
    latency_ms: Amount | None = None


class _Summary(Struct):
    results: list[_Row]


class _Output(Struct):
    results: _Summary | list[_Row]  # the library's `evaluate` returns the summary alone


class PromptfooReader(Reader):
    """promptfoo's verdicts, with the tool calls of those providers that report them."""

    title = "promptfoo results"
    precedence = 50

    def matches_record(self, record: JsonRecord) -> bool:
        """Match a row, or the document that lists the rows."""
        keys = record.fields().keys()
        if "results" not in keys:
            return keys >= {"success", "provider", "prompt", "namedScores"}
        return "evalId" in keys or "shareableUrl" in keys or keys >= {"version", "stats", "prompts"}

    def read(self, file: InputFile) -> Iterator[RunBuilder]:
        """Yield a run for each test, prompt and provider, and for each repeat of those."""
        rows: Iterable[tuple[JsonRecord, _Row]] = _split_rows(file)
        is_large = len(file.head) > HEAD_BYTES // 2
        if is_large and file.is_plain_json_lines and is_regular_file(file.name):
            with open_input(file.name) as again:  # twice through, rather than held in memory
                shared = _find_shared_descriptions(_split_rows(again))
        else:
            shared = _find_shared_descriptions(rows := list(rows))
        copies: Counter[str] = Counter()
        for record, row in rows:
            yield _read_row(record, row, _name_case(row, shared), copies)


def _split_rows(file: InputFile) -> Iterator[tuple[JsonRecord, _Row]]:
    # A cut-off row is an error, as in a results file: skipping it could hide a failure.
    for record in file.records():
        if "results" not in record.fields():
            yield record, record.decode(_Row, "promptfoo result")
            continue
        results = record.decode(_Output, "promptfoo output").results
        if not (rows := results if isinstance(results, list) else results.results):
            raise record.error("this promptfoo output has no results")
        yield from ((record, row) for row in rows)


def _digest_test(row: _Row) -> str:
    """Return what identifies a test. Its index would not: that shifts with `--repeat`."""
    test = row.test_case or _Test(vars=row.vars)
    # promptfoo adds these variables while it runs.
    given = {k: v for k, v in (test.vars or {}).items() if k[:1] != "_" and k != "sessionId"}
    return fingerprint([given, test.assertions or []])[:8]


def _find_shared_descriptions(rows: Iterable[tuple[JsonRecord, _Row]]) -> set[str]:
    tests = defaultdict(set)
    for _, row in rows:
        if row.test_case and row.test_case.description:
            tests[row.test_case.description].add(_digest_test(row))
    return {description for description, digests in tests.items() if len(digests) > 1}


def _name_case(row: _Row, shared: set[str]) -> str:
    test = row.test_case or _Test()
    metadata = test.metadata or {}
    if given := as_text(metadata.get("case_id") or metadata.get("testCaseId")):
        return given
    if test.description and test.description not in shared:
        return test.description
    return f"{test.description or 'test'}-{_digest_test(row)}"


def _read_row(record: JsonRecord, row: _Row, case_id: str, copies: Counter[str]) -> RunBuilder:
    run = RunBuilder("promptfoo", row.id or row, case_id=case_id, copies=None if row.id else copies)
    response = row.response or _Response()
    run.set_goal(row.prompt.raw)
    run.set_answer(response.output)
    run.root.cost_usd = row.cost or None
    _add_usage(run, row.provider.id, response)
    errored = _explain_loss(row)
    # `error` also holds the message of an assertion that failed.
    is_error = row.failure_reason == _ERROR or (row.error and row.grading_result is None)
    if is_error and not (row.success or errored):
        run.set_crashed(row.error)
    metadata = ((row.test_case and row.test_case.metadata) or {}).items()
    attributes = {key: value for key, value in metadata if not isinstance(value, (dict, list))}
    attributes.update((f"score.{name}", value) for name, value in (row.named_scores or {}).items())
    attributes.update(score=row.score, reason=row.grading_result and row.grading_result.reason)
    if row.prompt.label:  # a prompt with no name has its whole text here, which is no label
        attributes.setdefault("prompt_version", fingerprint(row.prompt.label)[:8])
    run.describe(
        {key: value for key, value in attributes.items() if value is not None},
        model=row.provider.label or row.provider.id or None,
        passed=None if errored else row.success,
        scores=read_scores(row.named_scores or {}),
        duration_s=None if response.cached or row.latency_ms is None else row.latency_ms / 1000,
        errored=errored,
        path_unknown=not _add_calls(run, record, response),
        model_calls_unknown=True,
    )
    return run


def _explain_loss(row: _Row) -> str | None:
    if row.success:
        return None
    if row.grading_result is None:
        return "the provider failed" if _OUTAGE.match(as_text(row.error)) else None
    checks = row.grading_result.component_results or [row.grading_result]
    broken = [(check.metadata or {}).get("graderError") for check in checks if not check.passed]
    return "a grader failed" if broken and all(broken) else None


def _add_usage(run: RunBuilder, provider_id: str, response: _Response) -> None:
    """Add the response's tokens. A cached one has only their sum, and graders' stand apart."""
    usage = response.token_usage
    if response.cached or not (usage and usage.prompt):
        return
    details = usage.completion_details or {}
    counts = {
        "prompt_tokens": usage.prompt,
        "completion_tokens": usage.completion,
        "cached_tokens": details.get("cacheReadInputTokens"),
        "cache_write_tokens": details.get("cacheCreationInputTokens"),
        "reasoning_tokens": details.get("reasoning"),
    }
    provider, *rest = provider_id.split(":")  # such as openai:chat:gpt-4o, or file://agent.py
    model = ":".join(word for word in rest if word not in _ENDPOINTS)
    if model and not model.startswith("//"):
        run.add_usage_total(counts, model=model, provider=provider)
    else:
        run.add_usage_total(counts)


def _add_calls(run: RunBuilder, record: JsonRecord, response: _Response) -> bool:
    """Add the tool calls that a response shows, and return whether those are known to be all."""
    listed = (response.metadata or {}).get("toolCalls")
    if isinstance(listed, list) and all({"name", "input"} <= as_dict(c).keys() for c in listed):
        for ran in record.convert(listed, list[_Call], "list of tool calls"):
            added = run.add_tool_call(ran.name, ran.input, ran.output, {"is_error": ran.is_error})
            if ran.output is None and not ran.is_error:
                added.ok = None
        declare_tools(run.spans, CLAUDE_CODE_TOOLS)  # its provider is the one that lists calls so
        return True
    # A model's calls stand in place of its text. Nothing ran them, so their outcome is unknown.
    for call in map(
        as_dict, as_list(as_dict(response.output).get("tool_calls") or response.output)
    ):
        function = as_dict(call.get("function"))
        if name := as_name(function.get("name")):
            run.conversation.add_call(as_name(call.get("id")), name, function.get("arguments"))
    return False
