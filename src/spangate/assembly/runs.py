"""What a run was asked, what it answered, and what its attributes say about it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from operator import attrgetter
from typing import Final

from spangate import conventions
from spangate.assembly.gaps import gaps_in
from spangate.assembly.log_records import fold_logs
from spangate.assembly.run_boundaries import split
from spangate.assembly.span_tree import SpanTree, span_sort_key
from spangate.assembly.steps import recorded_steps, traced_steps
from spangate.assembly.trace_links import link_traces
from spangate.conventions import LABEL_KEYS, PREFIX
from spangate.dialects.model_messages import find_answer, find_goal, find_parts, parse_messages
from spangate.dialects.native import NATIVE_DIALECT as NATIVE
from spangate.jsonutil import Json, as_text
from spangate.redaction import CUT_MARKER
from spangate.trajectory import WORK_KINDS, Kind, Run, Span, Step

_LABEL_NAMES: Final = frozenset(LABEL_KEYS)
_PRECEDENCE: Final = list(LABEL_KEYS).index
_model: Final = attrgetter("model")


def facts_of(root: Span, tree: SpanTree) -> Mapping[str, Json]:
    """The root's attributes. Where it is not ours, the user's may be on any span."""
    if root.kind == "run":
        return root.attributes
    facts: dict[str, Json] = {}
    for span in tree.spans:
        text = span.attributes_json
        if (
            text
            and span is not root
            and (PREFIX in text or "prompt.v" in text or not span.parent_id)
        ):
            for key, value in span.attributes.items():
                if key in _LABEL_NAMES or key.startswith(PREFIX):
                    facts.setdefault(key, value)
    return {**facts, **root.attributes} if facts else root.attributes


def labels_of(facts: Mapping[str, Json], root: Span, steps: Sequence[Step]) -> dict[str, str]:
    labels = {}
    for key in sorted(_LABEL_NAMES.intersection(facts), key=_PRECEDENCE):
        if facts[key] is not None:
            labels[LABEL_KEYS[key]] = as_text(facts[key])
    if "model" not in labels:
        model = next(filter(None, map(_model, steps)), root.model)
        if model:
            labels["model"] = model
    return labels


def goal_of(root: Span, steps: Sequence[Step]) -> str | None:
    if root.input_json and root.kind not in WORK_KINDS:
        return as_text(root.input) or None
    for step in steps:
        if step.kind == "user":
            return as_text(step.input) or None
        if step.kind == "model":
            return find_goal(parse_messages(step.input_text))
    return None


def answer_of(root: Span, steps: Sequence[Step], tree: SpanTree) -> tuple[str | None, bool]:
    """The answer, and whether some or all of it was cut or pruned."""
    finish = last = None
    for step in reversed(steps):
        if step.kind == "finish" and step.process:
            finish = step
            break
        if last is None and step.kind in ("model", "finish"):
            last = step
            if root.process is None:
                break
    for source in (finish, root if root.kind not in WORK_KINDS else None):
        if source and (source.output_json or source.output_digest):
            return _told_by(source)
    if last is None:
        return None, False
    if last.parent_id != root.span_id:
        above = tree.lineage(last)
        if any(span.kind == "tool" for span in above):  # a tool's own use of a model
            return None, False
        agent = next((span for span in above if span.kind == "agent"), root)
        if agent.kind == "agent" and (agent.output_json or agent.output_digest):
            return _told_by(agent)
    return _told_by(last) if last.kind == "finish" else _said_in(last)


def _told_by(span: Span) -> tuple[str | None, bool]:
    return _judged(as_text(span.output), span)


def _said_in(call: Span) -> tuple[str | None, bool]:
    # A provider runs its own tools within the response, and goes on to answer.
    if call.asked_ids and not find_parts(call.output_json, "tool_call_response"):
        return None, False
    return _judged(find_answer(parse_messages(call.output_json)) or "", call)


def _judged(answer: str, source: Span) -> tuple[str | None, bool]:
    pruned = source.output_json is None and source.output_digest is not None
    cut = source.output_cut and (not answer or CUT_MARKER.search(answer) is not None)
    return answer.strip() or None, pruned or cut


def usage_totals(steps: Sequence[Step], tree: SpanTree) -> list[Span]:
    """The outermost agents that count tokens, if no model call does."""
    for step in steps:
        if step.kind == "model" and step.input_tokens is not None:
            return []
    counting = [s for s in tree.spans if s.kind == "agent" and s.input_tokens is not None]
    outermost = (
        tree.outermost(lambda s: s.kind == "agent" and s.input_tokens is not None)
        if counting
        else {}
    )
    return [span for span in counting if outermost.get(id(span)) is span]


# MERGED Runs, from spans in any order, with duplicates, from any number of sources.


_BATCH: Final = 32
_ACTS: Final = WORK_KINDS | {"agent"}


def assemble_runs(spans: Iterable[Span]) -> Iterator[Run]:
    """The runs among these spans, the earliest first. The spans are left as they are."""
    runs = _runs(_groups(spans))
    # In batches, so that this code and the caller's do not push each other out of the CPU's caches.
    while batch := list(islice(runs, _BATCH)):
        yield from batch


def _runs(groups: Iterable[list[Span]]) -> Iterator[Run]:
    for group in groups:
        for run_id, rows in split(group):
            kinds = {row.kind for row in rows}
            if kinds != {"feedback"}:
                yield _run(run_id, rows, kinds)


def _groups(spans: Iterable[Span]) -> list[list[Span]]:
    """The spans of linked traces, each span once, and all in order of time."""
    unique: defaultdict[str, dict[str, Span]] = defaultdict(dict)
    with_logs = set()
    for span in spans:
        trace = unique[span.trace_id]
        if (held := trace.setdefault(span.span_id, span)) is not span and held != span:
            trace[span.span_id] = max(held, span, key=_richness)
        if span.kind == "log":
            with_logs.add(span.trace_id)
    traces = {trace_id: list(trace.values()) for trace_id, trace in unique.items()}
    for trace_id in with_logs:
        traces[trace_id] = fold_logs(traces[trace_id])
        if not traces[trace_id]:
            del traces[trace_id]
    for trace_id, least in link_traces(traces.values).items() if len(traces) > 1 else ():
        if trace_id != least:
            traces[least] += traces.pop(trace_id)
    for group in traces.values():
        group.sort(key=span_sort_key)
    return sorted(traces.values(), key=lambda group: (group[0].start_ns or 0, group[0].trace_id))


def _richness(span: Span) -> tuple[int, int, str]:
    """Of two copies of a span, one may have been cut or pruned. Arrival must not decide."""
    payloads = ((span.input_text, span.input_cut), (span.output_json, span.output_cut))
    whole = sum(bool(text) and not cut for text, cut in payloads)
    return whole, sum(len(text or "") for text, _ in payloads), repr(span)


def _run(run_id: str, spans: list[Span], kinds: set[Kind]) -> Run:
    tree = SpanTree(spans)
    root = _first_of(spans, "run") if "run" in kinds else _foreign_root(tree)
    gaps: list[str] = []
    if root.kind == "run" and root.process is None and root.dialect != NATIVE:
        steps = recorded_steps(spans)
        gaps = ["a part of its record is missing"] if root.dropped else []
    else:
        gaps = gaps_in(tree, root)
        steps = traced_steps(spans, tree, gaps)
    if root.kind in WORK_KINDS and _breaks_off(steps):
        gaps.append("it ends with a tool call that has no result")
    if root is not spans[0]:
        spans = [root, *[span for span in spans if span is not root]]
    facts = facts_of(root, tree)
    if not gaps and _fewer_than_counted(spans, facts):
        gaps.append("some of its spans never arrived")
    if strays := _names(facts.get(conventions.STRAY_CALLS)):
        gaps.append(
            f"a worker outside any run called {', '.join(strays)} meanwhile, perhaps for this run; "
            "hand it the run's context, as ThreadPoolExecutor does"
        )
    answer, answer_lost = answer_of(root, steps, tree)
    start_ns, duration_s = _times(root, spans)
    case_id, trial, session = _identity(spans)
    return Run(
        run_id=run_id,
        steps=steps,
        tool_calls=[step for step in steps if step.kind == "tool"],
        spans=spans,
        case_id=case_id,
        trial=trial,
        session=session,
        labels=labels_of(facts, root, steps),
        start_ns=start_ns,
        duration_s=_number(facts.get(conventions.DURATION_S), duration_s),
        gaps=gaps,
        crashed=_crashed(root, steps, spans),
        exhausted=facts.get(conventions.EXHAUSTED) is True,
        goal=goal_of(root, steps),
        answer=answer,
        answer_lost=answer_lost,
        claim=_last_flag(spans, "finish", conventions.CLAIM) if "finish" in kinds else None,
        undone=_last_flag(spans, "feedback", conventions.UNDONE) if "feedback" in kinds else None,
        reward=_number(facts.get(conventions.REWARD), None),
        recorded_pass=_flag(facts.get(conventions.RECORDED_PASS)),
        recorded_cost=root.cost_usd if root.kind not in WORK_KINDS else None,
        usage_totals=usage_totals(steps, tree) if "agent" in kinds else (),
        critical=facts.get(conventions.CRITICAL) is True,
        acceptance=_names(facts.get(conventions.ACCEPTANCE)),
        expectation=_first_of(spans, "expectation") if "expectation" in kinds else None,
    )


def _fewer_than_counted(spans: Sequence[Span], facts: Mapping[str, Json]) -> bool:
    """A root says how many spans its run had, and how many were a framework's tool calls."""
    if len(spans) <= (_number(facts.get(conventions.SPAN_COUNT), None) or 0):
        return True
    counted = _number(facts.get(conventions.FOREIGN_CALLS), None)
    unnumbered = (span for span in spans if span.kind == "tool" and span.sequence is None)
    return counted is not None and len(list(unnumbered)) < counted


