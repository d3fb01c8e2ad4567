"""What `spangate show` prints: one run step by step, with each finding under its step."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain, islice
from typing import Any, Final

from spangate.analysis.calls.resources import list_resources
from spangate.analysis.reviews import list_reviews
from spangate.analysis.shell.commands import list_commands, read_command_line
from spangate.analysis.subagents import find_subagents
from spangate.jsonutil import Json, as_text, dump, extract_message_texts, parse
from spangate.redaction import truncate_to_summary
from spangate.report.commands.bisect import describe_bisection
from spangate.report.commands.review import format_review
from spangate.report.commands.scores import describe_run_scores
from spangate.report.display import clip, format_dollars, format_seconds
from spangate.report.document import Document, Heading, Paragraph, Table
from spangate.results.bisect_report import read_bisect_report
from spangate.results.triage import is_harmful
from spangate.rules import CardFinding
from spangate.scoring.card import Card
from spangate.stored_names import EXIT_CODE, SHARED, SPEAKER
from spangate.text import abbreviate, lazy_regex, pluralize
from spangate.trajectory import Run, Span, Step

_MAX_WIDTH: Final = 100
_MAX_NAME_WIDTH: Final = 28
_MAX_CODING_TOOL_WIDTH: Final = 18
_MAX_ANSWER_WIDTH: Final = 300
_MAX_STEPS: Final = 60  # a longer run is shown in excerpts
_EXCERPT_RADIUS: Final = 8  # in steps
_CODING_EXCERPT_RADIUS: Final = 3
_MAX_FINDINGS_PER_STEP: Final = 3  # in a coding session, where one patch may touch many files
_VERDICTS: Final = {True: "PASSED", False: "FAILED", None: "UNKNOWN"}
_OUTCOMES: Final = {True: "task done", False: "task not done", None: "success unknown"}
_NAMES_ERROR: Final = lazy_regex(r"(?i)error\b(?!\.\w)|exception\b|\bfail|\bfatal|not found|denied")
_EMPTY_REPLY: Final = dump([{"role": "assistant", "parts": []}])
# All but the last two folders of a deep, absolute path.
_PATH_START: Final = lazy_regex(r"(?<![\w.:/~-])(?:/[\w.@-]+){3,}(?=(?:/[\w.@-]+){3})")


def describe_run(run: Run, card: Card, *, whole: bool = False) -> Document:
    """Return a run's verdict, steps, answer and scores. A long run is abridged unless `whole`."""
    trial = "" if card.trial is None else f" trial {card.trial}"
    case = f"{card.case_id}{trial}, " if card.case_id else ""
    rows = list(_Timeline(run, card).list_rows(whole=whole))
    remarks = [
        *(_format_finding(finding) for finding in card.findings if finding.step is None),
        *(f"Could not check {each.code}: {each.message}" for each in card.unchecked),
        *(f"Incomplete: {gap}" for gap in card.gaps),
    ]
    if card.user_cut_off:
        remarks.append("The user was cut off by `max_turns`.")
    if not run.path_known:
        missing = "all of this run's tool calls" if run.steps else "this run's steps"
        remarks.append(f"The source does not record {missing}.")
    answer = " ".join((run.answer or "")[:1000].split())
    bisection = read_bisect_report(run)
    return Document(
        [
            Heading(f"{_VERDICTS[card.passed]}: {case}run {card.run_id}"),
            *(describe_bisection(bisection) if bisection else ()),
            *map(Paragraph, _list_introduction(run, card)),
        ],
        [Table(None, rows, right=[0], max_width=_MAX_WIDTH), *map(Paragraph, remarks)],
        [Paragraph(clip(f"Answer: {answer}", _MAX_ANSWER_WIDTH))] if run.answer else [],
        describe_run_scores(card),
        [*map(Paragraph, (*list_feedback(run), *map(format_review, list_reviews(run))))],
    )


