"""The rows of a run that came as a record, not as spans: a root, and its steps in order."""

from __future__ import annotations

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any

import msgspec

from spangate import conventions
from spangate.jsonutil import Json, dump
from spangate.redaction import Redactor
from spangate.trajectory import Kind, Span

# Numbers that the store's columns can hold.
TrialNumber = Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]
Tokens = Annotated[int, msgspec.Meta(ge=0, le=2**53)]
Amount = Annotated[float, msgspec.Meta(ge=0, le=1e15)]

_READABLE = re.compile(r"[A-Za-z0-9][\w./-]{0,39}", re.ASCII).fullmatch
_canonical = msgspec.json.Encoder(order="sorted").encode


def fingerprint(value: Json) -> str:
    """Equal for equal content, however a file lays it out."""
    return hashlib.sha256(_canonical(value)).hexdigest()[:32]


def set_apart(trace_id: str, copies: Counter[str]) -> str:
    """An agent may do the very same thing twice, and those are two runs."""
    copies[trace_id] += 1
    return trace_id if copies[trace_id] == 1 else fingerprint([trace_id, copies[trace_id]])


class RunBuilder:
    def __init__(
        self,
        dialect: str,
        trace_id: str,
        case_id: str | None = None,
        trial: int | None = None,
        *,
        name: str | None = None,
    ) -> None:
        run_id, name = _plain_id(trace_id), case_id or name
        if name and _READABLE(name):
            numbered = "" if trial is None else f"-t{trial}"
            run_id = f"{name.replace('/', '-')}{numbered}-{trace_id[:8]}"
        self.root = Span(
            trace_id,
            f"{trace_id[:10]}000000",
            kind="run",
            name="run",
            run_id=run_id,
            case_id=case_id,
            trial=trial,
            sequence=0,
            dialect=dialect,
        )
        self.spans = [self.root]

    def add(self, kind: Kind, name: str, parent: Span | None = None, **fields: Any) -> Span:
        root, sequence = self.root, len(self.spans)
        span = Span(
            root.trace_id,
            f"{root.trace_id[:10]}{sequence:06x}",
            (parent or root).span_id,
            kind,
            name,
            run_id=root.run_id,
            sequence=sequence,
            dialect=root.dialect,
            **fields,
        )
        self.spans.append(span)
        return span

    def describe(self, extra: Mapping[str, Json], facts: Mapping[str, Json]) -> None:
        """Keep a record's own keys on the root, the labels among them as labels, and its facts."""
        attributes = {
            conventions.PREFIX + key if key in conventions.LABELS else key: value
            for key, value in extra.items()
        }
        attributes.update((key, value) for key, value in facts.items() if value is not None)
        self.root.attributes_json = optional_json(attributes or None)


def redacted(spans: Iterable[Span], redactor: Redactor) -> Iterator[Span]:
    """Rows through the door, each run's root first. A run is never named after a secret."""
    run_id, rows = "", list[Span]()
    for span in spans:
        if span.kind == "run":
            yield from redactor.spans(rows)
            rows, run_id = [], span.run_id or ""
            names = (span.case_id or "", run_id, run_id.rpartition("-")[0])
            clean = all(redactor.text(name) == name for name in names)
            run_id = run_id if clean else _plain_id(span.trace_id)
        span.run_id = run_id
        rows.append(span)
    yield from redactor.spans(rows)


def _plain_id(trace_id: str) -> str:
    return trace_id[:16]


def optional_json(value: Json) -> str | None:
    return None if value is None else dump(value)