def _first_of(spans: Sequence[Span], kind: str) -> Span:
    return next(span for span in spans if span.kind == kind)


def _foreign_root(tree: SpanTree) -> Span:
    """The agent or chain above the work, else the application's span, else the first call."""
    if len(tree.tops) == 1 and tree.tops[0].dialect:
        return tree.tops[0]
    work = [span for span in tree.spans if span.kind in WORK_KINDS] or tree.spans
    outermost = tree.outermost(lambda span: span.dialect)
    # A second account of a call, in a trace of its own, has no say.
    heads = [outermost.get(id(span), span) for span in work if span.parent_id]
    if heads and heads[0].kind not in WORK_KINDS and all(head is heads[0] for head in heads):
        return heads[0]
    roots = (top for top in tree.tops if top.kind not in WORK_KINDS and not top.parent_id)
    return next(roots, None) or (tree.lineage(work[0]) or work)[0]


def _breaks_off(steps: Sequence[Step]) -> bool:
    """With no span around the calls, only their own ending shows that the run has one."""
    return steps[-1].kind == "tool" and steps[-1].ok is None and steps[-1].output_digest is None


def _crashed(root: Span, steps: Sequence[Step], spans: Sequence[Span]) -> bool:
    if root.run_id and root.kind != "run":  # how it ended is unknown
        return False
    if root.kind in WORK_KINDS:
        return steps[-1].kind == "model" and steps[-1].ok is False
    if root.ok is False or root.kind != "run" or any(step.kind == "finish" for step in steps):
        return root.ok is False
    # The application may catch what its framework's agent died of, and end with no answer.
    last = next(
        (s for s in reversed(spans) if s.parent_id == root.span_id and s.kind in _ACTS), root
    )
    return last.kind == "agent" and last.ok is False


