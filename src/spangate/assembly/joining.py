"""Joins the turns of a session into one run, for `--join-sessions`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from hashlib import sha256
from itertools import chain
from typing import Final, TypeVar

from msgspec.structs import replace

from spangate.assembly.annotations import is_imported
from spangate.assembly.sessions import find_interval, merge_steps
from spangate.jsonutil import dump
from spangate.stored_names import MODEL_CALLS_UNKNOWN, NESTED_CALLS, PATH_UNKNOWN
from spangate.trajectory import Run, Span, Step

T = TypeVar("T")

# If one turn hides calls, so does the whole session.
_SHARED_FACTS: Final = (PATH_UNKNOWN, MODEL_CALLS_UNKNOWN, NESTED_CALLS)


def join_turns(turns: Sequence[Run]) -> Run:
    """Return one run for turns that are in the order in which they ended.

    It has the first one's id and goal, and the last one's answer.
    """
    last, turns = turns[-1], sorted(turns, key=find_interval)
    first, steps = turns[0], _join_steps(turns)
    return Run(
        run_id=first.run_id,
        steps=steps,
        tool_calls=[step for step in steps if step.kind == "tool"],
        spans=[_make_root(turns), *chain.from_iterable(turn.spans for turn in turns)],
        case_id=next(iter(_drop_unknown(turn.case_id for turn in turns)), None),
        trial=first.trial,
        session=first.session,
        labels={name: value for turn in reversed(turns) for name, value in turn.labels.items()},
        start_ns=first.start_ns,
        duration_s=_measure_working_time(turns),
        gaps=list(_list_gaps(turns)),
        crashed=any(turn.crashed for turn in turns),
        exhausted=any(turn.exhausted for turn in turns),
        goal=first.goal,
        answer=last.answer,
        answer_lost=last.answer_lost,
        claim=last.claim,
        undone=max(_drop_unknown(turn.undone for turn in turns), default=None),
        rating=min(_drop_unknown(turn.rating for turn in turns), default=None),
        feedback=[span for turn in turns for span in turn.feedback],
        reviews=[span for turn in turns for span in turn.reviews],
        evaluations=[span for turn in turns for span in turn.evaluations if is_imported(span)],
        reward=min(_drop_unknown(turn.reward for turn in turns), default=None),
        recorded_pass=min(_drop_unknown(turn.recorded_pass for turn in turns), default=None),
        usage_totals=_join_usage(turns),
        critical=any(turn.critical for turn in turns),
        acceptance=tuple(dict.fromkeys(name for turn in turns for name in turn.acceptance)),
        expectation=next(iter(_drop_unknown(turn.expectation for turn in turns)), None),
        joined_turns=turns,
    )


def _drop_unknown(values: Iterable[T | None]) -> list[T]:
    return [value for value in values if value is not None]


def _list_gaps(turns: Sequence[Run]) -> Iterator[str]:
    for number, turn in enumerate(turns, 1):
        yield from (f"in turn {number}, {gap}" for gap in turn.gaps)
    if any(turn.may_lack_turns for turn in turns):
        yield "a sampler may have dropped some of its turns"


def _make_root(turns: Sequence[Run]) -> Span:
    """Its id depends on every turn, so what was stored about fewer of them is not taken for it."""
    first, roots = turns[0].spans[0], [turn.spans[0] for turn in turns]
    ids = " ".join(f"{root.trace_id}/{root.span_id}" for root in roots)
    facts = {k: v for root in roots for k, v in root.attributes.items() if v and k in _SHARED_FACTS}
    return Span(
        first.trace_id,
        sha256(ids.encode()).hexdigest()[:16],
        kind="run",
        name=first.name,
        start_ns=turns[0].start_ns,
        run_id=first.run_id,
        dialect=first.dialect,
        key_id=first.key_id,
        attributes_json=dump(facts) if facts else None,
        source_file=first.source_file,
    )


def _join_steps(turns: Sequence[Run]) -> list[Step]:
    """Number the steps anew, with each later goal as the user's step before them."""
    with_goals = [turns[0], *(replace(t, steps=[*_ask_goal(t), *t.steps]) for t in turns[1:])]
    issued_together: dict[tuple[str, int], int] = {}
    return [
        replace(
            step,
            number=number,
            turn=issued_together.setdefault((run.run_id, step.turn), len(issued_together) + 1),
        )
        for number, (run, step) in enumerate(merge_steps(with_goals), 1)
    ]


def _ask_goal(turn: Run) -> Iterator[Step]:
    """Yield the step in which the user states the turn's goal, unless it has one already."""
    root = turn.spans[0]
    digest = root.input_digest if root.kind in ("run", "agent") else None
    opening = next((step for step in turn.steps if step.kind != "context"), None)
    if (turn.goal or digest) and not (opening and opening.kind == "user"):
        yield Step(
            root.trace_id,
            f"{root.span_id}-goal",
            root.span_id,
            kind="user",
            name="user",
            start_ns=turn.start_ns,
            end_ns=turn.start_ns,
            input_json=turn.goal and dump(turn.goal),
            input_cut=digest is not None and root.input_cut,
            input_digest=digest,
            key_id=root.key_id,
        )


def _measure_working_time(turns: Sequence[Run]) -> float | None:
    """Return the seconds in which some turn was under way. The waits for the user do not count."""
    if any(turn.duration_s is None for turn in turns):
        return None
    total = counted_until = 0
    for start, end in map(find_interval, turns):
        total += max(end - max(start, counted_until), 0)
        counted_until = max(counted_until, end)
    return total / 1e9


def _join_usage(turns: Sequence[Run]) -> list[Span]:
    """If one turn's tokens are a total, list what counts for each of the others too."""
    if not any(turn.usage_totals for turn in turns):
        return []
    usage: list[Span] = []
    for turn in turns:
        if turn.usage_totals or turn.model_calls_known:
            usage += turn.usage_totals or [step for step in turn.steps if step.billed]
        else:
            usage.append(Span("", "", kind="usage"))  # no counts, so the sum is unknown
    return usage