def build_timeline_json(run: Run, card: Card) -> dict[str, Any]:
    """Return the value that `show --output json` prints."""
    subagents = {number: agent.name for number, agent in find_subagents(run).items()}
    steps = [
        {
            "step": step.number,
            "kind": step.kind,
            "name": step.name,
            "span_id": step.span_id,
            "ok": step.ok,
            "error_code": step.error_code,
            "error_message": step.error_message,
            "turn": step.turn,
            "model": step.model,
            "shared": bool(card.shared_model_calls and step.attributes.get(SHARED)),
            "subagent": subagents.get(step.number),
            "duration_s": step.duration_s,
            "input": step.input,
            "output": step.output,
        }
        for step in run.steps
    ]
    return {
        "run_id": run.run_id,
        "goal": run.goal,
        "answer": run.answer,
        "steps": steps,
        "bisect": read_bisect_report(run),
        "comments": [as_text(span.output) for span in run.feedback if span.output_json],
        "reviews": list_reviews(run),
        "card": card,
    }


def list_feedback(run: Run) -> Iterator[str]:
    """Yield what the run's user made of it."""
    if run.rating is not None:
        word = "bad" if run.rating < 0 else "good" if run.rating else "neutral"
        yield f"The user rated it {word} ({run.rating:g})."
    if run.undone:
        yield "The user undid its work."
    for span in run.feedback:
        if comment := " ".join(as_text(span.output).split()):
            yield clip(f"The user said: {comment}", _MAX_ANSWER_WIDTH)


def is_coding_session(run: Run) -> bool:
    """Return whether the run used the tools of a coding agent that its reader knows."""
    return any(call.coding_tool for call in run.tool_calls)


def name_step(step: Step) -> str:
    """Return a step's name or, where several agents talk in one transcript, who spoke."""
    speaker = SPEAKER in (step.attributes_json or "") and step.attributes.get(SPEAKER)
    return as_text(speaker) if speaker else step.name


def summarize_step(step: Step, *, is_coding: bool = False) -> str:
    """Return a step's content in one line: a command, a file, a call's arguments, or what was said.

    In a coding session, a model's own words come before the names of the tools that it asks for.
    """
    given, result = map(_parse_summary, (step.input_json, step.output_json))
    if step.kind == "model":
        text = " ".join(extract_message_texts(result, "assistant"))
        if step.asked_names and not (is_coding and text.strip()):
            text = f"asks for {', '.join(step.asked_names)}"
        text = text or as_text(result).replace(_EMPTY_REPLY, "")
    elif command := read_command_line(step):
        text = "$ " + " ↵ ".join(_parse_summary(dump(command.strip())).splitlines())
    elif step.coding_tool and step.resource:
        verb = "" if step.coding_tool in step.name.lower() else step.coding_tool
        text = f"{verb} {abbreviate(list_resources(step))}"
    elif step.kind in ("tool", "approval", "retrieval"):
        text = _format_arguments(given, hides_records=is_coding)
    else:
        text = as_text(given if step.kind == "user" else result)
    return " ".join((_PATH_START.sub("…", text) if is_coding else text).split())


def format_subagents(card: Card) -> str:
    """Return the names of a run's sub-agents, such as "reviewer, explorer (3 times)"."""
    times = Counter(name or "unnamed" for name in card.subagents)
    names = [name if count == 1 else f"{name} ({count:,} times)" for name, count in times.items()]
    return abbreviate(names, max_items=8)


def _parse_summary(json_text: str | None) -> Json:
    return json_text and parse(truncate_to_summary(json_text)[0])


def _list_introduction(run: Run, card: Card) -> Iterator[str]:
    if first := card.first_deviation:
        where = f" at step {first.step}" if first.step else ""
        yield f"First deviation{where}: {first.code} (look at the {first.layer} layer)"
    yield _format_totals(card)
    if card.source_file:
        yield f"File: {card.source_file}"
    if run.earlier_turns or run.joined_turns:
        turns = pluralize(len(run.joined_turns or run.earlier_turns), "turn")
        place = f"joined from {turns}" if run.joined_turns else f"after {turns}"
        yield clip(f"Session: {run.session}, {place}", _MAX_WIDTH)
    if card.models:
        title = "Models" if len(card.models) > 1 else "Model"
        yield clip(f"{title}: {abbreviate(card.models, max_items=5)}", _MAX_WIDTH)
    if card.subagents:
        yield clip(f"Sub-agents: {format_subagents(card)}", _MAX_WIDTH)
    if card.same_requests is not None:
        yield f"Shared replies: {_format_sharing(run, card)}"
    if card.user_turns is not None:
        yield f"User: {_format_user_totals(card)}"
    if run.goal:
        yield clip(f"Goal: {' '.join(run.goal.split())}", _MAX_WIDTH)