def _times(root: Span, spans: Sequence[Span]) -> tuple[int | None, float | None]:
    """Ours are the root's. A verifier or feedback that comes later is not the agent's time."""
    start, end = root.start_ns, root.end_ns
    for span in spans if root.kind != "run" else ():
        if span.dialect and span.start_ns and span.end_ns and span.kind != "feedback":
            if not start or span.start_ns < start:
                start = span.start_ns
            if not end or span.end_ns > end:
                end = span.end_ns
    return start, None if start is None or end is None else (end - start) / 1e9


def _identity(spans: Sequence[Span]) -> tuple[str | None, int | None, str | None]:
    """The case, trial and session, each from the first span that has it."""
    case_id = trial = session = None
    for span in reversed(spans):
        if span.case_id is not None:
            case_id = span.case_id
        if span.trial is not None:
            trial = span.trial
        if span.session is not None:
            session = span.session
    return case_id, trial, session


def _last_flag(spans: Sequence[Span], kind: str, name: str) -> bool | None:
    flags = (_flag(span.attributes.get(name)) for span in reversed(spans) if span.kind == kind)
    return next((flag for flag in flags if flag is not None), None)


def _flag(value: Json) -> bool | None:
    return value if isinstance(value, bool) else None


def _number(value: Json, otherwise: float | None) -> float | None:
    return float(value) if isinstance(value, (int, float)) else otherwise


def _names(value: Json) -> tuple[str, ...]:
    return tuple(map(str, value)) if isinstance(value, list) else ()