def _format_totals(card: Card) -> str:
    source = f" (by {card.success_source})" if card.success_source else ""
    totals = [_OUTCOMES[card.success] + source]
    if card.total_steps is not None:
        totals.append(pluralize(card.total_steps, "step"))
    if card.input_tokens is not None:
        totals.append(pluralize(card.input_tokens + (card.output_tokens or 0), "token"))
    if card.cost_usd is not None:
        totals.append(format_dollars(card.cost_usd))
    if card.duration_s is not None:
        totals.append(format_seconds(card.duration_s))
    return ", ".join(totals).capitalize()


def _format_sharing(run: Run, card: Card) -> str:
    calls = [step for step in run.steps if step.kind == "model"]
    counts = f"{card.shared_model_calls:,} of {len(calls):,} from the baseline's trial"
    live = [call for call in calls if not (call.attributes.get(SHARED) or call.fault)]
    return f"{counts}, live from step {live[0].number}" if live else counts


def _format_user_totals(card: Card) -> str:
    totals = [pluralize(card.user_turns or 0, "turn")]
    if card.user_input_tokens is not None:
        totals.append(pluralize(card.user_input_tokens + (card.user_output_tokens or 0), "token"))
    if card.user_cost_usd is not None:
        totals.append(format_dollars(card.user_cost_usd))
    return ", ".join(totals)


class _Timeline:
    """The rows for a run's steps. A coding session gets fewer columns, to fit its commands."""

    def __init__(self, run: Run, card: Card) -> None:
        self._steps, self._first = run.steps, card.first_deviation
        self._decisive = card.decisive_step
        self._is_coding = is_coding_session(run)
        self._subagents: Mapping[int, Span] = find_subagents(run)
        self._findings: dict[int | None, list[CardFinding]] = {}
        for finding in card.findings:
            self._findings.setdefault(finding.step, []).append(finding)

    def list_rows(self, *, whole: bool) -> Iterator[Sequence[str] | Paragraph]:
        """Yield each step that is shown with its findings, and a line for each gap between them."""
        steps = [step for step in self._steps if whole or not self._only_asks(step)]
        is_abridged = not whole and len(steps) > _MAX_STEPS
        shown = self._select_excerpts(steps) if is_abridged else range(len(steps))
        next_index, agent = 0, None
        for index in shown:
            step = steps[index]
            if gap := self._format_gap(steps[next_index:index]):
                yield Paragraph(gap, indent=1)
            previous, agent, next_index = agent, self._subagents.get(step.number), index + 1
            if agent and agent is not previous:
                task = " ".join(as_text(_parse_summary(agent.input_json)).split())
                title = ": ".join(filter(None, (f"┌ sub-agent {agent.name}", task)))
                yield Paragraph(clip(title, _MAX_WIDTH - 2), indent=1)
            yield self._format_step(step, "│ " if agent else "")
            yield from map(Paragraph, self._list_comments(step, whole=whole))
        if self._is_coding and len(shown) < len(self._steps):
            yield Paragraph(f"--all shows all {len(self._steps):,} steps.", indent=1)

    def _only_asks(self, step: Step) -> bool:
        """Return whether a coding agent's model step says nothing that its calls do not."""
        is_marked = step.number in self._findings or step.number == self._decisive
        if is_marked or not (self._is_coding and step.asked_names and step.ok):
            return False
        return not "".join(extract_message_texts(step.output, "assistant")).strip()

    def _select_excerpts(self, steps: Sequence[Step]) -> list[int]:
        """Return the places of the steps near the start, where it went wrong, and the end.

        A coding session adds its key steps while there is room.
        """
        marked = (self._decisive, self._first and self._first.step)
        centers = [place for place, step in enumerate(steps) if step.number in marked]
        radius = _CODING_EXCERPT_RADIUS if self._is_coding else _EXCERPT_RADIUS
        places: Iterable[int] = (
            place
            for center in (*centers, len(steps) - 1, 0)
            for place in range(max(center - radius, 0), min(center + radius + 1, len(steps)))
        )
        if self._is_coding:
            places = chain(places, self._find_key_steps(steps))
        return sorted(islice(dict.fromkeys(places), _MAX_STEPS))

    def _find_key_steps(self, steps: Sequence[Step]) -> Iterator[int]:
        """Yield the places of a coding session's key steps, the most important first."""
        last_checks: dict[str, int] = {}  # so that a failure is not shown without its later pass
        first_steps: dict[int, int] = {}  # of each sub-agent
        for place, step in enumerate(steps):
            last_checks |= {each.name: place for each in list_commands(step) if each.kind}
            if agent := self._subagents.get(step.number):
                first_steps.setdefault(id(agent), place)
        yield from (place for place, step in enumerate(steps) if self._has_serious_finding(step))
        yield from last_checks.values()
        yield from (place for place, step in enumerate(steps) if step.kind == "user")
        yield from first_steps.values()
        for place, step in reversed(list(enumerate(steps))):
            if step.ok is False and step.coding_tool == "shell":
                yield place

    def _has_serious_finding(self, step: Step) -> bool:
        findings = self._findings.get(step.number, ())
        return any(each.severity == "error" or is_harmful(each.code) for each in findings)

    def _list_comments(self, step: Step, *, whole: bool) -> Iterator[str]:
        """Yield a step's findings. Coding agents fail all the time, so that gets one short line."""
        if step.number == self._decisive:
            yield ">>    ^ the run was lost with this reply"
        findings = self._findings.get(step.number, [])
        if self._is_coding and step.ok is False and not (whole or self._has_serious_finding(step)):
            findings = [each for each in findings if not each.recovered]
            if error := _pick_error_line(step.error_message or ""):
                yield clip(f"      ^ {error}", _MAX_WIDTH)
        shown = findings[:_MAX_FINDINGS_PER_STEP] if self._is_coding and not whole else findings
        for finding in shown:
            yield _format_finding(finding, is_first=finding == self._first)
        if others := len(findings) - len(shown):
            yield f"      ^ and {others:,} more"

    def _format_gap(self, skipped: Sequence[Step]) -> str:
        """Return a line on the steps between two that are shown, or "" if they need none."""
        if skipped and not self._is_coding:
            return f"… {pluralize(len(skipped), 'step')} (--all shows them)"
        if not (calls := [step for step in skipped if step.kind == "tool"]):
            return ""
        counts = Counter(call.name for call in calls).most_common()
        names = abbreviate([f"{count:,} {name}" for name, count in counts], max_items=5)
        failures = [call.ok for call in calls].count(False)
        return clip(f"… {names}" + (f" ({failures:,} failed)" if failures else ""), _MAX_WIDTH - 2)

    def _format_step(self, step: Step, margin: str) -> Sequence[str]:
        outcome = "ok" if step.ok else "?" if step.ok is None else "failed"
        if self._is_coding:
            name = step.name if step.kind == "tool" else step.kind
            if step.ok is False and (exit_code := step.attributes.get(EXIT_CODE)):
                outcome = clip(f"exit {exit_code}", 8)
            cells = [margin + clip(name, _MAX_CODING_TOOL_WIDTH), outcome]
        else:
            code = step.ok is False and step.error_code
            cells = [margin + step.kind, clip(name_step(step), _MAX_NAME_WIDTH), code or outcome]
        summary = summarize_step(step, is_coding=self._is_coding)
        return (str(step.number), *cells, clip(summary, _MAX_WIDTH))


def _pick_error_line(message: str) -> str:
    """Return the last line that names an error, as a traceback's does, or else the first line."""
    lines = [" ".join(line.split()) for line in message.splitlines() if line.strip()]
    lines = [line for line in lines if not line.endswith(": (none)")]  # an empty field
    return next(filter(_NAMES_ERROR.search, reversed(lines)), lines[0] if lines else "")


def _format_finding(finding: CardFinding, *, is_first: bool = False) -> str:
    kind: str = finding.severity
    if finding.by_model:
        kind += ", a model's opinion"
    elif finding.recovered:
        kind += ", recovered"
    return f"{'>>' if is_first else '  '}    ^ {finding.code} ({kind}): {finding.message}"


def _format_arguments(arguments: Json, *, hides_records: bool) -> str:
    def format_value(value: Json) -> str:
        has_records = isinstance(value, list) and any(isinstance(item, dict) for item in value)
        return "[…]" if hides_records and has_records else dump(value)

    if not isinstance(arguments, dict):
        return as_text(arguments)
    return ", ".join(f"{name}={format_value(value)}" for name, value in arguments.items())
